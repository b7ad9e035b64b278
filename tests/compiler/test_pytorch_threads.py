import pytest

SCRIPT = """
import os, numpy as np, torch, cubejit as cj
from cubejit.cpu import host

@cj.kernel
def number(out: cj.Tensor):
    out[cj.CUBE_POS] = cj.CUBE_POS

def threads_started(out):
    before = len(os.listdir("/proc/self/task"))
    number.launch(out, cubes=len(out))
    assert out.tolist() == list(range(len(out)))
    return len(os.listdir("/proc/self/task")) - before

tensors = [torch.from_numpy(np.zeros(999, "i8")) for _ in range(3)]
torch.set_num_threads(3)
torch.ones(1 << 20).sum()
host.thread_limit.set(2)
print(threads_started(tensors[0]), flush=True)
if not (child := os.fork()):
    print(threads_started(tensors[1]), flush=True)
    os._exit(0)
os.waitpid(child, 0)
host.thread_limit.set(4)
print(threads_started(tensors[2]))
"""


@pytest.mark.slow
def test_launches_on_tensors_take_pytorchs_threads_if_it_has_enough_and_did_not_fork(python):
    if not pytest.importorskip("torch").backends.openmp.is_available():
        pytest.skip("needs a PyTorch with OpenMP")
    assert python(SCRIPT).split() == ["0", "1", "3"]
