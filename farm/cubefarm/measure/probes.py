"""Ragged relatives of a call, on which a choice shows that it may serve the whole key."""

from collections.abc import Collection, Iterator
from itertools import combinations, count, islice
from typing import Any

from cubefarm.calls.spec import ArraySpec, Call, leaves

Axis = tuple[int, int]  # which of the call's arrays, and which of its axes from the end

_STEPS = (1, 64)
_MAX_SIZES, _MAX_PARTINGS, _FEW_AXES = 6, 24, 4
_LEAST_TIED_INTEGER = 9  # a smaller integer that equals a size is more likely an axis or a flag


def ragged_calls(call: Call) -> list[str]:
    """Equal sizes shrink together, by 1 or by 64."""
    sizes = _axes_by_size(call)
    return [_shrunk(call, size, step, axes) for step in _STEPS for size, axes in sizes.items() if size > step]


def parted_calls(call: Call) -> list[str]:
    """Sizes that may be equal by chance shrink apart. Most of these are no valid call, which the reference tells.

    Not those that an integer argument equals: a reference may ignore it, and accept a call that makes no sense.
    """
    tied = set(filter(_may_be_a_size, leaves((call.args, call.kwargs))))
    ranks = [len(spec.shape) for spec in call.arrays()]
    sizes = {size: axes for size, axes in _axes_by_size(call).items() if size not in tied}
    partings = list(islice(((size, part) for size in sizes for part in _parts(sizes[size], ranks)), _MAX_PARTINGS))
    return [_shrunk(call, size, step, part) for step in _STEPS for size, part in partings if size > step]


def _axes_by_size(call: Call) -> dict[int, list[Axis]]:
    """Largest first."""
    found: dict[int, list[Axis]] = {}
    for place, spec in enumerate(call.arrays()):
        for axis, size in enumerate(spec.shape, -len(spec.shape)):
            found.setdefault(size, []).append((place, axis))
    return dict(sorted(found.items(), reverse=True)[:_MAX_SIZES])


def _parts(axes: list[Axis], ranks: list[int]) -> Iterator[frozenset[Axis]]:
    """All the subsets of a few axes. Of more: those in one position, of one rank, each alone, and all but these."""
    groups: list[Collection[Axis]] = [
        *([other for other in axes if other[1] == axis] for _, axis in axes),
        *([other for other in axes if ranks[other[0]] == ranks[place]] for place, _ in axes),
        *combinations(axes, 1),
        *(combinations(axes, 2) if len(axes) <= _FEW_AXES else ()),
    ]
    whole = frozenset(axes)
    parts = dict.fromkeys(part for group in groups for part in (frozenset(group), whole.difference(group)))
    return (part for part in parts if part and part != whole)


def _may_be_a_size(leaf: Any) -> bool:
    return type(leaf) is int and leaf >= _LEAST_TIED_INTEGER


def _shrunk(call: Call, old: int, step: int, axes: Collection[Axis]) -> str:
    places = count()

    def shrink(leaf: Any) -> Any:
        if not isinstance(leaf, ArraySpec):
            return old - step if _may_be_a_size(leaf) and leaf == old else leaf
        place = next(places)
        shape = tuple(size - step * ((place, axis) in axes) for axis, size in enumerate(leaf.shape, -len(leaf.shape)))
        layouts = zip(leaf.usual_layouts(leaf.shape), leaf.usual_layouts(shape), strict=True)
        return next((after for before, after in layouts if before == leaf), ArraySpec(leaf.dtype, shape, leaf.strides))

    return str(call.map(shrink))
