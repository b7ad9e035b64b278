"""Calls mutants as an application would, each in a process of its own."""

import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import data
import numpy as np
from judge import Truth
from subjects import Subject

import cubefarm as cf

CALLS = 100
_CPU_SECONDS = 4  # for all the calls of one mutant


class Sample(NamedTuple):
    label: str
    args: tuple
    truth: Truth


class Answer(NamedTuple):
    is_right: bool
    tunable: str | None = None  # that the cache chose; None on a miss
    raised: bool = False


def swept_sample(subject: Subject, rng: np.random.Generator) -> Sample:
    return _sample(subject, subject.sizes, "plain", rng)


def other_samples(subject: Subject, rng: np.random.Generator) -> list[Sample]:
    """Calls with the swept call's key, whose sizes are drawn evenly from all that have it."""
    return [_sample(subject, _sizes_in_key(subject, rng), kind, rng) for kind in islice(cycle(data.FLOATS), CALLS)]


def lines_run(subject: Subject, folder: Path, samples: list[Sample]) -> dict[str, set[int]]:
    """Those of the unmutated copy in the folder that these calls execute or compile. All lines of C++ count."""
    lines: dict[str, set[int]] = {file: set() for file in subject.files}
    by_path = {str(folder / file): numbers for file, numbers in lines.items()}

    def trace(frame: FrameType, event: str, argument: Any) -> Callable | None:
        if (numbers := by_path.get(frame.f_code.co_filename)) is None:
            return None
        numbers.add(frame.f_lineno)
        return trace

    subject.tunable(subject.original)  # its import is no part of a call
    sys.settrace(trace)
    try:
        for sample in samples:
            if not sample.truth.admits(subject.run(subject.original, sample.args)):
                raise AssertionError(f"the judge rejects the unmutated {subject.name} on {sample.label}")
    finally:
        sys.settrace(None)
    for file in subject.files:
        if not file.endswith(".py"):
            lines[file].update(range(1, len((folder / file).read_text().splitlines()) + 1))
    return {file: numbers - {0} for file, numbers in lines.items()}


def called_directly(subject: Subject, package: str, samples: list[Sample]) -> Iterator[Answer]:
    """Until the first wrong answer. A refusal is none."""
    for place, sample in enumerate(samples):
        try:
            answer = Answer(sample.truth.admits(subject.run(package, sample.args)))
        except Exception as error:
            answer = Answer(place > 0 and isinstance(error, cf.Unsupported), raised=True)
        yield answer
        if not answer.is_right:
            return


def served(module: str, cache: Path, samples: list[Sample]) -> Iterator[Answer]:
    op = import_module(module).op
    cf.load(cache)
    for sample in samples:
        tunable, _, is_tuned = op.choice(*sample.args)
        try:
            is_right = sample.truth.admits(op(*sample.args))
        except Exception:
            is_right = False
        yield Answer(is_right, tunable if is_tuned else None)


def in_a_fork(answers: Iterator[Answer]) -> list[Answer]:
    """If the process crashes or hangs, the last answer is a wrong one."""
    with tempfile.TemporaryFile(buffering=0) as file:
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                warnings.simplefilter("ignore")
                signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
                for answer in answers:
                    pickle.dump(answer, file)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        end, found = file.tell(), []
        file.seek(0)
        while file.tell() < end:
            found.append(pickle.load(file))
    return [*found, Answer(False)] if status else found


def _sample(subject: Subject, sizes: tuple[int, ...], kind: str, rng: np.random.Generator) -> Sample:
    args = subject.arguments(data.array_maker(kind, rng), *sizes)
    return Sample(f"{kind} values in ({subject.call.format(*sizes)})", args, subject.truth(*args))


def _sizes_in_key(subject: Subject, rng: np.random.Generator) -> tuple[int, ...]:
    def key(sizes: tuple[int, ...]) -> Any:
        args = subject.arguments(lambda *shape, dtype=np.float32: np.empty(shape, dtype), *sizes)
        return subject.declared_set().key(*args)

    def drawn(place: int, size: int) -> int:
        return size if place in subject.fixed else int(rng.integers(size // 3 + 1, 2 * size + 1))

    wanted = key(subject.sizes)
    while True:
        sizes = tuple(drawn(place, size) for place, size in enumerate(subject.sizes))
        if key(sizes) == wanted:
            return sizes
