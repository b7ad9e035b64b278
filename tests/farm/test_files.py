"""The cache and the journal as files."""

import math
import random
import struct
import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner

import cubefarm as cf
from cubefarm.backends.device import Device
from cubefarm.cli import commands
from cubefarm.errors import BadInput
from cubefarm.store import folder
from cubefarm.store.cache import Cache, packed_binary
from cubefarm.store.codec import typed
from cubefarm.store.entries import Entry, StoredChoice
from cubefarm.store.journal import Journal
from cubefarm.store.outcomes import Batch, CallResult, Effort, Outcome
from cubejit.program import Binary

DEVICES = [Device("cpu", "A", "x86_64_1", 1), Device("cuda", "B", "sm_90a")]
BINARIES = dict(packed_binary(Binary(bytes([n]) * 9, "kernel", "")) for n in range(4))


def random_entry(rng):
    size, config = rng.randrange(3), {"tile": rng.choice([1, (2, 4), "a", None])}
    binaries = {"program": rng.choice(list(BINARIES))}
    choice = StoredChoice("tiled", config, rng.choice("xy"), rng.random(), 0.0, True, binaries)
    arguments, device = f"f32[{size}]", rng.choice(DEVICES)
    return Entry("op", device, arguments, None, f"m.op({arguments})", (choice,), None, 1.0, "warm", rng.randrange(3))


def random_cache(rng):
    return Cache.of([random_entry(rng) for _ in range(rng.randrange(8))], BINARIES)


def merged(*caches):
    return Cache.merged(list(caches))


@pytest.mark.parametrize("seed", range(60))
def test_merge_is_associative_commutative_and_idempotent(seed):
    rng = random.Random(seed)
    a, b, c = (random_cache(rng) for _ in range(3))
    assert merged(merged(a, b), c) == merged(a, merged(b, c)) == reduce(merged, (c, a, b))
    assert merged(a, a) == merged(a) == a


def test_in_a_clash_the_later_stays_however_slow(project):
    early = random_entry(random.Random(0))._replace(measured=1.0)
    late = early._replace(measured=2.0, choices=(early.choices[0]._replace(seconds=9.0),))
    for name, entry in (("a", early), ("b", late), ("c", early._replace(device=DEVICES[0]._replace(threads=2)))):
        Cache.of([entry], BINARIES).write(project.path / name)
    project.cubefarm("merge", "a", "b", "c", "--out", "one")
    project.cubefarm("merge", "c", "b", "a", "--out", "a")
    assert (project.path / "one").read_bytes() == (project.path / "a").read_bytes()
    cache = Cache.read(project.path / "one")
    assert sorted(entry.choices[0].seconds for entry in cache.entries()) == [early.choices[0].seconds, 9.0]
    assert len(cache.binaries) == 1


def test_a_damaged_cache_gets_a_clear_error(tmp_path):
    path, rng = tmp_path / "tune.msgpack", random.Random(0)
    cache = Cache.of([random_entry(rng) for _ in range(3)], BINARIES)
    cache.write(path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(BadInput, match="truncated or corrupt"):
            Cache.read(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        with pytest.raises(BadInput, match=r"tune\.msgpack"):
            Cache.read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (msgpack.packb({"format": "cubefarm cache", "version": 3}), "upgrade cubefarm"),
        (msgpack.packb({"entries": []}), "not a cubefarm cache"),
        (b"cubeops.matmul(f32[1, 1], f32[1, 1])", "not a cubefarm cache"),
    ],
)
def test_a_foreign_or_newer_cache_gets_a_clear_error(project, content, cause):
    (project.path / "file").write_bytes(content)
    assert cause in project.cubefarm("show", "file", status=2).stderr


def batch(n):
    outcome = Outcome("tiled", {"tile": n}, "ok", 1.0)
    return Batch("m.op(1)", DEVICES[0], "cpu 0", 0.0, 1.0, {"tiled": "x/1"}, (None, 60.0), (outcome,), False)


