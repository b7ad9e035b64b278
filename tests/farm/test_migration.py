"""A folder of format version 1: what its entries may serve, and what the next sweep keeps of it."""

import struct
import zlib

import msgpack

from cubefarm.backends import backend_named

OPS = """
import time
import cubefarm as cf

op = cf.TunableSet("op", key=lambda x: cf.anchor(len(x)))

@op.tunable(space={"pause": [4, 0, 8, 12]})
def paused(x, pause):
    time.sleep(pause / 1000)
    return -x
"""
APP = """
import numpy as np, ops
print(*(ops.op.choice(x := np.ones(n, "f4")).config["pause"] for n in (8, 64, 60)), ops.op.choice(x[:8]).tuned)
"""


def write_version_1(folder, winners):
    """As docs/formats.md gives that version, for this machine. `winners` has the pause of each size's winner."""
    device = tuple(backend_named("cpu").identify(threads=1))
    rows, journal = [], b"cubefarm journal 1\n"
    for size, winner in winners.items():
        call, arguments = f"ops.op(f32[{size}])", f"f32[{size}]"
        choice = ("paused", {"pause": winner}, "old", winner / 1000 + 1e-5, 0.01, True, {}, 1)
        entry = ("op", device, arguments, str(size), call, [choice], 0.004, None, "warm", 1.0, [])
        rows.append((device, arguments, str(size), msgpack.packb(entry)))
        outcomes = [("paused", {"pause": n}, "ok", n / 1000 + 1e-5, 0.0, "", False, 0.1, 0.0) for n in (4, 0, 8, 12)]
        batch = (call, device, "cpu 0", 0.0, 1.0, {"paused": "old/1"}, (None, 60.0), outcomes, False)
        for record in map(msgpack.packb, [("batch", batch), ("verdict", (call, device, "", 2, None, entry, None, []))]):
            journal += b"\xc1CF\n" + struct.pack("<II", len(record), zlib.crc32(record)) + record
    body = msgpack.packb({"sets": {"op": msgpack.packb(rows)}, "binaries": {}})
    folder.mkdir()
    (folder / "journal.msgpack").write_bytes(journal)
    file = {"format": "cubefarm cache", "version": 1, "checksum": zlib.crc32(body), "body": body}
    (folder / "tune.msgpack").write_bytes(msgpack.packb(file))


def test_its_entries_serve_only_the_default_and_the_next_sweep_reuses_their_timings(project):
    project.write("ops.py", OPS)
    write_version_1(project.path / "out", {8: 4, 64: 0})
    assert [entry["config"] for entry in project.entries().values()] == [{"pause": 4}, {"pause": 0}]
    before = project.python(APP, CUBEFARM_CACHE="out", PYTHONWARNINGS="always")
    assert (before.stdout.split(), before.stderr.count("0.2 or earlier")) == (["4", "4", "4", "True"], 1)

    project.write("calls.txt", "ops.op(f32[64])")
    assert "tried 0 variants" in project.sweep().stdout
    after = project.python(APP, CUBEFARM_CACHE="out")
    assert (after.stdout.split(), after.stderr) == (["4", "0", "0", "True"], "")
    assert len(project.entries()) == 2

    project.edit("ops.py", "return -x", "return 0 - x")
    assert "tried 0 variants" not in project.sweep().stdout
