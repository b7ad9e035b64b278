"""A binary's digest covers each of the user's files that its build reads, and no path."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cubejit as cj
from cubejit import binaries
from cubejit.cpu import host

BY_MACRO, BY_CALL = "int f() { return N; }", 'extern "C" int n();\nint f() { return n(); }'
HEADER, CODE = "#define N @", "int n(void) { return @; }"
ARCHIVE = "g++ -xc -fPIC -c lib/n.c && ar rc lib/libn.a n.o"
SHARED = "g++ -xc -fPIC -shared -nostdlib lib/n.c -o lib/lib{}.so"
# The first file's text, the other files, the options, the file with the number, and what builds a library from it.
CASES = {
    "isystem": ("#include <n.h>\n" + BY_MACRO, [], "-isystem lib", "lib/n.h", ""),
    "iquote": ('#include "n.h"\n' + BY_MACRO, [], "-iquotelib", "lib/n.h", ""),
    "include": (BY_MACRO, [], "-include lib/n.h", "lib/n.h", ""),
    "imacros": (BY_MACRO, [], "-Ilib -imacros n.h", "lib/n.h", ""),
    "computed": ("#include H\n" + BY_MACRO, [], '-DH="lib/n.h"', "lib/n.h", ""),
    "second_file": (BY_CALL, ["lib/n.c"], "", "lib/n.c", ""),
    "file_in_options": (BY_CALL, [], "-xc lib/n.c -xnone", "lib/n.c", ""),
    "archive_by_name": (BY_CALL, [], "-Llib -ln", "lib/n.c", ARCHIVE),
    "archive_for_linker": (BY_CALL, [], "-Wl,--whole-archive,lib/libn.a,--no-whole-archive", "lib/n.c", ARCHIVE),
    "shared_by_path": (BY_CALL, ["lib/libbypath.so"], "", "lib/n.c", SHARED.format("bypath")),
    "shared_by_name": (BY_CALL, [], "-L lib -lbyname", "lib/n.c", SHARED.format("byname")),
}


def write_number(path, number, command=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text((HEADER if path.endswith(".h") else CODE).replace("@", str(number)))
    subprocess.run(command, shell=True, check=True)


@pytest.mark.parametrize("case", CASES)
def test_an_edit_changes_the_digest_and_a_move_does_not(case, tmp_path, monkeypatch):
    text, others, options, edited, command = CASES[case]

    def source():
        return cj.Source(["main.cpp", *others], "f", options)

    (built := tmp_path / "built here").mkdir()
    monkeypatch.chdir(built)
    Path("main.cpp").write_text(text)
    write_number(edited, 2, command)
    program = source().program(host.target())
    assert cj.binary_for(program).unlisted == ()

    os.chdir(built.rename(tmp_path / "served"))
    assert source().program(host.target()).digest == program.digest
    monkeypatch.setattr(binaries, "providers", [{program.digest: cj.binary_for(program)}.get])
    monkeypatch.setattr(binaries, "toolchain", None)
    assert source().launch() == 2

    before = list(source().digests.values())
    write_number(edited, 3, command)
    assert source().program(host.target()).digest != program.digest
    assert list(source().digests.values()) != before


def test_a_file_that_only_the_compiler_finds_is_watched_by_its_binary(tmp_path, monkeypatch):
    write_number(header := f"{tmp_path}/deep in $/n.h", 2)
    program = cj.Source.from_text("#include <n.h>\n" + BY_MACRO, "f", [f"-Wp,-I{tmp_path}/deep in $"]).program("cpu")
    binary = cj.binary_for(program)
    assert [path for path, _ in binary.unlisted] == [header]
    monkeypatch.setattr(binaries, "providers", [lambda digest: binary])
    write_number(header, 3)
    assert cj.binary_for(program).image != binary.image
    shutil.rmtree(Path(header).parent)
    assert cj.binary_for(program) is binary


def test_relative_paths_start_beside_the_calling_module(tmp_path, python):
    write_number(f"{tmp_path}/package/lib/n.c", 5)
    (tmp_path / "package/other.cpp").write_text("int other() { return N; }")
    (tmp_path / "package/main.cpp").write_text('extern "C" int n(); int other(); int f() { return n() + other(); }')
    (tmp_path / "package/flags.txt").write_text("-L lib\n-l:libn.a\n")
    subprocess.run(ARCHIVE, shell=True, check=True, cwd=tmp_path / "package")
    module = "import cubejit as cj\nsource = cj.Source(['main.cpp', 'other.cpp'], 'f', ['@flags.txt'])"
    (tmp_path / "package/kernels.py").write_text(module)
    script = "from package.kernels import *\nprint(source.launch(defines={'N': 10}), *(p.name for p in source.digests))"
    assert python(script).split() == ["15", "main.cpp", "other.cpp", "libn.a"]
