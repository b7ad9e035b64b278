"""Seeded random kernels, with plain Python as the judge. For a longer run: python test_random_syntax.py COUNT"""

import ast
import itertools
import runpy
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

programs = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("random_programs.py"))))
judge = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("judge.py"))))
BATCH, LENGTH = 100, 6


def arrays_for(writer, seed):
    rng, limits = np.random.default_rng(seed), np.iinfo(writer.narrow_type)
    x, y = rng.integers(-4, 8, (2, LENGTH))
    narrow = rng.integers(limits.min, limits.max, LENGTH).astype(writer.narrow_type)
    narrow[:2] = limits.max, 0
    real = rng.uniform(-3, 3, 2 * LENGTH).astype("f8" if writer.has_f64 else "i8")
    return [x, y, narrow, real, np.zeros((LENGTH, programs.RESULTS), "i8")]


def cases(first_seed=0):
    """Those that Python itself runs without an error, an infinity or a NaN."""
    prelude = judge.as_python(programs.PRELUDE, {})
    for seed in itertools.count(first_seed):
        writer = programs.Writer(seed)
        source, given = writer.source(), arrays_for(writer, seed)
        wanted = [array.copy() for array in given]
        with warnings.catch_warnings(), np.errstate(over="ignore", divide="ignore", invalid="raise"):
            warnings.simplefilter("ignore", SyntaxWarning)
            try:
                judge.as_python(source, dict(prelude))[writer.name](*wanted)
            except (ArithmeticError, LookupError, TypeError, ValueError, AssertionError):
                continue
        if np.isfinite(wanted[3]).all():
            yield judge.Case(writer.name, source, given, wanted)


def run(count, folder, first_seed=0, optimisation="-O0"):
    """The cause of each refusal, and the source of each kernel that differs from Python."""
    refusals, wrong, stream = [], [], itertools.islice(cases(first_seed), count)
    while batch := list(itertools.islice(stream, BATCH)):
        for case, verdict in zip(batch, judge.verdicts(programs.PRELUDE, batch, folder, optimisation), strict=True):
            if verdict == judge.DIFFERS:
                wrong.append(case.source)
            elif verdict != judge.MATCHES:
                refusals.append(verdict.splitlines()[-1])
    return refusals, wrong


@pytest.mark.parametrize(
    ("count", "first_seed", "optimisation"), [(200, 0, "-O0"), pytest.param(400, 1000, "-O2", marks=pytest.mark.slow)]
)
def test_random_kernels_match_python_or_are_refused(tmp_path, count, first_seed, optimisation):
    refusals, wrong = run(count, tmp_path, first_seed, optimisation)
    assert not wrong, wrong[0]
    assert len(refusals) <= count // 10, Counter(refusals)


def test_they_use_all_the_syntax_that_is_accepted():
    refused = """AsyncFor AsyncFunctionDef AsyncWith Await ClassDef Delete Global Import ImportFrom Interpolation Match
        MatMult NamedExpr Nonlocal TemplateStr Try TryStar TypeAlias With Yield YieldFrom"""
    kinds = (ast.stmt, ast.expr, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)
    wanted = {each.__name__ for kind in kinds for each in kind.__subclasses__()} - set(refused.split())
    trees = (ast.parse(programs.Writer(seed).source()) for seed in range(200))
    assert wanted - {type(node).__name__ for tree in trees for node in ast.walk(tree)} == set()


if __name__ == "__main__":
    total = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        refused, differing = run(total, Path(scratch))
    for reason, times in Counter(refused).most_common():
        print(times, reason)
    print(*differing[:3], f"{total} kernels: {len(refused)} refused, {len(differing)} differ from Python", sep="\n")
    sys.exit(bool(differing))
