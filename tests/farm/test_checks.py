"""What passes for right, and what does not."""

import math

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.backends import backend_named
from cubefarm.backends.arrays.describe import describe
from cubefarm.backends.arrays.memory import checksum
from cubefarm.backends.cpu.clock import CpuClock
from cubefarm.calls.parse import parse_call
from cubefarm.measure import reuse
from cubefarm.measure.case import Case, NothingToCheck
from cubefarm.measure.inputs import CaseId, GeneratedInputs
from cubefarm.measure.operands import Wrong
from cubefarm.measure.probes import ProbeFinder, Role, moves_of
from cubefarm.measure.values import Pattern

CPU = backend_named("cpu")


def make_arguments(op, call, seed):
    return GeneratedInputs(op, CPU).make(CaseId(call), seed)


def solved(arguments, reference, seed=0, default=None, pattern=None, **options):
    op = cf.TunableSet("test", reference=reference, **options)
    op.tunable(reference, name="first")
    case = Case(op, CPU, GeneratedInputs(op, CPU), CaseId(parse_call(f"m.op({arguments})"), seed, pattern))
    case.solve(reference, default)
    case.require_substance()
    return case


def rejection(case, variant):
    with pytest.raises(Wrong) as caught:
        case.check(variant)
    return str(caught.value)


@pytest.mark.parametrize("extreme", [np.min, np.max])
@pytest.mark.parametrize("length", [100, 100_000])
def test_a_read_past_an_array_shows_on_one_of_two_draws_whatever_is_sought(extreme, length):
    def one_too_far(x):
        return extreme(np.lib.stride_tricks.as_strided(x, (len(x) + 1,)))

    case = solved(f"f32[{length}]", extreme)
    with pytest.raises(Wrong):
        case.check(one_too_far)
        case.sibling.check(one_too_far)


def test_large_arrays_are_poisoned_and_guarded_in_memory_that_is_used_again():
    def overrun(x):
        y = x * 2
        np.lib.stride_tricks.as_strided(y, (len(y) + 1,))[-1] = 0
        return y

    for length in (3_000_000, 1_200_000, 2_000_000):
        case = solved(f"f32[{length}]", lambda x: x * 2)
        case.check(lambda x: x + x)
        assert "unwritten" in rejection(case, np.empty_like)
        assert "outside an array" in rejection(case, overrun)


@pytest.mark.parametrize("inputs", [None, lambda x: np.random.default_rng().random(len(x), np.float32)])
def test_a_big_argument_that_the_reference_overwrites_is_put_back(inputs):
    case = solved("f32[9000000]", lambda x: np.multiply(x, 2, out=x), inputs=inputs)
    assert case.operands.changed() == []
    case.check(lambda x: np.add(x, x, out=x))


def attention(q, k, v, keys=None, rounded=False):
    dtype = q.dtype
    q, k, v = (x.astype(np.float32) for x in (q, k[:keys], v[:keys]))
    scores = q @ k.T / np.float32(np.sqrt(q.shape[1]))
    weights = np.exp(scores - scores.max(1, keepdims=True))
    total = weights.sum(1, keepdims=True)
    if rounded:  # as a fused kernel does
        weights = weights.astype(dtype).astype(np.float32)
    return (weights @ v / total).astype(dtype)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("queries", [1, 32])
def test_bf16_attention_may_round_but_not_drop_16_of_8192_keys(queries, seed):
    case = solved(f"bf16[{queries}, 64], bf16[8192, 64], bf16[8192, 64]", attention, seed)
    case.check(lambda q, k, v: attention(q, k[::-1], v[::-1], rounded=True))
    rejection(case, lambda q, k, v: attention(q, k, v, keys=-16))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_lone_sum_may_be_reordered_however_much_it_cancels(dtype):
    for seed in range(150):
        solved(f"{dtype}[20000]", np.sum, seed).check(lambda x: np.cumsum(x)[-1])
    assert "reference" in rejection(solved(f"{dtype}[20000]", np.sum), lambda x: x[:-1].sum())


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_a_product_may_be_split_but_not_lose_a_term(dtype):
    def product(a, b, parts=1, k=None):
        wide = np.float64 if dtype == "f64" else np.float32
        pairs = zip(np.array_split(a[:, :k], parts, 1), np.array_split(b[:k], parts), strict=True)
        return sum(x.astype(wide) @ y.astype(wide) for x, y in pairs).astype(a.dtype)

    case = solved(f"{dtype}[40, 2048], {dtype}[2048, 50]", product)
    case.check(lambda a, b: product(a, b, parts=64))
    rejection(case, lambda a, b: product(a, b, k=-1))


