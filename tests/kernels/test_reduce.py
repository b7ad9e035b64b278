import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
import cubeops

OPS = "sum", "prod", "mean", "min", "max", "argmin", "argmax"
VENDOR = cubeops.reduce.tunables["vendor"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# test_cuda_reduce.py runs the CUDA families without a GPU.
DEVICES = pytest.mark.parametrize("results", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def check(found, x, op, axis):
    is_bf16 = x.dtype == ml_dtypes.bfloat16
    dtype = x.dtype if is_bf16 and "arg" not in op else getattr(np, op)(x, axis).dtype
    want = getattr(np, op)(x.astype("f8") if x.dtype.kind in "fV" else x, axis)
    for variant, got in found.items():
        assert (got.shape, got.dtype) == (want.shape, dtype), variant
        if op in OPS[:3] and dtype.kind in "fV":
            tolerance = 1e-2 if dtype.itemsize == 2 else 1e-4
            np.testing.assert_allclose(got.astype("f8"), want, rtol=tolerance, atol=tolerance, err_msg=variant)
        else:
            np.testing.assert_array_equal(got.astype(want.dtype), want, err_msg=variant)


@pytest.fixture
def kernel_of(by_default):
    """Checks the default's result, and returns the arguments of the kernel that made it."""

    def run(x, op, axis):
        got, kernels = by_default(cubeops.reduce, x, op, axis)
        check({"default": got}, x, op, axis)
        (arguments,) = kernels.values()
        return arguments

    return run


def with_traps(x):
    """Ties, NaNs, and rows in which every element is the identity."""
    x = x.round(1)
    x[1], x[2], x[3, -1], x[4, 700::500] = -np.inf, np.inf, np.nan, np.nan
    return x


@DEVICES
@pytest.mark.parametrize("op", ["mean", "min", "argmax"])
def test_each_family(results, random, op):
    x = with_traps(random(21, 2500))
    for array, axis in (x, 1), (x.T.copy(), 0), (x[:, -100:].copy(), -1):
        check(results(cubeops.reduce, array, op, axis), array, op, axis)


@DEVICES
def test_every_config(results, random):
    x = random(70, 4200)
    ran = set()
    for axis in (0, 1):
        found = results(cubeops.reduce, x, "mean", axis, every_config=True)
        check(found, x, "mean", axis)
        ran |= set(found)
    families = {variant.split()[0] for variant in ran}
    assert {name.partition("_")[2] for name in families} >= {"along", "across"}
    assert ran == {f"{name} {config}" for name in families for config in cubeops.reduce.tunables[name].space}


@pytest.mark.parametrize("op", OPS)
def test_operations_on_each_axis(random, op):
    x = cubeops.reduce.inputs(random(9, 40, 300), op, 2)[0]
    for array in x, x.transpose(2, 0, 1), x[:, :1], x[:0]:
        for axis in (axis for axis in range(3) if array.shape[axis]):
            check({"default": cubeops.reduce(array, op, axis)}, array, op, axis)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("?", "sum"),
        ("?", "argmin"),
        ("i1", "argmax"),
        ("u1", "prod"),
        ("i2", "mean"),
        ("u8", "max"),
        ("f2", "sum"),
        (ml_dtypes.bfloat16, "argmin"),
        ("f8", "argmax"),
    ],
)
def test_types(random, dtype, op):
    x = random(70, 5000, dtype="i1").astype(dtype)
    for axis in (0, 1):
        check({"default": cubeops.reduce(x, op, axis), "vendor": VENDOR.bound({})(x, op, axis)}, x, op, axis)


@pytest.mark.parametrize("op", ["mean", "argmax"])
def test_threads_share_one_output(five_threads, kernel_of, random, op):
    x = random(3, 300_001).round(0)  # so that each part has the maximum
    x[1, 200_000::50_000], x[2] = np.nan, -np.inf
    for array, axis in (x.clip(max=2), 1), (x.T.copy(), 0):
        assert kernel_of(array, op, axis)["parts"] > 1


