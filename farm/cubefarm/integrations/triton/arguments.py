"""What a launch is known by: its arguments as plain data, and a quick signature that tells such launches apart."""

import inspect
import sys
from collections.abc import Iterable
from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner

from cubefarm.backends.arrays import is_array
from cubefarm.backends.arrays.signature import signature
from cubefarm.calls.keys import stable_text
from cubefarm.calls.spec import LITERALS
from cubefarm.compilers.triton_kernels import jit_options, layers
from cubefarm.integrations.triton.autotuners import named

# The types that count by value in an argument. Of any other number, only the type counts.
_ALL = frozenset(LITERALS)
_BUT_FLOATS = _ALL - {float}
_BUT_NUMBERS = _BUT_FLOATS - {int}
_NOT_ARGUMENTS = ("grid", "warmup")


class Parameters:
    """A kernel's parameters, and which of their values make a launch another call.

    A float, such as a learning rate, does not. Nor does an integer under `do_not_specialize`, such as a seed. Both do
    count in a constexpr, or in one of the autotuner's keys.
    """

    def __init__(self, tuner: Autotuner) -> None:
        self._tuner = tuner
        self._tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        *_, jitted, function = layers(tuner)
        unspecialised = jit_options(jitted).get("do_not_specialize") or ()
        self._counted: dict[str, frozenset[type] | None] = dict.fromkeys(_NOT_ARGUMENTS)
        for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
            if name not in tuner.keys and "constexpr" not in str(parameter.annotation):
                self._counted[name] = _BUT_NUMBERS if name in unspecialised or place in unspecialised else _BUT_FLOATS
        self._spellings: dict[tuple, tuple[int, list]] = {}

    def summary(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for name, value in named(self._tuner, args, kwargs).items():
            if (counted := self._counted.get(name, _ALL)) is None:
                continue
            if type(value) in _ALL - counted:
                found[name] = type(value).__name__
            else:
                found[name] = _plain(value)
        return found

    def signature(self, args: tuple, kwargs: dict[str, Any]) -> tuple:
        """It runs at every launch. Launches on other GPUs are not told apart, as they are not by Triton."""
        spelling = len(args), *kwargs
        number, each_counted = self._spellings.get(spelling) or self._learn(spelling)
        seen: list = [number]
        tensor = self._tensor
        for value, counted in zip((*args, *kwargs.values()), each_counted):  # noqa: B905  (a keyword costs time)
            kind = type(value)
            if kind is tensor:
                seen += value.shape, value.stride(), value.dtype
            elif counted is None:
                continue
            elif kind in counted:
                seen.append(value)
            else:
                seen.append(kind if kind in _ALL else signature(_plain(value)))
        return tuple(seen)

    def _learn(self, spelling: tuple) -> tuple[int, list]:
        count, *keywords = spelling
        names: Iterable[str] = (*[*self._tuner.arg_names, *[""] * count][:count], *keywords)
        return self._spellings.setdefault(spelling, (hash(spelling), [self._counted.get(name, _ALL) for name in names]))


def as_ordinary(value: Any) -> Any:
    """A library's own class of weights is a mere tensor to a kernel."""
    torch = sys.modules.get("torch")
    return value.data if torch and isinstance(value, torch.nn.Parameter) else value


def _plain(value: Any) -> Any:
    if type(value) in _ALL or is_array(value):
        return as_ordinary(value)
    if isinstance(value, tl.constexpr):
        return _plain(value.value)
    if isinstance(value, (tuple, list)):
        return tuple(map(_plain, value))
    if is_array(base := getattr(value, "base", None)):  # a descriptor, whose block a config may set, or a wrapper
        return _plain(base), tuple(map(int, value.shape)), str(getattr(value, "dtype", "descriptor"))
    if hasattr(value, "data_ptr"):  # a mock, in a warm-up
        return f"{type(value).__name__} of {getattr(value, 'dtype', 'bytes')}"
    try:
        return stable_text(value)
    except TypeError:
        return type(value).__name__
