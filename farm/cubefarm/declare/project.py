"""A user's code: the set that a call names, and the files behind it."""

import glob
import importlib
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from cubefarm.calls.recorded import SET_SUFFIX, find_recorded
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.packages import is_installed
from cubefarm.errors import BadInput, nearest


class NoSuchSet(BadInput):
    pass


def search_in(folders: Sequence[str]) -> None:
    sys.path[:0] = folders


def find_set(op: str) -> Declaration:
    """In a recording's folder of values, else in the module that the name starts with."""
    if path := find_recorded(op + SET_SUFFIX):
        return _unpickled_set(path)
    module_name, _, attribute = op.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise BadInput(_no_module(str(error.name))) from None
        guard = '; put what it runs under `if __name__ == "__main__":`' if isinstance(error, SystemExit) else ""
        raise BadInput(f"importing {module_name} failed: {explained(error)}{guard}") from None
    if not isinstance(found := getattr(module, attribute, None), Declaration):
        raise NoSuchSet(f"{module_name} has no TunableSet named {attribute}{_other_sets(module, attribute)}")
    return found


@cache
def _unpickled_set(path: Path) -> Declaration:
    try:
        return pickle.loads(path.read_bytes())
    except Exception as error:
        raise NoSuchSet(f"{path} cannot be loaded here: {explained(error)}") from None


def _no_module(name: str) -> str:
    if "." in name:
        package, _, last = name.rpartition(".")
        return f"no module {name} is in its package{nearest(last, _modules_in(sys.modules.get(package)))}"
    problem = f"no module {name} is in the current folder, beside the given file or installed"
    for pattern in (f"{depth}{name}{suffix}" for depth in ("*/", "*/*/") for suffix in (".py", "/*.py")):
        if found := next(glob.iglob(pattern), None):
            folder = Path(found).parents[pattern.endswith("/*.py")]
            return f"{problem}; {folder} has one, so run the command there or with PYTHONPATH={folder}"
    known = {module.name for module in pkgutil.iter_modules()} | {folder[:-1] for folder in glob.iglob("*/")}
    return problem + nearest(name, known - sys.stdlib_module_names)


def _other_sets(module: ModuleType, attribute: str) -> str:
    if attribute in _modules_in(module):
        return f"; that is a module, so name a set in it: {module.__name__}.{attribute}.NAME(...)"
    if sets := [name for name, value in vars(module).items() if isinstance(value, Declaration)]:
        return nearest(attribute, sets) or f"; its sets are: {', '.join(sets)}"
    return f"; {getattr(module, '__file__', None) or 'it'} has no sets"


def _modules_in(package: ModuleType | None) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(getattr(package, "__path__", []))]


def source_files(sets: Iterable[Declaration]) -> tuple[set[Path], set[Path]]:
    """The imported modules that are not installed, and the other files that the sets reach."""
    packages = {name for name in list(sys.modules) if "." not in name and name[:2] != "__" and not is_installed(name)}
    files = (
        getattr(module, "__file__", None)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in packages
    )
    named = {path for op in sets for tunable in op.tunables for path in op.reach(tunable).files}
    return {Path(file).absolute() for file in files if file and Path(file).is_file()}, named


def import_roots(modules: set[Path]) -> tuple[str, ...]:
    roots = dict.fromkeys(os.path.abspath(entry) for entry in sys.path)
    return tuple(root for root in roots if any(module.is_relative_to(root) for module in modules))


def explained(error: BaseException) -> str:
    """An exception in a user's code, and the last place there that it passed through."""
    places = [
        f" ({frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_installed(frame.f_globals.get("__name__", "").partition(".")[0] or "sys")
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"
