"""What the GPU's reductions share inside a kernel: a unit's place, its loop, and the meeting of a team's states."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cubejit as cj
from cubeops.parts import axes
from cubeops.parts.axes import Axis
from cubeops.parts.lanes import fold_pairwise
from cubeops.parts.matrix import Matrix
from cubeops.reductions.cuda.loads import cache_policy, load_line
from cubeops.reductions.cuda.shares import Shares, state_bytes
from cubeops.reductions.operations import Reduction

_STATES_IN_FLIGHT = 4
_REGISTERS = 1 << 16  # of a multiprocessor


class Seat(NamedTuple):
    """Where a unit works. Units past the last slot repeat it and write nothing, so that whole cubes meet."""

    shares: Shares
    slot: Any
    part: Any
    member: Any  # of its team
    team: Any
    writes: Any

    @classmethod
    def among(cls, shares: Shares) -> "Seat":
        unit, team_bits, gap_bits = cj.i32(cj.UNIT_POS), shares.team_bits, shares.gap_bits
        in_cube = (unit >> (gap_bits + team_bits) << gap_bits) | (unit & ((1 << gap_bits) - 1))
        slot, team = (cj.CUBE_POS_X * cj.CUBE_DIM >> team_bits) + in_cube, 1 << team_bits
        member = (unit >> gap_bits) & (team - 1)
        part = cj.select(shares.parts > 1, cj.CUBE_POS_Y, 0)  # a constant, if the sizes are
        writes = (member == 0) & (slot < shares.slots)
        return cls(shares, cj.minimum(slot, shares.slots - 1), part, member, team, writes)

    def part_of(self, steps: Any) -> tuple[Any, Any]:
        """The first of a slot's steps that this cube takes, and their number as an i32."""
        first = self.part * self.shares.steps
        return first, cj.i32(cj.minimum(steps - first, self.shares.steps))

    def line_loader(self, reduction: Reduction, rows: Matrix, width: int) -> Callable:
        policies = [cache_policy(self.shares.is_streamed)] if self.shares.has_cache_hints else []
        return partial(load_line, rows, width, reduction.identity, policies)

    @cj.function
    def fold(
        self, combine: Callable, state: tuple, count: Any, loads: int, load: Callable, state_of: Callable
    ) -> tuple:
        """Of this unit's share of `count` steps. load(step, exists) gives the identity for a step past the last."""
        at = self.member
        while at < count:
            steps = [at + self.team * index for index in range(loads)]
            loaded = [load(step, step < count) for step in steps]  # all are in flight before the first is used
            state = combine(state, fold_pairwise(combine, list(map(state_of, loaded, steps))))
            at += self.team * loads
        return state


@cj.function
def offsets(kept: tuple[Axis, ...], index: Any) -> list[Any]:
    """`axes.offsets`, with one jump past its divisions if the axes have merged: for a short row, the start counts."""
    return axes.offsets(kept[:1], index) if kept[1].size == 1 else axes.offsets(kept, index)


@cj.function
def reduce_slot(
    reduction: Reduction, seat: Seat, states: cj.Tensor, width: int, scan: Callable, write: Callable
) -> None:
    """`scan` gives this unit's state. Its team's goes to `write`, or to `states` while the slot has other parts."""
    shares, start = seat.shares, reduction.start(width)
    # Without a budget of registers, ptxas saves a few by delaying loads.
    registers = 64 if shares.loads <= 4 and width <= 4 else 128
    cj.resident_cubes(max(_REGISTERS // registers // shares.units, 1))
    places = partial(_places, reduction, seat, states, width)
    if shares.is_merge:
        load, loads = partial(_load_state, start, places), max(_STATES_IN_FLIGHT // width, 1)
        state = seat.fold(reduction.combine_unordered, start, shares.parts, loads, load, lambda state, part: state)
    else:
        state = scan()
    state = _across_team(reduction, seat, state)
    if seat.writes:
        if shares.is_merge | (shares.parts == 1):
            write(state)
        else:
            for place, value in zip(places(seat.part), state, strict=True):
                place.store(value)


def _places(reduction: Reduction, seat: Seat, states: cj.Tensor, width: int, part: Any) -> list[cj.Pointer]:
    size, types = state_bytes(reduction) * width, reduction.state_types
    entry = seat.slot * seat.shares.parts + part
    return [
        states.view(type, 1).pointer(entry * (size // type.bytes) + at * size // len(types) // type.bytes)
        for at, type in enumerate(types)
    ]


@cj.function
def _load_state(start: tuple, places: Callable, part: Any, exists: Any) -> tuple:
    return tuple(place.load(start[0].type.width) for place in places(part)) if exists else start


@cj.function
def _across_team(reduction: Reduction, seat: Seat, state: tuple) -> tuple:
    """Halves the team until its first unit has it all: through shared memory, and within a plane by shuffles."""
    unit, width, gap_bits = cj.i32(cj.UNIT_POS), state[0].type.width, seat.shares.gap_bits
    boards = [cj.shared(value.type.scalar, seat.shares.units * width) for value in state]
    half = seat.team >> 1
    while half << gap_bits >= cj.PLANE_DIM:
        if half <= seat.member < 2 * half:  # each unit writes once, so one sync a round is enough
            for board, value in zip(boards, state, strict=True):
                board.store(unit * width, value)
        cj.sync_cube()
        if seat.member < half:
            other = tuple(board.load((unit + (half << gap_bits)) * width, width) for board in boards)
            state = reduction.combine_unordered(state, other)
        half >>= 1
    while half > 0:
        state = reduction.combine_unordered(state, cj.plane_shuffle_xor(state, half << gap_bits))
        half >>= 1
    return state
