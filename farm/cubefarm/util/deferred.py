"""Imports that wait for their first use."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any


@contextmanager
def deferred_imports(*names: str) -> Iterator[None]:
    """Within it, importing one of these gives a stand-in, which imports the module when it is asked for a name.

    With importlib's LazyLoader, the import statement itself would be that first use.
    """
    stand_ins = [ModuleType(name) for name in names if name not in sys.modules and importlib.util.find_spec(name)]
    for stand_in in stand_ins:
        vars(stand_in)["__getattr__"] = partial(_attribute, stand_in)
        sys.modules[stand_in.__name__] = stand_in
    try:
        yield
    finally:
        for stand_in in stand_ins:
            _withdraw(stand_in)


def _attribute(stand_in: ModuleType, name: str) -> Any:
    _withdraw(stand_in)
    return getattr(importlib.import_module(stand_in.__name__), name)


def _withdraw(stand_in: ModuleType) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]
