"""Finds the headers that a user's file includes from its own folders."""

import re
from collections.abc import Sequence
from pathlib import Path

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)', re.MULTILINE)


def included_files(path: Path, content: bytes, folders: Sequence[str]) -> dict[Path, bytes]:
    """Each header's content, in a fixed order. Conditions are not evaluated, so it may find more than is used."""
    found: dict[Path, bytes] = {}
    waiting = [(path, content)]
    while waiting:
        includer, text = waiting.pop()
        for quoted, angled in _INCLUDE.findall(text.removeprefix(b"\xef\xbb\xbf")):
            places = [str(includer.parent), *folders] if quoted else folders
            candidates = (Path(place, (quoted or angled).decode(errors="surrogateescape")) for place in places)
            header = next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)
            if header and header not in found:
                found[header] = header.read_bytes()
                waiting.append((header, found[header]))
    return found
