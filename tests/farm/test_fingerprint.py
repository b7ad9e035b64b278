"""What makes an entry stale, and what must not."""

import glob
import importlib
import itertools
import linecache
import os
import shutil
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest

import cubefarm as cf
from cubefarm.backends.device import Device
from cubefarm.store.cache import Cache
from cubefarm.store.entries import Entry, StoredChoice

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
def imported(project, monkeypatch):
    """Writes files to a new folder, and imports its `ops`. Its site-packages holds what counts as installed."""
    folders = (f"copy{n}" for n in itertools.count())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    @contextmanager
    def imported(files):
        folder = project.path / next(folders)
        for file, text in files.items():
            project.write(folder / file, text)
        before = set(sys.modules)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder / "site-packages")
            patch.syspath_prepend(folder)
            try:
                yield importlib.import_module("ops")
            finally:
                for name in set(sys.modules) - before:
                    if str(folder) in repr(sys.modules[name]):
                        del sys.modules[name]

    return imported


@pytest.fixture
def fingerprints(imported):
    """Of each tunable of `ops.op`, after an edit to one file and after the application has done something."""

    def fingerprints(name="ops.py", old="", new="", before=lambda ops: None, files=FILES):
        text = textwrap.dedent(files[name])
        assert old in text
        with imported(files | {name: text.replace(old, new)}) as ops:
            before(ops)
            return {tunable: ops.op.fingerprint(tunable) for tunable in ops.op.tunables}

    return fingerprints


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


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
        ("ops.py", "+ 11", "+ 13", EVERY),
        ("ops.py", "[1, 12]", "[1, 14]", EVERY),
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
    assert changed(fingerprints(), fingerprints(file, old, new)) == stale


def case(code, result="scaled(x)", **others):
    """A project whose tunable `fast` returns `result`. In another file's name, __ is a slash and a last _ is a dot."""
    head = "import functools, importlib, json, os, sys\nfrom pathlib import Path\nimport numpy as np\n"
    head += "import cubefarm as cf\nimport cubejit as cj\nHERE = Path(__file__).parent\n"
    tail = "\nop = cf.TunableSet('op', reference=abs)\n@op.tunable\ndef fast(x):\n    return " + result
    files = {".".join(name.replace("__", "/").rsplit("_", 1)): text for name, text in others.items()}
    return {"ops.py": head + textwrap.dedent(code) + tail} | files


def installed(name, version, text, distribution=None):
    record = f"site-packages/{distribution or name}-{version}.dist-info/RECORD"
    return {f"site-packages/{name}/__init__.py": text, record: f"{name}/__init__.py,,\n"}


def filled(files, number):
    return {name.replace("@@", number): text.replace("@@", number) for name, text in files.items()}


SCALED = "def scaled(x):\n    return x * @@\n"
REGISTRY = "KERNELS = {}\ndef add(function):\n    KERNELS[function.__name__] = function\n"
DSL = installed(
    "dsl",
    "1.0",
    """
    class Kernel:
        def __init__(self, function):
            self.source, self.runs = function, 0
        def __call__(self, *args):
            self.runs += 1
            return self.source(*args)
    def hidden(function):
        return lambda *args: function(*args)
    def autotune(configs):
        return Kernel
    """,
)
LIBRARY_KERNEL = "import dsl\nBY = @@\n@dsl.Kernel\ndef kernel(x):\n    return x * BY\n"
INSTALLED_SET = "import cubefarm\nop = cubefarm.TunableSet('lib')\nop.tunable(lambda x: kernel(x), name='a')"
SETTINGS = "class Settings:\n    factor = 1\n    def set(self, factor):\n        self.factor = factor\n"

