"""How a GPU's units share a reduction.

A slot is one output, or a line of them, and a step is one load for it. A team of units takes a slot's steps in turn:
one unit, part of a plane, a plane or a whole cube. If that is too few, several cubes take a part each, and a second
launch merges their states in a fixed order. All of this is decided at run time, so one binary serves every size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cubejit as cj
from cubejit import arrays
from cubejit.arrays import Array
from cubeops.parts.operands import ceil_div, round_up
from cubeops.parts.plans import Plan
from cubeops.reductions.operations import Reduction
from cubeops.reductions.problem import Problem

# A round is `loads` steps that a unit has in flight together, and lasts about a microsecond.
_USUAL_ROUNDS = 8  # repay a cube's start and end, and leave a short tail when the last cubes run alone
_MOST_ROUNDS = 32  # in a row, which keeps sums about as accurate as pairwise ones
_ROUNDS_OF_A_LAUNCH = 4
_UNITS_TO_SATURATE = 512  # on each multiprocessor: 32 KiB in flight covers the latency of memory
_UNITS_A_CACHE_LINE = 8
_MOST_PARTS = 65535
_L2_BYTES = 24 << 20  # what an H100 keeps of an array: each half of its L2 also copies from the other


class Effort(NamedTuple):
    units: int  # of a cube
    loads: int  # in flight for each unit
    crowd: int  # how many units to launch for each multiprocessor, if there is work for them


class Shares(NamedTuple):
    """A kernel's argument. Cubes spread over the slots in x, and over the parts in y."""

    slots: int
    parts: cj.i32
    steps: cj.i32  # of a part
    team_bits: cj.i32  # a team has 2 ** team_bits units
    gap_bits: cj.i32  # which lie 2 ** gap_bits apart in their cube
    is_merge: bool
    is_streamed: bool  # the input cannot stay in L2, so it should not displace what can
    has_cache_hints: cj.comptime[bool]
    units: cj.comptime[int]
    loads: cj.comptime[int]


def plan_for(
    bind: Callable[..., cj.Launch],
    problem: Problem,
    gpu: cj.Gpu,
    effort: Effort,
    slots: int,
    steps: int,
    width: int = 1,
    side_by_side: int = 0,
) -> Plan:
    """A team's units are neighbours, unless at least `side_by_side` slots must have neighbouring units."""
    (units, loads, crowd), reduction = effort, problem.reduction
    batches = max(ceil_div(steps, loads), 1)
    rounds = min(max(ceil_div(slots * batches, crowd * gpu.multiprocessors), 1), _USUAL_ROUNDS)
    sharers = ceil_div(batches, rounds)
    if side_by_side:
        team = min(_power_of_two(sharers), max(units // _power_of_two(min(side_by_side, slots)), 1))
    else:
        team = min(_power_of_two(max(sharers, min(batches // 2, _UNITS_A_CACHE_LINE))), units)
    is_idle = slots * team < _UNITS_TO_SATURATE * gpu.multiprocessors
    is_split = ceil_div(batches, team) > (_ROUNDS_OF_A_LAUNCH if is_idle else _MOST_ROUNDS)
    parts = min(ceil_div(sharers, team), _MOST_PARTS) if is_split else 1
    steps_a_part = round_up(ceil_div(batches, parts), team) * loads
    parts = ceil_div(batches * loads, steps_a_part)

    def launch(team: int, gap: int, is_merge: bool) -> cj.Launch:
        bits = team.bit_length() - 1, gap.bit_length() - 1
        caching = problem.input_bytes > _L2_BYTES, gpu.target.sm >= 80
        shares = Shares(slots, parts, steps_a_part, *bits, is_merge, *caching, units, loads)
        cubes = ceil_div(slots * team, units), 1 if is_merge else parts
        return bind(cubes=cubes, units=units, shares=shares, reduction=reduction, length=problem.length)

    scan = launch(team, units // team if side_by_side else 1, is_merge=False)
    if parts == 1:
        return lambda source, result: scan(source, result, result)
    merge = launch(min(_power_of_two(parts), units), 1, is_merge=True)
    size = ceil_div(slots * parts * width * state_bytes(reduction), reduction.output.bytes)
    return partial(_in_two_launches, scan, merge, (size,), reduction.output.name)


def state_bytes(reduction: Reduction) -> int:
    """In memory, where the value and the index get the same room."""
    return len(reduction.state_types) * max(type.bytes for type in reduction.state_types)


def _in_two_launches(scan: cj.Launch, merge: cj.Launch, shape: tuple, type: str, source: Array, result: Array) -> None:
    """The states' array has the result's type, so that a call with one part runs the same binary."""
    states = arrays.empty(shape, type, like=result)
    scan(source, states, result)
    merge(source, states, result)


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