def written(path, *batches):
    journal = Journal(path)
    journal.open()
    for one in batches:
        journal.add_batch(one)
    journal.close()
    return path.read_bytes()


def tiles(path):
    return [one.outcomes[0].config["tile"] for one in Journal(path).batches(("m.op(1)", DEVICES[0]))]


def test_a_torn_journal_keeps_its_whole_records_and_goes_on(tmp_path):
    path = tmp_path / "journal"
    first, whole = written(path, batch(0)), written(path, batch(1))
    for length in range(len(whole)):
        path.write_bytes(whole[:length] + b"\0" * (length % 2 * 9) * (length > len(first)))
        written(path, batch(2))
        assert tiles(path)[-1:] == [2]
        assert (0 in tiles(path)) == (length >= len(first))


def test_damage_in_a_journal_costs_one_record(tmp_path):
    path = tmp_path / "journal"
    start, end, whole = len(written(path, batch(0))), len(written(path, batch(1))), written(path, batch(2))
    for place in range(start, end):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x40]) + whole[place + 1 :])
        assert tiles(path) == [0, 2]


@pytest.mark.parametrize(("content", "cause"), [(b"cubefarm journal 3\n", "upgrade"), (b"notes", "not a journal")])
def test_a_foreign_or_newer_journal_is_left_alone(tmp_path, content, cause):
    (tmp_path / "journal").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        written(tmp_path / "journal")
    assert (tmp_path / "journal").read_bytes() == content


def test_the_cache_keeps_earlier_entries_that_the_journal_does_not_replace(tmp_path):
    first = random_entry(random.Random(1))._replace(measured=0.0)
    kept, replaced, failed = (first._replace(call=f"m.op({n})") for n in range(3))
    later = replaced._replace(measured=1.0, choices=(first.choices[0]._replace(fingerprint="new"),))
    journal = Journal(tmp_path / "journal")
    journal.open()
    for entry, result in ((replaced, later), (failed, None)):
        journal.add_result(CallResult(entry.call, entry.device, "", Effort.SETTLED, None, result, None, ()), BINARIES)
    journal.close()
    cache = Journal(tmp_path / "journal").cache([kept, replaced, failed], BINARIES)
    assert list(cache.entries()) == [kept, later]


def test_a_sweep_that_finds_no_choice_voids_only_its_own_outcomes(tmp_path):
    entry = random_entry(random.Random(1))._replace(call="m.op(1)", device=DEVICES[0])
    journal = Journal(tmp_path / "journal")
    journal.open()
    for tile, result in enumerate([entry, None, entry, None, None]):
        journal.add_batch(batch(tile))
        journal.add_result(CallResult(entry.call, entry.device, "", 1, None, result, None, ()), BINARIES)
    journal.close()
    standing = Journal(tmp_path / "journal").batches((entry.call, entry.device), include_failed_sweeps=False)
    assert [one.outcomes[0].config["tile"] for one in standing] == [0, 2]


def test_a_record_may_lack_the_fields_that_have_defaults():
    assert typed(Outcome, ("tiled", {}, "wrong")) == Outcome("tiled", {}, "wrong")
    with pytest.raises(ValueError, match="fields"):
        typed(Outcome, ("tiled", {}))


def test_a_folder_stands_for_its_cache_and_a_misspelt_file_names_the_right_one(tmp_path):
    (cache := Cache.of([random_entry(random.Random(0))], BINARIES)).write(tmp_path / "out/tune.msgpack")
    assert Cache.read(tmp_path / "out") == cache
    with pytest.raises(BadInput, match=r"did you mean tune\.msgpack"):
        Cache.read(tmp_path / "out/tune.msgpak")


ODD = [None, True, 0, -1, 2**63, 0.0, -1.0, 1e-320, 1e300, math.nan, "", "x", b"", b"\xc1", (), ((),), {}, {"a": {}}]
SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
each_version = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)


