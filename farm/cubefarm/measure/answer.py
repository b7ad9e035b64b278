"""The reference's answer, and whether another is close enough to it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cubefarm.backends.arrays import is_array, library_for
from cubefarm.backends.arrays.base import is_float
from cubefarm.backends.arrays.memory import is_on_host, to_host
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import LITERALS, leaves
from cubefarm.measure.tolerance import least_step, relative_tolerance
from cubejit.arrays import Array
from cubejit.dtypes import dtype_name, numpy_dtype

ELEMENT_SLACK = 4  # the worst of many elements is this much further out than the typical one
_CHUNK = 1 << 15
FEW_ELEMENTS = 64


class Answer:
    """A reference's result, in any nesting of arrays and scalars. Large arrays are compared where they lie."""

    def __init__(self, want: Any, inputs: Sequence[ArraySpec], rtol: float | None, atol: float | None) -> None:
        """With neither `rtol` nor `atol`, the default tolerance applies."""
        self._want = want
        self.parts = [Part(leaf, inputs, rtol, atol) for leaf in numeric_leaves(want)]

    def difference(self, got: Any) -> str | None:
        """None if it is close enough."""
        got_leaves, want_leaves = leaves(_as_tree(got)), leaves(_as_tree(self._want))
        if len(got_leaves) != len(want_leaves):
            return f"it gives {len(got_leaves)} results, and the reference {len(want_leaves)}"
        parts = iter(self.parts)
        for index, (ours, theirs) in enumerate(zip(got_leaves, want_leaves, strict=True)):
            if _is_numeric(ours) and _is_numeric(theirs):
                difference = next(parts).difference(ours)
            elif _is_numeric(ours) or _is_numeric(theirs) or ours != theirs:
                difference = f"it gives {_brief(ours)}, and the reference {_brief(theirs)}"
            else:
                continue
            if difference:
                return f"in result {index + 1}, {difference}" if len(want_leaves) > 1 else difference
        return None

    def fits(self, got: Any) -> bool:
        """Whether all but its numbers are right. An object, which only the set's `compare` can judge, never fits."""
        ours, theirs = leaves(_as_tree(got)), leaves(_as_tree(self._want))
        if list(map(_is_numeric, ours)) != list(map(_is_numeric, theirs)):
            return False
        for one, other in zip(ours, theirs, strict=True):
            if not _is_numeric(one) and (type(one) not in LITERALS or one != other):
                return False
        return not any(part.misfit(leaf) for part, leaf in zip(self.parts, numeric_leaves(got), strict=True))

    def mostly_nan(self) -> bool:
        return any(2 * part.undefined() > part.size for part in self.parts)

    def all_zero(self) -> bool:
        filled = [part for part in self.parts if part.size]
        return bool(filled) and not any(chunk.any() for part in filled for chunk in _chunks(part.want))


