"""A recorded call is swept as the application makes it: on its library's arrays, and on its threads."""

import json

import pytest

from cubejit.cpu import host

pytest.importorskip("torch", reason="needs PyTorch")
THREADS = host.available_threads()

OPS = """
import time
import numpy as np
import cubefarm as cf
import cubejit as cj

@cj.kernel
def kernel(x: cj.Tensor, y: cj.Tensor, block: int):
    for i in range(cj.CUBE_POS * block, min(cj.CUBE_POS * block + block, x.shape[0])):
        y[i] = 2 * x[i]

double = cf.TunableSet("double", key=lambda x: cf.anchor(len(x)), reference=lambda x: x.astype("f8") * 2)

@double.tunable
def eager(x):
    time.sleep(0.006)
    return x * 2

@double.tunable
def for_numpy(x):
    time.sleep(0 if isinstance(x, np.ndarray) else 0.003)
    return x + x

@double.tunable
def for_torch(x):
    time.sleep(0.003 if isinstance(x, np.ndarray) else 0)
    kernel.launch(x, y := x * 0, len(x))
    return y
"""
APP = """
import numpy as np, torch
from ops import double
double(torch.ones(1000))
double(np.ones(1000, "f4"))
"""
USES = """
import json, warnings
import numpy as np, torch, cubefarm as cf
from torch.fx.experimental.proxy_tensor import make_fx
from ops import double

warnings.simplefilter("ignore", torch.jit.TracerWarning)
x, seen = torch.ones(900), {}
seen["winners"] = [double.choice(a).tunable for a in (x, x.numpy(), torch.nn.Parameter(x, requires_grad=False))]
double(x)  # its signature is first seen with no gradient, and outside any trace
leaf = x.clone().requires_grad_()
(leaf + double(leaf)).sum().backward()
seen["gradient"] = leaf.grad[0].item()
with torch.no_grad():
    seen["without a gradient"] = double.choice(leaf).tunable
traces = make_fx(lambda x: double(x))(x), torch.jit.trace(lambda x: double(x), x)
seen["traced"] = [trace(x * 5)[0].item() for trace in traces]
seen["mapped"] = torch.vmap(double)(torch.ones(2, 900))[1, 0].item()
seen["negative view"] = double(torch._neg_view(x))[0].item()
with torch.autocast("cpu"):
    seen["autocast"] = double.explain(x)
torch.manual_seed(0)
first = torch.rand(1).item()
torch.manual_seed(0)
seen["warmed up"] = cf.warmup() > 0 and torch.rand(1).item() == first
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def swept(module_project):
    module_project.write("ops.py", OPS)
    module_project.python(APP, CUBEFARM_RECORD="calls.txt")
    module_project.sweep()
    return module_project


@pytest.fixture(scope="module")
def seen(swept):
    return json.loads(swept.python(USES, CUBEFARM_CACHE="out").stdout)


def test_the_file_has_each_calls_library_and_threads(swept):
    assert (swept.path / "calls.txt").read_text().splitlines() == [
        f'ops.double(f32[1000]).on(arrays="torch", threads={THREADS})',
        f"ops.double(f32[1000]).on(threads={THREADS})",
    ]
    assert [entry["threads"] for entry in swept.entries().values()] == [THREADS] * 2


def test_each_library_gets_its_own_winner_though_the_reference_takes_numpy_alone(seen):
    assert seen["winners"] == ["for_torch", "for_numpy", "for_torch"]


def test_a_call_that_needs_a_gradient_keeps_it(seen):
    assert (seen["gradient"], seen["without a gradient"]) == (3, "for_torch")


def test_traces_transforms_and_lazy_views_get_the_default(seen):
    assert (seen["traced"], seen["mapped"], seen["negative view"]) == ([10, 10], 2, -2)
    assert "autocast is on" in seen["autocast"]


def test_a_warm_up_leaves_the_generators_alone(seen):
    assert seen["warmed up"]


def test_a_written_call_can_ask_for_tensors(swept):
    swept.write("written.txt", "ops.double(f32[64])")
    swept.cubefarm("sweep", "written.txt", "--out", "written", "--device", "cpu", "--arrays", "torch", "--threads", "1")
    assert swept.entries("written")['ops.double(f32[64]).on(arrays="torch")']["tunable"] == "for_torch"
