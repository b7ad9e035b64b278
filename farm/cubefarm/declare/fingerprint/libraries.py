"""The array libraries and large compilers. They are upgraded often, so a new version of one makes no choice stale."""

from collections.abc import Iterable, Mapping
from functools import cache

from cubefarm.backends.arrays import library_names
from cubefarm.compilers import COMPILERS
from cubefarm.declare.packages import version_of


@cache
def names() -> frozenset[str]:
    return frozenset([*library_names(), *(package for compiler in COMPILERS for package in compiler.soft_packages)])


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Of those that are installed here."""
    return {library: version for library in sorted(libraries) if (version := _installed(library))}


def changes(swept: Mapping[str, str]) -> list[str]:
    """A phrase for each library that has another version here."""
    return [
        f"swept with {library} {version}, and this is {library} {here}"
        for library, version in swept.items()
        if (here := _installed(library)) and here != version
    ]


_installed = cache(version_of)
