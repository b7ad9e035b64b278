"""Holds kernels to what the same text does as plain Python. Many kernels share one run of the C++ compiler."""

import ctypes
import runpy
import struct
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import cubejit as cj
from cubejit.toolchains import gcc

MATCHES, DIFFERS = "it matches Python", "it differs from Python"


class Case(NamedTuple):
    name: str  # of the kernel, which takes only tensors and indexes each of them
    source: str
    given: list
    wanted: list  # the same arrays, after Python has run on them


def as_python(source, names):
    exec(source.replace("@cj.kernel", "").replace("@cj.function", ""), names)
    return names


def verdicts(prelude, cases, folder, optimisation="-O0"):
    """For each case MATCHES, DIFFERS or the message of its CompileError."""
    path = folder / f"{cases[0].name}.py"
    path.write_text(prelude + "".join(case.source for case in cases))
    found, programs = {}, {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)
        kernels = runpy.run_path(str(path))
        for case in cases:
            try:
                programs[case.name] = kernels[case.name].program("cpu", *case.given)
            except cj.CompileError as error:
                assert f"{path}:" in str(error)
                found[case.name] = str(error)
    library = _compiled_together(programs, path.with_suffix(".so"), optimisation)
    for case in cases:
        if case.name in programs:
            _run(library[programs[case.name].entry], case.given)
            found[case.name] = MATCHES if all(map(np.array_equal, case.given, case.wanted)) else DIFFERS
    return [found[case.name] for case in cases]


def _compiled_together(programs, path, optimisation):
    first = next(iter(programs.values()))
    source = "\n".join(f"namespace {name} {{\n{program.source}\n}}" for name, program in programs.items())
    options = (*first.options, optimisation, "-ffp-contract=off")  # Python never fuses a multiply and an add
    path.write_bytes(gcc.build(replace(first, source=source, options=options, runtime=None)).image)
    return ctypes.CDLL(str(path))


def _run(entry, arrays):
    words = [1, 1, 1]
    for array in arrays:
        words += [array.ctypes.data, *array.shape, *(stride // array.itemsize for stride in array.strides)]
    entry(struct.pack(f"{len(words)}q", *words), ctypes.c_long(0), ctypes.c_long(1), None)
