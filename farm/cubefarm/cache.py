"""The tune cache: its entries, its file and how two are joined. docs/formats.md has the layout."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from cubefarm.calls import op_in
from cubefarm.device import Device
from cubefarm.errors import BadInput
from cubefarm.space import Config
from cubefarm.tunable import Variant
from cubejit.program import Binary, digest_of

FORMAT, VERSION = "cubefarm cache", 1
_START = msgpack.packb({"format": FORMAT})[1:]  # after the byte that counts the fields


class CorruptCache(BadInput):
    pass


class Ranked(NamedTuple):
    """A verified choice."""

    tunable: str
    config: Config
    fingerprint: str
    seconds: float
    spread: float  # the interquartile range of its samples, over their median
    serves_key: bool  # it was right on other calls with this key
    binaries: dict[str, str]  # the digest of each program that it launches, to that of the binary
    alignment: int = 1  # that its arrays must have. The kernel language checks for itself, but a user's C++ cannot say

    @property
    def variant(self) -> Variant:
        return Variant(self.tunable, self.config)


class Entry(NamedTuple):
    """The result for one call on one kind of device."""

    set_name: str
    device: Device
    arguments: str  # as an application passes them, so without hints
    key: str | None
    call: str  # as swept
    choices: tuple[Ranked, ...]  # the winner first
    default_seconds: float | None
    reference_seconds: float | None
    caches: str  # "warm" or "cold", when it was timed
    measured: float  # Unix time
    faulty: tuple[int, ...] = ()  # the marks of the variants that failed here, and so may not serve this key

    @property
    def op(self) -> str:
        return op_in(self.call)

    @classmethod
    def unpacked(cls, fields: tuple) -> "Entry":
        entry = cls(*fields)
        return entry._replace(device=Device(*entry.device), choices=tuple(Ranked(*c) for c in entry.choices))


class Row(NamedTuple):
    """Enough of an entry to find it."""

    device: tuple
    arguments: str
    key: str | None
    packed: bytes

    def entry(self) -> Entry:
        return Entry.unpacked(unpack(self.packed))


def unpack(content: bytes) -> Any:
    return msgpack.unpackb(content, use_list=False)


def packed_binary(binary: Binary) -> tuple[str, bytes]:
    """Its digest and its stored form."""
    content = msgpack.packb([binary.image, binary.symbol])
    return digest_of(content), content


@dataclass(frozen=True)
class Cache:
    """Kept as packed as it was in the file, so that an application decodes only what it uses."""

    sets: dict[str, bytes] = field(default_factory=dict)
    binaries: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, entries: Iterable[Entry], binaries: dict[str, bytes]) -> "Cache":
        """Of entries with the same call, device and fingerprint, the later stays. Their order does not matter."""
        latest: dict[tuple, tuple[float, bytes, Entry]] = {}
        for entry in entries:
            slot = entry.call, entry.device, entry.choices[0].fingerprint
            rival = entry.measured, msgpack.packb(entry), entry
            if slot not in latest or rival[:2] > latest[slot][:2]:
                latest[slot] = rival
        rows = defaultdict(list)
        used: set[str] = set()
        for _, (_, packed, entry) in sorted(latest.items()):
            rows[entry.set_name].append(Row(entry.device, entry.arguments, entry.key, packed))
            used.update(digest for choice in entry.choices for digest in choice.binaries.values())
        sets = {name: msgpack.packb(rows[name]) for name in sorted(rows)}
        return cls(sets, {digest: binaries[digest] for digest in sorted(used)})

    @classmethod
    def merged(cls, caches: list["Cache"]) -> "Cache":
        binaries = {digest: content for cache in caches for digest, content in cache.binaries.items()}
        return cls.of((entry for cache in caches for entry in cache.entries()), binaries)

    def rows(self, set_name: str) -> list[Row]:
        return list(map(Row._make, unpack(self.sets[set_name]))) if set_name in self.sets else []

    def entries(self) -> Iterator[Entry]:
        return (row.entry() for name in self.sets for row in self.rows(name))

    def binary(self, digest: str) -> Binary:
        image, symbol = unpack(self.binaries[digest])
        return Binary(image, symbol, "")

    @classmethod
    def read(cls, path: str | os.PathLike) -> "Cache":
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None
        if not _START.startswith(content[1 : 1 + len(_START)]):
            raise BadInput(f"{path} is not a cubefarm cache; a sweep writes one, as tune.msgpack")
        try:
            file = unpack(content)
            if file["version"] > VERSION:
                raise BadInput(f"{path} has format version {file['version']}, newer than {VERSION}: upgrade cubefarm")
            if file["version"] == VERSION and zlib.crc32(file["body"]) == file["checksum"]:
                return cls(**unpack(file["body"]))
        except BadInput:
            raise
        except (ValueError, TypeError, KeyError):
            pass
        raise CorruptCache(f"{path} is truncated or corrupt: copy it again, or delete it and repeat its sweep")

    def write(self, path: Path) -> None:
        body = msgpack.packb({"sets": self.sets, "binaries": self.binaries})
        write_whole(
            path, msgpack.packb({"format": FORMAT, "version": VERSION, "checksum": zlib.crc32(body), "body": body})
        )


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"{path} was not written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
