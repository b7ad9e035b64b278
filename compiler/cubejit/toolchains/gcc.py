"""The system's C++ compiler, which also compiles C."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from cubejit.command_line import LANGUAGES
from cubejit.elf import Elf
from cubejit.errors import CompileError, MissingToolchain
from cubejit.files import scratch_folder
from cubejit.includes import is_system
from cubejit.libraries import SEARCH_PATH, shared_libraries
from cubejit.program import Binary, Program, digest_of_file
from cubejit.signatures import c_export
from cubejit.toolchains.precompiled import SCRATCH_PREFIX, GccHeader

_OPTIONS = ("-O3", "-march=native", "-fPIC", "-pipe")
_RESULT = "cubejit.so"
# With these, only g++ knows how to link.
_LINK_OPTIONS = ("-l", "-L", "-T", "-Wl,", "-Xlinker", "-flto", "-fuse-ld", "-fsanitize", "-static", "-fopenmp")
# Every process has these, in one version only, so a binary that needs no others needs no library.
_ALWAYS_THERE = {"_GLOBAL_OFFSET_TABLE_", "memset", "memmove", "__stack_chk_fail"}
_FROM_CPP_LIBRARY = ("_Z", "__cxa_", "__gxx_", "__dso_handle")


@cache
def command() -> list[str]:
    name, *options = shlex.split(os.environ.get("CXX") or "g++")
    if not (path := shutil.which(name)):
        raise MissingToolchain(f"the C++ compiler {name} was not found: install g++ (apt install g++), or set CXX")
    return [path, *options]


@cache
def version() -> str:
    return " ".join([_answer("--version"), *command()[1:], *_OPTIONS])


@cache
def _answer(question: str) -> str:
    return subprocess.run([*command(), question], capture_output=True, text=True).stdout.partition("\n")[0]


def build(program: Program, runtime: bytes | None = None, header_folder: Path | None = None) -> Binary:
    """A shared object, or with the option -c an object file.

    `runtime` is such an object file, to link in. `header_folder` is where precompiled headers may be kept.
    """
    with scratch_folder(SCRATCH_PREFIX) as scratch:
        return _Build(program, scratch, header_folder).run(runtime)


class _Build:
    """One program's build in its scratch folder. It notes each file that the compiler and the linker say they read."""

    def __init__(self, program: Program, scratch: Path, header_folder: Path | None) -> None:
        self._program, self._scratch, self._header_folder = program, scratch, header_folder
        self._common = [*command(), *_OPTIONS, *(f"-I{folder}" for folder in program.include_folders)]
        self._compiler = self._common + [word for word in program.compiler_options if word not in program.inputs]
        self._log = ""
        self._linked: list[str] = []

    def run(self, runtime: bytes | None) -> Binary:
        program = self._program
        objects = [self._compile_first()]
        for number, path in enumerate(program.other_sources):
            objects.append(self._compile(f"other{number}", f'{program.prelude}#include "{path}"\n', _language(path)))
        if runtime:
            (self._scratch / "runtime.o").write_bytes(runtime)
            objects.append("runtime.o")
        if "-c" in program.options:
            return Binary((self._scratch / objects[0]).read_bytes(), program.entry, self._log)
        if not self._link_quickly(objects):
            self._link(objects)
        return Binary((self._scratch / _RESULT).read_bytes(), program.entry, self._log, self._unlisted())

    def _compile_first(self) -> str:
        program, text = self._program, self._program.text
        language = _language(program.path)
        if language == "c":
            text += c_export(program.entry, self._require(*self._compiler, "-E", "-P", *self._source("c", text, "c")))
        if not program.path or not self._header_folder or language == "c":
            return self._compile("cubejit", text, language)
        header = GccHeader(program, [version(), *self._compiler], self._header_folder)
        if header.is_ready(self._precompile):
            try:
                text_with_header = replace(program, prelude=f'{program.prelude}#include "{header.path}"\n').text
                return self._compile("cubejit", text_with_header, language)
            except CompileError as error:
                if program.path in str(error):  # the user's mistake, and not a damaged header
                    raise
                header.discard()
        compiled = self._compile("cubejit", text, language)
        header.note_read(self._headers_read())
        return compiled

    def _precompile(self, header: Path) -> Path | None:
        failed = self._run(*self._compiler, "-x", "c++-header", str(header), "-c", "-o", "header.gch").returncode
        return None if failed else self._scratch / "header.gch"

    def _compile(self, name: str, text: str, language: str) -> str:
        self._require(*self._compiler, "-MD", "-c", *self._source(name, text, language))
        return f"{name}.o"

    def _source(self, name: str, text: str, language: str) -> list[str]:
        """Writes the text to a file, and returns the arguments that name it."""
        (self._scratch / f"{name}.cpp").write_text(f"{text}\n", "utf-8", "surrogateescape")
        return [*(["-x", "c"] if language == "c" else []), f"{name}.cpp"]

    def _link_quickly(self, objects: list[str]) -> bool:
        """Runs the linker itself, on few libraries or none: 3 to 12 ms, where g++ takes 35. Returns whether it did."""
        words = [*command()[1:], *self._program.compiler_options]
        has_link_options = any(word.startswith(_LINK_OPTIONS) and word != "-fopenmp-simd" for word in words)
        if has_link_options or self._program.inputs or not (linker := shutil.which(_answer("-print-prog-name=ld"))):
            return False
        needed = set().union(*(Elf((self._scratch / name).read_bytes()).undefined() for name in objects))
        if any(name.startswith(_FROM_CPP_LIBRARY) for name in needed):
            return False
        arguments = [linker, "-shared", "-s", "--eh-frame-hdr", "-o", _RESULT, *objects]
        if not needed <= _ALWAYS_THERE:
            libraries = (_answer(f"-print-file-name={name}") for name in ("libgcc.a", "libm.so.6", "libc.so.6"))
            arguments += ["-z", "defs", "--as-needed", *libraries]
        return self._run(*arguments).returncode == 0

    def _link(self, objects: list[str]) -> None:
        shared = shared_libraries(self._program)
        words = [f"-Wl,-rpath,{SEARCH_PATH}"] if shared else []
        for word in self._program.compiler_options:
            if word in shared:  # named by its path, it would be looked for there on every machine
                words += [f"-L{os.path.dirname(word)}", f"-l:{os.path.basename(word)}"]
            else:
                words.append(word)
        link = [*self._common, "-MD", "-shared", "-s", "-Wl,--trace,--trace", "-o", _RESULT, *objects, *words]
        self._linked = self._require(*link).splitlines()

    def _headers_read(self) -> set[str]:
        """From the rules that -MD wrote, in the notation of make."""
        rules = " ".join(path.read_text(errors="surrogateescape") for path in self._scratch.glob("*.d"))
        words = re.findall(r"(?:\\[ #]|\S)+", rules)
        return {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if word.startswith("/")}

    def _unlisted(self) -> tuple[tuple[str, str], ...]:
        read = {os.path.realpath(path) for path in (*self._headers_read(), *self._linked) if _may_be_users(path)}
        read -= {os.path.realpath(path) for path, _ in self._program.files}
        ours = tuple(os.path.realpath(folder) + os.sep for folder in (self._scratch, self._header_folder) if folder)
        theirs = (path for path in sorted(read) if not path.startswith(ours))
        return tuple((path, digest) for path in theirs if (digest := digest_of_file(path)))

    def _require(self, *arguments: str) -> str:
        """The output of a step that must succeed."""
        step = self._run(*arguments)
        if step.returncode:
            raise CompileError(step.stderr.strip() or f"the compiler ended with status {step.returncode}")
        self._log += step.stderr
        return step.stdout

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            arguments,
            cwd=self._scratch,
            env=os.environ | {"TMPDIR": str(self._scratch)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )


def _language(path: str) -> str:
    return LANGUAGES.get(Path(path).suffix.lower(), "c++")


def _may_be_users(path: str) -> bool:
    return path.startswith("/") and not is_system(path)
