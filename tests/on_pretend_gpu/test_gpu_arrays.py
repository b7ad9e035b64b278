"""A GPU's arrays are made, guarded and compared, for each type and layout, in CuPy and in PyTorch."""

import pytest
from pretend import gpu

import cubefarm as cf
from cubefarm.backends.arrays import library_for
from cubefarm.backends.arrays.memory import address_of, span
from cubefarm.declare.tunable import Variant
from cubefarm.measure.operands import Wrong
from cubefarm.measure.values import Pattern

TYPES = ["f32", "f64", "f16", "bf16", "c64", "i8", "i64", "u16", "u64", "bool", "e4m3", "e5m2", "e8m0"]


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    if request.param == "torch":
        request.getfixturevalue("torch_on_gpu")
    return request.param


def copy(x):
    return library_for(x).copy(x)


def copying():
    op = cf.TunableSet("op", reference=copy)
    op.tunable(copy)

    @op.tunable
    def garbage(x):
        result = copy(x)
        span(result)[:] = 0x70
        return result

    return op


def assert_judged(bench, case):
    bench.verify(case, Variant("copy", {}))
    with pytest.raises(Wrong, match=r"it has|it is off"):
        bench.verify(case, Variant("garbage", {}))


@pytest.mark.parametrize("dtype", TYPES)
def test_each_type_is_judged_and_its_answer_reaches_another_process(bench_for, library, dtype):
    bench, case = bench_for(copying(), f"{dtype}[96, 200].T", library)
    assert_judged(bench, case)
    assert bench.difference(case, bench.answer(case)) is None


@pytest.mark.parametrize("array", ["f32[()]", "f32[8, 5].strides(12, 2)", "e4m3[7, 7].strides(9, 1)", "bf16[200_000]"])
@pytest.mark.parametrize("probe", [{"alignment": 16}, {"pattern": Pattern.NEGATIVE}, {"is_resized": True}])
def test_layouts_and_probes(bench_for, library, array, probe):
    bench, case = bench_for(copying(), array, library, **probe)
    assert_judged(bench, case)


@pytest.mark.parametrize("array", ["f32[0, 3]", "e4m3[0]", "i32[0]"])
def test_an_empty_array(bench_for, library, array):
    bench, case = bench_for(copying(), array, library)
    assert bench.verify(case, Variant("copy", {})).alignments


@pytest.mark.parametrize("array", ["f32[8, 9].strides(-9, 1)", "e2m1[8, 9].T"])
def test_arrays_that_only_cupy_has(bench_for, array):
    assert_judged(*bench_for(copying(), array))


def test_an_unwritten_output_and_a_write_past_the_end_are_seen(bench_for, library):
    op = cf.TunableSet("op", reference=copy)

    @op.tunable(space={"extra": [-4, 0, 4]})
    def copy_bytes(x, extra):
        out = library_for(x).empty(len(x), "f32", "cuda")
        gpu.copy(address_of(out), address_of(x), 4 * len(x) + extra, stream=0)
        return out

    bench, case = bench_for(op, "f32[100]", library)
    bench.verify(case, Variant("copy_bytes", {"extra": 0}))
    for extra, message in ((-4, r"at \[99\] it has nan"), (4, "it writes outside an array")):
        with pytest.raises(Wrong, match=message):
            bench.verify(case, Variant("copy_bytes", {"extra": extra}))
