"""Triton's kernels as objects: their layers, their names, and how one reaches another process.

A kernel that an importable module holds goes by name. Any other, such as a script's or one made in a function, goes
by value, with its source.
"""

import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable, JITFunction, KernelInterface

from cubejit.program import digest_of

_JIT_OPTIONS = (
    "version",
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "debug",
    "noinline",
    "launch_metadata",
)
_LEFT_BY_LAUNCHES = (
    "_cubefarm_kernel",
    "_cubefarm_wanted",
    "run",
    "nargs",
    "best_config",
    "configs_timings",
    "bench_time",
    "do_bench",
)


class Global(NamedTuple):
    """Where a module holds a kernel: under a name, and so many layers in."""

    module: str
    name: str
    depth: int

    def get(self) -> Any:
        return layers(getattr(import_module(self.module), self.name))[self.depth]


def is_kernel(value: Any) -> bool:
    return issubclass(type(value), (KernelInterface, JITCallable))


def layers(kernel: Any) -> list:
    """From a decorated kernel inwards, through its heuristics and autotuner, to the plain function."""
    found = [kernel]
    while not inspect.isfunction(found[-1]) and hasattr(found[-1], "fn"):
        found.append(found[-1].fn)
    return found


def global_of(kernel: Any) -> Global | None:
    """In the module that defines its function."""
    function = layers(kernel)[-1]
    members = dict(getattr(sys.modules.get(function.__module__), "__dict__", {}))
    for name in sorted(members, key=lambda name: name != function.__name__):
        if is_kernel(members[name]):
            for depth, layer in enumerate(layers(members[name])):
                if layer is kernel:
                    return Global(function.__module__, name, depth)
    return None


def importable_as(kernel: Any) -> Global | None:
    """None if another process could not import it."""
    if not (place := global_of(kernel)) or place.module in ("__main__", "__mp_main__"):
        return None
    package = place.module.partition(".")[0]
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return place if any(finder.find_spec(package, None) for finder in finders) else None


def own_folders() -> list[str]:
    """Those on `sys.path` that another process of this Python may lack, such as the script's."""
    return [folder for folder in map(os.path.abspath, sys.path) if not _is_pythons(folder)]


def search_also(folders: Iterable[str]) -> None:
    """After this process's own folders but, as for a script, before what is installed."""
    place = next((place for place, folder in enumerate(sys.path) if _is_pythons(folder)), len(sys.path))
    sys.path[place:place] = [folder for folder in folders if folder not in sys.path and os.path.isdir(folder)]


def jit_options(kernel: Any) -> dict[str, Any]:
    """What `triton.jit` was given."""
    if isinstance(kernel, InterpretedFunction):
        return dict(kernel.kwargs)
    if isinstance(kernel, JITFunction):
        return {name: getattr(kernel, name) for name in _JIT_OPTIONS} | {"repr": kernel._repr}
    return {}


def source_of(kernel: Any) -> tuple[list[str], int]:
    """The lines of a function under `triton.jit`, and the number of the first."""
    if isinstance(kernel, JITCallable):
        return kernel.raw_src, kernel.starting_line_number
    return inspect.getsourcelines(kernel.fn)


def reduce_kernel(value: Any) -> Any:
    """A reducer for `pickled`."""
    if not is_kernel(value):
        return NotImplemented
    if place := importable_as(value):
        return Global.get, (place,)
    if isinstance(value, (JITCallable, InterpretedFunction)):
        decorator = triton.jit if type(value) in (JITFunction, InterpretedFunction) else type(value)
        return _jit_again, (decorator, value.fn, jit_options(value), *source_of(value))
    if isinstance(value, Autotuner):
        state = {name: part for name, part in vars(value).items() if name not in _LEFT_BY_LAUNCHES}
        return object.__new__, (type(value),), state | {"cache": {}, "restore_copies": {}}
    return NotImplemented


def _is_pythons(folder: str) -> bool:
    return folder.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"))


def _jit_again(decorator: Callable, function: Any, options: dict[str, Any], lines: list[str], first_line: int) -> Any:
    """Triton reads a function's file, which may be elsewhere or edited. A binary's key has the first line's number."""
    text = ["\n"] * (first_line - 1) + lines
    file = f"{function.__code__.co_filename.partition(' (copy ')[0]} (copy {digest_of(''.join(text).encode())[:8]})"
    linecache.cache[file] = (0, None, text, file)
    code = function.__code__.replace(co_filename=file)
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    for name in ("__module__", "__qualname__", "__annotations__", "__kwdefaults__"):
        setattr(copy, name, getattr(function, name))
    return decorator(copy, **options)
