"""What is known of a tunable's code, once it has been followed."""

from pathlib import Path
from typing import NamedTuple


class Reach(NamedTuple):
    fingerprint: str
    files: frozenset[Path]  # that are not imported with the set's module
    libraries: frozenset[str]  # those reached of the packages in libraries.py