@pytest.mark.parametrize("op", ["mean", "argmax"])
def test_narrow_rows_that_are_read_as_one(kernel_of, random, op):
    x = with_traps(random(7, 4001)).T.clip(max=2).copy()
    for array in x, x[:, :5], x[::-1, 2:], x[:3990].reshape(30, 133, 7), x[:, :6].reshape(-1, 3, 2).swapaxes(0, 1):
        assert kernel_of(array, op, -2)["joined"] > 1


@pytest.mark.parametrize("shape", [(70, 256), (70, 2048), (2, 300_000)])
def test_indices_past_what_a_byte_counts(shape):
    x, places = np.zeros(shape, "i1"), np.linspace(shape[1] - 1, 0, shape[0] + 1, dtype=int)[:-1]
    x[range(shape[0]), places] = x[:, -1] = 1
    assert cubeops.reduce(x, "argmax", 1).tolist() == places.tolist()


def test_a_result_lies_in_memory_as_numpys_does(random):
    x = random(5, 40, 3, 20).transpose(3, 0, 2, 1)
    for op in "sum", "argmax":
        check({"default": (got := cubeops.reduce(x, op, -2))}, x, op, -2)
        assert got.strides == getattr(x, op)(-2).strides


def test_a_large_copy_is_left_to_numpy_and_still_has_a_kernel(random):
    x = random(1, 50_000)
    with pytest.raises(cj.Unsupported, match="copy"):
        cubeops.reduce.tunables["cpu_default"].bound({})(x, "min", 0)
    across = cubeops.reduce.tunables["cpu_across"].bound({"depth": 8, "fetch": False})
    check({"untuned": cubeops.reduce(x, "min", 0), "across": across(x, "min", 0)}, x, "min", 0)


@pytest.mark.parametrize("op", ["argmax", "min"])
def test_the_first_deciding_bool(op):
    x = np.triu(np.ones((701, 700), bool)) ^ (op == "min")
    for array in x, x[:, :200]:
        check({"default": cubeops.reduce(array, op, 1)}, array, op, 1)


@pytest.mark.parametrize("op", ["sum", "argmin"])
def test_strided_and_broadcast_axes(random, op):
    for x in random(6, 9, 301)[::-1, ::2, ::-3], np.broadcast_to(random(40, 1), (3, 40, 50)):
        for axis in range(3):
            check({"default": cubeops.reduce(x, op, axis)}, x, op, axis)


@DEVICES
def test_long_sums_are_as_accurate_as_numpys(results):
    x = np.full(3_000_000, 0.1, "f4")
    for variant, got in results(cubeops.reduce, x, "mean", 0).items():
        assert got == pytest.approx(0.1, rel=1e-6), variant


def test_accumulator_and_output_types():
    ones = np.ones(70_000, "f2")
    assert cubeops.reduce(ones, "mean", 0) == 1
    assert repr(cubeops.reduce(ones, "sum", 0, out_dtype="f32")) == "np.float32(70000.0)"
    assert cubeops.reduce(np.array([1e8, 1, -1e8], "f4"), "sum", 0, acc_dtype=np.float64) == 1


def test_empty_axes_and_bad_arguments():
    x = np.ones((2, 0), "f4")
    for op in OPS[:3]:
        np.testing.assert_array_equal(cubeops.reduce(x, op, 1), getattr(np, op)(x, 1))
    for op, axis, message in ("max", 1, "empty axis"), ("sum", 2, "out of bounds"), ("smu", 0, "it has sum, prod"):
        with pytest.raises(ValueError, match=message):
            cubeops.reduce(x, op, axis)


@pytest.mark.parametrize("dtype", ["f2", "i4"])
def test_swept_products_are_neither_zero_nor_infinite(random, dtype):
    product = cubeops.reduce.reference(*cubeops.reduce.inputs(random(4, 9000, dtype=dtype), "prod", 1))
    assert product.all() and np.isfinite(product).all()
