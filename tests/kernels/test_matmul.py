from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

import cubefarm as cf
import cubeops
from cubejit.cpu import host

BF16 = ml_dtypes.bfloat16
TUNABLES = cubeops.matmul.tunables
GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def check(found, a, b, dtype=None):
    want, dtype = np.matmul(a.astype("f8"), b.astype("f8")), np.dtype(dtype or np.result_type(a, b))
    want = want.astype(bool) if dtype.kind == "b" else want
    tolerance = 0 if dtype.kind in "ib" else float(ml_dtypes.finfo(dtype).eps) * (1 if dtype.itemsize == 2 else 30)
    for variant, got in found.items():
        assert (got.shape, got.dtype) == (want.shape, dtype), variant
        np.testing.assert_allclose(
            got.astype("f8"), want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), err_msg=variant
        )


@pytest.fixture
def kernels_of(by_default):
    """Checks the default's product, and returns the kernels that made it."""

    def run(a, b):
        got, kernels = by_default(cubeops.matmul, a, b)
        check({"default": got}, a, b)
        return kernels

    return run


@pytest.mark.parametrize("layout", ["plain", "b transposed", "a transposed, b strided"])
def test_ragged_shapes(results, random, layout):
    for m, k, n in (37, 131, 75), (270, 1100, 65), (33, 17, 401), (64, 0, 128):
        a, b = random(m, k), random(k, n)
        if layout == "b transposed":
            b = random(n, k).T
        elif layout != "plain":
            a, b = random(k, m).T, random(k, 2 * n)[::-1, ::2]
        if k or layout == "plain":
            check(results(cubeops.matmul, a, b, every_config=False), a, b)


@pytest.mark.parametrize("name", [name for name, each in TUNABLES.items() if each.device == "cpu"])
def test_every_config_of_a_cpu_family(random, name):
    """Each runs on the first of these calls that it accepts, and must accept one."""
    calls = [
        (random(37, 131), random(131, 75)),
        (random(131, 37).T, random(131, 19)),
        (random(3, 131), random(131, 300)),
        (random(7, 131), random(75, 131).T),
        (random(37, 3), random(3, 4)),
        (random(37, 131) > 1.3, random(131, 75) > 1.3),
    ]
    for config in TUNABLES[name].space:
        for a, b in calls:
            with suppress(cf.Unsupported):
                check({f"{name} {config}": TUNABLES[name].bound(config)(a, b)}, a, b)
                break
        else:
            pytest.fail(f"{name} {config} refused every call")


@pytest.mark.parametrize("results", ["cuda families on the cpu", GPU], indirect=True)
def test_every_config_of_the_plain_gpu_family(results, random):
    a, b = random(37, 131), random(131, 75)
    found = results(cubeops.matmul, a, b, every_config=True)
    assert {f"cuda_shared {config}" for config in TUNABLES["cuda_shared"].space} <= set(found)
    check(found, a, b)


def test_few_rows_read_b_from_any_alignment(kernels_of, random):
    a, memory = random(3, 300), random(300 * 1100 + 3)
    for offset in range(4):
        b = memory[offset:][: 300 * 1100]
        assert "rows_matmul" in kernels_of(a[:1], b.reshape(300, -1))
        assert kernels_of(a, b.reshape(300, -1))["tiled_matmul"]["aligns_b"]
        assert "dots_matmul" in kernels_of(a, b.reshape(-1, 300).T)


@pytest.mark.parametrize(("rows", "dtype"), [(1, "f4"), (3, "f2")])
def test_scaled_rows_at_ragged_edges(random, five_threads, rows, dtype):
    tunable = cubeops.matmul.tunables["cpu_scaled_rows"]
    for k, n, offset in (0, 300, 0), (3, 257, 1), (1001, 999, 5), (9, 70_001, 0):
        a, b = random(rows, k, dtype=dtype), random(k * n + offset, dtype=dtype)[offset:].reshape(k, n)
        check({n: tunable.bound({"streams": 4})(a, b)}, a, b)


def test_dot_products_spread_over_a_large_weight(kernels_of, random, five_threads):
    a, b = random(2, 1030), random(4099, 1030).T
    assert kernels_of(a, b)["dots_matmul"]["spreads"]
    assert kernels_of(b.T, a[0])["dots_matmul"]["spreads"]


def test_other_types(results, random):
    a, b = random(19, 70, dtype="f2"), random(45, 70, dtype=BF16).T
    check(results(cubeops.matmul, a, b), a, b, "f4")


@pytest.mark.parametrize(("left", "right"), [("f2", "f2"), (BF16, BF16), ("f4", "f8"), ("i4", "i2")])
def test_result_types(random, left, right):
    a, b = random(270, 800, dtype=left), random(800, 400, dtype=right)
    check({"default": cubeops.matmul(a, b), "vendor": TUNABLES["vendor"].bound({})(a, b)}, a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((300,), (300,)),
        ((40,), (3, 40, 70)),
        ((3, 50, 40), (40,)),
        ((2, 1, 9, 40), (3, 40, 70)),
        ((2, 5, 40), (40, 70)),
        ((0, 9, 40), (40, 70)),
        ((9, 40), (40, 0)),
        ((1, 1), (1, 1)),
    ],
)
def test_vectors_broadcasting_and_empty_sizes(random, left, right):
    a, b = random(*left), random(*right)
    got = cubeops.matmul(a, b)
    assert type(got) is type(a @ b)
    check({"default": got}, a, b)


