"""The GPU's reductions: in the simulator, which also finds races and stray accesses, and on a GPU if there is one."""

import sys
from contextlib import suppress
from itertools import product
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
import cubeops
from cubejit import observers

OPS = "sum", "prod", "mean", "min", "max", "argmin", "argmax"
BF16 = ml_dtypes.bfloat16
TYPES = "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", BF16, "f4", "f8"
TUNABLES = {name: each for name, each in cubeops.reduce.tunables.items() if each.device == "cuda"}
EVERY_VARIANT = [(name, config) for name, each in TUNABLES.items() for config in each.space if not each.exact]
EXACT = [(name, each.default) for name, each in TUNABLES.items() if each.exact]
DEFAULT = [("cuda_default", {})]
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["simulator", GPU])
def run(request, on_gpu):
    def run(variant, x, *args, **types):
        function = TUNABLES[variant[0]].bound(variant[1])
        if request.param == "gpu":
            return function(on_gpu(x), *args, **types).get()
        with cj.simulate("sm_90a"):
            return np.asarray(function(x, *args, **types))

    return run


@pytest.fixture
def check(run):
    def check(x, op, axis, variants=DEFAULT):
        want = np.asarray(cubeops.reduce.reference(x, op, axis))
        for variant in variants:
            if "along" in variant[0] and x.strides[axis] != x.itemsize:
                continue
            got, message = run(variant, x, op, axis), f"{variant} {op} {x.dtype} {x.shape} {x.strides} {axis}"
            assert (got.shape, got.dtype) == (want.shape, want.dtype), message
            if op in OPS[:3] and want.dtype.kind in "fV":
                close = dict.fromkeys(["rtol", "atol"], 1e-2 if want.itemsize == 2 else 2e-4)
                np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), **close, err_msg=message)
            else:
                np.testing.assert_array_equal(
                    *(each.astype("f4") if each.dtype == BF16 else each for each in (got, want)), message
                )

    return check


def with_traps(x):
    """Rows with ties, with nothing but the identity, and with NaN first, last and twice."""
    x = x.clip(-1.5, 1.5).astype(x.dtype)
    if x.dtype.kind in "fV":
        x[1], x[2], x[3, 0], x[4, -1], x[5, x.shape[1] // 2 :: 7] = -np.inf, np.inf, np.nan, np.nan, np.nan
    return x


@pytest.mark.parametrize("length", [17, 131, 1030, 40_001])
def test_rows_of_every_alignment_with_teams_of_every_size(check, random, length):
    x = random(6 if length > 2000 else 37, length + 2)
    check(x[:, 1:-1], "mean", 1)
    check(with_traps(x)[:, 2:], "argmax", 1)


def test_each_element_of_a_ragged_row_counts_once(check):
    check(np.eye(45, dtype="f4"), "argmax", 1)
    check(np.eye(45, dtype="f4"), "mean", 1)


@pytest.mark.parametrize("shape", [(3, 40), (70, 132), (33, 131), (9001, 7), (3001, 8)])
def test_strided_axes_in_whole_lines_or_not(check, random, shape):
    check(random(*shape), "mean", 0)
    check(with_traps(random(*shape[::-1])).T.copy(), "argmax", 0)


def test_layouts(check, random):
    x, flat = random(5, 6, 7, 24), random(1 + 9 * 24)
    views = x, x.transpose(3, 1, 0, 2), x[::-1, ::2, 1:, ::-3], x[..., :8], flat[1:].reshape(9, 24)
    for view in *views, np.broadcast_to(flat[:20], (3, 9, 20)), x[:, :1], x[:0], flat[::2], flat[:1]:
        for axis in range(view.ndim):
            check(view, "mean", axis)


def test_long_rows_and_columns_take_two_launches_and_stay_accurate(run, monkeypatch):
    launches = []
    counting = cj.Observer()
    counting.launch = lambda program, geometry, arguments: not launches.append(geometry)
    monkeypatch.setattr(observers, "current", counting)
    for x in np.full(300_001, 0.1, "f4"), np.full((20_001, 4), 0.1, "f4"):
        launches.clear()
        assert run(DEFAULT[0], x, "mean", 0) == pytest.approx(0.1, rel=3e-7)
        assert len(launches) == 2


def test_parts_keep_the_first_of_a_tie(check, random):
    check(with_traps(random(6, 70_001)), "argmax", 1)


@pytest.mark.parametrize("type", [np.dtype("f2"), np.dtype(ml_dtypes.float8_e4m3fn)], ids=str)
def test_vendor_leaves_cupys_narrow_floats_to_our_kernels(monkeypatch, type):
    class OnGpu:
        shape, strides, itemsize, dtype = (4, 8), (8 * type.itemsize, type.itemsize), type.itemsize, type

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnGpu))
    with pytest.raises(cj.Unsupported, match="widened copy"):
        cubeops.reduce.tunables["vendor"].bound({})(OnGpu(), "sum", 1)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8_is_added_in_f32(check, random, dtype):
    for axis in 0, 1:
        check(random(37, 45, dtype="f4").astype(dtype), "sum", axis)


