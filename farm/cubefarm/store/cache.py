"""The tune cache: its file and how two are joined. docs/formats.md has the layout."""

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
from cubefarm.errors import BadInput
from cubefarm.store import migration
from cubefarm.store.codec import MALFORMED, typed, unpack
from cubefarm.store.entries import Entry
from cubefarm.store.models import StoredModel
from cubefarm.util.files import read_bytes, write_whole
from cubejit.program import Binary, digest_of

FORMAT, VERSION = "cubefarm cache", 2
CACHE_NAME = "tune.msgpack"  # in a sweep's folder
_START = msgpack.packb({"format": FORMAT})[1:]  # after the byte that counts the fields


class CorruptCache(BadInput):
    pass


class Row(NamedTuple):
    """Enough of an entry to find it."""

    device: tuple
    arguments: str
    key: str | None
    form: str
    packed: bytes

    @classmethod
    def of(cls, entry: Entry) -> "Row":
        return cls(entry.device, entry.arguments, entry.key, entry.form, msgpack.packb(entry))

    def entry(self) -> Entry:
        with decoding("the loaded cache"):
            if not (entry := typed(Entry, unpack(self.packed))).choices:
                raise ValueError("an entry without a choice")
            return entry


def packed_binary(binary: Binary) -> tuple[str, bytes]:
    """Its digest and its stored form."""
    content = msgpack.packb([binary.image, binary.symbol, *binary.unlisted])
    return digest_of(content), content


@dataclass(frozen=True)
class Cache:
    """Kept as packed as it was in the file, so that an application decodes only what it uses."""

    sets: dict[str, bytes] = field(default_factory=dict)
    binaries: dict[str, bytes] = field(default_factory=dict)
    name: str = field(default="the cache", compare=False)  # for errors
    models: dict[str, bytes] = field(default_factory=dict)  # by set

    @classmethod
    def of(cls, entries: Iterable[Entry], binaries: dict[str, bytes], models: Iterable[StoredModel] = ()) -> "Cache":
        """Of entries with the same call, device and fingerprint, the later stays. Their order does not matter."""
        latest: dict[tuple, tuple[Entry, Row]] = {}
        for entry in entries:
            slot, row = (entry.call, entry.device, entry.choices[0].fingerprint), Row.of(entry)
            if slot not in latest or (entry.measured, row.packed) > (latest[slot][0].measured, latest[slot][1].packed):
                latest[slot] = entry, row
        rows = defaultdict(list)
        used: set[str] = set()
        for slot in sorted(latest):
            entry, row = latest[slot]
            rows[entry.set_name].append(row)
            used.update(digest for choice in entry.choices for digest in choice.binaries.values())
        sets = {name: msgpack.packb(rows[name]) for name in sorted(rows)}
        return cls(sets, {digest: binaries[digest] for digest in sorted(used)}, models=_packed_models(models, sets))

    @classmethod
    def merged(cls, caches: list["Cache"]) -> "Cache":
        binaries = {digest: content for cache in caches for digest, content in cache.binaries.items()}
        models = [stored for cache in caches for stored in cache.all_models()]
        return cls.of((entry for cache in caches for entry in cache.entries()), binaries, models)

    def rows(self, set_name: str) -> list[Row]:
        with decoding(self.name):
            rows = list(map(Row._make, unpack(self.sets[set_name]))) if set_name in self.sets else []
            for device in {fields[0] for fields in {row[:4] for row in rows}}:  # a fifth of the cost of typing each
                if typed(Device, device) != device:
                    raise ValueError("a device that lacks a field")
            return rows

    def entries(self) -> Iterator[Entry]:
        with decoding(self.name):
            for name in self.sets:
                for row in self.rows(name):
                    if not (entry := row.entry()).is_whole(self.binaries):
                        raise ValueError("an entry without its binaries")
                    yield entry

    def models_of(self, set_name: str) -> list[StoredModel]:
        if set_name not in self.models:
            return []
        with decoding(self.name):
            return list(typed(tuple[StoredModel, ...], unpack(self.models[set_name])))

    def all_models(self) -> list[StoredModel]:
        return [stored for name in self.models for stored in self.models_of(name)]

    def binary(self, digest: str) -> Binary:
        with decoding(self.name):
            fields = unpack(self.binaries[digest])
            image, symbol = typed(tuple[bytes, str], fields[:2])
            return Binary(image, symbol, "", typed(tuple[tuple[str, str], ...], fields[2:]))

    @classmethod
    def read(cls, path: str | os.PathLike) -> "Cache":
        content = read_bytes(path := cache_file(path))
        if not _START.startswith(content[1 : 1 + len(_START)]):
            raise BadInput(f"{path} is not a cubefarm cache; a sweep writes one, as {CACHE_NAME}")
        with decoding(str(path)):
            file = unpack(content)
            if (version := file["version"]) <= VERSION:
                if version not in (1, VERSION) or zlib.crc32(file["body"]) != file["checksum"]:
                    raise ValueError("a wrong checksum")
                body = dict(unpack(file["body"]))
                sets, binaries = typed(dict[str, bytes], body["sets"]), typed(dict[str, bytes], body["binaries"])
                if version == 1:
                    entries = (migration.entry_of(unpack(row[3])) for rows in sets.values() for row in unpack(rows))
                    sets = cls.of(entries, binaries).sets
                return cls(sets, binaries, str(path), typed(dict[str, bytes], body.get("models", {})))
        raise BadInput(f"{path} has format version {version}, newer than {VERSION}: upgrade cubefarm")

    def write(self, path: Path) -> None:
        body = msgpack.packb({"sets": self.sets, "binaries": self.binaries, "models": self.models})
        write_whole(
            path, msgpack.packb({"format": FORMAT, "version": VERSION, "checksum": zlib.crc32(body), "body": body})
        )


def _packed_models(models: Iterable[StoredModel], sets: Container[str]) -> dict[str, bytes]:
    """The latest in each slot, by set. A model is of no use without its set's entries."""
    latest = {stored.slot: stored for stored in sorted(models, key=lambda m: (m.measured, msgpack.packb(m)))}
    by_set = defaultdict(list)
    for slot in sorted(latest):
        by_set[latest[slot].set_name].append(latest[slot])
    return {name: msgpack.packb(own) for name, own in by_set.items() if name in sets}


def cache_file(path: str | os.PathLike) -> Path:
    """A sweep's folder stands for its cache."""
    return Path(path, CACHE_NAME) if os.path.isdir(path) else Path(path)


def latest_entries(entries: Iterable[Entry]) -> list[Entry]:
    """One for each call and device, though a merge may have kept others for other code. In order of size."""
    latest = {(entry.call, entry.device): entry for entry in sorted(entries, key=lambda entry: entry.measured)}
    return sorted(latest.values(), key=lambda e: (re.sub(r"\d+", lambda size: size[0].zfill(20), e.call), e.device))


@contextmanager
def decoding(name: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED:
        raise CorruptCache(f"{name} is truncated or corrupt: copy it again, or delete it and sweep again") from None
