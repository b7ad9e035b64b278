"""Through Python calls: reading a sweep's inputs, compiling, launching and looking up."""

import ast
import ctypes
import itertools
import os
import runpy
import subprocess
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from cuda.bindings import nvrtc
from measuring import SWEEP, cubefarm, write_calls

import cubefarm as cf
import cubejit as cj
import cubeops
from cubefarm.calls.sweep_file import read_calls

DOUBLE = 'extern "C" void twice(float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = FACTOR * x[i]; }'
GXX = ["g++", "-O3", "-march=native", "-shared", "-fPIC", "-DFACTOR=2", "twice.cpp", "-o", "twice.so"]
fresh = itertools.count(3)  # a constant that no compiler has cached


@cj.kernel
def scaled(x: cj.Tensor, y: cj.Tensor, factor: cj.comptime[int]):
    for at in range(cj.ABSOLUTE_POS, x.shape[0], cj.CUBE_DIM):
        y[at] = factor * x[at]


def inputs(table):
    for count in (3_000, 30_000):
        lines = [f"cubeops.matmul(f32[{row}, 768], f32[3072, 768].T)" for row in range(1, count + 1)]
        Path("calls.txt").write_text("\n".join(lines))
        call = 'call = "cubeops.matmul(f32[m, 768], f32[3072, 768].T)"'
        Path("calls.toml").write_text(f"[[sweep]]\n{call}\nm = {list(range(1, count + 1))}")
        for name in ("calls.txt", "calls.toml"):
            ours, theirs = partial(read_calls, Path(name)), partial(each, ast.parse, lines)
            table.race(f"read {count:,} calls from `{name}`", ours, "`ast.parse` of each", theirs, seconds=0)
    for digits in (5, 6):
        space = dict.fromkeys("abcdef"[:digits], range(10))
        ours, theirs = partial(enumerated, space), partial(filtered, space)
        table.race(f"enumerate a space of {10**digits:,}", ours, "`itertools.product` and a test", theirs)


def each(function, items):
    for item in items:
        function(item)


def allowed(a, b, c):
    return a * b <= 8 * c


def enumerated(space):
    tunables = cf.TunableSet("enumerated")
    tunables.tunable(lambda **config: None, name="any", space=space, where=allowed)
    return len(tunables.tunables["any"].space)


def filtered(space):
    return [values for values in itertools.product(*space.values()) if allowed(*values[:3])]


def nvrtc_alone():
    code = f"__global__ void scaled(float* x) {{ x[threadIdx.x] *= {next(fresh)}; }}"
    program = nvrtc.nvrtcCreateProgram(code.encode(), b"bare.cu", 0, [], [])[1]
    assert not nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90a"])[0]


def compiling(table):
    Path("twice.cpp").write_text(DOUBLE)
    x, source = np.ones(8, np.float32), cj.Source(Path("twice.cpp").resolve(), "twice")
    gxx = partial(subprocess.run, GXX, check=True)

    def cubin():
        cj.binary_for(scaled.program("sm_90a", x, x, next(fresh)))

    with patch.dict(os.environ, CUBEJIT_CACHE_DIR=os.getcwd()):
        table.race("compile a CPU kernel", lambda: scaled.launch(x, x, next(fresh)), "g++ on one loop", gxx, 2)
        table.race(
            "compile a `.cpp` file",
            lambda: source.launch(x, x, np.int32(0), defines={"FACTOR": next(fresh)}),
            "g++ on that file",
            gxx,
            2,
        )
        table.race("compile a kernel to a cubin", cubin, "NVRTC on one line", nvrtc_alone, 2)


def launching(table):
    Path("twice.cpp").write_text(DOUBLE)
    subprocess.run(GXX, check=True)
    twice, source = ctypes.CDLL("./twice.so").twice, cj.Source(Path("twice.cpp").resolve(), "twice")
    twice.argtypes = np.ctypeslib.ndpointer(), np.ctypeslib.ndpointer(), ctypes.c_int
    for size in (8, 1_000_000):
        x, y = np.ones((2, size), np.float32)
        runs = {
            "`kernel.launch`": partial(scaled.launch, x, y, 2),
            "a bound kernel": partial(scaled.bind(factor=2), x, y),
            "`Source.launch`": partial(source.launch, x, y, np.int32(size), defines={"FACTOR": 2}),
        }
        for name, run in runs.items():
            table.race(f"{name} on {size:,} floats", run, "the same loop through ctypes", partial(twice, x, y, size))


def looking_up(table):
    write_calls(1)
    with open("calls.txt", "a") as file:
        file.write("cubeops.matmul(f32[8, 8], f32[8, 8])")
    cubefarm(*SWEEP, "out")
    op = runpy.run_path("ops.py", run_name="ops")["op"]
    cf.load("out/tune.msgpack")
    a, b = np.ones((8, 8), np.float32), np.ones((8, 8), np.float32)
    missed, direct = a.astype(np.float64), partial(op.tunables["first"].function, a, b, n=1)
    assert op.choice(a, b).tuned and op.choice(a[:7], b).tuned and not op.choice(missed, b).tuned

    def first_sight(a):
        op.dispatches.clear()
        op(a, b)

    runs = {
        "look-up: a hit": partial(op, a, b),
        "a hit on views": partial(op, a[:], b[:]),
        "a miss": partial(op, missed, b),
        "a hit by key, the first time": partial(first_sight, a[:7]),
        "a miss, the first time": partial(first_sight, missed),
    }
    for name, run in runs.items():
        table.race(name, run, "calling the tunable", direct)
    table.race("tuned `matmul` of 8 x 8", partial(cubeops.matmul, a, b), "NumPy", partial(np.matmul, a, b))
    cf.load(None)