def test_torch_compile_is_done_compiling_before_a_run_is_timed():
    torch, graphs = pytest.importorskip("torch"), []
    compiled = torch.compile(lambda x: -x, backend=lambda graph, inputs: graphs.append(graph) or graph)
    case = solved("f32[8]", torch.neg, arrays="torch")
    case.check(compiled)
    case.operands.warm_up(compiled)
    before = len(graphs)
    CpuClock().sample(case.operands.workload(compiled), 1.0, 0)
    assert len(graphs) == before > 0


def test_rows_of_unlike_size_are_each_judged_by_their_own():
    def running_mean(x, dtype=np.float64):
        return (np.cumsum(x.astype(dtype), 0) / np.arange(1, len(x) + 1, dtype=dtype)[:, None]).astype(x.dtype)

    def with_noise(x):
        exact = running_mean(x).astype(np.float32)
        noise = np.random.default_rng(0).uniform(-1, 1, x.shape) * 2.0**-8
        return (exact + noise * exact.std(1, keepdims=True)).astype(x.dtype)

    solved("bf16[8192, 64]", running_mean).check(with_noise)


def test_a_masks_fill_value_does_not_loosen_the_check():
    def masked(x, scale=1):
        return np.where(np.tri(len(x), k=-1, dtype=bool), x * np.float32(scale), np.float32(-1e9))

    rejection(solved("f32[64, 64]", masked), lambda x: masked(x, 1.01))


def test_a_reference_may_be_more_precise_and_integers_must_be_exact():
    solved("f32[30, 40]", lambda x: x.astype(np.float64).sum(1)).check(lambda x: x.sum(1))
    case = solved("i64[100]", lambda x: x + 2**60)
    assert "at [0]" in rejection(case, lambda x: x + 2**60 + 1)


def test_nan_and_infinity_must_match_in_place():
    def holed(x, value=np.nan):
        return np.where(x > 1, np.float32(value), np.where(x < -1, np.float32(-np.inf), x))

    case = solved("f32[500]", holed)
    case.check(holed)
    rejection(case, lambda x: holed(x, 0))
    rejection(case, lambda x: np.nan_to_num(holed(x), nan=np.nan))


def test_several_results_are_compared_in_turn():
    case = solved("f32[90]", lambda x: (x.max(), {"at": x.argmax(), "name": "max"}))
    case.check(lambda x: (float(x.max()), {"name": "max", "at": int(x.argmax())}))
    assert "in result" in rejection(case, lambda x: (x.max(), {"at": x.argmin(), "name": "max"}))
    assert "gives 1 results" in rejection(case, lambda x: None)


def test_an_accumulating_variant_gets_its_inputs_restored():
    def accumulate(total, x):
        total += x

    case = solved("f32[100], f32[100]", accumulate)
    for _ in range(3):
        case.check(accumulate)
    rejection(case, lambda total, x: None)


def test_a_write_between_the_rows_of_an_output_view_is_caught():
    def fill(out, x):
        out[:] = x

    def spill(out, x):
        fill(out, x)
        np.lib.stride_tricks.as_strided(out, (1, 9))[0, 8] = 0

    case = solved("f32[4, 8].strides(16, 1), f32[4, 8]", fill)
    case.check(fill)
    assert "between the elements" in rejection(case, spill)


def test_views_of_one_buffer_may_be_input_and_output():
    def negate(out, x):
        np.negative(x, out=out)

    solved("f32[6, 20]", negate, inputs=lambda both: (both[:, :10], both[:, 10:])).check(negate)


def test_a_write_past_an_output_argument_is_caught():
    def fill(out):
        out[:] = 1

    def overrun(out):
        np.lib.stride_tricks.as_strided(out, (11,))[:] = 1

    case = solved("f32[10]", fill)
    assert "outside an array" in rejection(case, overrun)