# In each, @@ is 2 and then 3.
EDITS = {
    "the body": case("", "x * @@"),
    "a helper": case(SCALED),
    "a helper's helper": case(SCALED + "def outer(x):\n    return scaled(x)", "outer(x)"),
    "a default argument": case("def scaled(x, by=@@):\n    return x * by"),
    "an annotation": case("def scaled(x: cj.comptime[tuple[(int,) * @@]]):\n    return x"),
    "a constant": case("BY = @@", "x * BY"),
    "a derived constant": case("BASE = @@\nBY = BASE + 1", "x * BY"),
    "an unpacked constant": case("A, BY = 1, @@", "x * BY"),
    "a constant set twice": case("BY = 1\nif sys.platform:\n    BY *= @@", "x * BY"),
    "a constant set in a function": case("def init():\n    global BY\n    BY = @@\ninit()", "x * BY"),
    "a lambda": case("scaled = lambda x: x * @@"),
    "a closure": case("def make(by):\n    return lambda x: x * by\nscaled = make(@@)"),
    "a partial": case("scaled = functools.partial(np.multiply, np.array(@@))"),
    "a cached function": case("@functools.cache\n" + SCALED),
    "a decorator's body": case("def by(f):\n    return lambda x: f(x) * @@\n@by\ndef scaled(x):\n    return x"),
    "a decorator's argument": case("def by(n):\n    return lambda f: lambda x: f(x) * n\n@by(@@)\ndef scaled(x): ..."),
    "np.vectorize": case("@np.vectorize\n" + SCALED),
    "np.frompyfunc": case(SCALED + "wide = np.frompyfunc(scaled, 1, 1)", "wide(x)"),
    "singledispatch": case(
        "@functools.singledispatch\ndef scaled(x): ...\n@scaled.register\ndef _(x: np.ndarray):\n    return x * @@"
    ),
    "a method": case("class A:\n    def scaled(self, x):\n        return x * @@", "A().scaled(x)"),
    "a base class": case("class A:\n    by = @@\nclass B(A): ...", "x * B.by"),
    "a property": case("class A:\n    @property\n    def by(self):\n        return @@\na = A()", "x * a.by"),
    "a subclass that nothing names": case("class A: ...\nclass B(A):\n    by = @@", "x * A.__subclasses__()[0].by"),
    "a subclass that registers itself": case(
        "ALL = []\nclass A:\n    def __init_subclass__(cls):\n        ALL.append(cls)\nclass B(A):\n    by = @@",
        "x * ALL[0].by",
    ),
    "an enum": case("import enum\nclass By(enum.Enum):\n    A = @@", "x * By.A.value"),
    "a dataclass": case("import dataclasses\n@dataclasses.dataclass\nclass A:\n    by: int = @@", "x * A().by"),
    "a class attribute set later": case(SETTINGS + "Settings.factor = @@", "x * Settings.factor"),
    "an object's setter": case(SETTINGS + "s = Settings()\ns.set(@@)", "x * s.factor"),
    "a setter whose result is kept": case(SETTINGS + "s = Settings()\nold = s.set(@@)", "x * s.factor"),
    "setattr": case(SETTINGS + "s = Settings()\nsetattr(s, 'factor', np.array(@@))", "x * s.factor"),
    "a function's attribute": case("def f(): ...\nf.by = @@", "x * f.by"),
    "a patched method": case("class A:\n    def by(self): ...\nA.by = lambda self: @@", "x * A().by()"),
    "an array": case("W = np.full(3, @@)", "x * W"),
    "an array that is filled": case("W = np.empty(3)\nW.fill(@@)", "x * W"),
    "an array filled by a function": case("W = np.empty(3)\ndef put(a):\n    a[:] = @@\nput(W)", "x * W"),
    "an array filled through a view": case("W = np.empty(3)\nV = W[:2]\nV += @@", "x * W"),
    "an array filled by out=": case("W = np.ones(3)\n_ = np.multiply(W, @@, out=W)", "x * W"),
    "a dict's item": case("T = {}\nT['by'] = @@", "x * T['by']"),
    "a list filled in a loop": case("T = []\nfor n in range(@@):\n    T.append(n)", "x * len(T)"),
    "a cache's first contents": case("T = {'by': @@}", "x * T.setdefault('by', 1)"),
    "a library's setting": case("np.random.seed(@@)", "x * np.random.rand()"),
    "a function found in globals()": case(SCALED, "globals()['sca' + 'led'](x)"),
    "a function found in its module": case(SCALED, "getattr(sys.modules[__name__], 'sca' + 'led')(x)"),
    "text for eval": case("scaled = eval('lambda x: x * @@')"),
    "an imported function": case("from h import scaled", h_py=SCALED),
    "a renamed import": case("from h import scaled as s", "s(x)", h_py=SCALED),
    "a star import": case("from h import *", h_py=SCALED),
    "a star import of an array": case("from h import *", "x * W", h_py="import numpy\nW = numpy.full(1, @@)"),
    "a module's attribute": case("import h", "h.scaled(x)", h_py=SCALED),
    "getattr on a module": case("import h", "getattr(h, 'sca' + 'led')(x)", h_py=SCALED),
    "a module's __getattr__": case("import h", "x * h.by", h_py="def __getattr__(name):\n    return @@"),
    "a package's module": case("import p.h", "p.h.scaled(x)", p__h_py=SCALED),
    "a relative import": case("from p.g import scaled", p__g_py="from .h import scaled", p__h_py=SCALED),
    "a guarded import": case("try:\n    from h import scaled\nexcept ImportError:\n    pass", h_py=SCALED),
    "which module is imported": case("from h@@ import by", "x * by", h2_py="by = 2", h3_py="by = 3"),
    "an import in a function": case("def scaled(x):\n    import h\n    return h.scaled(x)", h_py=SCALED),
    "import_module": case("", "importlib.import_module('h').scaled(x)", h_py=SCALED),
    "import_module of a computed name": case("", "importlib.import_module(f'h_{x.ndim}').scaled(x)", h_1_py=SCALED),
    "import_module of a file's name": case(
        "", "importlib.import_module('h.py'.removesuffix('.py')).scaled(x)", h_py=SCALED
    ),
    "a module patched by another": case(
        "import g, h", "h.scaled(x)", g_py="import h\nh.scaled = lambda x: @@", h_py=""
    ),
    "a plugin": case(
        "from r import KERNELS\nimport g", "KERNELS['scaled'](x)", r_py=REGISTRY, g_py="import r\n@r.add\n" + SCALED
    ),
    "a plugin found by name": case(
        "import r\nfor name in ['g']:\n    importlib.import_module(name)",
        "x * r.W",
        r_py="import numpy\nW = numpy.ones(1)",
        g_py="import r\nr.W[0] = @@",
    ),
    "another set's tunable": case("inner = cf.TunableSet('inner')\n@inner.tunable\n" + SCALED, "inner(x)"),
    "a tunable that it calls": case("inner = cf.TunableSet('inner')\n@inner.tunable\n" + SCALED),
    "a kernel": case("@cj.kernel\ndef k(x: cj.Tensor):\n    x[0] = @@", "k.launch(x)"),
    "a Source": case("k = cj.Source('k.cpp', 'f')", "k.launch()", k_cpp="int f() { return @@; }"),
    "a Source's options": case("k = cj.Source('k.cpp', 'f', ['-DBY=@@'])", "k.launch()", k_cpp="int f();"),
    "a Source made in a function": case("", "cj.Source('k.cpp', 'f').launch()", k_cpp="int f() { return @@; }"),
    "a kernel's text": case("TEXT = (HERE / 'k.txt').read_text()", "len(TEXT)", k_txt="x[0] = @@"),
    "settings read on import": case("T = json.load(open(HERE / 't.json'))", "x * T['a'][0]", t_json='{"a": [@@]}'),
    "an array read on import": case("W = np.loadtxt(HERE / 'w.txt')", "x * W", w_txt="@@"),
    "a file whose path has a name": case("P = HERE / 'w.txt'\nW = np.loadtxt(P)", "x * W", w_txt="@@"),
    "a file that a helper reads": case("def f():\n    return np.loadtxt(HERE / 'w.txt')\nW = f()", "W", w_txt="@@"),
    "a module run from its file": case("import runpy\nh = runpy.run_path(HERE / 'h.py')", "h['scaled']", h_py=SCALED),
    "an installed decorator's object": case("import dsl\n@dsl.Kernel\n" + SCALED) | DSL,
    "an installed decorator's closure": case("import dsl\n@dsl.hidden\n" + SCALED) | DSL,
    "the configs of a kernel that tunes itself": case("import dsl\n@dsl.autotune([@@])\ndef scaled(x): ...") | DSL,
    "a package's version": case("import lib", "lib.f(x)") | installed("lib", "1.@@", "f = abs"),
    "the version behind a name": case("from lib import f", "f(x)") | installed("lib", "1.@@", "f = abs", "other"),
    "the version behind a constant": case("import lib\nW = lib.table()", "x * W")
    | installed("lib", "1.@@", "table = lambda: 1"),
    "the version of a late import": case("def scaled(x):\n    import lib") | installed("lib", "1.@@", ""),
    "a kernel of a late import": case("def scaled(x):\n    import lib") | DSL | installed("lib", "1", LIBRARY_KERNEL),
    "a kernel in an installed table": case("import lib", "lib.ALL[0](x)")
    | DSL
    | installed("lib", "1", LIBRARY_KERNEL + "ALL = {0: kernel}"),
    "a kernel in an installed set": case("import lib", "lib.op(x)")
    | DSL
    | installed("lib", "1", LIBRARY_KERNEL + INSTALLED_SET),
    "an installed Source": case("from lib import scaled")
    | installed("lib", "1", "import cubejit\nk = cubejit.Source('k.cpp', 'f')\nscaled = lambda x: k.launch()")
    | {"site-packages/lib/k.cpp": "int f() { return @@; }"},
    "an installed kernel": case("import lib", "lib.kernel(x)") | DSL | installed("lib", "1", LIBRARY_KERNEL),
    "the kernel behind an installed function": case("from lib import scaled")
    | DSL
    | installed("lib", "1", LIBRARY_KERNEL + "def scaled(x):\n    return kernel(x)"),
}
NOT_EDITS = {
    "a comment": case("def scaled(x):\n    return x  # @@"),
    "a docstring": case("'@@'\nclass A:\n    '@@'\n    def by(self):\n        '@@'\n        return 1", "A().by()"),
    "a function that nothing names": case(SCALED, "x"),
    "a function named as a local or an attribute": case(SCALED, "[scaled.scaled for scaled in x]"),
    "a class that nothing names": case("class A:\n    by = @@", "x"),
    "a constant that nothing names": case("BY = [n * @@ for n in range(4)]", "x"),
    "an unused kernel": case("@cj.kernel\ndef k(x: cj.Tensor):\n    x[0] = @@", "x"),
    "an unused Source": case("k = cj.Source('k.cpp', 'f')", "x", k_cpp="int f() { return @@; }"),
    "an unused import": case("import h@@", "x", h2_py="", h3_py=SCALED),
    "an unused package's version": case("import lib", "x") | installed("lib", "1.@@", ""),
    "the rest of a helper module": case("import h", "h.f(x)", h_py=SCALED + "f = abs"),
    "a module that nothing imports": case("", "x", h_py="print(@@)"),
    "the main block": case("BY = 1\nif __name__ == '__main__':\n    BY = @@", "x * BY"),
    "another set": case("other = cf.TunableSet('other', key=lambda x: @@)\nother.tunable(lambda x: @@, name='a')", "x"),
}
HEAD = "import functools, itertools\nimport cubefarm as cf\nimport dsl\nop = cf.TunableSet('op', reference=abs)\n"
FAST = "def fast(x, n=1):\n    return x * n\n"
NOT_EDITS |= {
    name: {"ops.py": HEAD + text} | DSL
    for name, text in {
        "a wider space": "@op.tunable(space={'n': range(@@)})\n" + FAST,
        "a space with a name": "SPACE = {'n': [1, @@]}\n@op.tunable(space=SPACE)\n" + FAST,
        "a space that a function makes": "def make():\n    (found := []).append({'n': @@})\n    return found\n"
        "SPACE = make()\n@op.tunable(space=SPACE)\n" + FAST,
        "where": FAST + "op.tunable(fast, space={'n': [1]}, where=lambda n: n < @@)",
        "the space of a wrapped function": FAST + "op.tunable(dsl.Kernel(fast), name='fast', where=lambda: @@)",
        "the configs of a kernel that is a space": "@dsl.autotune([@@])\ndef kernel(x): ...\n"
        "op.tunable(lambda x: kernel(x), name='fast', depends=[kernel])",
        "another tunable": "@op.tunable\n" + FAST + "@op.tunable\n@dsl.hidden\n" + SCALED,
        "a new tunable": FAST
        + "for n in range(@@):\n    op.tunable(functools.partial(fast, n=n), name=f'fast{n or str()}')",
        "another tunable in a list": FAST + SCALED + "for f in (fast, scaled):\n    op.tunable(f)",
        "another tunable in one factory": "def declare(by):\n    @op.tunable\n    def fast(x):\n"
        "        return x * by[0]\n    @op.tunable\n    def other(x):\n        return @@\ndeclare([1])",
    }.items()
}


