"""Writes a set and real arguments of this process as a recording, which `cubefarm sweep` can read."""

import linecache
import marshal
import pickle
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cubefarm.backends.arrays import is_array
from cubefarm.backends.arrays.describe import aliases_among, describe, strided_arrays
from cubefarm.calls.recorded import SET_SUFFIX
from cubefarm.calls.spec import Arguments
from cubefarm.declare import snapshot
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.packages import OURS, is_users_file
from cubefarm.declare.tunable import Tunable
from cubefarm.errors import BadInput, TuningWarning, at
from cubefarm.runtime.recorder import CannotRecord, op_of
from cubefarm.store.values import CannotStore, Values
from cubefarm.util.pickling import pickled
from cubefarm.workbench.names import name_in_script

_SCRIPTS = "__main__", "__mp_main__"
_MARSHAL_VERSION = 2  # later ones depend on reference counts, so equal code would not give equal bytes
_CALLER = 4  # the frames from a warning up to whoever called `cf.sweep`


def as_arguments(calls: Iterable[Any]) -> list[Arguments]:
    if is_array(calls) or isinstance(calls, (str, dict)) or not isinstance(calls, Iterable):
        raise TypeError(f"cf.sweep takes a list of calls, such as [(a, b)], not a {type(calls).__name__}")
    found: list[Arguments] = []
    for call in calls:
        if type(call) is dict:
            found.append(((), call))
        else:
            found.append((tuple(call) if type(call) in (tuple, list) else (call,), {}))
    if not found:
        raise BadInput("cf.sweep was given no calls")
    return found


def write_calls(op: Declaration, calls: list[Arguments], file: Path) -> None:
    """A line for each call, and the folder of values beside the file."""
    values = Values(Values.beside(file).folder, whole_floats_bytes=sys.maxsize, max_bytes=sys.maxsize)
    reducer = _Reducer()
    op.forget_fingerprints()
    if not (name := _importable_name(op)):
        name = name_in_script(op.name)
        values.put(name + SET_SUFFIX, _pickled_set(op, reducer))
    lines = []
    for number, (args, kwargs) in enumerate(calls, 1):
        with at(f"call {number}"):
            try:
                stored = values.save(args, kwargs, reducer, op.alignment)
            except CannotStore as error:
                raise BadInput(str(error)) from None
        aliases = aliases_among(strided_arrays((args, dict(sorted(kwargs.items())))))
        lines.append(replace(describe(name, args, kwargs), aliases=aliases, values=stored))
    if reducer.refers_to_users_modules and (edited := snapshot.edited_modules()):
        raise BadInput(f"{edited[0]} was edited after this process imported it: reload it, and declare the set again")
    if not op.key and (objects := [each for call in lines for each in call.objects]):
        message = (
            f"{op.name} has no `key`, so an application cannot tell one {objects[0].class_name} from another, "
            "and the cache will serve no call that has one"
        )
        warnings.warn(message, TuningWarning, stacklevel=_CALLER)
    file.write_text("".join(f"{call}\n" for call in lines), "utf-8")


def _importable_name(op: Declaration) -> str | None:
    """If importing one module makes the whole set, as it is now."""
    origins = [op.origin, *(tunable.origin for tunable in op.tunables.values())]
    makers = {origin[-1].namespace.get("__name__") if origin else None for origin in origins}
    if None in makers or makers & set(_SCRIPTS) or len({str(name).partition(".")[0] for name in makers}) > 1:
        return None
    with suppress(CannotRecord):
        module, _, attribute = (name := op_of(op)).rpartition(".")
        if module not in _SCRIPTS and getattr(sys.modules.get(module), attribute, None) is op:
            return name
    return None


def _pickled_set(op: Declaration, reducer: "_Reducer") -> bytes:
    """Its fingerprints go with it: they are read from source files and cells, which only this process knows."""
    for tunable in op.tunables:
        op.reach(tunable)
    op.metrics_fingerprint()
    try:
        return pickled(op, reducer)[0]
    except pickle.PicklingError as error:
        raise BadInput(
            f"{op.name} uses something that cannot be sent to the sweep's processes ({error}): "
            "make it inside the function that needs it, or move the set into a module"
        ) from None


class _Reducer:
    """How sets and code are pickled: without what running them has left, and with the source of each cell."""

    def __init__(self) -> None:
        self.refers_to_users_modules = False  # the sweep will import them from their files

    def __call__(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _code, (marshal.dumps(value, _MARSHAL_VERSION), linecache.getlines(value.co_filename))
        if isinstance(value, Declaration):
            if name := _importable_name(value):
                return _attribute, tuple(name.rsplit(".", 1))
            return _by_state(value, vars(value) | {"dispatches": {}, "_binding": None})
        if isinstance(value, Tunable):
            return _by_state(value, {name: part for name, part in vars(value).items() if name != "space"})
        if isinstance(value, (FunctionType, type, ModuleType)):
            module = value.__name__ if isinstance(value, ModuleType) else value.__module__
            file = getattr(sys.modules.get(module), "__file__", None)
            if file and module not in _SCRIPTS and is_users_file(file) and module.partition(".")[0] not in OURS:
                self.refers_to_users_modules = True
        return NotImplemented


def _by_state(value: Any, state: dict[str, Any]) -> tuple:
    return object.__new__, (type(value),), state


def _attribute(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _code(marshalled: bytes, lines: list[str]) -> CodeType:
    """A kernel is compiled from its source, and a traceback quotes it."""
    code = marshal.loads(marshalled)
    if lines:
        linecache.cache[code.co_filename] = sum(map(len, lines)), None, lines, code.co_filename
    return code
