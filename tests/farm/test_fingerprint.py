import glob
import importlib
import itertools
import os
import shutil
import sys

import pytest

FILES = {
    "ops.py": """
        import functools, os
        from pathlib import Path
        import numpy as np
        import cubefarm as cf
        import cubejit as cj
        import helpers
        from helpers import WEIGHTS, Scaler

        HERE = os.path.dirname(__file__)
        BLOCK = 16
        TILES = {"small": [1, 2]}
        ran, calls = [], 0
        kernel = cj.Source(Path(HERE) / "kernel.cpp", "run", ["-O2"])
        scaler = Scaler(3)

        def reference(x):
            return x * 2

        def closing(offset):
            return lambda x: x + offset

        shifted = closing(5)
        op = cf.TunableSet("op", reference=reference, key=lambda x: len(x), compare=lambda got, want: got is want)
        other = cf.TunableSet("other")

        @op.tunable(space={"n": [1, 2]})
        def first(x, n):
            '''A docstring.'''
            global calls
            calls += 1
            ran.append(f"{n:>{BLOCK}} in {HERE!r}")
            return helpers.twice(x) + [BLOCK * tile for tile in TILES["small"]][0] + np.pi

        @op.tunable
        def second(x):
            kernel.launch(x)
            return shifted(x) + scaler.apply(x) + WEIGHTS

        @op.tunable(depends=[Path(HERE) / "table.json", "version 1"])
        def third(x):
            import lazy
            return cj.Source(Path(HERE, "inner") / "inline.cpp", "run").launch(REGISTRY["act"](x))

        REGISTRY = {}

        def register(function):
            REGISTRY[function.__name__] = function

        @register
        def act(x):
            return x * TABLES["a"] + 11

        TABLES = {"a": np.array([1, 12])}

        @other.tunable
        def unrelated(x):
            return x - 1
    """,
    "helpers.py": """
        import functools
        import numpy as np
        SIZE = 4
        WEIGHTS = np.arange(SIZE)

        @functools.cache
        def factor(base=2):
            return base

        def twice(x):
            return x * factor()

        def unused():
            return 7

        class Scaler:
            def __init__(self, by):
                self.by = by

            def apply(self, x):
                return x * self.by
    """,
    "lazy.py": "from deeper import SCALE\nVALUE = 1",
    "deeper.py": "SCALE = 1",
    "table.json": "[1]",
    "kernel.cpp": '#include "inner/a.h"\n#define TWICE(x) x + x\nvoid run(float* x) { x[0] = VALUE; }\n',
    "inner/a.h": '#include "b.h"\n',
    "inner/b.h": "#define VALUE 1\n",
    "inner/inline.cpp": "void run(float* x) { x[0] = 4; }",
}
EVERY = {"first", "second", "third"}


@pytest.fixture
def fingerprints(project, monkeypatch):
    """Of a copy in a new folder, after an edit."""
    folders = (f"copy{n}" for n in itertools.count())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def fingerprints(name="ops.py", old="", new="", before=lambda ops: None, files=FILES):
        folder = next(folders)
        for file, text in files.items():
            project.write(f"{folder}/{file}", text)
        project.edit(f"{folder}/{name}", old, new)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(project.path / folder)
            try:
                before(ops := importlib.import_module("ops"))
                return {tunable: ops.op.fingerprint(tunable) for tunable in ops.op.tunables}
            finally:
                for module in ("ops", "helpers", "lazy"):
                    sys.modules.pop(module, None)

    return fingerprints


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("ops.py", "np.pi", "np.e", {"first"}),
        ("ops.py", "BLOCK = 16", "BLOCK = 32", {"first"}),
        ("ops.py", "[1, 2]}\n", "[1, 3]}\n", {"first"}),
        ("helpers.py", "x * factor()", "x + factor()", {"first"}),
        ("helpers.py", "base=2", "base=3", {"first"}),
        ("helpers.py", "x * self.by", "x / self.by", {"second"}),
        ("helpers.py", "SIZE = 4", "SIZE = 5", {"second"}),
        ("ops.py", "Scaler(3)", "Scaler(4)", {"second"}),
        ("ops.py", "closing(5)", "closing(6)", {"second"}),
        ("ops.py", "-O2", "-O1", {"second"}),
        ("inner/b.h", "VALUE 1", "VALUE 2", {"second"}),
        ("kernel.cpp", "TWICE(x)", "TWICE (x)", {"second"}),
        ("inner/inline.cpp", "4", "5", {"third"}),
        ("deeper.py", "1", "2", {"third"}),
        ("ops.py", "+ 11", "+ 13", {"third"}),
        ("ops.py", "[1, 12]", "[1, 14]", {"third"}),
        ("lazy.py", "1", "2", {"third"}),
        ("table.json", "1", "2", {"third"}),
        ("ops.py", "version 1", "version 2", {"third"}),
        ("ops.py", "return x * 2", "return x + x", EVERY),
        ("ops.py", "len(x)", "x.size", EVERY),
        ("ops.py", "got is want", "got == want", EVERY),
        ("ops.py", "A docstring.", "Another.", set()),
        ("ops.py", "import helpers\n", "import helpers  # why\n\n\n", set()),
        ("ops.py", "kernel.launch(x)", "kernel.launch(\n        x,  # the array\n    )", set()),
        ("ops.py", '"n": [1, 2]', '"n": [1, 2, 3]', set()),
        ("ops.py", "x - 1", "x - 2", set()),
        ("helpers.py", "return 7", "return 8", set()),
        ("kernel.cpp", "{ x[0] = VALUE; }", "{\r\n  x[0]=VALUE;  /* why */\r\n}  // end", set()),
        ("inner/b.h", "#define", "// a remark\n#define", set()),
    ],
)
def test_an_edit_makes_stale_what_depends_on_it(fingerprints, file, old, new, stale):
    before, after = fingerprints(), fingerprints(file, old, new)
    assert {name for name in before if before[name] != after[name]} == stale