def spoilt(value):
    """Every copy of a packed tree with one part replaced, dropped or added, at any level of packing."""
    yield from ODD
    if isinstance(value, bytes) and value[:1] >= b"\x90":
        yield from map(msgpack.packb, spoilt(msgpack.unpackb(value)))
    elif isinstance(value, list):
        yield from (value[:-1], [*value, 0])
        yield from ([*value[:n], other, *value[n + 1 :]] for n, item in enumerate(value) for other in spoilt(item))
    elif isinstance(value, dict):
        yield from (value | {key: other} for key, item in value.items() for other in spoilt(item))


def is_read(*command):
    """False for a clean refusal. Any other exception fails the test."""
    try:
        return CliRunner().invoke(commands, list(map(str, command)), catch_exceptions=False).exit_code == 0
    except BadInput:
        return False


@pytest.fixture
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@each_version
@pytest.mark.filterwarnings("ignore::cubefarm.TuningWarning")
def test_a_cache_with_a_right_checksum_and_wrong_contents_gives_only_clean_errors(
    sample, tmp_path, no_waiting_for_the_disk
):
    file, path = msgpack.unpackb((sample / "tune.msgpack").read_bytes()), tmp_path / "tune.msgpack"
    (entry,), read = Cache.read(sample).entries(), []
    tunables = cf.TunableSet(entry.set_name)
    tunables.tunable(lambda x, tile: x, name="tiled", space={"tile": [(2, 4)]})
    tunables.fingerprint = lambda name: entry.choices[0].fingerprint
    for body in map(msgpack.packb, spoilt(msgpack.unpackb(file["body"]))):
        path.write_bytes(msgpack.packb(file | {"body": body, "checksum": zlib.crc32(body)}))
        read.append(is_read("show", path))
        for command in ("show", "--json"), ("export",), ("report",), ("merge", "--out", tmp_path / "merged"):
            assert not read[-1] or is_read(*command, path)
        with suppress(BadInput):
            cf.load(path)
            assert tunables(x := np.ones(8, "f4")) is x
            cf.stats()
    assert 50 < sum(read) < len(read) / 2


@each_version
def test_a_journal_skips_records_with_a_right_checksum_and_wrong_contents(sample, tmp_path, no_waiting_for_the_disk):
    header, *frames = (sample / "journal.msgpack").read_bytes().split(mark := b"\xc1CF\n")
    for place, frame in enumerate(frames):
        for record in map(msgpack.packb, spoilt(msgpack.unpackb(frame[8:]))):
            changed = struct.pack("<II", len(record), zlib.crc32(record)) + record
            (tmp_path / "journal.msgpack").write_bytes(
                mark.join([header, *frames[:place], changed, *frames[place + 1 :]])
            )
            assert is_read("report", tmp_path)
            folder.Folder.read(tmp_path).write_cache()
            assert is_read("show", tmp_path)
            (tmp_path / "tune.msgpack").unlink()


@each_version
def test_files_of_every_released_version_open_whole(sample):
    cache, journal = Cache.read(sample / "tune.msgpack"), Journal(sample / "journal.msgpack")
    (entry,) = cache.entries()
    assert (entry.call, entry.device.model, entry.default_seconds) == ("m.op(f32[8], context=4)", "NVIDIA H100", 4e-6)
    assert entry.choices[0][:6] == ("tiled", {"tile": (2, 4)}, "abc", 2e-6, 0.01, True)
    assert cache.binary(entry.choices[0].binaries["program"]).image == b"cubin"
    assert list(journal.cache().entries()) == list(cache.entries()) and journal.cache().binaries == cache.binaries
    (batch,) = journal.batches((entry.call, entry.device))
    assert [(outcome.status, outcome.message) for outcome in batch.outcomes] == [("ok", ""), ("wrong", "why")]
