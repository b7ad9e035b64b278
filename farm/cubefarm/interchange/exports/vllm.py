"""vLLM's fused-MoE configs: a JSON file for each layer and device, in the folder --out or the current one."""

import json
import re
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import click

from cubefarm.calls.spec import ArraySpec, Call
from cubefarm.errors import BadInput
from cubefarm.interchange.rows import Row

_REQUIRED_KEYS = "BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M"
# The keys of the configs that vLLM 0.36 ships, each with its type.
_KEYS: dict[str, type] = {
    **dict.fromkeys((*_REQUIRED_KEYS, "SPLIT_K", "num_warps", "num_ctas", "num_stages"), int),
    **dict.fromkeys(("waves_per_eu", "matrix_instr_nonkdim", "kpack"), int),
    **dict.fromkeys(("tile_m", "tile_n", "tile_k", "tile_n2", "tile_k2"), int),
    "USE_TMA": bool,
    "grf_mode": str,
}
_TYPE_NAMES = {int: "a whole number", bool: "True or False", str: "text"}
_QUANTISATIONS = "fp8_w8a8", "fp8_w8a16", "int8_w8a16", "int4_w4a16"
_BY_WEIGHTS = {"e4m3": "fp8_w8a8", "e5m2": "fp8_w8a8", "i8": "int8_w8a16", "f32": "float32", "f16": "", "bf16": ""}

OPTIONS = [
    click.Option(["--experts"], type=click.IntRange(min=1), metavar="E", help="vllm: the number of experts."),
    click.Option(["--intermediate"], type=click.IntRange(min=1), metavar="N", help="vllm: an expert's inner size."),
    click.Option(["--dtype"], metavar="NAME", help="vllm: as in the file's name, such as fp8_w8a8; none for 16 bits."),
    click.Option(["--block-shape"], type=click.IntRange(min=0), nargs=2, metavar="N K", help="vllm: of the scales."),
    click.Option(["--device-name"], metavar="NAME", help="vllm: the GPU that is to load the file."),
]


class _Stated(NamedTuple):
    """The options, which override what the calls say."""

    experts: int | None
    intermediate: int | None
    dtype: str | None
    block_shape: tuple[int, int] | None
    device_name: str | None


