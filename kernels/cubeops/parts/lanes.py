"""Rearranging a few lines within registers."""

from collections.abc import Callable, Sequence
from typing import Any

import cubejit as cj


def transpose(lines: Sequence[Any]) -> list[Any]:
    """Of a square: as many lines as each has lanes."""
    result, width = list(lines), len(lines)
    for bit in (1 << shift for shift in range(width.bit_length() - 1)):
        low = [lane ^ bit | width if lane & bit else lane for lane in range(width)]
        high = [lane | width if lane & bit else lane ^ bit for lane in range(width)]
        for row in (row for row in range(width) if not row & bit):
            pair = result[row], result[row | bit]
            result[row], result[row | bit] = cj.permute(*pair, low), cj.permute(*pair, high)
    return result


def fold_each(combine: Callable[[Any, Any], Any], lines: Sequence[Any]) -> Any:
    """One line whose lane i combines all lanes of lines[i]. Folding them together shares most of the shuffles."""
    width = lines[0].type.width
    evens, odds = range(0, 2 * width, 2), range(1, 2 * width, 2)
    for _ in range(width.bit_length() - 1):
        pairs = zip(lines[::2], [*lines[1::2], lines[-1]], strict=False)
        lines = [combine(cj.permute(*pair, evens), cj.permute(*pair, odds)) for pair in pairs]
    return lines[0]


def fold_pairwise(combine: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    half = len(items) // 2
    return combine(fold_pairwise(combine, items[:half]), fold_pairwise(combine, items[half:])) if half else items[0]
