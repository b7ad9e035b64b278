"""The values of generated arrays: plain ones, and the patterns that show faults which plain ones hide."""

import math
from enum import StrEnum
from functools import cache

import numpy as np

from cubefarm.backends.arrays import library_for
from cubefarm.backends.arrays.base import ArrayLibrary, is_float, is_minifloat
from cubefarm.backends.arrays.memory import overwrite, span, spec_of, to_host
from cubefarm.measure.tolerance import precision_of
from cubejit.arrays import Array
from cubejit.dtypes import numpy_dtype

_BLOCK, _POOL = 32_749, 1 << 19
_INTEGER_RANGE = 100
_LEAST_LINE, _TAIL, _TAIL_FACTOR = 3, 8, 1.3
_LONG_AXIS, _LOUD = 100_000, 10
_LARGE, _HUGE, _SHIFT, _SMALL = 30, 1800, 1e4, 2**-20
_PEAK_OF_NORMAL, _ABOVE_NORMAL, _BEYOND_NORMAL = 4, 5.5, 8
_PARTS_OF = {"c64": "f32", "c128": "f64"}


class Pattern(StrEnum):
    """Each reads after "on"."""

    LARGE = "large values"
    HUGE = "values of thousands"
    SHIFTED = "values far from zero"
    NEGATIVE = "negative values"
    POSITIVE = "positive values"
    TIED = "tied values"
    SMALL = "small values"
    WHOLE_RANGE = "integers of the whole range"
    HIGHEST = "the highest integers"
    LOWEST = "the lowest integers"

    def changes(self, dtype: str) -> bool:
        if self in (Pattern.WHOLE_RANGE, Pattern.HIGHEST, Pattern.LOWEST):
            return not is_float(dtype)
        if self is Pattern.SMALL and is_float(dtype) and precision_of(dtype).least > _SMALL**4:
            return False  # their products would underflow
        return is_float(dtype) and precision_of(dtype).is_signed


def drawn(
    count: int, dtype: str, library: ArrayLibrary, kind: str, rng: np.random.Generator, pattern: Pattern | None = None
) -> Array:
    """A flat array: by default of standard normal floats, or of integers under 100 in size."""
    if pattern and not pattern.changes(dtype):
        pattern = None
    if not is_float(dtype):
        return library.from_host(_integers(count, dtype, rng, pattern), dtype, kind)
    if dtype in _PARTS_OF:
        return drawn(2 * count, _PARTS_OF[dtype], library, kind, rng, pattern).view(library.dtype(dtype))
    if not pattern and (on_device := library.normal(count, dtype, kind, int(rng.integers(2**63)))) is not None:
        return on_device
    normal = _normal(count, np.float64 if dtype == "f64" else np.float32, rng)
    if not precision_of(dtype).is_signed:
        normal = abs(normal)
    return library.from_host(_patterned(normal, dtype, pattern), dtype, kind)


def redraw(array: Array, rng: np.random.Generator, pattern: Pattern) -> None:
    library, spec = library_for(array), spec_of(array)
    overwrite(array, span(drawn(len(spec.extent()), spec.dtype, library, library.place(array).kind, rng, pattern)))
    peak_at_ends(array, pattern)


def peak_at_ends(array: Array, pattern: Pattern) -> None:
    """Moves the extremes of each line to its ends, or among its last few, so that a search which skips one fails."""
    spec = spec_of(array)
    if not is_float(spec.dtype) or is_minifloat(spec.dtype) or 0 in spec.strides or not spec.bytes:
        return
    if signed_size := {Pattern.LARGE: _LARGE, Pattern.HUGE: -_HUGE}.get(pattern):
        for axis, size in enumerate(spec.shape):
            if size >= _LEAST_LINE:
                for end, peak in (slice(1), -signed_size), (slice(size - 1, size), signed_size):
                    elements = array[(slice(None),) * axis + (end,)]
                    elements /= _BEYOND_NORMAL  # they stay unequal
                    elements += _ABOVE_NORMAL * peak
    elif pattern in (Pattern.NEGATIVE, Pattern.POSITIVE):
        for axis, size in enumerate(spec.shape):
            if size >= 4 * _TAIL:
                elements = array[(slice(None),) * axis + (slice(size - _TAIL, size),)]
                elements *= _TAIL_FACTOR


def enlarge(array: Array) -> None:
    """Gives small values their usual size again, by a power of two. Other arrays stay as they are."""
    spec = spec_of(array)
    if Pattern.SMALL.changes(spec.dtype) and spec.bytes and abs(to_host(array)).max() < _BEYOND_NORMAL * _SMALL:
        rescale(array, 1 / _SMALL, 1 / _SMALL, 0)