def test_scratch_space_needs_compare_and_must_be_unread():
    def scribble(x, scratch):
        scratch[:] = x
        return x * 2

    def reference(x, scratch):
        return x * 2

    assert "changes array 2" in rejection(solved("f32[9], f32[9]", reference), scribble)
    case = solved("f32[9], f32[9]", reference, compare=np.allclose)
    case.check(scribble)
    assert "changes array 1" in rejection(case, lambda x, scratch: np.multiply(x, 2, out=x).copy())


def test_a_returned_output_argument_needs_no_compare():
    case = solved("f32[9], f32[9]", lambda x, out: x * 2)
    case.check(lambda x, out: np.multiply(x, 2, out=out))
    rejection(case, lambda x, out: out)
    rejection(case, lambda x, out: np.multiply(x, 2, out=x))


def test_compare_overrides_the_tolerance():
    solved("f32[99]", np.exp, compare=cf.close(rtol=0.02)).check(lambda x: np.exp(x) * np.float32(1.01))
    rejection(solved("f32[99]", np.exp, compare=cf.close(rtol=0, atol=1e-3)), lambda x: np.exp(x) + np.float32(0.01))
    case = solved("f32[99]", np.exp, compare=np.testing.assert_array_equal)
    case.check(np.exp)
    assert "Mismatched" in rejection(case, np.exp2)
    assert cf.close(rtol=0.1)(np.ones(3), np.ones(3) * 1.05)
    assert not cf.close()(np.ones(3), np.ones(3) * 1.05)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("reference", "complaint"),
    [(lambda x: np.log(x - 1), "mostly NaN"), (lambda x: x * 0, "all zero"), (lambda x: None, "returns nothing")],
)
def test_a_check_that_checks_nothing_stops_the_call(reference, complaint):
    with pytest.raises(NothingToCheck, match=f"{complaint}.*`inputs`.*`compare`"):
        solved("f32[200]", reference)


def test_a_zero_answer_may_be_real():
    solved("f32[200]", lambda x: x * 0, compare=cf.close(allow_zero=True)).check(np.zeros_like)
    solved("f32[3, 0]", lambda x: x.sum(1)).check(lambda x: np.zeros(3, np.float32))
    for seed in range(20):
        solved("f32[4]", np.argmax, seed).check(np.argmax)


def test_torch_outputs_are_poisoned_and_guarded():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    case = solved("bf16[8, 32].T, f16", lambda x, dtype: x.to(dtype) * 2, arrays="torch")
    assert describe("m.op", case.operands.args, {}).arguments == "bf16[8, 32].T, f16"
    case.check(lambda x, dtype: torch.mul(x.to(dtype), 2, out=torch.empty(32, 8, dtype=dtype)))
    assert "unwritten" in rejection(case, lambda x, dtype: torch.empty(32, 8, dtype=dtype))

    def overrun(x, dtype):
        y = x.new_zeros(32, 8, dtype=dtype)
        y.as_strided((257,), (1,)).fill_(0)
        return y.copy_(x * 2)

    assert "outside an array" in rejection(case, overrun)
    assert "changes array 1" in rejection(case, lambda x, dtype: x.mul_(2).to(dtype))


