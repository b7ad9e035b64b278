"""Where a module comes from: the user's files, the standard library, or an installed package with a version."""

import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

OURS = {"cubefarm", "cubejit", "cubeops"}  # installed packages, however they were installed
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def is_users_file(file: str) -> bool:
    return not (file.startswith(_STANDARD_FOLDER) or "/site-packages/" in file or "/dist-packages/" in file)


def file_of(module: str) -> str | None:
    """Without importing it or its packages. For a package with no `__init__.py`, its folder."""
    if file := getattr(sys.modules.get(module), "__dict__", {}).get("__file__"):
        return file
    package, *inner = module.split(".")
    try:
        spec = find_spec(package) if package else None
    except ValueError:  # it was made without a spec, as a script is
        return None
    for name in inner:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(name, folders)
    if spec is None:
        return None
    return spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)


def is_standard(package: str) -> bool:
    """A user's module may take the name of a standard one, such as `profile`."""
    return package in sys.stdlib_module_names and not _is_own_file(file_of(package))


def is_installed(package: str) -> bool:
    """True of all but the user's own modules: of the standard library too, and of a module that does not exist."""
    file = None if package in OURS else file_of(package)
    if not _is_own_file(file):
        return True
    folder = _folder_on_path(file)  # `pip install --target` fills a folder of any name
    return any(each.name.startswith(f"{package}-") or package in _recorded(each) for each in folder.glob("*.dist-info"))


def version_of(package: str) -> str:
    """Of the distributions that hold it. Their folders' names say it, at far less cost than importlib.metadata."""
    if package in OURS:
        return next(filter(None, (_version_in("cubefarm", Path(folder), False) for folder in sys.path)), "")
    if not (file := file_of(package)):
        return ""
    return _version_in(package, _folder_on_path(file), True)


@cache
def _version_in(package: str, folder: Path, under_any_name: bool) -> str:
    names = [name for name in os.listdir(folder) if name.endswith(("dist-info", "egg-info"))] if folder.is_dir() else []
    found = [name for name in names if name.lower().startswith(f"{package.lower()}-")]
    if under_any_name and not found:
        found = [name for name in names if _holds(folder / name, package)]
    return " ".join(sorted(name.rpartition(".")[0].split("-")[1] for name in found if "-" in name.rpartition(".")[0]))


def _holds(metadata: Path, package: str) -> bool:
    lists = (path for path in (metadata / "RECORD", metadata / "top_level.txt") if path.is_file())
    text = "".join(f"\n{path.read_text(errors='replace')}\n" for path in lists)
    return any(f"\n{package}{end}" in text for end in "/.\n")


@cache
def _recorded(metadata: Path) -> frozenset[str]:
    """The packages and modules that a distribution installed. Its own name may be none of them."""
    record = metadata / "RECORD"
    lines = record.read_text(errors="replace").splitlines() if record.is_file() else []
    return frozenset(line.partition("/")[0].partition(".")[0] for line in lines) - {""}


def _is_own_file(file: str | None) -> bool:
    return file is not None and is_users_file(file)


def _folder_on_path(file: str | None) -> Path:
    path = Path(file or "")
    return path.parent.parent if path.name.startswith("__init__.") else path.parent
