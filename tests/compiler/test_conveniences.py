"""What a kernel takes from its launch and its module, and what it prints."""

import sys
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

import cubejit as cj


@cj.kernel
def mirror(x: cj.Tensor):
    stage = cj.shared(x.type, cj.CUBE_DIM)
    planes = cj.shared(x.type, max((cj.CUBE_DIM + 31) // 32, 1))
    stage[cj.UNIT_POS] = x[cj.UNIT_POS]
    if cj.UNIT_POS == 0:
        planes[-1] = planes.size
    cj.sync_cube()
    x[cj.UNIT_POS] = stage[cj.CUBE_DIM - 1 - cj.UNIT_POS] + planes[-1] * cj.line([0, 100])[-1]


def test_the_cubes_size_is_comptime(launch):
    launch(mirror, x := np.arange(40), units=40)
    assert x.tolist() == list(range(239, 199, -1))


@cj.kernel
def powers(out: cj.Tensor):
    for exponent in range(len(out)):
        out[exponent] = 3**exponent


def test_integer_powers_are_exact(cuda):
    cuda(powers, out := np.zeros(39, "i8"))
    assert out.tolist() == [3**exponent for exponent in range(39)]


@cj.kernel
def third(x: cj.Tensor):
    x[0] *= 1 / (len(x) + 2)


@cj.kernel
def counts(x: cj.Tensor, types: cj.comptime):
    for step in range(cj.u32(len(x))):
        assert step.type is types[0]
    for step in range(x[0]):
        assert step.type is types[1]


def test_only_what_needs_64_bits_gets_them():
    assert "f64 v" not in third.program("sm_80", np.ones(1, "f4")).source
    assert "f32 v" not in third.program("sm_80", np.ones(1, "f8")).source
    assert counts.program("sm_80", np.ones(1, "u4"), (cj.u32, cj.i64))


@cj.kernel
def left_neighbour(x: cj.Tensor):
    x[0, 0] = x[1, cj.UNIT_POS - 1]


def test_the_simulator_reports_an_index_that_is_negative_at_run_time():
    """The element before this row is still inside the array."""
    with cj.simulate(), pytest.raises(cj.KernelFault, match=r"(?s)index -1.*x\[1, cj.UNIT_POS - 1\]") as caught:
        left_neighbour.launch(np.zeros((2, 2)))
    assert caught.value.kind == "out of bounds"


@cj.kernel
def chatty(x: cj.Tensor, stop: int):
    at = cj.UNIT_POS
    if x[at] > 0:
        print("unit", at, f"has {x[at]:.2f} {{100%}} é", [x[at], at > 0, "v1["], x.load(0, 2), sep="|")
    print(x[stop], end=";")


@pytest.mark.parametrize("architecture", [None, "sm_80"])
def test_print_runs_in_each_unit(capsys, architecture):
    with cj.simulate(architecture):
        launch = chatty.bind(units=2, stop=0)
        for _ in range(2):
            launch(np.array([-1, 0.1], "f4"))
            assert capsys.readouterr().out == "-1.0;unit|1|has 0.10 {100%} é|[0.1, True, 'v1[']|[-1.0 0.1]\n-1.0;"


def test_what_was_printed_before_a_fault_is_kept(capsys):
    with cj.simulate("sm_80"), pytest.raises(cj.KernelFault):
        chatty.launch(np.ones(2, "f4"), 2)
    assert capsys.readouterr().out.startswith("unit|0|")


SCALE, TABLE, settings = 2, [1], SimpleNamespace(shift=0)
LARGE = np.zeros(10_000)


def shifted(value):
    return value + settings.shift


@cj.kernel
def reads_globals(out: cj.Tensor):
    out[0] = shifted(SCALE * sum(TABLE)) + LARGE[0]


def launched(dtype):
    reads_globals.launch(out := np.zeros(1, dtype))
    return out[0]


def test_a_launch_sees_a_changed_global(monkeypatch):
    assert launched("f8") == 2
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    assert (launched("f8"), launched("f4")) == (3, 3)
    monkeypatch.setattr(settings, "shift", 10)
    assert launched("f8") == 13
    monkeypatch.setattr(sys.modules[__name__], "TABLE", table := [1])
    assert launched("f8") == 13
    table.append(1)
    assert launched("f8") == 16


def test_launches_never_disagree_about_a_global(monkeypatch):
    bound = reads_globals.bind()
    bound(out := np.zeros(1))
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    bound(out)
    assert out[0] == 2
    with pytest.raises(cj.CompileError, match="the global `SCALE` has changed"):
        bound(np.zeros(1, "f2"))

    monkeypatch.setattr(sys.modules[__name__], "LARGE", large := LARGE.copy())
    assert launched("f8") == 3
    large[0] = 10
    with pytest.raises(cj.CompileError, match="ndarray has changed"):
        launched("f4")
    assert launched("f8") == 13


@cj.kernel
def copy(x: cj.Tensor, y: cj.Tensor):
    y[0] = x[0]


def test_a_kernel_that_has_run_can_be_pickled():
    copy.launch(np.ones(1), np.zeros(1))
    assert cloudpickle.loads(cloudpickle.dumps(copy)).__name__ == "copy"


def test_a_lazy_view_is_read_resolved_and_never_written():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    x = torch.tensor([1 + 2j])
    copy.launch(x.conj(), y := torch.zeros_like(x))
    assert y.item() == 1 - 2j
    with pytest.raises(TypeError, match="writes to `y`"):
        copy.launch(x, y.conj())