HOLDERS = """
import functools
import numpy as np
import cubefarm as cf

op = cf.TunableSet("op", reference=abs)

def scaling(by):
    weights, scratch = np.full(4, by) + 10, np.empty(4)
    return lambda x: np.add(x, weights, out=scratch).copy()

def weighted(x, weights):
    return x * weights

def tapped(taps):
    def apply(x, taps=taps):
        taps.reverse()
        return x * max(taps)
    return apply

def register(name, weights):
    op.tunable(functools.partial(np.multiply, weights), name=name)

class Filter:
    def __init__(self, weights):
        self.weights = weights

    def __call__(self, x):
        return x * self.weights

@op.tunable
def remembering(x, memo={}):
    return memo.setdefault(x, x)

luck = remembering(np.random.rand())
op.tunable(scaling(np.ones(4) * 11), name="closure")
op.tunable(functools.partial(weighted, weights=np.array([12.0])), name="partial")
op.tunable(tapped([1, 13]), name="default")
op.tunable(Filter(np.array([14.0])), name="instance")
register("helper", np.array([15.0]))
for name, taps in [("looped", [16]), ("last", [0])]:
    op.tunable(lambda x, taps=taps: x * taps[0], name=name)
"""


@pytest.mark.parametrize(
    ("old", "stale"),
    [("10", "closure"), ("11", "closure"), ("12", "partial"), ("13", "default"), ("14", "instance"), ("15", "helper"),
     ("16", "looped last")],
)  # fmt: skip
def test_arrays_and_lists_that_a_tunable_holds_count_by_the_code_that_made_them(fingerprints, old, stale):
    def run_all(ops):
        for tunable in ops.op.tunables.values():
            tunable.function(1.0)

    before = fingerprints("ops.py", files={"ops.py": HOLDERS})
    after = fingerprints("ops.py", old, "99", run_all, files={"ops.py": HOLDERS})
    assert {name for name in before if before[name] != after[name]} == set(stale.split())


def test_what_has_run_does_not_count(fingerprints):
    assert fingerprints(before=lambda ops: ops.first(1, n=1)) == fingerprints()


def test_the_python_version_does_not_count(project):
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 16)]
    found += glob.glob(os.path.expanduser("~/.pyenv/versions/3.1[1-9]*/bin/python3"))
    for file, text in FILES.items():
        project.write(file, text)
    # Only the syntax differs between versions, and that module needs no other package.
    script = f"""
import runpy, sys
syntax = runpy.run_path({importlib.import_module("cubefarm.declare.fingerprint.syntax").__file__!r})
print(sys.version_info[1], syntax["normalised"]([syntax["module_at"](name).tree for name in ("ops.py", "helpers.py")]))
"""
    runs = [project.run(python, "-c", script, status=None) for python in filter(None, found)]
    texts = dict(run.stdout.split(" ", 1) for run in runs if not run.returncode)
    if len(texts) < 2:
        pytest.skip("needs two versions of Python")
    assert len(set(texts.values())) == 1