def rescale(array: Array, low: float, high: float, seed: int) -> None:
    """Multiplies each float by a factor between the bounds. Equal values get equal factors, so that ties stay."""
    library, spec = library_for(array), spec_of(array)
    if not is_float(spec.dtype) or not spec.bytes:
        return
    raw = span(array)
    old = to_host(raw.view(library_for(raw).dtype(spec.dtype)))
    with np.errstate(all="ignore"):
        waves = np.nan_to_num(np.sin(old.real.astype(np.float64) * 12345.678 + seed))
        new = old * ((high + low) / 2 + (high - low) / 2 * waves)
    overwrite(array, span(library.from_host(new, spec.dtype, library.place(array).kind)))


def transform(array: Array, factor: float, pattern: Pattern | None) -> None:
    """Scales or shifts all its floats alike, by the factor and as the pattern does. Other patterns do nothing."""
    library, spec = library_for(array), spec_of(array)
    if not is_float(spec.dtype) or is_minifloat(spec.dtype) or not spec.bytes:
        return
    raw = span(array)
    new = to_host(raw.view(library_for(raw).dtype(spec.dtype))) * factor
    if pattern in (Pattern.LARGE, Pattern.HUGE, Pattern.SHIFTED):
        size = float(abs(new[np.isfinite(new)]).max(initial=0)) / _PEAK_OF_NORMAL or 1.0
        new = _patterned(new / size, _PARTS_OF.get(spec.dtype, spec.dtype), pattern)
    overwrite(array, span(library.from_host(new, spec.dtype, library.place(array).kind)))


def stress_tail(array: Array) -> None:
    """In a very long sum, a few dropped terms of the usual size would hide in the tolerance."""
    spec = spec_of(array)
    if is_float(spec.dtype) and not is_minifloat(spec.dtype) and 0 not in spec.strides:
        for axis, size in enumerate(spec.shape):
            if size > _LONG_AXIS:
                array[(slice(None),) * axis + (-1,)] += _LOUD


def _patterned(normal: np.ndarray, dtype: str, pattern: Pattern | None) -> np.ndarray:
    """In place, since a probe's time goes mostly into making its arrays."""
    precision = precision_of(dtype)
    room = precision.largest / 8  # so that every value stays finite
    shift = min(_SHIFT, 0.1 / precision.epsilon)  # no further than the type can tell the values apart
    match pattern:
        case Pattern.LARGE:
            normal *= min(_LARGE, room)
        case Pattern.HUGE:
            normal *= min(_HUGE, room)
        case Pattern.SHIFTED:
            normal += shift
        case Pattern.NEGATIVE | Pattern.POSITIVE:  # far from zero, and so spread that last bits decide no order
            middle = max(shift, min(1, room)) * (1 if pattern is Pattern.POSITIVE else -1)
            normal.clip(-_PEAK_OF_NORMAL, _PEAK_OF_NORMAL, out=normal)
            normal *= middle / 16
            normal += middle
        case Pattern.SMALL:
            normal *= _SMALL
        case Pattern.TIED:
            normal[: len(normal) // 4] = 0  # whole rows, as padding is
            normal *= 2
            np.rint(normal, out=normal).clip(-3, 3, out=normal)
            normal /= 2
            normal += 0.0  # which leaves no negative zero
    return normal


def _integers(count: int, dtype: str, rng: np.random.Generator, pattern: Pattern | None) -> np.ndarray:
    if dtype == "bool":
        rare = 1 / max(math.sqrt(count), 4)  # so that some rows have one, and some none
        share_true = {None: 0.5, Pattern.WHOLE_RANGE: 0.5, Pattern.HIGHEST: 1 - rare, Pattern.LOWEST: rare}[pattern]
        return rng.random(count, np.float32) < share_true
    limits = np.iinfo(held := numpy_dtype(dtype))
    eighth = (limits.max - limits.min) // 8
    low, high = {
        None: (max(limits.min, -_INTEGER_RANGE), _INTEGER_RANGE - 1),
        Pattern.WHOLE_RANGE: (limits.min, limits.max),
        Pattern.HIGHEST: (limits.max - eighth, limits.max),
        Pattern.LOWEST: (limits.min, limits.min + eighth),
    }[pattern]
    return rng.integers(low, high, count, held, endpoint=True)


def _normal(count: int, precision: type, rng: np.random.Generator) -> np.ndarray:
    if count <= 2 * _BLOCK:
        return rng.standard_normal(count, precision)
    # Ten times quicker than drawing them all. Each block has its own scale, so that values do not repeat.
    pool = _pool(precision)
    values: np.ndarray = np.empty(count, precision)
    for number, start in enumerate(range(0, count, _BLOCK)):
        block, offset = values[start : start + _BLOCK], rng.integers(_POOL - _BLOCK)
        scale = rng.uniform(0.95, 1.05)
        np.multiply(pool[offset : offset + len(block)], -scale if number % 2 else scale, out=block)
    return values


@cache
def _pool(precision: type) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_POOL, precision)
