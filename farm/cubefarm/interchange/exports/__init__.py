"""The formats of `cubefarm export`. Each module here is one, under its own name, and has:

- a docstring, for `--help`;
- `OPTIONS`, the click options that only it takes;
- `read(cache)`, if its rows are not those of `cubefarm show --json`. Each must have a `call` and a `device`;
- `export(rows, out, **options)`, which writes the rows. `out` is the path that the user gave, or None.
"""

import importlib
import pkgutil
from types import ModuleType


def formats() -> dict[str, ModuleType]:
    return {found.name: importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)}
