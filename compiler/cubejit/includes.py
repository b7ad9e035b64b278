"""Finds the headers that a user's file may include, without a compiler."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/lib/", "/lib64/")
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp", ".def")
_DIRECTIVE = rb"^[ \t]*#[ \t]*(?:include_next|include|import|embed)"
_INCLUDE = re.compile(
    rb'(?:%s|__has_include[ \t]*\(|\.incbin)[ \t]*(?:\\?"([^"\\\n]+)\\?"|<([^>\n]+)>)' % _DIRECTIVE, re.MULTILINE
)
_COMPUTED_INCLUDE = re.compile(_DIRECTIVE + rb"[ \t]+[A-Za-z_]", re.MULTILINE)
_DEFINED_NAME = re.compile(rb'^[ \t]*#[ \t]*define[ \t]+\w+[ \t]+["<]([^">\n]+)', re.MULTILINE)


def is_system(path: str | os.PathLike) -> bool:
    """Whether the file comes with the system or its compiler, so that a machine that only serves may lack it."""
    name = os.path.normpath(path)
    return f"{name}/".startswith(_SYSTEM_FOLDERS) and not any(folder in name for folder in _PACKAGE_FOLDERS)


def included_files(path: Path, content: bytes, folders: Sequence[str]) -> dict[Path, bytes]:
    """Each header's content, in a fixed order. Conditions are not evaluated, so it may find more than is used."""
    found: dict[Path, bytes] = {}
    waiting = [(path, content)]
    while waiting:
        includer, text = waiting.pop()
        for header in _candidates(includer.parent, text.removeprefix(b"\xef\xbb\xbf"), list(map(Path, folders))):
            if os.path.isfile(header) and not is_system(header) and (real := header.resolve()) not in found:
                found[real] = header.read_bytes()
                waiting.append((header, found[real]))
    return found


def _candidates(beside: Path, text: bytes, folders: list[Path]) -> Iterator[Path]:
    """Each name in each folder, since `#include_next` reaches past the first that has it."""
    for quoted, angled in _INCLUDE.findall(text):
        for folder in [beside, *folders] if quoted else folders:
            yield folder / os.fsdecode(quoted or angled)
    if _COMPUTED_INCLUDE.search(text):  # a macro, perhaps from a config, names the file: any header nearby may be it
        for folder in (beside, *folders):
            yield from (folder / os.fsdecode(name) for name in _DEFINED_NAME.findall(text))
            nearby = sorted([*folder.glob("*"), *folder.glob("[!.]*/*")])
            yield from (path for path in nearby if path.suffix in _HEADER_SUFFIXES)