def export(rows: list[Row], out: Path | None, **options: Any) -> None:
    folder, files = out or Path(), _files(rows, _Stated(**options))
    if folder.suffix == ".json":
        raise BadInput(f"vLLM finds a config by its file's name, so --out must be a folder, not {folder}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, by_tokens in sorted(files.items()):
        configs = {str(tokens): _config(by_tokens[tokens]) for tokens in sorted(by_tokens)}
        (folder / name).write_text(json.dumps(configs, indent=4) + "\n")
        print(folder / name)
    keys = {key for by_tokens in files.values() for row in by_tokens.values() for key in row["config"]}
    if unknown := sorted(keys - set(_KEYS)):
        print(f"Left out parameters that vLLM's configs do not have: {', '.join(unknown)}", file=sys.stderr)


def _files(rows: list[Row], stated: _Stated) -> dict[str, dict[int, Row]]:
    """By file name and token count."""
    from cubefarm.calls.parse import parse_call

    files: dict[str, dict[int, Row]] = defaultdict(dict)
    others = 0
    for row in rows:
        call = parse_call(row["call"])
        if not (name := _file_name(call, row["model"], stated)):
            others += 1
            continue
        config, rival = _config(row), files[name].setdefault(call.arrays()[0].shape[0], row)
        if _config(rival) != config:
            raise BadInput(
                f"{name} has room for one config a token count, and two differ: those of {rival['call']} on "
                f"{rival['device']} and of {row['call']} on {row['device']}. Choose with --match"
            )
    if not files:
        raise BadInput(
            "no call has arrays like those of vLLM's fused_experts: [tokens, hidden] first, then [E, 2N, hidden] and "
            "[E, hidden, N]. If yours start with [tokens, hidden], state the rest with --experts and --intermediate"
        )
    if others:
        print(f"Left out calls that are not like fused_experts: {others}", file=sys.stderr)
    return files


def _config(row: Row) -> dict[str, Any]:
    config = {key: row["config"][key] for key in _KEYS if key in row["config"]}
    if missing := [key for key in _REQUIRED_KEYS if key not in config]:
        raise BadInput(
            f"{row['call']} chose {row['tunable']}, whose config lacks vLLM's {', '.join(missing)}: give its "
            f"parameters those names, sweep with --skip {row['tunable']}, or leave the call out with --match"
        )
    for key, value in config.items():
        if _KEYS[key] is bool and value in (0, 1):
            config[key] = bool(value)
        elif type(value) is not _KEYS[key]:
            raise BadInput(f"{row['call']} chose {key}={value!r}, and vLLM needs {_TYPE_NAMES[_KEYS[key]]}")
    return config


def _file_name(call: Call, model: str, stated: _Stated) -> str | None:
    """None if the call is no MoE layer."""
    arrays = call.arrays()
    if not arrays or len(arrays[0].shape) != 2:
        return None
    w1, w2 = _weights(arrays)
    packing = 2 if w1 and w1.shape[2] != arrays[0].shape[1] else 1  # two 4-bit weights share a byte
    experts, size = stated.experts or (w2 and w2.shape[0]), stated.intermediate or (w2 and w2.shape[2] * packing)
    if not (experts and size):
        return None
    device = re.sub(r"[\s/]+", "_", stated.device_name or model)
    parts = [f"E={experts}", f"N={size}", f"device_name={'NVIDIA_H200' if 'H200' in device.split('_') else device}"]
    if dtype := _dtype(call, w1 or arrays[0], packing, stated.dtype):
        parts.append(f"dtype={dtype}")
    block = stated.block_shape or call.kwargs.get("block_shape")
    if not block and dtype == "fp8_w8a8" and any(_is_block_scales(array) for array in arrays):
        raise BadInput(f"{call} has a scale for each block of weights: state the block, as in --block-shape 128 128")
    if isinstance(block, (list, tuple)) and block and all(block):
        parts.append(f"block_shape=[{','.join(map(str, block))}]")
    return ",".join(parts) + ".json"


def _weights(arrays: list[ArraySpec]) -> tuple[ArraySpec, ArraySpec] | tuple[None, None]:
    hidden = arrays[0].shape[1]
    for w1, w2 in permutations([array for array in arrays if len(array.shape) == 3], 2):
        alike = (w1.dtype, w1.shape[0]) == (w2.dtype, w2.shape[0])
        if alike and w2.shape[1] == hidden and hidden in (w1.shape[2], 2 * w1.shape[2]):
            return w1, w2
    return None, None


def _dtype(call: Call, weights: ArraySpec, packing: int, stated: str | None) -> str:
    """Empty where vLLM's name has none."""
    if stated:
        if not re.fullmatch(r"\w+", stated):
            raise BadInput(f"--dtype must be a name such as {', '.join(_QUANTISATIONS)} or none, not {stated!r}")
        return "" if stated.lower() in ("none", "float16", "bfloat16") else _BY_WEIGHTS.get(stated, stated)
    for name in _QUANTISATIONS:
        if call.kwargs.get(f"use_{name}"):
            return name
    if packing == 2 and weights.dtype in ("u8", "i8"):
        return "int4_w4a16"
    if weights.dtype not in _BY_WEIGHTS or call.kwargs.get("use_int8_w8a8"):
        raise BadInput(f"{call} does not say what vLLM calls its data type: state it with --dtype")
    return _BY_WEIGHTS[weights.dtype]


def _is_block_scales(array: ArraySpec) -> bool:
    return array.dtype == "f32" and len(array.shape) == 3 and min(array.shape[1:]) > 1
