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
from cubejit.ops.memory import Pointer, address_of, shared
from cubejit.ops.topology import UNIT_POS

__all__ = ["Barrier", "barriers"]


def _op(name: str, ptx: str, model: str, lowest_sm: int = 80, **options: Any) -> Op:
    return Op(f"Barrier.{name}", ptx=ptx, model=model, lowest_sm=lowest_sm, **options)


def _waits(name: str, form: str) -> tuple[Op, Op]:
    """One that polls, and one that sleeps in hardware."""
    loop = "{ .reg .pred done; again: mbarrier.%s.shared.b64 done, [$0], $1; @!done bra again; }"
    model = "sim::barrier_wait({0}, {1});"  # the simulator's token is the number of the phase
    return _op(name, loop % f"test_wait{form}", model), _op(
        name, loop % f"try_wait{form}", model, 90, has_fallback=True
    )


_INIT = _op("init", "mbarrier.init.shared.b64 [$0], $1;", "sim::barrier_init({0}, {1});")
# The fence shows the barrier to the copy engine and to the rest of the cluster.
_INIT_FOR_CLUSTER = _INIT._replace(
    ptx=f"{_INIT.ptx} fence.mbarrier_init.release.cluster;",
    lowest_sm=90,
    has_fallback=True,
)
_ARRIVE = _op("arrive", "mbarrier.arrive.shared.b64 $r, [$0];", "sim::barrier_arrive({0}, 1)")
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
_WAITS, _PARITY_WAITS = _waits("wait", ""), _waits("wait_parity", ".parity")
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
        emit(
            _INIT_FOR_CLUSTER if builder().target.has(_INIT_FOR_CLUSTER) else _INIT, None, self.operand, _word(arrivals)
        )

    def arrive(self, count: Any = None) -> Any:
        """Arrives once, or `count` times, and returns a token."""
        return (
            emit(_ARRIVE, u64, self.operand) if count is None else emit(_ARRIVE_MANY, u64, self.operand, _word(count))
        )

    def arrive_in(self, cube: Any) -> None:
        """Arrives at the same barrier of the cube whose CUBE_POS_CLUSTER that is."""
        emit(_ARRIVE_IN, None, self.operand, _word(cube))

    def expect(self, bytes: Any) -> None:
        """Has this phase also await so many bytes of bulk or TMA copies."""
        emit(_EXPECT, None, self.operand, _word(bytes))

    def arrive_and_expect(self, bytes: Any) -> Any:
        """Expects the bytes, arrives, and returns a token."""
        return emit(_ARRIVE_AND_EXPECT, u64, self.operand, _word(bytes))

    def wait(self, token: Any) -> None:
        """Waits for the end of the token's phase."""
        emit(_WAITS[builder().target.has(_WAITS[1])], None, self.operand, u64(token))

    def wait_parity(self, parity: Any) -> None:
        """Waits for the end of an even (0) or odd (1) phase. On a new barrier, 1 passes at once."""
        emit(_PARITY_WAITS[builder().target.has(_PARITY_WAITS[1])], None, self.operand, _word(parity) & 1)

    def arrive_and_wait(self) -> None:
        """Arrives, and waits for the end of that phase."""
        self.wait(self.arrive())

    def track_copies(self, *, arrive: bool = False) -> None:
        """Has this phase also await this unit's earlier `copy_async`. With `arrive`, their end is an arrival."""
        emit(_TRACK_COPIES, None, self.operand, form=".noinc" if arrive else "", is_arrival=int(arrive))

    @function
    def copy(self, to: Pointer, source: Pointer, count: Any, width: int = 0, *, together: bool = False) -> None:
        """Starts to copy `count` elements within this phase, `width` at a time: by this unit, or by all `together`.

        The default width is 4 bytes or one element. `count` is a multiple of the width.
        """
        width = width or max(4 // element_bytes(to, source), 1)
        first, step = (UNIT_POS, math.prod(builder().units)) if together else (0, 1)
        for at in range(first * width, count, step * width):
            copy_async(to + at, source + at, width)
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
    builder().target.require(_INIT._replace(name="barriers"))
    return Barriers(index(count))


def _word(value: Any) -> Any:
    return u32(integer(value, "this"))
