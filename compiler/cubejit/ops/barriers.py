"""Barriers in shared memory (mbarrier). A phase ends when all its arrivals and all its expected bytes have come."""

import math
from collections.abc import Iterator
from operator import index
from typing import Any, NamedTuple

from cubejit.functions import function
from cubejit.ir.builder import builder, emit
from cubejit.ir.nodes import Address, Op
from cubejit.ir.types import u32, u64
from cubejit.ops.casts import integer
from cubejit.ops.copies import copy_async, element_bytes
from cubejit.ops.inline_ptx import shared_address
from cubejit.ops.memory import Pointer, address_of
from cubejit.ops.scratch import shared
from cubejit.ops.topology import UNIT_POS

__all__ = ["Barrier", "barriers"]

# Before sm_80 a barrier is two words: the phase's parity in the top bit above the arrivals that it lacks, and the
# arrivals of a whole phase. The last arrival flips the one and restores the other, and a token is the parity.
_SOFTWARE_INIT = "st.shared.v2.u32 [$0], {$1, $1};"
_SOFTWARE_ARRIVE = (
    "{ .reg .b32 state, count; .reg .pred last; atom.acq_rel.cta.shared.add.u32 state, [$0], -1; "
    "and.b32 count, state, 0x7fffffff; setp.eq.u32 last, count, 1; ld.shared.u32 count, [$0 + 4]; "
    "or.b32 count, count, 0x80000000; @last red.release.cta.shared.add.u32 [$0], count; "
    "shr.u32 state, state, 31; cvt.u64.u32 $r, state; }"
)
_SOFTWARE_WAIT = (
    "{ .reg .b32 parity, state; .reg .pred same; %s parity, $1; again: ld.acquire.cta.shared.u32 state, [$0]; "
    "shr.u32 state, state, 31; setp.eq.u32 same, state, parity; @same bra again; }"
)


def _op(name: str, ptx: str, model: str, lowest_sm: int = 80, **options: Any) -> Op:
    return Op(f"Barrier.{name}", ptx=ptx, model=model, lowest_sm=lowest_sm, **options)


def _waits(name: str, form: str, parity: str) -> tuple[Op, ...]:
    """One that sleeps in hardware, one that polls there, and one for the barrier in software."""
    loop = "{ .reg .pred done; again: mbarrier.%s.shared.b64 done, [$0], $1; @!done bra again; }"
    model = "sim::barrier_wait({0}, {1});"  # the simulator's token is the number of the phase
    return (
        _op(name, loop % f"try_wait{form}", model, 90, has_fallback=True),
        _op(name, loop % f"test_wait{form}", model, has_fallback=True),
        _op(name, _SOFTWARE_WAIT % parity, model, 75),
    )


_INIT, _INIT_MODEL = "mbarrier.init.shared.b64 [$0], $1;", "sim::barrier_init({0}, {1});"
_INITS = (
    # The fence shows the barrier to the copy engine and to the rest of the cluster.
    _op("init", f"{_INIT} fence.mbarrier_init.release.cluster;", _INIT_MODEL, 90, has_fallback=True),
    _op("init", _INIT, _INIT_MODEL, has_fallback=True),
    _op("init", _SOFTWARE_INIT, _INIT_MODEL, 75),
)
_ARRIVALS = (
    _op("arrive", "mbarrier.arrive.shared.b64 $r, [$0];", "sim::barrier_arrive({0}, 1)", has_fallback=True),
    _op("arrive", _SOFTWARE_ARRIVE, "sim::barrier_arrive({0}, 1)", 75),
)
_ARRIVE_MANY = _op(
    "arrive with a count", "mbarrier.arrive.shared.b64 $r, [$0], $1;", "sim::barrier_arrive({0}, {1})", 90
)
_ARRIVE_IN = _op(
    "arrive_in",
    "{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [there]; }",
    "sim::barrier_arrive(sim::in_cube({0}, {1}), 1);",
    90,
)
_EXPECT = _op("expect", "mbarrier.expect_tx.shared.b64 [$0], $1;", "sim::barrier_expect({0}, {1});", 90)
_ARRIVE_AND_EXPECT = _op(
    "arrive_and_expect",
    "mbarrier.arrive.expect_tx.shared.b64 $r, [$0], $1;",
    "(sim::barrier_expect({0}, {1}), sim::barrier_arrive({0}, 1))",
    90,
)
_WAITS, _PARITY_WAITS = _waits("wait", "", "cvt.u32.u64"), _waits("wait_parity", ".parity", "mov.u32")
_TRACK_COPIES = _op(
    "track_copies", "cp.async.mbarrier.arrive${form}.shared.b64 [$0];", "sim::arrive_after_copies({0}, {is_arrival});"
)
_COPY_BULK = _op(
    "copy_bulk",
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$1], [$2], $3, [$0];",
    "copy_bulk({0}, {1}, {2}, {3});",
    90,
    model_support=(
        """static void copy_bulk(const void* barrier, const void* to, const void* from, u32 bytes) {
    if (bytes % 16) sim::fail(sim::MISALIGNED, "copies %u bytes in bulk, which is no multiple of 16", bytes);
    sim::async_write(to, sim::async_read(from, bytes, 16, sim::ASYNC), bytes, 16, sim::ASYNC);
    sim::complete_on(barrier);
}""",
    ),
)


