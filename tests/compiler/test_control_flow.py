import inspect
from typing import NamedTuple

import numpy as np
import pytest

import cubejit as cj


@cj.function
def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@cj.function
def swaps(n):
    a, b, c = 0, 1, 2
    for _ in range(n):
        a, b, c = b, a, a + c
    return a + 10 * b + 100 * c


@cj.function
def early_exits(n):
    total = 0
    for outer in range(n, -3, -2):
        if outer % 3 == 0:
            continue
        for inner in range(outer, 0, -1 - n % 2):
            if inner == 4:
                break
            if total > 300:
                return -total
            total += inner
    return total


@cj.function
def unrolled_exits(n):
    found = -1
    for bit in cj.unroll(5):
        if bit == 1:
            continue
        if n >> bit & 1:
            found = bit
            break
    return found


@cj.function
def logic(n):
    if (3 < n <= 9 and not n == 5) or n > 30:  # noqa: SIM201
        kind = 1
    elif n % 2:
        kind = min(n, 12, 2 * n)
    else:
        return max([-n, -20])
    return kind


@cj.function
def lists(n):
    sums = [[0, 1], [2, 3]]
    for step in range(n):
        for row in cj.unroll(2):
            if step % 2 == row:
                sums[row][1] += sums[1 - row][1] % 7 + step
    return sum(item for row in sums for item in row)


@cj.function
def zero_or_square(n):
    if n % 2:
        return 0
    return n * n


@cj.function
def repeats_what_a_return_skipped(n):
    return zero_or_square(n) + n * n


@cj.kernel
def for_each_cube(out: cj.Tensor, function: cj.comptime):
    out[cj.CUBE_POS] = function(cj.CUBE_POS)


@pytest.mark.parametrize("function", [collatz, swaps, early_exits, unrolled_exits, logic, lists])
def test_a_function_computes_what_python_does(launch, function):
    launch(for_each_cube, out := np.zeros(40, "i8"), function, cubes=40)
    assert out.tolist() == [function.__wrapped__(n) for n in range(40)]


def test_a_result_is_not_reused_past_a_jump(launch):
    launch(for_each_cube, out := np.zeros(4, "i8"), repeats_what_a_return_skipped, cubes=4)
    assert out.tolist() == [0, 1, 8, 9]


class Term(NamedTuple):
    factor: cj.f16
    power: cj.comptime[int]


@cj.kernel
def polynomial(x: cj.Tensor, terms: tuple[Term, ...], shift: cj.i8 = 1, *, negate: cj.comptime[bool] = False):
    own = cj.local(cj.f32, 2, 3)
    total: cj.f32 = shift
    for term in terms:
        total += term.factor * x[cj.UNIT_POS] ** term.power
    own[1, cj.UNIT_POS] = -total if negate else total
    x[cj.UNIT_POS] = own[1, cj.UNIT_POS]


def test_structs_defaults_and_local_arrays(launch):
    launch(polynomial, x := np.array([1, 2, 3], "f4"), (Term(0.5, 2), Term(3, 0)), negate=True, units=3)
    assert x.tolist() == [-4.5, -6, -8.5]


def changes_type(out):
    total = cj.i64(0)
    for _ in range(out.shape[0]):  # here
        total += 0.5


def one_branch_only(out):
    if cj.CUBE_POS:
        value = 1
    out[0] = value  # here


def branch_on_a_line(out):
    if out.load(0, 4) > 0:  # here
        pass


def run_time_size(out):
    for _ in range(2):
        cj.shared(cj.f32, out.shape[0])  # here


def too_many_indices(out):
    out[0, 0] = 1  # here


def escapes(out):
    found = []
    for index in range(out.shape[0]):  # here
        found.append(index + 1)
    out[0] = found[0]


def unknown_statement(out):
    del out  # here


def too_large(out):
    out[0] = cj.u8(cj.CUBE_POS) + 300  # here


@cj.kernel
def calling(out: cj.Tensor, function: cj.comptime):
    function(out)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (changes_type, "`total` must keep its type"),
        (one_branch_only, "not assigned on every path"),
        (branch_on_a_line, "cubejit.select"),
        (run_time_size, "comptime integer"),
        (too_many_indices, "takes 1 indices, not 2"),
        (escapes, "a list changes in a run-time branch or loop"),
        (unknown_statement, "do not support"),
        (too_large, "300 does not fit u8"),
    ],
)
def test_an_error_names_the_file_and_line(function, cause):
    lines, start = inspect.getsourcelines(function)
    line = start + next(index for index, text in enumerate(lines) if "# here" in text)
    with pytest.raises(cj.CompileError) as caught:
        calling.launch(np.zeros(4, "f4"), cj.function(function))
    assert f"{__file__}:{line}: in {function.__name__}" in str(caught.value)
    assert "in calling" in str(caught.value)
    assert cause in str(caught.value)


def test_a_parameter_needs_an_annotation():
    def bare(x):
        pass

    with pytest.raises(cj.CompileError, match="parameter `x` of bare"):
        cj.kernel(bare).launch(1)
