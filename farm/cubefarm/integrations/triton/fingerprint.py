"""An attached kernel's fingerprint.

A kernel is no ordinary Python: it reaches only the functions and constants that it names, and nothing that merely runs
in its module. So these alone count, which keeps the fingerprint quick, and equal in a program and in its sweep.
"""

import ast
import inspect
import linecache
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.autotuner import Autotuner, Heuristics

from cubefarm.calls.keys import stable_text
from cubefarm.compilers.triton_kernels import is_kernel, layers, source_of
from cubefarm.declare.fingerprint.kernels import cells_of, package_of
from cubefarm.declare.fingerprint.modules import parsed
from cubefarm.declare.fingerprint.syntax import Dotted, Piece
from cubefarm.declare.packages import is_standard
from cubejit.program import digest_of

_MISSING = object()


def hooks_of(tuner: Autotuner) -> list[Callable]:
    """The code on the host that decides what a launch does: heuristics, the configs' hooks and the pruner."""
    heuristics = [each for layer in layers(tuner) if isinstance(layer, Heuristics) for each in layer.values.values()]
    pre_hooks = {getattr(hook, "__code__", None): hook for config in tuner.configs if (hook := config.pre_hook)}
    return [*heuristics, *pre_hooks.values(), *filter(None, [tuner.early_config_prune])]


def fingerprint_of(tuner: Autotuner) -> str:
    walk = _Walk()
    roots = [walk.text_of(root) for root in (layers(tuner)[-2], *hooks_of(tuner))]
    return digest_of(repr((roots, sorted(walk.facts))).encode())[:16]


class _Walk:
    """Gathers a fact for each function that it meets, and for each name that one reads."""

    def __init__(self) -> None:
        self.facts: set[str] = set()
        self._digests: dict[Callable, str] = {}

    def text_of(self, value: Any) -> str:
        if isinstance(value, tl.constexpr):
            return self.text_of(value.value)
        if isinstance(value, (tuple, list)):
            return repr(list(map(self.text_of, value)))
        if is_kernel(value):
            *_, jitted, function = layers(value)
            return self._function(function, lambda: _kernel_definition(jitted), counts_data=True)
        if inspect.isfunction(value):
            return self._function(value, lambda: _host_definitions(value), counts_data=False)
        if isinstance(value, type):  # an aggregate has kernels as its methods
            return repr([value.__name__, *(self.text_of(each) for each in vars(value).values() if is_kernel(each))])
        with suppress(TypeError):
            return stable_text(value)
        return type(value).__name__

    def _function(self, function: Any, definitions: Callable[[], list[ast.AST]], counts_data: bool) -> str:
        """A host function's globals may hold any state, so of those only functions count."""
        package = package_of(function)
        if package in ("triton", "torch") or is_standard(package):
            return function.__name__
        if function not in self._digests:
            pieces = list(map(Piece, definitions()))
            own = self._digests[function] = " ".join([function.__name__, *(piece.digest for piece in pieces)])
            for path, value in _values_read(function, pieces):
                if counts_data or inspect.isfunction(value):
                    self.facts.add(f"{own}: {'.'.join(path)} = {self.text_of(value)}")
        return self._digests[function]


def _kernel_definition(jitted: Any) -> list[ast.AST]:
    """Without its decorators, which hold the configs."""
    definition: Any = ast.parse(textwrap.dedent("".join(source_of(jitted)[0]))).body[0]
    definition.decorator_list = []
    return [definition]


def _host_definitions(function: Any) -> list[ast.AST]:
    text = "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))
    return parsed(text).function(function.__code__)


def _values_read(function: Any, pieces: list[Piece]) -> Iterator[tuple[Dotted, Any]]:
    scope = function.__globals__ | cells_of(function)
    for path in {path for piece in pieces for path in piece.reads}:
        value = scope.get(path[0], _MISSING)
        for attribute in path[1:]:
            if isinstance(value, ModuleType):
                value = _MISSING if package_of(value) == "triton" else getattr(value, attribute, _MISSING)
        if value is not _MISSING:
            yield path, value
