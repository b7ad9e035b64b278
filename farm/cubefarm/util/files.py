"""Reads a user's files, and writes ours."""

import re
from pathlib import Path

from cubefarm.errors import BadInput, nearest
from cubejit import files

MAX_TEXT_BYTES = 32 << 20


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        beside = path.parent.glob("*") if isinstance(error, FileNotFoundError) else ()
        raise BadInput(f"{path}: {error.strerror}{nearest(path.name, (other.name for other in beside))}") from None


def read_text(path: Path) -> str:
    """Without what copying from a web page adds. Lines keep their numbers."""
    content = read_bytes(path, MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    if (text := text_in(content)) is None:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8")
    return re.sub(r"(?m)^```.*", "", re.sub(r"\r\n?", "\n", text)).replace("\N{NO-BREAK SPACE}", " ")


def text_in(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    try:
        files.write_whole(path, content)
    except OSError as error:
        raise BadInput(f"{path} was not written: {error.strerror}") from None