class Part:
    """One array of an answer."""

    def __init__(self, want: Any, inputs: Sequence[ArraySpec], rtol: float | None, atol: float | None) -> None:
        self.want, self._inputs, self._rtol, self._atol = _as_array(want), inputs, rtol, atol
        self.size, self.dtype = math.prod(self.want.shape), dtype_name(self.want.dtype)
        self._typed = _is_typed(want)
        self.least_scale = 0.0  # for a few elements, which may be small by luck

    def undefined(self) -> int:
        """How many elements are NaN or overflowed. Minus infinity is what masks hold."""
        if not is_float(self.dtype):
            return 0
        return sum(int((~(abs(chunk) < math.inf) & (chunk != -math.inf)).sum()) for chunk in _chunks(self.want))

    @cached_property
    def scale(self) -> float:
        """The root mean square, without infinities, NaN, and a fill value such as a mask's -1e9."""
        plain = _root_mean_square(self.want, math.inf)
        if self.size <= FEW_ELEMENTS or not is_float(self.dtype):
            return plain
        sample = abs(to_host(next(_chunks(self.want[(-1,) * (self.want.ndim - 2)]))))
        peak = float(sample.max())
        if (sample == peak).sum() > 1 and 0 < (rest := _root_mean_square(sample, peak)) < peak * 1e-3:
            return _root_mean_square(self.want, peak) or rest
        return plain

    def misfit(self, value: Any) -> str | None:
        got = _as_array(value)
        if tuple(got.shape) != tuple(self.want.shape):
            return f"its shape is {tuple(got.shape)}, and the reference's {tuple(self.want.shape)}"
        if not self._may_be(dtype := dtype_name(got.dtype)) and _is_typed(value):
            return f"its type is {dtype}, and the reference's {self.dtype}"
        return None

    def difference(self, value: Any) -> str | None:
        if misfit := self.misfit(value):
            return misfit
        got = _as_array(value)
        rtol, atol, norm_bound = self._tolerances(dtype := dtype_name(got.dtype))
        squares, start = 0.0, 0
        step = min(_chunk_size(got), _chunk_size(self.want))
        with np.errstate(all="ignore"):
            for ours, theirs in zip(_chunks(got, step), _chunks(self.want, step), strict=True):
                errors = _quick_errors(ours, theirs)
                if errors is None or not errors.max() <= atol:  # the host takes a closer look
                    ours, theirs = to_host(ours), to_host(theirs)
                    errors = errors_of(ours, theirs)
                    errors[(ours == theirs) | ((ours != ours) & (theirs != theirs))] = 0
                    if (worst := self._worst(errors, theirs, start, rtol, atol)) is not None:
                        return self.describe(start + worst, ours[worst].item(), theirs[worst].item())
                if norm_bound:
                    errors /= norm_bound
                    squares += float(errors.dot(errors))
                start += len(ours)
        if squares > self.size:
            error, allowed = (factor * norm_bound / self._scale() for factor in (math.sqrt(squares / self.size), 1))
            return f"it is off by {error:.2g} of the answer's size, and {allowed:.2g} is allowed for {dtype}"
        return None

    def _scale(self) -> float:
        return max(self.scale, self.least_scale)

    def _may_be(self, dtype: str) -> bool:
        """A reference may be wider than its inputs, as NumPy's are. Then so narrow a type as theirs will do too."""
        if not self._typed or dtype == self.dtype:
            return True
        if is_float(dtype) != is_float(self.dtype):
            return self._rtol is not None or self._atol is not None
        alike = [spec.dtype for spec in self._inputs if is_float(spec.dtype) == is_float(dtype)]
        size, widest = numpy_dtype(dtype).itemsize, max((numpy_dtype(name).itemsize for name in alike), default=0)
        return size <= numpy_dtype(self.dtype).itemsize and (dtype in alike or size >= max(widest + 1, 4))

    def _tolerances(self, dtype: str) -> tuple[float, float, float]:
        """rtol and atol for each element, and a bound on the root mean square error (0 for none)."""
        rtol, atol = self._rtol, self._atol
        if rtol is not None or atol is not None:
            return rtol or 0.0, (rtol or 0.0) * self._scale() if atol is None else atol, 0.0
        floats = [name for name in (dtype, self.dtype) if is_float(name)]
        if not floats or not self.size:
            return 0.0, 0.0, 0.0
        tolerance = relative_tolerance(floats, self._inputs, tuple(self.want.shape))
        typical = tolerance * self._scale() + least_step(floats)
        return ELEMENT_SLACK * tolerance, ELEMENT_SLACK * typical, typical * (1 + 3 / math.sqrt(self.size))

    def _worst(self, errors: np.ndarray, want: np.ndarray, start: int, rtol: float, atol: float) -> int | None:
        """The place in a chunk of an element that is too far out."""
        bounds = atol + rtol * np.nan_to_num(
            abs(want.astype(errors.dtype) if want.dtype.kind != "c" else want), posinf=0
        )
        places = np.flatnonzero(~(errors <= bounds))
        if len(places) and rtol and self._rtol is None and self.want.ndim > 1:
            # A sum's error follows the size of its terms, which its own row or column shows best.
            rows, columns = self._line_scales
            row, column = divmod(places + start, len(columns))
            places = places[~(errors[places] <= bounds[places] + rtol * np.maximum(rows[row], columns[column]))]
        return int(places[0]) if len(places) else None

    @cached_property
    def _line_scales(self) -> tuple[Array, Array]:
        sizes = abs(to_host(self.want)).reshape(-1, self.want.shape[-1])
        sizes[~(sizes < self._scale() * math.sqrt(self.size) * 2)] = 0  # what `scale` left out
        sizes *= sizes
        return sizes.mean(axis=1) ** 0.5, sizes.mean(axis=0) ** 0.5

    def describe(self, place: int, got: Any, want: Any) -> str:
        index = [int(i) for i in np.unravel_index(place, tuple(self.want.shape))]
        where = f"at {index} " if index else ""
        cause = " (NaN is also what an unwritten output holds)" if got != got else ""
        return f"{where}it has {got:.7g}, and the reference {want:.7g}{cause}"


