PYTHON ?= python3
BIN := .venv/bin
# CuPy and the CUDA libraries are large, so only a machine with a GPU gets them.
CUDA := $(if $(wildcard /dev/nvidia[0-9]* /dev/dxg),cuda)
comma := ,

.PHONY: sweep test lint gpu-check

sweep: .venv/installed$(CUDA)
	$(BIN)/cubefarm sweep benchmarks/gpt2.toml --out results

test: .venv/testing$(CUDA)
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

lint: .venv/testing$(CUDA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# It installs nothing: it uses .venv if there is one, else PYTHON and the packages that it has.
gpu-check:
	PYTHON=$(or $(wildcard $(BIN)/python),$(PYTHON)) bash benchmarks/gpu_check.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed$(CUDA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(CUDA),[cuda])'
	touch $@

.venv/testing$(CUDA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test$(if $(CUDA),$(comma)cuda)]'
	touch $@
