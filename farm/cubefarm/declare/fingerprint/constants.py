"""Numbers, strings and the like as text that is the same in every process and in every folder."""

import enum
import os
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from cubefarm.calls.spec import LITERALS, is_dtype
from cubejit.program import digest_of

_ABSOLUTE_PATH = re.compile(r"(?:^|(?<=[\s\"',=])|(?<=^-[A-Za-z]))/[\w.-]+(?:/[\w.+@-]*)+")


def is_text(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and not isinstance(value, enum.Enum)


def constant_text(value: Any) -> str | None:
    """None if it is no constant."""
    if is_text(value):
        return ascii(_ABSOLUTE_PATH.sub(_without_folders, str(value)))
    if type(value) in LITERALS or isinstance(value, (range, slice)):
        return ascii(value)
    if isinstance(value, np.generic) or is_dtype(value):
        return f"{type(value).__name__} {value}"
    return None


def numbers_digest(sequence: Collection) -> str | None:
    """A table may be long. None if it holds anything but numbers."""
    return digest_of(repr(sequence).encode()) if set(map(type, sequence)) <= {int, float, bool} else None


def array_digest(array: Any) -> str:
    content = array.tobytes() if isinstance(array, np.ndarray) else ascii(array.tolist()).encode()
    return f"{array.dtype} {tuple(array.shape)} {digest_of(content)}"


def sorting_text(value: Any) -> str:
    """Puts the members of a set in an order that neither addresses nor hashes decide."""
    if isinstance(value, (set, frozenset)):
        return str(sorted(map(sorting_text, value)))
    name = getattr(value, "__qualname__", None)
    return constant_text(value) or name or re.sub(r" at 0x\w+|(?<=<)[\w.]*\.", "", ascii(value))


def _without_folders(path: re.Match) -> str:
    return "/" + os.path.basename(path[0]) if os.path.splitext(path[0])[1] and not os.path.isdir(path[0]) else "/"
