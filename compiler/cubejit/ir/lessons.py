"""What one trace of a kernel finds out too late to act on. The kernel is then traced again."""

from collections import Counter
from collections.abc import Hashable

from cubejit.ir.values import Value


class Lessons:
    """The findings that last from one trace to the next. A loop is known by the lines of the calls that led to it."""

    def __init__(self, has_wide_floats: bool) -> None:
        self.has_wide_floats = has_wide_floats  # whether Python's floats are f64, not f32
        self.unrolled: set[Hashable] = set()  # the loops over a `range` whose bodies need comptime values
        # For each visit to a loop, the places that it must carry, and a value of the type that each needs, if known.
        self.carried: dict[Hashable, dict[Hashable, Value | None]] = {}
        self.start_trace()

    def start_trace(self) -> None:
        self.are_new = False
        self.needs_wide_floats = False
        self._visits: Counter[Hashable] = Counter()

    def must_retrace(self) -> bool:
        """Floats widen last: an earlier trace may have taken for a Python float what a loop makes an f32."""
        if self.needs_wide_floats and not self.has_wide_floats and not self.are_new:
            self.has_wide_floats = True
            return True
        return self.are_new

    def visit(self, loop: Hashable) -> dict[Hashable, Value | None]:
        """What is known of this loop, which the trace has now reached once more."""
        self._visits[loop] += 1
        return self.carried.setdefault((loop, self._visits[loop]), {})

    def unroll(self, loop: Hashable) -> None:
        self.unrolled.add(loop)
        self.carried.clear()  # the visits will be numbered differently
        self.are_new = True
