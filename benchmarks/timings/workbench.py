"""The workbench, prediction and `cubefarm run`, at the usual size and at ten times that."""

import os
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
from calls import nvrtc_alone
from commands import NUMPY_ALONE, RAY_ALONE
from measuring import SWEEP, cubefarm, least, once, python, write_calls

import cubefarm as cf

CUDA_OPS = """
import cupy
import cubefarm as cf
import cubejit as cj

kernel = cj.Source.from_text("__global__ void scaled(float* x) {{ x[threadIdx.x] *= FACTOR; }}", "scaled")
op = cf.TunableSet("op")

@op.tunable(space={{"FACTOR": range({configs})}}, device="cuda")
def scaled(x, FACTOR):
    kernel.launch(y := x.copy(), grid=1, block=len(x), defines={{"FACTOR": FACTOR}})
    return y
"""
SELF_TIMED_OPS = """
import math
import cubefarm as cf
op = cf.TunableSet("op", reference=lambda x: -x, any_shape=True)

@op.tunable(space={"block": [1 << power for power in range(12)]})
def blocked(x, block):
    cf.report_time(1e-6 * math.ceil(len(x) / block) * (8 + block))
    return -x
"""
FIRST_CALL = """
import numpy as np, cubefarm as cf, cubeops
cf.load({cache!r})
cubeops.matmul(*np.ones((2, 8, 8), "f4"))
"""


def sweeping_from_python(table):
    write_calls(1)
    op, [bare] = runpy.run_path("ops.py", run_name="ops")["op"], least(RAY_ALONE)
    for count in (10, 100):
        calls = [(np.ones((8 + row, 8), "f4"), np.ones((8, 8), "f4")) for row in range(count)]
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            seconds = once(partial(cf.sweep, op, calls, out=f"out{count}", device="cpu"))
        table.add(f"`cf.sweep` of {count} x 2 trivial variants", seconds, "starting Ray", bare)
    trying = partial(cubefarm, "try", "ops.op(f32[8, 8], f32[8, 8])", "--set", "n=2")
    table.race("`try` of a trivial variant", trying, "`import numpy`", NUMPY_ALONE)


def building(table):
    Path("calls.txt").write_text("cuda_ops.op(f32[128])")
    [bare] = least(nvrtc_alone)
    for configs in (20, 200):
        Path("cuda_ops.py").write_text(CUDA_OPS.format(configs=configs))
        with patch.dict(os.environ, CUBEJIT_CACHE_DIR=os.path.abspath(f"compiled{configs}")):
            seconds = once(partial(cubefarm, "build", "calls.txt", "--arch", "sm_90", "--out", f"out{configs}"))
        table.add(f"`build` of {configs} configs", seconds, "NVRTC on as many lines, in turn", configs * bare)


def predicting(table):
    Path("timed_ops.py").write_text(SELF_TIMED_OPS)
    op, [bare] = runpy.run_path("timed_ops.py", run_name="timed_ops")["op"], least(RAY_ALONE)
    x = np.ones(777, "f4")

    def first_sight():
        op.dispatches.clear()
        op(x)

    for sizes in (24, 240):
        Path("range.toml").write_text(f'[[sweep]]\ncall = "timed_ops.op(f32[n])"\nn = "1..8192"\nsizes = {sizes}')
        seconds = once(partial(cubefarm, "sweep", "range.toml", *SWEEP[2:], f"out{sizes}"))
        table.add(f"`sweep` of {sizes} sizes of a range x 12 variants, and its model", seconds, "starting Ray", bare)
        cf.load(f"out{sizes}")
        assert op.choice(x).source == "predicted"
        table.race(f"a predicted call, the first time, from {sizes} sizes", first_sight, "later", partial(op, x))
    cf.load(None)


def starting_an_application(table):
    Path("calls.txt").write_text("cubeops.matmul(f32[8, 8], f32[8, 8])")
    cubefarm(*SWEEP, "out")
    tuned, untuned = (partial(python, "-c", FIRST_CALL.format(cache=cache)) for cache in ("out", None))
    table.race("a process with one tuned `matmul`", tuned, "with no cache", untuned, 2)
    attached = partial(cubefarm, "run", "--cache", "out", "--", sys.executable, "-c", "pass")
    table.race("`run` of an empty program", attached, "that program", partial(python, "-c", "pass"), 2)
