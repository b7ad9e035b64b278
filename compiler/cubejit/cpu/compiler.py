"""The system's C++ compiler."""

import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from cubejit.errors import CompileError, MissingToolchain
from cubejit.program import Binary, Program

_OPTIONS = ("-O3", "-march=native", "-fPIC", "-pipe")
# Reading the C++ and maths libraries takes the linker 40 ms, a third of a typical build, and few kernels need them.
_NO_LIBRARIES = ("-nodefaultlibs", "-lc", "-lgcc", "-Wl,-z,defs")


@cache
def command() -> list[str]:
    name, *options = shlex.split(os.environ.get("CXX") or "g++")
    if not (path := shutil.which(name)):
        raise MissingToolchain(f"the C++ compiler {name} was not found: install g++ (apt install g++), or set CXX")
    return [path, *options]


@cache
def version() -> str:
    answer = subprocess.run([*command(), "--version"], capture_output=True, text=True)
    return " ".join([answer.stdout.partition("\n")[0], *command()[1:], *_OPTIONS])


def build(program: Program) -> Binary:
    folders = [f"-I{folder}" for folder in program.include_folders]
    with tempfile.TemporaryDirectory(prefix="cubejit-") as scratch:

        def run(*arguments: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(
                [*command(), *arguments],
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )

        Path(scratch, "cubejit.cpp").write_text(program.text, "utf-8", "surrogateescape")
        step = run(*_OPTIONS, *folders, *program.options, "-c", "cubejit.cpp")
        log = step.stderr
        link = ("-shared", "-s", "cubejit.o", "-o", "cubejit.so", *program.options)
        if not step.returncode and run(*link, *_NO_LIBRARIES).returncode:
            step = run(*link)
        if step.returncode:
            raise CompileError(step.stderr.strip() or f"the compiler ended with status {step.returncode}")
        return Binary(Path(scratch, "cubejit.so").read_bytes(), program.entry, log)