@pytest.mark.parametrize("name", EDITS | NOT_EDITS)
def test_kinds_of_edit(fingerprints, name):
    before, again, after = (fingerprints(files=filled((EDITS | NOT_EDITS)[name], n))["fast"] for n in "223")
    assert before == again
    assert (before != after) == (name in EDITS)


@pytest.mark.parametrize(
    ("code", "result", "action"),
    [
        ("BY = 2", "x * BY", "ops.BY = 3"),
        ("BY = 2\ndef set_by(n):\n    global BY\n    BY = n", "x * BY", "ops.set_by(3)"),
        ("T = {'by': 2}", "x * T['by']", "ops.T['by'] = 3"),
        (SETTINGS, "x * Settings.factor", "ops.Settings.factor = 3"),
        (SETTINGS + "s = Settings()\ns.set(2)", "s.set(x)", "ops.Settings.set = lambda self, x: 3"),
        ("def scaled(x): ...", "scaled(x)", "ops.scaled = lambda x: 3"),
        ("from r import *\nKERNELS['a'] = abs", "KERNELS['a'](x)", "def a(x): ...\nops.add(a)"),
    ],
)
def test_what_an_application_replaces_counts(fingerprints, code, result, action):
    files = case(code, result, r_py=REGISTRY)
    assert fingerprints(files=files) != fingerprints(files=files, before=lambda ops: exec(action, {"ops": ops}))


