"""The tune cache: its entries, its file and how two are joined. docs/formats.md has the layout."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgpack

from cubefarm.backends.device import Device
from cubefarm.calls.spec import op_in
from cubefarm.declare.tunable import Variant
from cubefarm.errors import BadInput
from cubefarm.space import Config
from cubefarm.store.codec import MALFORMED, typed, unpack
from cubefarm.util.files import read_bytes, write_whole
from cubejit.program import Binary, digest_of

FORMAT, VERSION = "cubefarm cache", 1
CACHE_NAME = "tune.msgpack"  # in a sweep's folder
_START = msgpack.packb({"format": FORMAT})[1:]  # after the byte that counts the fields


class CorruptCache(BadInput):
    pass


class StoredChoice(NamedTuple):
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
    choices: tuple[StoredChoice, ...]  # the winner first
    default_seconds: float | None
    reference_seconds: float | None
    caches: str  # "warm" or "cold", when it was timed
    measured: float  # Unix time
    faulty: tuple[int, ...] = ()  # the marks of the variants that failed here, and so may not serve this key

    @property
    def op(self) -> str:
        return op_in(self.call)

    @property
    def gain(self) -> float | None:
        """Over the default variant."""
        return self.times_as_fast_as(self.default_seconds)

    def times_as_fast_as(self, seconds: float | None) -> float | None:
        return seconds / self.choices[0].seconds if seconds and self.choices[0].seconds else None

    def is_whole(self, binaries: Container[str]) -> bool:
        """Whether it has a choice, and all its binaries are among these."""
        return bool(self.choices) and all(digest in binaries for c in self.choices for digest in c.binaries.values())


class Row(NamedTuple):
    """Enough of an entry to find it."""

    device: tuple
    arguments: str
    key: str | None
    packed: bytes

    def entry(self) -> Entry:
        with _decoding("the loaded cache"):
            if not (entry := typed(Entry, unpack(self.packed))).choices:
                raise ValueError("an entry without a choice")
            return entry


def packed_binary(binary: Binary) -> tuple[str, bytes]:
    """Its digest and its stored form."""
    content = msgpack.packb([binary.image, binary.symbol])
    return digest_of(content), content


@dataclass(frozen=True)
class Cache:
    """Kept as packed as it was in the file, so that an application decodes only what it uses."""

    sets: dict[str, bytes] = field(default_factory=dict)
    binaries: dict[str, bytes] = field(default_factory=dict)
    name: str = field(default="the cache", compare=False)  # for errors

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
        with _decoding(self.name):
            rows = list(map(Row._make, unpack(self.sets[set_name]))) if set_name in self.sets else []
            for device in {fields[0] for fields in {row[:3] for row in rows}}:  # a fifth of the cost of typing each
                if typed(Device, device) != device:
                    raise ValueError("a device that lacks a field")
            return rows

    def entries(self) -> Iterator[Entry]:
        with _decoding(self.name):
            for row in (row for name in self.sets for row in self.rows(name)):
                if not (entry := row.entry()).is_whole(self.binaries):
                    raise ValueError("an entry without its binaries")
                yield entry

    def binary(self, digest: str) -> Binary:
        with _decoding(self.name):
            image, symbol = typed(tuple[bytes, str], unpack(self.binaries[digest]))
        return Binary(image, symbol, "")

    @classmethod
    def read(cls, path: str | os.PathLike) -> "Cache":
        content = read_bytes(path := cache_file(path))
        if not _START.startswith(content[1 : 1 + len(_START)]):
            raise BadInput(f"{path} is not a cubefarm cache; a sweep writes one, as {CACHE_NAME}")
        with _decoding(str(path)):
            if (version := (file := unpack(content))["version"]) <= VERSION:
                if version != VERSION or zlib.crc32(file["body"]) != file["checksum"]:
                    raise ValueError("a wrong checksum")
                body = unpack(file["body"])
                return cls(typed(dict[str, bytes], body["sets"]), typed(dict[str, bytes], body["binaries"]), str(path))
        raise BadInput(f"{path} has format version {version}, newer than {VERSION}: upgrade cubefarm")

    def write(self, path: Path) -> None:
        body = msgpack.packb({"sets": self.sets, "binaries": self.binaries})
        write_whole(
            path, msgpack.packb({"format": FORMAT, "version": VERSION, "checksum": zlib.crc32(body), "body": body})
        )


def cache_file(path: str | os.PathLike) -> Path:
    """A sweep's folder stands for its cache."""
    return Path(path, CACHE_NAME) if os.path.isdir(path) else Path(path)


def latest_entries(entries: Iterable[Entry]) -> list[Entry]:
    """One for each call and device, though a merge may have kept others for other code. In order of size."""
    latest = {(entry.call, entry.device): entry for entry in sorted(entries, key=lambda entry: entry.measured)}
    return sorted(latest.values(), key=lambda e: (re.sub(r"\d+", lambda size: size[0].zfill(20), e.call), e.device))


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED:
        raise CorruptCache(f"{name} is truncated or corrupt: copy it again, or delete it and sweep again") from None