def arrays_of(result: Any) -> list[Array]:
    return list(filter(is_array, leaves(_as_tree(result))))


def numeric_leaves(result: Any) -> list:
    return list(filter(_is_numeric, leaves(_as_tree(result))))


def errors_of(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    if want.dtype.kind in "iub" and got.dtype.kind in "iub":  # exactly, even past 2**53
        return np.where(got != want, np.maximum(abs(got.astype(np.float64) - want), 1), 0)
    return abs(got - want)


def _quick_errors(got: Array, want: Array) -> Array | None:
    """Where the arrays lie, if that takes only operators that every library has."""
    if type(got) is not type(want):
        return None
    if _has_floats(got) and _has_floats(want):
        return abs(got - want)
    return np.zeros(1) if got.dtype == want.dtype and not (got != want).any() else None


def _has_floats(array: Array) -> bool:
    return is_float(dtype_name(array.dtype))


def _root_mean_square(array: Array, below: float) -> float:
    total, count = 0.0, 0
    with np.errstate(all="ignore"):
        for chunk in _chunks(array):
            sizes = abs(chunk if _has_floats(chunk) else to_host(chunk).astype(np.float64))
            if not sizes.max() < below:
                sizes = sizes[sizes < below]
            if len(sizes) and (peak := float(sizes.max())):
                sizes /= peak
                total = math.hypot(total, peak * math.sqrt(float(sizes.dot(sizes))))
            count += len(sizes)
    return total / math.sqrt(max(count, 1))


def _chunk_size(array: Array) -> int:
    """Small enough for the CPU's cache, or large enough to fill a GPU."""
    return _CHUNK if is_on_host(array) else _CHUNK << 10


def _chunks(array: Array, step: int = 0) -> Iterator[Array]:
    library, step = library_for(array), step or _chunk_size(array)
    elements = library.flattened(array)
    return (library.numbers(elements[start : start + step]) for start in range(0, len(elements), step))


def _as_tree(value: Any) -> Any:
    """With named tuples and dataclasses opened, and dicts in one order."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return [[repr(name), _as_tree(value[name])] for name in sorted(value, key=repr)]
    return list(map(_as_tree, value)) if isinstance(value, (tuple, list)) else value


def _as_array(value: Any) -> Array:
    return np.asarray(value) if isinstance(value, np.ndarray) or not is_array(value) else value


def _is_typed(value: Any) -> bool:
    return is_array(value) or isinstance(value, np.generic)


def _is_numeric(value: Any) -> bool:
    return is_array(value) or isinstance(value, (bool, int, float, complex, np.generic))


def _brief(value: Any) -> str:
    return "an array" if is_array(value) else repr(value)[:80]