def test_a_constant_from_the_environment_counts(fingerprints, monkeypatch):
    files = case("BY = int(os.environ.get('BY', 2))", "x * BY")
    before = fingerprints(files=files)
    monkeypatch.setenv("BY", "3")
    assert fingerprints(files=files) != before


STATE = {
    "a counter": case("n = 0\ndef scaled(x):\n    global n\n    n += 1"),
    "a closure's counter": case(
        "def make(n):\n    def f(x):\n        nonlocal n\n        n += 1\n    return f\nscaled = make(0)"
    ),
    "a cache": case("T = {}", "T.setdefault(x, lambda: x)"),
    "a cache that is lent": case("T = {}\ndef put(t, x):\n    t[x] = lambda: x", "put(T, x)"),
    "a cache under another name": case("from h import T as U", "U.update(a=x)", h_py="T = {}"),
    "a cache in a cache": case("T = {'a': {}}\ndef scaled(x):\n    t = T['a']\n    t[x] = x"),
    "a defaultdict": case("import collections\nT = collections.defaultdict(int)", "T[x]"),
    "a cache of Sources": case("T = {}", "T.setdefault(x, cj.Source('k.cpp', 'f'))", k_cpp="int f();"),
    "an object's state": case(SETTINGS + "s = Settings()", "s.set(x) or s.factor"),
    "a cached property": case(
        "class A:\n    @functools.cached_property\n    def by(self):\n        return 1\na = A()", "a.by"
    ),
    "a function's counter": case("def scaled(x):\n    scaled.n += 1\nscaled.n = 0"),
    "a kernel made at the first call": case("k = None\ndef scaled(x):\n    global k\n    k = k or (lambda: x)"),
    "scratch memory": case("W = np.empty(3)", "np.add(x, 1, out=W)"),
    "random numbers": case("R = np.random.default_rng()\nW = R.random(3)", "W * R.random()"),
    "the time of the import": case("import time\nSTART = time.perf_counter()", "x - START"),
    "a late import": case("def scaled(x):\n    import h\n    h.n += 1", h_py="n = 0"),
    "an installed cache of kernels": case("from lib import scaled")
    | DSL
    | installed("lib", "1", "import dsl\nT = {}\ndef scaled(x):\n    T[x] = dsl.Kernel(lambda: x)"),
    "an installed object's state": case("import dsl\n@dsl.Kernel\ndef scaled(x): ...") | DSL,
}


