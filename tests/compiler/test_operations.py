import math
import operator

import numpy as np
import pytest

import cubejit as cj
from cubejit.dtypes import numpy_dtype

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cj.kernel
def tabulate(a: cj.Tensor, b: cj.Tensor, out: cj.Tensor, functions: cj.comptime, width: cj.comptime[int]):
    at = cj.ABSOLUTE_POS * width
    for row, function in enumerate(functions):
        out.store(out.offset(row, at), function(a.load(at, width), b.load(at, width)))


@pytest.fixture
def table(launch):
    def run(functions, a, b, dtype, width):
        out = np.zeros((len(functions), len(a)), dtype)
        launch(tabulate, a, b, out, tuple(functions), width, cubes=len(a) // width)
        return out

    return run


COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
SHARED = operator.add, operator.sub, operator.mul, *COMPARISONS, lambda a, b: -a, lambda a, b: abs(a)


@pytest.mark.parametrize(
    ("name", "width"), [("i8", 16), ("u8", 1), ("i16", 1), ("u16", 8), ("i32", 4), ("u32", 1), ("i64", 1), ("u64", 4)]
)
def test_integers_behave_as_in_numpy(table, name, width):
    dtype = numpy_dtype(name)
    limits = np.iinfo(dtype)
    special = np.array([0, 1, 2, 7, 100, limits.max, limits.min, -1 if limits.min else 3], dtype)
    a, b = np.repeat(special, 8), np.tile(special, 8)
    functions = [*SHARED, operator.floordiv, operator.mod, operator.and_, operator.or_, operator.xor]
    functions += [lambda a, b: ~a, lambda a, b: a << 3, lambda a, b: a >> 2, lambda a, b: a // 4 + a % 8 + a // 3]
    functions += [lambda a, b: a**3]
    want = [function(a, b) for function in (*functions, np.minimum, np.maximum)]
    np.testing.assert_array_equal(
        table([*functions, cj.minimum, cj.maximum], a, b, dtype, width), np.array(want, dtype)
    )


@cj.kernel
def of_scalar(out: cj.Tensor, a: cj.i64, function: cj.comptime):
    out.store(0, function(out.type(a)))


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_nvrtc_lets_signed_integers_wrap(dtype):
    """The simulator's integers always wrap, so only a cubin shows it. Each pair is the same but for overflow."""
    pairs = [
        (lambda a: a + 1 > a, lambda a: True),
        (lambda a: a - 1 < a, lambda a: True),
        (lambda a: a * 3 > 0, lambda a: a > 0),
        (lambda a: abs(a) >= 0, lambda a: True),
        (lambda a: a // -1 > 0, lambda a: a < 0),
        (lambda a: cj.saturating_add(a, 5), lambda a: a + 5),
    ]
    for at, pair in enumerate(pairs):
        wrapping, plain = (cj.binary_for(of_scalar.program("sm_80", np.zeros(1, dtype), 0, each)) for each in pair)
        assert wrapping.image != plain.image, at


@pytest.mark.parametrize(("name", "width"), [("f16", 1), ("f16", 8), ("bf16", 4), ("f32", 1), ("f32", 16), ("f64", 2)])
def test_floats_behave_as_in_numpy(table, name, width):
    special = np.array([0, -0.0, 1.5, -3.1, 1000, np.inf, -np.inf, np.nan]).astype(numpy_dtype(name))
    a, b = np.repeat(special, 8), np.tile(special, 8)
    ours = [cj.minimum, cj.maximum, lambda a, b: cj.select(a < b, a, 2), lambda a, b: cj.isnan(a) | cj.isinf(b)]
    numpys = [np.minimum, np.maximum, lambda a, b: np.where(a < b, a, 2), lambda a, b: np.isnan(a) | np.isinf(b)]
    want = [function(a, b).astype("f8") for function in (*SHARED, operator.truediv, *numpys)]
    np.testing.assert_array_equal(table([*SHARED, operator.truediv, *ours], a, b, "f8", width), want)


@pytest.mark.parametrize(("dtype", "width", "tolerance"), [("f4", 4, 1e-5), ("f8", 1, 1e-13)])
def test_maths(table, dtype, width, tolerance):
    a, b = np.random.default_rng(0).uniform(0.1, 1.4, (2, 16)).astype(dtype)
    names = "sqrt exp exp2 expm1 log log2 log1p sin cos tan tanh floor ceil trunc rint".split()  # noqa: SIM905
    ours = [lambda a, b, name=name: getattr(cj, name)(a) for name in names]
    ours += [cj.atan2, operator.pow, lambda a, b: cj.rsqrt(a), lambda a, b: cj.erf(a), lambda a, b: cj.fma(a, b, 1)]
    want = [getattr(np, name)(a) for name in names] + [
        np.arctan2(a, b),
        a**b,
        a**-0.5,
        list(map(math.erf, a)),
        a * b + 1,
    ]
    np.testing.assert_allclose(table(ours, a, b, dtype, width), want, rtol=tolerance)


@pytest.mark.parametrize("source", ["bool", "i8", "u8", "i64", "f16", "f64"])
def test_every_cast(table, source):
    values = np.array([0, 1, 2.5, 7, 100, 127, 3, 64]).astype(numpy_dtype(source))
    types = [cj.bool_, cj.i8, cj.u8, cj.i16, cj.u16, cj.i32, cj.u32, cj.i64, cj.u64, cj.f16, cj.bf16, cj.f32, cj.f64]
    got = table([lambda a, b, type=type: type(a) for type in types], values, values, "f8", 4)
    np.testing.assert_array_equal(got, [values.astype(numpy_dtype(type.name)).astype("f8") for type in types])


def test_nan_as_an_integer_on_a_gpu(cuda):
    """As the PTX manual has it for cvt."""
    casts = (lambda a, b: cj.i32(a), lambda a, b: cj.u32(a), lambda a, b: cj.i64(a), lambda a, b: cj.u64(a))
    for dtype, want in ("f4", [0, 0]), ("f8", [-(2**31), 2**31]):
        nan = np.full(1, np.nan, dtype)
        cuda(tabulate, nan, nan, out := np.ones((4, 1), "i8"), casts, 1)
        assert out.ravel().tolist() == [*want, -(2**63), -(2**63)]


@pytest.mark.parametrize("width", [1, 16])
def test_bools(table, width):
    a, b = np.random.default_rng(0).random((2, 32)) < 0.5
    functions = [operator.and_, operator.or_, operator.xor, *COMPARISONS, lambda a, b: ~a]
    np.testing.assert_array_equal(table(functions, a, b, "?", width).view("u1"), [f(a, b) for f in functions])


def test_lanes(table):
    a, b = np.arange(8, dtype="f4"), np.arange(8, 16, dtype="f4")
    scalars = [
        lambda a, b: cj.fold_lanes(operator.add, a),
        lambda a, b: cj.first_lane(a > 2),
        lambda a, b: cj.first_lane(a > 9),
        lambda a, b: b[cj.i32(a[3])],
    ]
    lines = [lambda a, b: cj.permute(a, b, range(1, 16, 2)), lambda a, b: cj.line(reversed(list(a)))]
    got = table(scalars + lines, a, b, "f4", 8)
    assert got[:4, 0].tolist() == [28, 3, 8, 11]
    assert got[4:].tolist() == [list(range(1, 16, 2)), a[::-1].tolist()]


@cj.kernel
def partial(x: cj.Tensor, loaded: cj.Tensor, stored: cj.Tensor, width: cj.comptime[int]):
    count = cj.CUBE_POS - 1
    loaded.store(cj.CUBE_POS * width, x.load(0, width, count, fill=9))
    stored.store(cj.CUBE_POS * width, x.load(0, width), count)


@pytest.mark.parametrize(("dtype", "width"), [("u1", 64), ("f2", 4), ("f4", 1), ("f4", 16), ("f8", 4)])
def test_part_of_a_line(launch, dtype, width):
    x, (loaded, stored) = np.arange(1, width + 1).astype(dtype), np.zeros((2, width + 3, width), dtype)
    launch(partial, x, loaded, stored, width, cubes=width + 3)
    taken = np.arange(width) < np.arange(-1, width + 2)[:, None]
    np.testing.assert_array_equal([loaded, stored], [np.where(taken, x, 9), np.where(taken, x, 0)])


@cj.kernel
def addresses(x: cj.Tensor, out: cj.Tensor):
    x.prefetch(1 << 30)
    out[0] = x.address(3) - x.address()


@cj.kernel
def shared_addresses(out: cj.Tensor):
    cj.shared(cj.u8, 1)
    out[0] = cj.shared_address(cj.shared(cj.f16, 8, 64, swizzle=128).at(1, 16)) % 1024


def test_addresses(launch):
    launch(addresses, np.zeros(4, "f2"), out := np.zeros(1, "i8"))
    assert out == 6


def test_a_swizzled_array_is_aligned_to_its_pattern(cuda):
    cuda(shared_addresses, out := np.zeros(1, "i8"))
    assert out == 128 + 3 * 16


@cj.kernel
def positions(out: cj.Tensor):
    for at, value in enumerate(
        (cj.UNIT_POS, cj.CUBE_POS, cj.ABSOLUTE_POS, cj.PLANE_POS, cj.UNIT_POS_PLANE, cj.CUBE_COUNT * cj.CUBE_DIM)
    ):
        out[at, cj.ABSOLUTE_POS_Z, cj.ABSOLUTE_POS_Y, cj.ABSOLUTE_POS_X] = value


def test_positions(launch):
    out = np.zeros((6, 4, 12, 10), "i8")
    launch(positions, out, cubes=(2, 3, 2), units=(5, 4, 2))
    z, y, x = np.indices(out.shape[1:])
    unit, cube = x % 5 + 5 * (y % 4 + 4 * (z % 2)), x // 5 + 2 * (y // 4 + 3 * (z // 2))
    np.testing.assert_array_equal(out, [unit, cube, x + 10 * (y + 12 * z), unit // 32, unit % 32, 480 + 0 * x])


@cj.kernel
def exchange(x: cj.Tensor, out: cj.Tensor):
    mine, everyones = x[cj.ABSOLUTE_POS], cj.shared(x.type, 64)
    everyones[cj.UNIT_POS] = mine
    cj.sync_cube()
    out[0, cj.ABSOLUTE_POS] = everyones[63 - cj.UNIT_POS]
    out[1, cj.ABSOLUTE_POS] = cj.plane_shuffle(mine, 5)
    out[2, cj.ABSOLUTE_POS] = cj.plane_shuffle_xor(cj.line([mine, mine]), 3)[1]
    out[3, cj.ABSOLUTE_POS] = cj.plane_shuffle_up(mine, 2)
    if cj.PLANE_POS == 1:
        out[4, cj.ABSOLUTE_POS] = cj.plane_shuffle_down(mine, 2)
    cj.sync_cube()


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
def test_shared_memory_and_shuffles(launch, dtype):
    at, out = np.arange(128), np.zeros((5, 128), dtype)
    launch(exchange, at.astype(dtype), out, cubes=2, units=64)
    down = np.where(at % 32 < 30, at + 2, at) * (at // 32 % 2)
    np.testing.assert_array_equal(out, [at ^ 63, at - at % 32 + 5, at ^ 3, np.where(at % 32 > 1, at - 2, at), down])
