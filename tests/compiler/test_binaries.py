"""The binary cache and the build's scratch, on machines that are short of something."""

import errno
import fcntl
import os
import pwd
import resource
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import cubejit as cj
from cubejit import binaries
from cubejit.cpu import host
from cubejit.files import locked, scratch_folder

ANSWER = """
import cubejit as cj
try:
    print(cj.Source("answer.cpp", "answer").launch())
except cj.MissingToolchain as error:
    print(error)
"""


def test_concurrent_processes_compile_once_and_a_damaged_binary_is_rebuilt(python, tmp_path):
    (tmp_path / "answer.cpp").write_text("int answer() { return 42; }")
    (compiler := tmp_path / "compiler").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec g++ "$@"\n')
    compiler.chmod(0o755)

    def run(index):
        return python(ANSWER, f"script{index}.py", CXX=str(compiler), CUBEJIT_CACHE_DIR=str(tmp_path / "cache"))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == ["42\n"] * 3
    assert (tmp_path / "log").read_text().count(" -c ") == 1
    next(tmp_path.glob("cache/*.so")).write_bytes(b"damaged")
    assert run(0) == "42\n"


def test_a_build_removes_the_scratch_of_killed_ones_and_no_other(python, tmp_path):
    (tmp_path / "answer.cpp").write_text("int answer() { return 42; }")
    (killer := tmp_path / "killer").write_text('#!/bin/sh\n[ "$1" = --version ] || kill -9 $PPID\n')
    killer.chmod(0o755)
    settings = {"TMPDIR": str(tmp_path), "CUBEJIT_CACHE_DIR": str(tmp_path / "cache")}
    with pytest.raises(AssertionError):
        python(ANSWER, CXX=str(killer), **settings)
    (left,) = tmp_path.glob("cubejit-*")
    live = shutil.copytree(left, tmp_path / "cubejit-compile-live")
    with locked(live / ".held"):
        assert python(ANSWER, **settings) == "42\n"
    assert list(tmp_path.glob("cubejit-*")) == [live]


def test_a_missing_compiler_says_what_to_install(python, tmp_path):
    (tmp_path / "answer.cpp").write_text("int answer() { return 42; }")
    assert "install g++" in python(ANSWER, CXX="no-such-compiler")


@pytest.fixture
def answer(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEJIT_CACHE_DIR", str(tmp_path / "cache"))
    return cj.Source.from_text("int answer() { return 42; }", "answer").program(host.target())


def test_a_binary_whose_notes_are_damaged_is_built_again(answer):
    binary, (notes,) = cj.binary_for(answer), binaries.folder().glob("*.notes")
    whole = notes.read_bytes()
    for damaged in b"{}", b"", b"[]\n[]", whole[:-2], whole.replace(b"answer", b"another"):
        notes.write_bytes(damaged)
        assert binaries.cached(answer) is None
    assert cj.binary_for(answer) == binary == binaries.cached(answer)


def test_a_write_that_fails_leaves_nothing_behind(answer):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(OSError):
            binaries.store(answer, cj.program.Binary(bytes(2 << 24), "answer", ""))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(binaries.folder().iterdir())


def test_a_user_with_no_home_keeps_binaries_in_a_folder_that_nobody_else_can_write(answer, tmp_path, monkeypatch):
    for variable in "HOME", "XDG_CACHE_HOME", "CUBEJIT_CACHE_DIR":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    binaries._folder_without_home.cache_clear()
    assert cj.binary_for(answer) == binaries.cached(answer)
    first = binaries.folder()
    assert first == tmp_path / f"cubejit-{os.getuid()}"
    first.chmod(0o777)
    binaries._folder_without_home.cache_clear()
    assert binaries.folder() != first
    binaries._folder_without_home.cache_clear()


def test_with_no_file_locks_binaries_are_kept_and_no_live_scratch_is_removed(answer, tmp_path, monkeypatch):
    def no_locks(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # away from processes whose locks work
    assert cj.binary_for(answer) == binaries.cached(answer)
    with scratch_folder("work-", tmp_path) as first, scratch_folder("work-", tmp_path):
        assert first.exists()