@pytest.mark.parametrize("name", STATE)
def test_what_has_run_does_not_count(fingerprints, name):
    assert fingerprints(files=STATE[name], before=lambda ops: ops.fast(5)) == fingerprints(files=STATE[name])


def test_the_state_of_other_tunables_does_not_count(fingerprints):
    other = "def other():\n    global n\n    n += 1\n    T.append(n)\n    s.factor += 1"
    files = case(SETTINGS + "n, T, s = 0, [], Settings()\n" + other, "n + len(T) + s.factor")
    assert fingerprints(files=files, before=lambda ops: ops.other()) == fingerprints(files=files)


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

    before = fingerprints(files={"ops.py": HOLDERS})
    assert fingerprints(before=run_all, files={"ops.py": HOLDERS}) == before
    assert changed(before, fingerprints("ops.py", old, "99", files={"ops.py": HOLDERS})) >= set(stale.split())


@pytest.mark.parametrize("file", ["ops.py", "h.py"])
def test_it_describes_the_running_code_and_not_the_file(fingerprints, file):
    files = case("from h import *\nW.fill(20)", h_py="import numpy\nW = numpy.ones(20)\nscaled = lambda x: W * 20")

    def edit(ops):
        (ops.HERE / file).write_text((ops.HERE / file).read_text().replace("20", "30"))

    assert fingerprints(files=files, before=edit) == fingerprints(files=files)
    assert fingerprints(file, "20", "30", files=files) != fingerprints(files=files)


