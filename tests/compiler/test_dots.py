import ml_dtypes
import numpy as np
import pytest

import cubejit as cj

BF16 = ml_dtypes.bfloat16
HOST = cj.target_named("cpu")
WIDTHS = 4, 16, 32, 64  # in bytes


@cj.kernel
def dots(a: cj.Tensor, b: cj.Tensor, totals: cj.Tensor):
    for row, size in enumerate(WIDTHS):
        left, right = (x.load(row * x.shape[1], size // x.type.bytes) for x in (a, b))
        totals.store(row * 16, cj.dot_lanes(left, right, totals.load(row * 16, size // 4)))


def expected(a, b, totals):
    """The last product of each lane is added first."""
    products = (a.astype(totals.dtype) * b.astype(totals.dtype)).reshape(len(WIDTHS), 16, -1)
    want = totals.copy()
    for row, size in enumerate(WIDTHS):
        for product in products[row, : size // 4].T[::-1]:
            want[row, : size // 4] += product
    return want


@pytest.mark.parametrize("types", ["u1 i1", "i1 u1", "i1 i1", "u1 u1", "i2 i2"])
def test_integers_are_exact_over_their_whole_range_and_wrap(launch, rng, types):
    a, b = (rng.integers(0, 256, (4, 64), "u1").view(type) for type in types.split())
    for x in a, b:
        x[:, :4], x[1:, 4:8] = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    totals = rng.integers(-(2**31), 2**31, (4, 16), "i4")
    want = expected(a, b, totals)
    launch(dots, a, b, totals, cubes=1)
    np.testing.assert_array_equal(totals, want)


def test_bf16_adds_the_second_product_first(launch, rng):
    a, b = (rng.standard_normal((4, 32)).astype(BF16) for _ in range(2))
    totals = rng.standard_normal((4, 16)).astype("f4")
    a[:, :2], b[:, :2], totals[:, 0] = (1, 2**30), 1, -(2**30)
    a[1:, 3] = np.inf
    want = expected(a, b, totals)
    launch(dots, a, b, totals, cubes=1)
    np.testing.assert_array_equal(totals, want)
    assert (totals[:, 0] == 1).all()


def test_only_the_bf16_instruction_takes_subnormals_for_zero():
    a, b, totals = np.full((4, 32), 2.0**-130, BF16), np.full((4, 32), 2.0**100, BF16), np.zeros((4, 16), "f4")
    dots.launch(a, b, totals, cubes=1)
    assert totals[1, 0] == (0 if cj.dot_instruction(cj.bf16, cj.bf16, HOST) else 2.0**-29)


@pytest.mark.parametrize("dtype", ["i1", "u2"])
def test_interleave_and_widening(launch, rng, dtype):
    widths = 1, 4, 8, 16, 32

    @cj.kernel
    def zipped(x: cj.Tensor, out: cj.Tensor):
        for row, width in enumerate(widths):
            out.store(row * 64, cj.interleave(x.load(0, width), x.load(32, width)))

    x, out = rng.integers(0, 2**16, (2, 32)).astype(dtype), np.zeros((len(widths), 64), "i4")
    launch(zipped, x, out, cubes=1)
    for row, width in zip(out, widths, strict=True):
        np.testing.assert_array_equal(row[: 2 * width], x[:, :width].T.ravel())


@pytest.mark.parametrize(
    ("features", "wanted"),
    [
        ("", [None, None, None]),
        ("avx2", [None, None, "vpmaddwd"]),
        ("avx2 avx_vnni", [None, "vpdpbusd", "vpdpwssd"]),
        ("avx2 avx512f avx512bw avx512vl avx512dq avx512_vnni avx512_bf16", ["vdpbf16ps", "vpdpbusd", "vpdpwssd"]),
    ],
)
def test_each_processor_has_its_instructions(features, wanted):
    target = cj.Target("x86_64", features=frozenset(features.split()))
    pairs = (cj.bf16, cj.bf16), (cj.i8, cj.u8), (cj.i16, cj.i16)
    assert [cj.dot_instruction(*pair, target) for pair in pairs] == wanted
    assert cj.dot_instruction(cj.i8, cj.i8, target) is None


def test_other_types_are_refused():
    with pytest.raises(Exception, match=r"dot_lanes takes equally wide lines.*not f32"):
        dots.launch(*[np.zeros((4, 16), "f4")] * 3, cubes=1)
