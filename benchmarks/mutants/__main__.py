"""Makes one-line mutants of real variants the fastest of their sets, and counts the wrong answers that a cache gives.

python benchmarks/mutants [SUBJECT...] [--each N] [--seed N] [--work FOLDER]

The exit status is 1 if a call gets a wrong answer, or an unmutated variant serves too few calls.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

os.environ |= {"CUBEJIT_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # a process with threads cannot fork safely

import application
import numpy as np
from application import CALLS, Answer, Sample, in_a_fork
from contest import MUTANT
from mutations import RULES, Mutation, shuffled_mutations
from subjects import SUBJECTS, Subject

_LEAST_SERVED = 90


@dataclass
class Entrant:
    """A copy of a subject, and what became of it."""

    subject: Subject
    package: str
    samples: list[Sample]
    mutation: Mutation | None = None  # None for the subject's control
    direct: list[Answer] = field(default_factory=list)  # on the swept call, and then on the samples
    served: list[Answer] = field(default_factory=list)

    @property
    def module(self) -> str:
        return f"{self.package}_set"

    @property
    def passes_one_check(self) -> bool:
        return self.direct[0].is_right

    @property
    def is_wrong(self) -> bool:
        return not self.direct[-1].is_right

    @property
    def wrong_calls(self) -> list[Sample]:
        return [sample for sample, answer in zip(self.samples, self.served, strict=False) if not answer.is_right]

    def calls_served_by(self, *tunables: str) -> int:
        return sum(answer.tunable in tunables for answer in self.served)


def entrants_of(subject: Subject, count: int, seed: int, work: Path) -> list[Entrant]:
    """Its control, and up to so many mutants. One that raises on the swept call is too easy, and is passed over."""
    seed += zlib.crc32(subject.name.encode())
    rng = np.random.default_rng(seed)
    swept, samples = application.swept_sample(subject, rng), application.other_samples(subject, rng)
    lines = application.lines_run(subject, work / subject.original, [swept, *samples])
    found = [Entrant(subject, f"{subject.name}_control", samples)]
    subject.copy_to(work / found[0].package)
    for number, mutation in enumerate(shuffled_mutations(subject.folder, lines, random.Random(seed))):
        entrant = Entrant(subject, f"{subject.name}_{number}", samples, mutation)
        subject.copy_to(work / entrant.package)
        mutation.apply(work / entrant.package)
        entrant.direct = in_a_fork(application.called_directly(subject, entrant.package, [swept, *samples]))
        if not entrant.direct[0].raised:
            found.append(entrant)
        if len(found) > count:
            break
    return found


def sweep(entrants: list[Entrant], work: Path) -> None:
    calls = []
    for entrant in entrants:
        subject = entrant.subject
        source = f"from contest import contest\n\nop = contest({subject.name!r}, {entrant.package!r})\n"
        (work / f"{entrant.module}.py").write_text(source)
        calls.append(f"{entrant.module}.op({subject.call.format(*subject.sizes)})\n")
    (work / "calls.txt").write_text("".join(calls))
    options = ["--out", work / "out", "--device", "cpu", "--threads", "1", "--timeout", "5"]
    with open(work / "sweep.log", "w") as log:
        command = [sys.executable, "-m", "cubefarm", "sweep", work / "calls.txt", *options]
        if subprocess.run(command, cwd=Path(__file__).parent, stdout=log, stderr=log).returncode:
            sys.exit((work / "sweep.log").read_text())


def report(entrants: list[Entrant]) -> bool:
    """Whether all is well."""
    mutants = [entrant for entrant in entrants if entrant.mutation]
    groups = {kind: [each for each in mutants if each.mutation and each.mutation.kind == kind] for kind in RULES}
    print("| mutation | mutants | wrong | pass one check | of which wrong | serve from the cache | of which wrong |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind, group in (groups | {"all": mutants}).items():
        passing = [each for each in group if each.passes_one_check]
        serving = [each for each in group if each.calls_served_by(MUTANT)]
        columns = [
            group,
            [each for each in group if each.is_wrong],
            passing,
            [each for each in passing if each.is_wrong],
            serving,
            [each for each in group if each.wrong_calls],
        ]
        print(f"| {kind} | {' | '.join(str(len(column)) for column in columns)} |")
    escaped = [each for each in entrants if each.wrong_calls]
    print(f"\n{sum(len(each.wrong_calls) for each in escaped)} of {CALLS * len(entrants)} calls got a wrong answer.")
    for each in escaped:
        print(f"  {each.package}: {each.mutation}\n    {len(each.wrong_calls)}, such as {each.wrong_calls[0].label}")
    controls = {each.subject.name: each.calls_served_by(MUTANT) for each in entrants if not each.mutation}
    print(
        f"Of {CALLS} calls, each unmutated variant served:",
        *(f"{name} {n}" for name, n in controls.items()),
        sep="\n  ",
    )
    fewest = min(mutants, key=lambda each: each.calls_served_by(MUTANT, "original"))
    least = fewest.calls_served_by(MUTANT, "original")
    print(f"In a mutant's set, the two variants together served at least {least} ({fewest.package}).")
    return not escaped and min(least, *controls.values()) >= _LEAST_SERVED


def study(subjects: list[Subject], count: int, seed: int, work: Path) -> bool:
    sys.path.insert(0, str(work))
    for subject in {subject.original: subject for subject in subjects}.values():
        subject.copy_to(work / subject.original)
    entrants = [entrant for subject in subjects for entrant in entrants_of(subject, count, seed, work)]
    print(f"Sweeping {len(entrants)} sets.", file=sys.stderr)
    sweep(entrants, work)
    for entrant in entrants:
        entrant.served = in_a_fork(application.served(entrant.module, work / "out", entrant.samples))
    return report(entrants)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("subjects", nargs="*", metavar="SUBJECT", help=f"of {', '.join(SUBJECTS)}; by default all")
    parser.add_argument("--each", type=int, default=15, help="the most mutants of one subject")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, help="a new folder, in which to keep the mutants and the sweep")
    options = parser.parse_args()
    if unknown := set(options.subjects) - set(SUBJECTS):
        parser.error(f"there is no subject {min(unknown)}")
    subjects = [SUBJECTS[name] for name in options.subjects or SUBJECTS]
    if options.work:
        options.work.mkdir(parents=True)
    work = options.work or Path(tempfile.mkdtemp(prefix="mutants-"))
    try:
        return 0 if study(subjects, options.each, options.seed, work.resolve()) else 1
    finally:
        if not options.work:
            shutil.rmtree(work)


sys.exit(main())