def test_a_helper_that_changed_before_the_set_was_declared_is_neither_version(fingerprints):
    edit = "from h import scaled\n(HERE / 'h.py').write_text((HERE / 'h.py').read_text().replace('2', '3'))"
    running_2, running_3 = (fingerprints(files=filled(case(edit, h_py=SCALED), number)) for number in "23")
    assert running_2 != running_3


def test_a_module_that_is_reloaded_counts_anew(imported):
    with imported(filled(case(SCALED), "2")) as ops:
        before = ops.op.fingerprint("fast")
        (ops.HERE / "ops.py").write_text((ops.HERE / "ops.py").read_text().replace("* 2", "* 3"))
        reloaded = importlib.reload(ops).op.fingerprint("fast")
    with imported(filled(case(SCALED), "3")) as ops:
        assert before != reloaded == ops.op.fingerprint("fast")


def test_a_script_counts_the_same_when_it_is_imported(project):
    project.write("app.py", "import json, unrelated, ops\nops.fast(1)\nops.main()")
    project.write("unrelated.py", "print(end='')")
    code = """
        import dataclasses, logging
        LOG, NAME, KINDS, n = logging.getLogger(__name__), __name__, {"a", "b", "c", "d"}, 3
        W = np.ones(n)

        @dataclasses.dataclass
        class Tile:
            rows: int

        TILE, SIZES = Tile(4), {kind: 1 for kind in KINDS}
        ORDER = list(KINDS)
    """
    text = case(code, "LOG.debug(NAME), 'a' in KINDS, W, TILE.rows, SIZES['a'], ORDER[0], HERE")["ops.py"]
    main = "\ndef main():\n    print(op.fingerprint('fast'))\nif __name__ == '__main__':\n    n = 100\n    main()\n"
    project.write("ops.py", text + main)
    as_script = project.run(sys.executable, "ops.py", PYTHONHASHSEED="1").stdout
    assert project.run(sys.executable, "app.py", PYTHONHASHSEED="2").stdout == as_script


CELLS = [
    "import numpy as np\nimport cubefarm as cf\nBY, W, T = 11, np.full(2, 12), {'a': [13]}",
    "class A:\n    by = 14\n    def get(self):\n        return self.by + 15\ndef scaled(x):\n    return x * 16",
    "op = cf.TunableSet('op', reference=abs)\n@op.tunable\ndef fast(x):  # 21\n"
    "    return scaled(x) * BY * np.sum(W) * T['a'][0] * A().get()\n@op.tunable\ndef other(x):\n    return 22",
    "fast(1)\nunrelated = 23",
]


