"""NVRTC: CUDA C++ to a cubin for any architecture. It needs no GPU and no driver."""

import re
from functools import cache
from typing import Any

from cubejit.errors import CompileError, MissingToolchain
from cubejit.program import Binary, Program
from cubejit.toolchains.cuda_headers import stand_ins
from cubejit.toolchains.precompiled import NvrtcHeader

# Without --no-cache NVRTC initialises the driver, and the process can no longer fork.
_OPTIONS = ("--no-cache", "--ptxas-options=-v")
_FIGURES = re.compile(r"^ptxas +(?:info|\.).*\n?", re.MULTILINE)  # what -v adds, which would bury an error
_CLOSING = re.compile(r'^\d+ .* detected in the compilation of "cubejit.cu".*|^Compilation terminated.*', re.MULTILINE)
_NO_FUNCTION = re.compile(r'cubejit\(\d+\): error: (identifier ".*" is undefined|.* has no member .*)')
_HOST_FUNCTION = re.compile(r"A function without execution space annotations.*")
_SYSTEM_HEADER = re.compile(r'cannot open source file "\w+".*\n\s*#\s*include\s*<')  # such as <iostream>
_HEAP_BYTES = 16 << 20

_header = NvrtcHeader()


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise MissingToolchain(
            f"NVRTC was not found ({error}): install cubefarm's cuda extra, as with pip install '.[cuda]' in a clone"
        ) from None
    bytes(_HEAP_BYTES)  # once it has freed so much, malloc keeps its heap, and a compile takes a tenth less
    return nvrtc


def version() -> str:
    _, major, minor = _nvrtc().nvrtcVersion()
    return f"NVRTC {major}.{minor}"


@cache
def toolkit_include_folders() -> tuple[str, ...]:
    """Where cuda_fp16.h and the like are, for users' files. Generated code includes nothing."""
    from cuda.pathfinder import find_nvidia_header_directory

    return tuple(filter(None, map(find_nvidia_header_directory, ("cudart", "cccl"))))


def build(program: Program) -> Binary:
    return _header.build(program, _compile) if program.path else _compile(program, [])


def _explained(log: str, program: Program) -> str:
    """In terms of the user's file: NVRTC's own words point to the code that is appended to it, or to its JIT mode."""
    message = _CLOSING.sub("", _FIGURES.sub("", log)).strip()
    if not program.path:
        return message
    if missing := _NO_FUNCTION.match(message):
        return f"{program.path} has no __global__ function {program.entry}: {missing[1]}"
    message = _HOST_FUNCTION.sub("a function with no __global__ or __device__ is host code", message)
    if "is host code" in message or _SYSTEM_HEADER.search(message):
        return f"{message}\nNVRTC takes device code only: put host code and its headers under #ifndef __CUDACC_RTC__"
    return message


def _compile(program: Program, more_options: list[str]) -> Binary:
    nvrtc = _nvrtc()
    folders = (*program.include_folders, *toolkit_include_folders()) if program.path else ()
    headers = stand_ins(program) if program.path else {}
    given = (re.sub(r"^-include", "--pre-include=", option) for option in program.compiler_options)
    options = [f"-arch={program.target}", *_OPTIONS, *(f"-I{folder}" for folder in folders), *given, *more_options]
    entry = program.entry.encode()
    text = program.text.encode(errors="surrogateescape")
    _, unit = nvrtc.nvrtcCreateProgram(text, b"cubejit.cu", len(headers), list(headers.values()), list(headers))

    def read(size_of: Any, copy: Any) -> bytes:
        buffer = bytearray(size_of(unit)[1])
        copy(unit, buffer)
        return bytes(buffer)

    try:
        if program.path:  # a user's function may have a mangled name
            nvrtc.nvrtcAddNameExpression(unit, entry)
        (status,) = nvrtc.nvrtcCompileProgram(unit, len(options), [option.encode() for option in options])
        log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
        log = log.replace("\0", "").strip("\n")  # each tool's part ends with one
        if status:
            raise CompileError(_explained(log, program) or status.name)
        symbol = nvrtc.nvrtcGetLoweredName(unit, entry)[1].decode() if program.path else program.entry
        return Binary(read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), symbol, log)
    finally:
        nvrtc.nvrtcDestroyProgram(unit)