def test_sizes_as_constants(check, random):
    check(with_traps(random(6, 9001)), "argmin", 1, EXACT)
    check(random(37, 24), "sum", 0, EXACT)


def of_each_kind(random, dtype, op):
    """Short and long rows, then columns in whole lines, ragged, and long."""
    for shape, axis in ((7, 5), 1), ((7, 333), 1), ((6, 9001), 1), ((24, 35), 0), ((7, 35), 0), ((8, 5001), 0):
        x = random(*shape, dtype="i1" if dtype == "?" else dtype).astype(dtype)
        x = cubeops.reduce.inputs(x if op in OPS[:3] else with_traps(x), op, 1)[0]
        yield x if axis else x.T.copy(), op, axis


@pytest.mark.parametrize(("dtype", "op"), [(BF16, "min"), ("i1", "prod"), ("?", "argmin")])
def test_types(check, random, dtype, op):
    for call in of_each_kind(random, dtype, op):
        check(*call)


@pytest.mark.gpu
@pytest.mark.parametrize("run", ["gpu"], indirect=True)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_operation_and_type(check, random, dtype):
    for op in OPS:
        for call in of_each_kind(random, dtype, op):
            check(*call)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["mean", "argmax"])
def test_every_config(check, random, op):
    for call in of_each_kind(random, "f4", op):
        check(*call, EVERY_VARIANT + EXACT)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 30_000_001), (600, 50_257), (250_000, 128), (8, 4_000_000)])
def test_arrays_larger_than_l2_are_right_and_repeat(random, on_gpu, shape):
    x = on_gpu(random(*shape))
    for op, axis in product(["mean", "argmax"], [0, 1]):
        want = cubeops.reduce.reference(x, op, axis)
        for name, config in EVERY_VARIANT + EXACT:
            with suppress(cj.Unsupported):
                function = TUNABLES[name].bound(config)
                got, again = function(x, op, axis), function(x, op, axis)
                assert (got == again).all() and abs(got - want).max() < 1e-5, (name, config, op, axis)


@pytest.mark.parametrize(
    ("variants", "types"),
    [(DEFAULT, ["f2"]), pytest.param(EVERY_VARIANT + EXACT, [BF16, "i1"], marks=pytest.mark.slow)],
    ids=["default", "every config"],
)
def test_kernels_compile_without_spills(cubins, variants, types):
    for (name, config), dtype, axis in product(variants, types, [0, 1]):
        with suppress(cj.Unsupported):
            TUNABLES[name].bound(config)(np.empty((40, 40), dtype), "argmax", axis)
    assert all(b"kernel_reduce_" in image for image in cubins["sm_90a"]) and len(cubins["sm_80"]) >= len(variants)


@pytest.mark.parametrize(
    "calls",
    [
        [((2, 2049), 1), ((1, 3, 400_001), 2), ((2, 2, 5001), 2)],
        [((4100, 5000), 0), ((2, 8000, 4001), 1), ((3000, 4097), 0)],
    ],
)
def test_one_binary_serves_a_whole_key(monkeypatch, calls):
    """Production has only the binaries that the swept call launched, whether or not that one was split."""
    programs = set()
    monkeypatch.setattr(
        cj.Launch, "run", lambda launch, tensors: programs.add(launch.program("sm_90a", *tensors).digest)
    )
    calls = [(np.empty(shape, "f4"), "argmax", axis) for shape, axis in calls]
    assert len({cubeops.reduce.key_text(call, {}) for call in calls}) == 1
    for call in calls:
        TUNABLES["cuda_default"].bound({})(*call)
    assert len(programs) == 1