def test_inputs_takes_hints_and_a_seeded_generator():
    def inputs(table, lengths, *, context, axis, rng):
        return table, rng.integers(context // 2, context, len(lengths))

    tunables = cf.TunableSet("test", inputs=inputs)
    tunables.tunable(lambda table, lengths, axis, scale: None, name="first")
    call = parse_call("m.op(f32[4, 8].strides(-16, 2), i32[4], context=8192, axis=1, scale=None)")
    (first, kwargs), (again, _), (other, _) = (make_arguments(tunables, call, seed) for seed in (1, 1, 2))
    assert (first[2:], kwargs) == ((1, None), {})
    assert first[0].strides == (-64, 8)
    assert first[1].min() >= 4096
    assert np.array_equal(first[1], again[1])
    assert not np.array_equal(first[1], other[1])


def test_large_inputs_are_normal_and_hardly_repeat():
    (x,), _ = make_arguments(cf.TunableSet("test"), parse_call("m.op(f64[1000000])"), 0)
    assert abs(x.mean()) < 0.02
    assert abs(x.std() - 1) < 0.02
    assert len(np.unique(x)) == len(x)


def test_a_checksum_sees_values_move():
    x = np.random.default_rng(0).standard_normal(100_001)
    for first, second in [(0, 1), (5, 5 + 2039), (7, 100_000)]:
        before = checksum(x)
        x[[first, second]] = x[[second, first]]
        assert checksum(x) != before


def probes_of(arguments, key):
    call = parse_call(f"m.op({arguments})")
    finder = ProbeFinder(call, key(*call.numbers), lambda other: key(*other.numbers))
    groups = [move for move in moves_of(call) if move.role is Role.GROUP]
    ragged = [probe.arguments for move in groups for probe in finder.ragged(move)]
    top, bottom = ([probe.arguments for probe in end[0]] for end in finder.extremes(groups, 0)[:2])
    return ragged, top, bottom


def test_equal_sizes_shrink_together_in_the_same_layout():
    ragged, _, _ = probes_of("f32[128, 2], f32[8, 2].T, f32[128].strides(3), 128, 2", lambda *numbers: "one key")
    assert ragged[:3] == [
        "f32[127, 2], f32[8, 2].T, f32[127].strides(3), 127, 2",
        "f32[64, 2], f32[8, 2].T, f32[64].strides(3), 64, 2",
        "f32[128, 2], f32[7, 2].T, f32[128].strides(3), 128, 2",
    ]


@pytest.mark.parametrize(
    ("arguments", "key", "top", "bottom"),
    [
        (
            "f32[5000, 8]",
            lambda m, n: (cf.anchor(m), n),
            ["f32[8192, 8]"],
            ["f32[4097, 8]", "f32[4104, 8]", "f32[4160, 8]"],
        ),
        (
            "f32[5000, 9]",
            lambda m, n: (m // 3000, cf.anchor(n)),
            ["f32[5999, 16]", "f32[5992, 16]", "f32[5952, 9]"],
            None,
        ),
        ("f32[768]", lambda n: (cf.anchor(n), n % 64 == 0), ["f32[1024]"], ["f32[576]"]),
        ("f32[96]", lambda n: (cf.anchor(n), math.gcd(n, 4)), ["f32[128]"], ["f32[68]", "f32[72]"]),
        ("f32[98]", lambda n: (cf.anchor(n), math.gcd(n, 4)), ["f32[126]"], ["f32[66]"]),
        ("f32[8, 6].strides(10, 1)", lambda m, n: (m, cf.anchor(n, min=16)), ["f32[8, 16].strides(20, 1)"], None),
        ("f32[513, 520]", lambda m, n: (m <= 4096, n <= 4096), ["f32[2048, 2048]"], None),
        ("f32[1000000]", lambda n: "any size", ["f32[2000000]"], ["f32[1]", "f32[8]", "f32[64]"]),
    ],
)
def test_probes_reach_both_ends_of_a_key_of_any_kind(arguments, key, top, bottom):
    _, found_top, found_bottom = probes_of(arguments, key)
    assert found_top == top
    assert bottom in (None, found_bottom)


def welford(x):
    mean, squares = np.zeros_like(x[:, 0]), np.zeros_like(x[:, 0])
    for count, column in enumerate(x.T, 1):
        step = column - mean
        mean += step / count
        squares += step * (column - mean)
    return squares / x.shape[1]


@pytest.mark.parametrize("arguments", ["f32[40, 16]", "f32[8, 512]", "f32[4, 4096]", "f64[8, 512]"])
def test_far_from_zero_a_variance_may_be_as_sensitive_as_its_inputs_but_not_cancel(arguments):
    case = solved(arguments, lambda x: x.var(1), pattern=Pattern.SHIFTED)
    case.check(welford)
    rejection(case, lambda x: (x * x).mean(1) - x.mean(1) ** 2)


@pytest.mark.filterwarnings("ignore:overflow")
def test_unusual_values_count_only_where_the_reference_is_finite():
    case = solved("f32[500]", np.exp, pattern=Pattern.HUGE)
    case.check(lambda x: np.exp(np.minimum(x, 88.5)))
    rejection(case, lambda x: np.exp(np.minimum(x, 5)))


def test_a_fixed_absolute_tolerance_is_not_held_against_large_values():
    def approximate(x):
        return x * np.float32(3.003)

    plain = solved("f32[500]", lambda x: 3 * x, compare=cf.close(atol=0.1))
    known_error = plain.check(approximate, measures_error=True).error
    case = solved("f32[500]", lambda x: 3 * x, pattern=Pattern.HUGE, compare=cf.close(atol=0.1))
    case.check(approximate, known_error)
    with pytest.raises(Wrong):
        case.check(lambda x: 3 * np.minimum(x, 100), known_error)


def test_tensor_cores_may_truncate_a_very_long_sum():
    def product(a, b):
        return a.astype("f4") @ b.astype("f4")

    case = solved("bf16[8, 65536], bf16[65536, 8]", product)
    case.check(lambda a, b: product(a, b) * np.float32(1 - 1200 * 2**-23))
    rejection(case, lambda a, b: product(a[:, :-1], b[:-1]))


def test_a_result_may_not_change_its_type_or_its_names():
    for arguments, dtype in (("i64[50]", np.int16), ("i64[50]", np.int32), ("f32[50]", np.float64)):
        assert "its type" in rejection(solved(arguments, lambda x: x * 2), lambda x, t=dtype: (x * 2).astype(t))
    solved("f32[9, 50]", lambda x: x.argmax(1)).check(lambda x: x.argmax(1).astype(np.int32))
    rejection(solved("f32[50]", lambda x: {"low": x.min()}), lambda x: {"least": x.min()})


def test_a_long_elementwise_answer_gets_no_tolerance_for_sums():
    rejection(solved("f32[1000000]", lambda x: x * 2), lambda x: x.astype(np.float16).astype(np.float32) * 2)
    for seed in range(3):
        solved("f32[1000000]", lambda x: np.cumsum(x, dtype=np.float64), seed).check(np.cumsum)


def test_a_compare_that_gives_several_verdicts_needs_them_all():
    case = solved("f32[50]", lambda x: (x, -x), compare=lambda got, want: list(map(np.allclose, got, want)))
    rejection(case, lambda x: (x, x))


def test_a_reference_may_work_in_its_copies_if_the_default_does_not():
    def in_place(x):
        x *= 2
        return x

    case = solved("f32[50]", in_place, default=lambda x: x * 2)
    case.check(lambda x: x + x)
    assert "changes array 1" in rejection(case, in_place)
    case = solved("f32[50]", in_place, default=in_place)
    rejection(case, lambda x: x + x)
    case = solved("f32[9], f32[9]", lambda x, out: np.add(x, x, out=out), default=lambda x, out: x * 2)
    rejection(case, lambda x, out: x * 2)


def test_inputs_may_replace_an_argument_that_the_call_passes_by_keyword():
    tunables = cf.TunableSet("test", inputs=lambda x, index, **hints: (x, index % len(x)))
    tunables.tunable(lambda x, index: x[index], name="first")
    args, kwargs = make_arguments(tunables, parse_call("m.op(f32[4], index=i64[9], context=5)"), 0)
    assert describe("m.op", args, kwargs).arguments == "f32[4], i64[9]"
    assert args[1].max() < 4


def test_timed_arrays_lie_alike_for_every_variant():
    case, places = solved("f32[5000]", np.negative), []
    for _ in range(3):
        CpuClock().sample(case.operands.workload(lambda x: places.append(np.empty_like(x).ctypes.data % 4096)), 1.0, 0)
        places.append(bytearray(20_000))  # disturbs the heap
    assert len(set(places[::2])) == 1
    assert places[0] % 64 == case.operands.args[0].ctypes.data % 64 == 16


def test_only_the_constant_part_of_a_result_may_reuse_memory():
    table, buffer = np.arange(100.0), np.empty(100, np.float32)
    for reference in (lambda x: (x * 2, table.copy()), lambda x: (x * 2, table)):
        case = solved("f32[100]", reference)
        reuse.check_repeatedly(case, lambda x: (x + x, table), 0, [(buffer, table)])
        with pytest.raises(Wrong, match="the memory of an earlier result"):
            reuse.check_repeatedly(case, lambda x: (np.add(x, x, out=buffer), table), 0, [(buffer, table)])
