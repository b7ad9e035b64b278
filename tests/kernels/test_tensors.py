"""cubeops on PyTorch's tensors."""

import gc
import weakref

import numpy as np
import pytest

import cubeops
from cubejit import arrays
from cubejit.dtypes import LONG_NAMES, dtype_name, numpy_dtype

torch = pytest.importorskip("torch")
OPS = "sum", "prod", "mean", "min", "max", "argmin", "argmax"
TYPES = "bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64", "e4m3"


def both(array):
    """It, and a tensor of its values."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
    return array, bits.view(getattr(torch, LONG_NAMES[dtype_name(array.dtype)]))


def filled(name, *shape):
    """Integers of the whole range, or floats whose sums and products are exact."""
    rng, dtype = np.random.default_rng(0), numpy_dtype(name)
    if dtype.kind in "iu":
        return both(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    return both(rng.integers(-1, 3, shape).astype(dtype))


def vendor(tunables):
    return tunables.tunables["vendor"].bound({})


def assert_same(tensor, want):
    got, want = arrays.host_view(tensor), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype) and tensor.is_contiguous()
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", TYPES)
def test_the_reference_and_the_vendor_give_numpys_answers(name):
    (a, ta), (b, tb) = filled(name, 5, 8), filled(name, 8, 3)
    integer = [{"out_dtype": "i32"}] if a.dtype.kind in "iu" else []
    for options in {}, {"out_dtype": "f32"}, *integer:
        for function in cubeops.matmul.reference, vendor(cubeops.matmul):
            assert_same(function(ta, tb, **options), cubeops.matmul.reference(a, b, **options))
    for op in OPS:
        for types in {}, {"out_dtype": "f64"}:
            for function in cubeops.reduce.reference, vendor(cubeops.reduce):
                assert_same(function(ta.T, op, 0, **types), cubeops.reduce.reference(a.T, op, 0, **types))


@pytest.mark.parametrize("name", ["f32", "bf16", "f16", "i8"])
def test_the_kernels_take_tensors_of_any_layout(name):
    (a, ta), (b, tb) = filled(name, 9, 40), filled(name, 7, 40)
    assert_same(cubeops.matmul(ta[1:], tb.T), cubeops.matmul.reference(a[1:], b.T))
    assert_same(cubeops.matmul(ta[:0], tb.T), cubeops.matmul.reference(a[:0], b.T))
    assert_same(cubeops.reduce(ta[:, 3:], "argmax", 1), a[:, 3:].argmax(1))
    assert_same(cubeops.reduce(ta[2], "argmax", 0), a[2].argmax())


@pytest.mark.parametrize(
    ("left", "right", "rows", "columns"), [((2, 5, 8), (8, 3), (2, 5, 1), (3,)), ((5, 8), (8,), (5, 1), (1, 1))]
)
def test_scales(left, right, rows, columns):
    (a, ta), (b, tb) = filled("i8", *left), filled("i8", *right)
    (_, scale_a), (_, scale_b) = filled("f32", *rows), both(np.full(columns, 0.5, "f4"))
    sums = a.astype("i4") @ b
    want = (sums.reshape(*rows[:-1], -1) * scale_a.numpy() * 0.5).reshape(sums.shape).astype("f4")
    for function in cubeops.matmul, cubeops.matmul.reference, vendor(cubeops.matmul):
        assert_same(function(ta, tb, scale_a=scale_a, scale_b=scale_b), want)


@pytest.mark.parametrize("name", ["bf16", "f32", "u16", "bool"])
def test_swept_products_are_not_zero_and_keep_their_layout(name):
    x = filled(name, 1, 900)[1].expand(4, 900)
    assert cubeops.reduce.inputs(x, "prod", 1)[0] is x
    assert (cubeops.reduce.reference(x, "prod", 1).double() != 0).all()


def test_autocast_changes_no_result():
    a, b = torch.full((3, 8), 1 + 2**-12), torch.ones(8, 5)
    with torch.autocast("cpu", torch.bfloat16):
        for function in cubeops.matmul, cubeops.matmul.reference, vendor(cubeops.matmul):
            torch.testing.assert_close(function(a, b), torch.full((3, 5), 8 + 2**-9), rtol=0, atol=0)


def test_a_lazily_negated_view_has_its_values():
    x = torch.complex(torch.zeros(3, 40), torch.ones(3, 40)).conj().imag
    assert cubeops.reduce(x, "sum", 1).tolist() == [-40] * 3
    assert cubeops.matmul(x, torch.ones(40)).tolist() == [-40] * 3


def test_a_plan_keeps_no_tensor_alive():
    a = torch.ones(3, 7, dtype=torch.bfloat16)
    assert cubeops.matmul(a, a.T).tolist() == [[7] * 3] * 3
    left = weakref.ref(a)
    del a
    gc.collect()
    assert left() is None


def test_tensors_with_no_memory_are_refused():
    with pytest.raises(TypeError, match="meta"):
        cubeops.matmul(torch.ones(2, 11), torch.ones(11, 2, device="meta"))
