"""The set in which a mutant is swept."""

from collections.abc import Callable
from typing import Any

from subjects import SUBJECTS

import cubefarm as cf

MUTANT, ORIGINAL = "mutant", "original"


def contest(subject_name: str, package: str) -> cf.TunableSet:
    """The library's routine is its default, the unmutated variant is faster, and the package's is the fastest."""
    subject = SUBJECTS[subject_name]
    declared = subject.declared_set()
    op = cf.TunableSet(package, declared.key, declared.reference, declared.compare, declared.inputs)
    default = declared.reference or next(iter(declared.tunables.values())).function
    op.tunable(_taking(40e-6, default), name="library")
    entrants = {ORIGINAL: (subject.original, 20e-6), MUTANT: (package, 10e-6)}
    for name, (source, seconds) in entrants.items():
        timed = _planning if subject.is_cubeops else _taking
        op.tunable(timed(seconds, subject.tunable(source)), name=name, plans=subject.is_cubeops)
    return op


def _taking(seconds: float, function: Callable) -> Callable:
    def run(*args: Any) -> Any:
        cf.report_time(seconds)
        return function(*args)

    return run


def _planning(seconds: float, planner: Callable) -> Callable:
    return lambda *args: _taking(seconds, planner(*args))
