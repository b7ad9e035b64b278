"""cubeops is right for what it accepts, and refuses the rest."""

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj
import cubeops


def each_way(tunables):
    return tunables, tunables.reference, tunables.tunables["vendor"].bound({})


@pytest.mark.parametrize(
    ("dtype", "value", "k", "options"),
    [
        ("u1", 255, 224 * 224, {"out_dtype": "f32"}),
        ("i1", -128, 1 << 17, {"scale_a": 1.0}),
        ("i1", -128, 1 << 16, {"out_dtype": "f64"}),
        ("i2", 30_000, 9, {"scale_b": np.ones(2, "f4")}),
        ("u4", 2**32 - 1, 5, {"out_dtype": "f64"}),
        ("i8", -(2**62), 5, {"out_dtype": "f32"}),
    ],
)
def test_an_integer_product_with_a_float_result_does_not_wrap(dtype, value, k, options):
    a = np.full((2, k), value, dtype)
    for function in each_way(cubeops.matmul):
        np.testing.assert_allclose(function(a, a.T, **options), np.full((2, 2), float(value) ** 2 * k), rtol=1e-6)


def test_nor_does_it_on_a_gpu():
    a = np.full((2, 9), 30_000, "i2")
    with cj.simulate("sm_90a"):
        got = cubeops.matmul.tunables["cuda_default"].bound({})(a, a.T, scale_a=0.5)
    np.testing.assert_allclose(got, np.full((2, 2), 4.05e9), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "out_dtype"), [("i1", None), ("u2", "i32"), ("i4", "i64"), ("u8", None)])
def test_an_integer_result_wraps_as_numpys_does(dtype, out_dtype):
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (5, 70), dtype, endpoint=True)
    want = np.matmul(a, a.T, dtype=cj.dtypes.numpy_dtype(out_dtype) if out_dtype else None)
    for function in each_way(cubeops.matmul):
        np.testing.assert_array_equal(function(a, a.T, out_dtype=out_dtype), want, strict=True)


@pytest.mark.parametrize(
    ("x", "op", "types", "want"),
    [
        (np.full(10, 255, "u1"), "prod", {"out_dtype": "f32"}, 255.0**10),
        (np.full(8, 2**62, "i8"), "sum", {"out_dtype": "f32"}, 2.0**65),
        (np.array([2**40, 1], "i8"), "mean", {"acc_dtype": "i64"}, 2**39 + 0.5),
        (np.full(45, 448, ml_dtypes.float8_e4m3fn), "sum", {}, 448 * 45),
        (np.full(45, -3, ml_dtypes.float8_e4m3fn), "max", {}, -3),
    ],
)
def test_a_float_from_a_reduction_is_not_cut_short_on_the_way(x, op, types, want):
    for function in each_way(cubeops.reduce):
        got = function(x, op, 0, **types)
        assert got == pytest.approx(want, rel=1e-6 if got.itemsize == 4 else 1e-15)


class WithUnit(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.masked_equal(np.eye(3), 0), "a MaskedArray has arithmetic of its own"),
        (np.eye(3).view(WithUnit), "a WithUnit has arithmetic of its own"),
        (np.eye(3, dtype="c8"), "real numbers, not complex64"),
        (memoryview(np.eye(3)), "not a memoryview"),
    ],
)
def test_an_array_that_means_more_than_its_real_numbers_is_refused(x, message):
    for function in each_way(cubeops.matmul):
        with pytest.raises(TypeError, match=message):
            function(np.eye(3, 3, dtype="f2"), x)
    for function in each_way(cubeops.reduce):
        with pytest.raises(TypeError, match=message):
            function(x, "min", 1)


def test_a_mapped_file_is_a_plain_array(tmp_path):
    np.save(tmp_path / "weights.npy", np.eye(5, dtype="f4"))
    weights = np.load(tmp_path / "weights.npy", mmap_mode="r")
    assert cubeops.reduce(cubeops.matmul(weights, weights), "sum", 1).tolist() == [1] * 5


def test_a_sweep_keeps_its_own_data_but_for_a_product(random):
    x = random(9, 40)
    before = x.copy()
    cubeops.matmul.inputs(x, x.T, tf32=True)
    for op in "sum", "mean", "min", "argmax":
        cubeops.reduce.inputs(x, op, 1)
    np.testing.assert_array_equal(x, before)