@pytest.mark.parametrize("old", ["11", "12", "13", "14", "15", "16", "21", "22", "23"])
def test_a_set_in_a_notebook(monkeypatch, old):
    def fingerprint(cells, session):
        namespace = {"__name__": "notebook"}
        for number, cell in enumerate(cells):
            name = f"<cell {session} {number}>"  # as IPython keeps it
            monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
            exec(compile(cell, name, "exec"), namespace)
        return namespace["op"].fingerprint("fast")

    is_stale = fingerprint(CELLS, 1) != fingerprint([cell.replace(old, "99") for cell in CELLS], 2)
    assert is_stale == old.startswith("1")


def test_a_package_that_pip_put_in_any_folder_counts_by_version(imported):
    def fingerprint(version, factor):
        package = installed("lib", version, SCALED, distribution="lib_core")
        files = case("from lib import scaled") | {
            name.removeprefix("site-packages/"): package[name] for name in package
        }
        with imported(filled(files, factor)) as ops:
            return ops.op.fingerprint("fast")

    assert fingerprint("1", "2") == fingerprint("1", "3") != fingerprint("2", "2")


def test_loading_a_cache_sees_a_helper_that_was_defined_again(imported, tmp_path):
    with imported(filled(case(SCALED), "2")) as ops:
        before = ops.op.fingerprint("fast")
        choice = StoredChoice("fast", {}, before, 1e-6, 0.0)
        entry = Entry("op", Device("cpu", "", ""), "", None, "ops.op()", (choice,), None, None, "warm", 0.0)
        Cache.of([entry], {}).write(tmp_path / "tune.msgpack")
        ops.scaled = lambda x: x
        cf.load(tmp_path)
        assert ops.op.fingerprint("fast") != before


def test_the_python_version_does_not_count(project):
    found = [shutil.which(f"python3.{minor}") for minor in range(11, 16)]
    found += glob.glob(os.path.expanduser("~/.pyenv/versions/3.1[1-9]*/bin/python3"))
    texts = [FILES["ops.py"], FILES["helpers.py"], *(filled(files, "2")["ops.py"] for files in EDITS.values())]
    project.write("all.py", "\n".join(map(textwrap.dedent, texts)))
    # Only the syntax differs between versions, and that module needs no other package.
    script = f"""
import ast, runpy, sys
Piece = runpy.run_path({importlib.import_module("cubefarm.declare.fingerprint.syntax").__file__!r})["Piece"]
print(sys.version_info[1], [(p.digest, sorted(p.reads)) for p in map(Piece, ast.parse(open("all.py").read()).body)])
"""
    runs = [project.run(python, "-c", script, status=None) for python in filter(None, found)]
    digests = dict(run.stdout.split(" ", 1) for run in runs if not run.returncode)
    if len(digests) < 2:
        pytest.skip("needs two versions of Python")
    assert len(set(digests.values())) == 1


@pytest.mark.slow
def test_a_new_array_library_keeps_the_choice_warns_once_and_is_measured_again(project):
    project.write(
        "ops.py",
        """
        import time
        import cubefarm as cf
        double = cf.TunableSet("double")
        double.tunable(lambda x: time.sleep(0.003) or x * 2, name="slow")
        double.tunable(lambda x: x + x, name="fast")
        """,
    )
    project.write("calls.txt", "ops.double(f32[8])\nops.double(f32[9])")
    project.sweep("--threads", "1")
    tried = len(project.outcomes())
    program = """
        import numpy as np, ops
        print(*(ops.double.choice(np.ones(n, "f4")).tunable for n in (8, 9)))
    """
    assert project.python(program, CUBEFARM_CACHE="out").stderr == ""

    (project.path / "site-packages/numpy-99.0.dist-info").mkdir(parents=True)
    (project.path / "site-packages/numpy").symlink_to(os.path.dirname(np.__file__))
    project.environment = {"PYTHONPATH": str(project.path / "site-packages")}
    served = project.python(program, CUBEFARM_CACHE="out")
    assert served.stdout == "fast fast\n"
    assert served.stderr.count(f"swept with numpy {np.__version__}, and this is numpy 99.0") == 1
    assert "verified again" in project.cubefarm("check", "out").stdout
    project.sweep("--threads", "1")
    assert len(project.outcomes()) == 2 * tried
    assert project.python(program, CUBEFARM_CACHE="out").stderr == ""
