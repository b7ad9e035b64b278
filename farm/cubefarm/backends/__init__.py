"""Kinds of device. Each is a file or folder here, named after its kind, that defines BACKEND."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

from cubefarm.backends.base import Backend
from cubefarm.errors import BadInput

HOST = "cpu"  # the kind that every machine has


@cache
def backend_named(kind: str) -> Backend:
    if not (backend := _defined_in(kind)):
        known = " or ".join(f'"{known}"' for known in all_kinds())
        raise BadInput(f"the device must be {known}, not {kind!r}")
    return backend


def all_kinds() -> list[str]:
    import pkgutil

    return [module.name for module in pkgutil.iter_modules(__path__) if _defined_in(module.name)]


def accelerators() -> list[Backend]:
    return [backend for backend in map(backend_named, all_kinds()) if not backend.runs_on_cores]


def preferred_backend() -> Backend:
    """An accelerator that this machine has, else its CPU."""
    return next((backend for backend in accelerators() if backend.is_present()), backend_named(HOST))


def _defined_in(name: object) -> Backend | None:
    if not (isinstance(name, str) and name.isidentifier() and find_spec(f"{__name__}.{name}")):
        return None
    return getattr(import_module(f"{__name__}.{name}"), "BACKEND", None)
