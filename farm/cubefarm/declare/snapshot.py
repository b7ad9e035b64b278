"""Keeps the text of the user's modules as they were when a set was declared, since a file may change afterwards.

It only reads files, so that declaring stays quick. Nothing is parsed until a fingerprint is asked for.
"""

import linecache
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from cubefarm.declare.packages import is_users_file


class Place(NamedTuple):
    """A line that was running."""

    namespace: dict[str, Any]
    file: str
    line: int
    code: CodeType | None = None

    @property
    def is_in_cell(self) -> bool:
        return self.namespace.get("__file__") != self.file

    def __reduce__(self) -> tuple:
        """A set that is pickled must not take all its module's variables along."""
        names = {name: self.namespace[name] for name in ("__name__", "__file__") if name in self.namespace}
        return Place, (names, self.file, self.line)


Origin = tuple[Place, ...]

_texts: dict[str, tuple[Any, bytes]] = {}  # by file, with the module's spec: importing it again makes a new spec
_modules_seen: tuple[int, Any] = 0, None  # how many, and the latest


def origin() -> Origin:
    """The lines that led to a declaration, innermost first, up to a module's top level. It takes the snapshot too."""
    global _modules_seen
    modules = list(sys.modules.values())
    if _modules_seen != (len(modules), modules[-1]):
        _modules_seen = len(modules), modules[-1]
        for module in modules:
            # Reading an attribute in the usual way would load a lazy module.
            with suppress(AttributeError):
                namespace = object.__getattribute__(module, "__dict__")
                if isinstance(file := namespace.get("__file__"), str) and is_users_file(file):
                    text_of(file, namespace)
    places = []
    frame: Any = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("cubefarm."):
            places.append(Place(frame.f_globals, frame.f_code.co_filename, frame.f_lineno, frame.f_code))
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    for place in places[:1]:  # its module may be installed, or not in `sys.modules`
        text_of(place.file, place.namespace)
    return tuple(places)


def edited_modules() -> list[str]:
    """The files of those loaded modules that no longer read as they did in a snapshot. The script is left out."""
    edited = []
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, KeyError, TypeError, OSError):
            namespace = object.__getattribute__(module, "__dict__")
            spec, text = _texts[namespace["__file__"]]
            is_same_import = name not in ("__main__", "__mp_main__") and spec is namespace["__spec__"]
            if is_same_import and Path(namespace["__file__"]).read_bytes() != text:
                edited.append(namespace["__file__"])
    return edited


def text_of(file: str, namespace: Mapping[str, Any] | None) -> bytes | str | None:
    """The source of a module or of a notebook's cell. `namespace` is None for a module that is not loaded."""
    if namespace is not None and namespace.get("__file__") != file:
        return "".join(linecache.getlines(file)) or None
    if not file.endswith(".py"):
        return None
    spec = None if namespace is None else namespace.get("__spec__") or namespace.get("__loader__")
    if spec is not None and file in _texts and _texts[file][0] is spec:
        return _texts[file][1]
    try:
        text = Path(file).read_bytes()
    except OSError:  # it may be in a zip file
        return "".join(linecache.getlines(file, dict(namespace or {}))) or None
    if spec is not None:
        _texts[file] = spec, text
    return text
