"""Ragged relatives of a call, on which a choice shows that it may serve the whole key."""

from typing import Any

from cubefarm.calls import ArraySpec, Call

_STEPS = (1, 64)
_MAX_SIZES = 6
_LEAST_TIED_INTEGER = 9  # a smaller integer that equals a size is more likely an axis or a flag


def ragged_calls(call: Call) -> list[str]:
    """Equal sizes shrink together, by 1 or by 64."""
    return [str(_resized(call, size, size - step)) for step in _STEPS for size in _sizes(call) if size > step]


def partly_ragged_calls(call: Call) -> list[str]:
    """For sizes that are equal by chance, as 8 tokens and 8 experts are: each shrinks in the arrays of one rank."""
    ranks = sorted({len(spec.shape) for spec in call.arrays()})
    found = (str(_resized(call, size, size - 1, rank)) for size in _sizes(call) for rank in ranks if size > 1)
    known = {str(call), *ragged_calls(call)}
    return [text for text in found if text not in known]


def _sizes(call: Call) -> list[int]:
    return sorted({size for spec in call.arrays() for size in spec.shape}, reverse=True)[:_MAX_SIZES]


def _resized(call: Call, old: int, new: int, rank: int | None = None) -> Call:
    def resize(leaf: Any) -> Any:
        if not isinstance(leaf, ArraySpec):
            return new if type(leaf) is int and leaf == old >= _LEAST_TIED_INTEGER else leaf
        shape = tuple(new if size == old and rank in (None, len(leaf.shape)) else size for size in leaf.shape)
        layouts = zip(leaf.usual_layouts(leaf.shape), leaf.usual_layouts(shape), strict=True)
        return next((after for before, after in layouts if before == leaf), ArraySpec(leaf.dtype, shape, leaf.strides))

    return call.map(resize)
