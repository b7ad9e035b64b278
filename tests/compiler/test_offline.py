"""Launches that are built and checked for a GPU that is not there."""

import numpy as np
import pytest

import cubejit as cj
from cubejit.cuda.cubin import Cubin

TEXT = """
__constant__ float table[4];
__global__ void __launch_bounds__(64) bounded(float* x) { __shared__ float s[256]; s[threadIdx.x] = *x; *x = s[1]; }
__global__ void hungry(volatile float* x) {
    float a[100];
    for (int i = 0; i < 100; i++) a[i] = x[i];
    for (int i = 0; i < 100; i++) x[i] = a[99 - i] * table[0];
}
"""
BOUNDED, HUNGRY = (cj.Source.from_text(TEXT, name) for name in ("bounded", "hungry"))


@cj.kernel
def fill(x: cj.Tensor):
    x[0] = 1


@pytest.fixture(autouse=True)
def offline():
    observer = cj.Observer()
    observer.offline = "sm_80"
    with cj.observing(observer):
        yield


def test_nothing_runs():
    x = np.zeros(100, "f4")
    fill.launch(x)
    HUNGRY.launch(x, grid=1, block=512, constants={"table": np.ones(4, "f4")})
    assert not x.any() and cj.gpu_for(x).target.name == "sm_80"
    with pytest.raises(cj.Unsupported, match="a grid of"):
        fill.launch(x, cubes=(1, 70000))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (BOUNDED, {"block": 65}, "64 threads"),
        (BOUNDED, {"shared_bytes": 163 << 10}, f"can have {162 << 10} bytes"),
        (HUNGRY, {"block": 1024}, "registers for"),
        (HUNGRY, {"block": (1, 1, 65)}, "64 along z"),
        (HUNGRY, {"constants": {"table": np.ones(4)}}, "holds 16 bytes, not 32"),
        (HUNGRY, {"constants": {"tabel": 1}}, "no __constant__ named tabel"),
    ],
)
def test_a_launch_that_the_gpu_would_refuse_is_refused(source, options, message):
    with pytest.raises((cj.Unsupported, ValueError), match=message):
        source.launch(np.zeros(100, "f4"), **{"grid": 1, "block": 1} | options)


def test_a_cubin_agrees_with_the_compilers_log():
    binary = cj.binary_for(HUNGRY.program("sm_80", options=["-maxrregcount=32"]))
    cubin, logged = Cubin(binary.image, binary.symbol), binary.resources
    assert (cubin.registers, cubin.stack_bytes) == (logged.registers, logged.stack_bytes) and logged.spill_bytes


KERNEL = "__global__ void fill(float* x) { *x = 1; }\n"


@pytest.mark.parametrize(
    ("text", "function", "message"),
    [
        (KERNEL, "full", 'has no __global__ function full: identifier "full" is undefined$'),
        (KERNEL + "void host() {}", "fill", r"(?s)\(2\): error: .* is host code.*device code only"),
        ("#include <iostream>\n" + KERNEL, "fill", '(?s)"iostream".*device code only'),
        ('#include "absent.cuh"\n' + KERNEL, "fill", r'(?s)"absent.cuh".*\^$'),
        (
            "__global__ void fill(int* x) { __shared__ int s[20000]; s[*x] = 1; *x = s[1]; }",
            "fill",
            "^ptxas error.*too much shared data",
        ),
    ],
)
def test_a_compile_error_speaks_of_the_users_file(text, function, message):
    with pytest.raises(cj.CompileError, match=message):
        cj.Source.from_text(text, function).launch(np.zeros(1, "f4"), grid=1, block=1)


def test_a_number_for_a_pointer_is_not_sent_to_host_memory():
    with pytest.raises(TypeError, match=r"argument 1 of bounded must be an array, not 2\.0"):
        BOUNDED.launch(2.0, grid=1, block=1)