class Barrier(NamedTuple):
    """One of `barriers(count)`. A token, which an arrival returns, is a u64 that names the phase."""

    place: Pointer

    def init(self, arrivals: Any) -> None:
        """Sets how many arrivals a phase takes. One unit does it, and a sync follows."""
        emit(_best(_INITS), None, self.operand, _word(arrivals))

    def arrive(self, count: Any = None) -> Any:
        """Arrives once, or `count` times, and returns a token."""
        if count is None:
            return emit(_best(_ARRIVALS), u64, self.operand)
        return emit(_ARRIVE_MANY, u64, self.operand, _word(count))

    def arrive_in(self, cube: Any) -> None:
        """Arrives at the same barrier of the cube whose CUBE_POS_CLUSTER that is. It publishes no writes there.

        It hands back shared memory that this unit has finished reading. To pass data on, use `sync_cluster`.
        """
        emit(_ARRIVE_IN, None, self.operand, _word(cube))

    def expect(self, bytes: Any) -> None:
        """Has this phase also await so many bytes of bulk or TMA copies."""
        emit(_EXPECT, None, self.operand, _word(bytes))

    def arrive_and_expect(self, bytes: Any) -> Any:
        """Expects the bytes, arrives, and returns a token."""
        return emit(_ARRIVE_AND_EXPECT, u64, self.operand, _word(bytes))

    def wait(self, token: Any) -> None:
        """Waits for the end of the token's phase."""
        emit(_best(_WAITS), None, self.operand, u64(token))

    def wait_parity(self, parity: Any) -> None:
        """Waits for the end of an even (0) or odd (1) phase. On a new barrier, 1 passes at once."""
        emit(_best(_PARITY_WAITS), None, self.operand, _word(parity) & 1)

    def arrive_and_wait(self) -> None:
        """Arrives, and waits for the end of that phase."""
        self.wait(self.arrive())

    def track_copies(self, *, arrive: bool = False) -> None:
        """Has this phase also await this unit's earlier `copy_async`. With `arrive`, their end is an arrival."""
        emit(_TRACK_COPIES, None, self.operand, form=".noinc" if arrive else "", is_arrival=int(arrive))

    @function
    def copy(self, to: Pointer, source: Pointer, count: Any, width: int = 0, *, together: bool = False) -> None:
        """Starts to copy `count` elements within this phase, `width` at a time: by this unit, or by all `together`.

        The default width is 4 bytes or one element. `count` is a multiple of the width. sm_75 copies at once.
        """
        width = width or max(4 // element_bytes(to, source), 1)
        first, step = (UNIT_POS, math.prod(builder().units)) if together else (0, 1)
        is_async = builder().target.has(_TRACK_COPIES)
        for at in range(first * width, count, step * width):
            if is_async:
                copy_async(to + at, source + at, width)
            else:
                to.array.view(source.array.type, 1).store(to.offset + at, (source + at).load(width))
        if is_async:
            self.track_copies()

    def copy_bulk(self, to: Pointer, source: Pointer, count: Any) -> None:
        """Has the copy engine move `count` elements, all in multiples of 16 bytes. The phase must expect them."""
        size = _word(count) * element_bytes(to, source)
        emit(_COPY_BULK, None, self.operand, address_of(to, "shared"), address_of(source, "global", 16), size)

    def handle(self) -> Any:
        """Its shared address, for PTX."""
        return shared_address(self.place)

    @property
    def operand(self) -> Address:
        return address_of(self.place, "shared")


class Barriers:
    def __init__(self, count: int) -> None:
        self._count, self._words = count, shared(u64, count)
        builder().barriers += count

    def __getitem__(self, position: Any) -> Barrier:
        if isinstance(position, int) and not 0 <= position < self._count:
            raise IndexError(f"there are {self._count} barriers, so none is number {position}")
        return Barrier(self._words.pointer(position))

    def __iter__(self) -> Iterator[Barrier]:
        return map(self.__getitem__, range(self._count))

    def __len__(self) -> int:
        return self._count


def barriers(count: int) -> Barriers:
    """So many uninitialised barriers, which may be indexed at run time."""
    builder().target.require(_INITS[-1]._replace(name="barriers"))
    return Barriers(index(count))


def _best(ops: tuple[Op, ...]) -> Op:
    return next(filter(builder().target.has, ops), ops[-1])


def _word(value: Any) -> Any:
    return u32(integer(value, "this"))
