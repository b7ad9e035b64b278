"""Python's `range` as a run-time loop."""

from collections.abc import Iterator
from typing import Any

from cubejit.ir.builder import builder
from cubejit.ir.types import Type, i32, i64, u32
from cubejit.ir.values import ComptimeNeeded, Value, known_integer
from cubejit.ops.arithmetic import maximum
from cubejit.ops.casts import cast, common_type


class Range:
    """The bounds of a run-time loop. Each may be a run-time value."""

    def __init__(self, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range takes 1 to 3 arguments, not {len(bounds)}")
        for bound in bounds:
            type = common_type(bound)
            if type.is_float or type.width > 1:
                raise TypeError(f"range takes integers, not {bound!r}; divide with //, or convert with int()")
        self.start, self.stop = (0, bounds[0]) if len(bounds) == 1 else bounds[:2]
        self.step = bounds[2] if len(bounds) == 3 else 1
        if known_integer(self.step) == 0:
            raise ValueError("a range's step cannot be 0")

    def __repr__(self) -> str:
        return "a range with run-time bounds"

    @property
    def bounds(self) -> tuple[Any, Any, Any]:
        return self.start, self.stop, self.step

    def comptime(self) -> range | None:
        """The same as Python's own, if the bounds are known."""
        known: list[Any] = list(map(known_integer, self.bounds))
        return None if None in known else range(*known)

    def counter_type(self) -> Type:
        """Python's counter never wraps, so it is an i64, unless the kernel asked for 32 bits by converting a bound."""
        typed = [bound for bound in self.bounds if isinstance(bound, Value)]
        type = common_type(*typed) if typed else i64
        if type is i32 or type is u32:
            sources = set(map(id, builder().sources(*typed, only=type)))
            if not sources.isdisjoint(map(id, builder().narrowed)):
                return type
        return i64

    def is_never_negative(self) -> bool:
        start, stop, step = map(known_integer, self.bounds)
        if step is None:
            return False
        return (start is not None and start >= 0) if step > 0 else (stop is not None and stop >= -1)

    def __reversed__(self) -> "Range":
        start, stop, step = (cast(each, i64) if isinstance(each, Value) else int(each) for each in self.bounds)
        if known_integer(step) == 1:
            return Range(stop - 1, start - 1, -1)
        count = maximum(-((start - stop) // step), 0)
        return Range(start + (count - 1) * step, start - step, -step)

    def __iter__(self) -> Iterator[int]:
        raise self._only_for_a_loop()

    def __len__(self) -> int:
        raise self._only_for_a_loop()

    def _only_for_a_loop(self) -> ComptimeNeeded:
        bound = next(each for each in self.bounds if known_integer(each) is None)
        return ComptimeNeeded(
            bound,
            "a comprehension, `zip` or `enumerate` needs a range of comptime integers; write `for i in range(...):`",
        )


def any_range(*bounds: Any) -> Range | range:
    """`range` anywhere but at the head of a `for` statement."""
    if any(isinstance(bound, Value) and known_integer(bound) is None for bound in bounds):
        return Range(*bounds)
    return range(*bounds)
