"""A user's own files, and a file system with no locks, as the farm meets them."""

import errno
import fcntl
import subprocess

import numpy as np

import cubefarm as cf
from cubefarm.store import folder

SETS = """
import cubefarm as cf
import cubejit as cj

op = cf.TunableSet("op")
by_header = cj.Source("header.cpp", "factor", ["-isystem", "system"])
by_library = cj.Source("library.cpp", "scaled", ["-L.", "-lfactor"])
op.tunable(lambda: by_header.launch(), name="header")
op.tunable(lambda: by_library.launch(), name="library")
"""
SHOW = """
from sets import *
print(by_header.launch(), by_library.launch(), op.fingerprint("header"), op.fingerprint("library"))
"""

recorded = cf.TunableSet("recorded")
recorded.tunable(lambda x: x, name="same")


def test_an_edited_header_or_a_rebuilt_library_runs_anew_under_a_new_fingerprint(project):
    project.write("sets.py", SETS)
    project.write("header.cpp", "#include <factor.h>")
    project.write("library.cpp", "int factor();\nint scaled() { return factor(); }")
    shown = []
    for factor in 2, 3:
        project.write("system/factor.h", f"int factor() {{ return {factor}; }}")
        build = "g++ -fPIC -xc++ -c system/factor.h && ar rc libfactor.a factor.o"
        subprocess.run(build, shell=True, check=True, cwd=project.path)
        shown.append(project.python(SHOW).stdout.split())
    before, after = shown
    assert (before[:2], after[:2]) == (["2", "2"], ["3", "3"])
    assert not set(before) & set(after)


def test_recording_and_holding_a_sweeps_folder_need_no_file_locks(tmp_path, monkeypatch):
    def no_locks(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setenv("CUBEFARM_RECORD", str(tmp_path / "missed.txt"))
    cf.load(None)
    recorded(np.ones(3, "f4"))
    assert "recorded(f32[3])" in (tmp_path / "missed.txt").read_text()
    with folder.held(tmp_path / "out") as results:
        results.write_cache()
    assert (tmp_path / "out/tune.msgpack").exists()
