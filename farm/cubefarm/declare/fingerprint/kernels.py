"""Finds the functions behind installed packages' objects: those that decorators wrap, and kernels among them."""

from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from cubefarm.declare.fingerprint.modules import nested_codes
from cubefarm.declare.packages import OURS, is_standard

_MAX_WRAPPERS = 5


def package_of(value: Any) -> str:
    """Where its code is defined. `functools.wraps` changes a function's `__module__`, but not its globals."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, ModuleType):
        module = value.__name__
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module or "").partition(".")[0]


def attributes_of(value: Any) -> dict[str, Any]:
    """Those that it stores. No property runs."""
    found = {}
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        slots = vars(kind).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    return found


def cells_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            found[name] = cell.cell_contents
    return found


def wrapped_functions(wrapper: Any, depth: int = 0) -> Iterator[FunctionType]:
    """The functions that a decorator's result holds, under any name and through other wrappers."""
    if depth > _MAX_WRAPPERS or not can_run(wrapper):
        return
    held = attributes_of(wrapper) | (cells_of(wrapper) if isinstance(wrapper, FunctionType) else {})
    for value in [held["__wrapped__"]] if "__wrapped__" in held else held.values():
        if isinstance(value, FunctionType):
            yield value
        yield from wrapped_functions(value, depth + 1)


def kernel_functions(value: Any) -> list[FunctionType]:
    """A kernel is a function that another package has made into an object of its own, as compilers do."""
    maker = package_of(value)
    if isinstance(value, FunctionType) or not can_run(value) or is_standard(maker):
        return []
    return [function for function in wrapped_functions(value) if package_of(function) != maker]


def kernels_behind(start: Any) -> Iterator[Any]:
    """The kernels that an installed function or class may launch. It reads names in bytecode, and parses nothing."""
    package, seen, waiting = package_of(start), {id(start)}, [start]
    while waiting:
        for value in _named_by(waiting.pop(), package):
            if id(value) in seen:
                continue
            seen.add(id(value))
            is_ours = package_of(value) in OURS and not isinstance(value, (type, FunctionType))  # such as a Source
            if is_ours or any(package_of(function) == package for function in kernel_functions(value)):
                yield value
            else:
                waiting += [each for each in (value, *wrapped_functions(value)) if package_of(each) == package]


def _named_by(value: Any, package: str) -> list[Any]:
    if isinstance(value, type):
        return [*value.__bases__, *(getattr(member, "__func__", member) for member in vars(value).values())]
    if not isinstance(value, FunctionType):
        return [] if isinstance(value, ModuleType) else [type(value)]
    names = sorted({name for code in nested_codes(value.__code__) for name in code.co_names})
    found, namespaces, seen = list(cells_of(value).values()), [value.__globals__], set()
    while namespaces:
        namespace = namespaces.pop()
        for named in (namespace[name] for name in names if name in namespace):
            if isinstance(named, ModuleType) and package_of(named) == package and id(named) not in seen:
                seen.add(id(named))
                namespaces.append(vars(named))
            found += named.values() if type(named) is dict else [named]
    return [each for each in found if isinstance(each, type) or can_run(each)]


def can_run(value: Any) -> bool:
    """Some kernels are launched as `kernel[grid](...)` or `kernel.launch(...)`, and cannot be called."""
    if isinstance(value, (type, ModuleType)):
        return False
    kind = type(value)
    return callable(value) or any(hasattr(kind, method) for method in ("launch", "run"))