def test_batches_with_zero_and_swapped_strides(results, random):
    a, b = random(3, 2, 37, 20).swapaxes(0, 1), np.broadcast_to(random(3, 1, 75), (3, 20, 75))
    check(results(cubeops.matmul, a, b), a, b)


def test_nan_stays_in_its_row_and_column(results, random):
    a, b = random(37, 131), random(131, 75)
    a[36, 130], b[0, 74] = np.nan, np.inf
    for got in results(cubeops.matmul, a, b).values():
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(a @ b))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((270, 300), (300, 500)),
        ((9, 2001), (2001, 401)),
        ((3, 2001), (3, 2001, 401)),
        ((100_001, 3), (3, 3)),
        ((30_001, 3, 3), (30_001, 3, 3)),
    ],
)
def test_threads_share_rows_columns_or_k(five_threads, kernels_of, random, left, right):
    product, *_ = kernels_of(random(*left), random(*right)).values()
    assert np.prod(product["cubes"]) > 1
    assert (product["parts"] > 1) == (left == (9, 2001))


def test_parts_of_k_are_added_before_they_are_rounded(five_threads, kernels_of):
    a = np.repeat(np.array([1, -1], "f2"), 400_000)
    assert "add_parts" in kernels_of(a, np.ones_like(a))


def test_tiny_products_keep_to_their_own_rows(by_default, random):
    for rows, k, n in (1, 3, 3), (2, 4, 3), (50, 3, 4), (50, 3, 3):
        a, b = random(2, rows, k), random(2, k, n)
        a[1, 0, 0] = np.nan
        got, kernels = by_default(cubeops.matmul, a, b)
        assert "tiny_matmul" in kernels
        np.testing.assert_allclose(got, a @ b, atol=1e-5)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_array_by_its_own_transpose_and_then_by_another(five_threads, kernels_of, random, is_transposed):
    a, other = (random(2, 300, 203).mT if is_transposed else random(2, 203, 300) for _ in range(2))
    for b in a.mT, other.mT:
        assert kernels_of(a, b)["mirror_matmul"]["may_be"]


def test_a_long_thin_product_is_copied_in_parts(kernels_of, random):
    kernels = kernels_of(random(2, 40, 5001), random(2, 5001, 3))
    assert list(kernels) == ["dots_matmul", "add_parts"] and kernels["add_parts"]["parts"] > 1


def test_a_large_weight_is_read_a_column_of_tiles_at_a_time(kernels_of, random):
    assert kernels_of(random(15, 1100), random(1100, 1111))["tiled_matmul"]["goes_down"]


def test_a_search_of_bools_goes_on_until_all_are_true(kernels_of, random):
    a, b = random(37, 300) > 1.5, random(300, 150) > 1.5
    a[0], b[:-1, 149], b[-1, 149], b[1, :40] = True, False, True, True
    for right in b, np.asfortranarray(b), np.repeat(b, 2, axis=1)[:, ::2]:
        assert "logical_matmul" in kernels_of(a, right)


@pytest.mark.parametrize("dtype", ["f4", "?"])
def test_a_cube_takes_a_run_of_small_batches(kernels_of, random, dtype):
    a, b = ((random(203, 11, 40) > 1).astype(dtype) for _ in range(2))
    for left, right in (a[..., :11], b), (a[:, :1], b.mT):
        (product,) = kernels_of(left, right).values()
        assert product["run"] > 1


def test_what_the_default_leaves_to_the_vendor_has_a_kernel_too(random):
    a, b = random(100, 9, 19).mT, random(100, 9, 32)
    token = host.thread_limit.set(1)
    try:
        with pytest.raises(cf.Unsupported, match="quicker"):
            TUNABLES["cpu_default"].bound({})(a, b)
        packed = TUNABLES["cpu_packed"]
        check({"default": cubeops.matmul(a, b), "ours": packed.bound(packed.default)(a, b)}, a, b)
    finally:
        host.thread_limit.reset(token)


def test_exact_sizes_serve_small_products_only(random):
    exact = cubeops.matmul.tunables["cpu_exact"]
    a, b = random(7, 9, 3), random(7, 3, 5)
    check({"tiny": exact.bound({"method": "tiles"})(a, b)}, a, b)
    a, b = random(5, 70, 45).mT, random(5, 70, 19)
    check({"swapped": exact.bound({"method": "swapped tiles"})(a, b)}, a, b)
    a, b = random(45, 70), random(70, 5)
    check({"dots": exact.bound({"method": "dot products"})(a, b)}, a, b)
    for config in exact.space:
        with pytest.raises(cf.Unsupported):
            exact.bound(config)(random(16, 768), random(768, 768))


def test_other_kinds_of_array(random):
    a, b = random(37, 131), random(131, 75)
    misaligned = np.frombuffer(b"\0" + a.tobytes(), "f4", offset=1).reshape(a.shape)
    check({"misaligned": cubeops.matmul(misaligned, b), "swapped": cubeops.matmul(a, b.astype(">f4"))}, a, b)


@pytest.mark.parametrize(("left", "right"), [((), (3,)), ((2, 3), (4, 2)), ((2, 3, 3), (3, 3, 3))])
def test_bad_shapes(left, right):
    with pytest.raises(ValueError, match="matmul"):
        cubeops.matmul(np.ones(left), np.ones(right))
