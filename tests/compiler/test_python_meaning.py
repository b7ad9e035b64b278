"""Awkward kernels. Each gives what Python gives, or is refused with its line, its operand and a remedy."""

import runpy
import textwrap
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

judge = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("judge.py"))))

PRELUDE = """\
import math
from collections import deque
from dataclasses import dataclass
from fractions import Fraction
from math import sqrt

import numpy as np

import cubejit as cj

STATE, CALLS, HALF, UNROLL, WEIGHTS = {"sign": 1}, 0, cj.f64(0.5), False, np.array([1, 10, 100])
ONES = [1]

@dataclass(slots=True)
class Box:
    value: int

@cj.function
def add_if_positive(sums, value):
    if value <= 0:
        return
    sums[0] += value

def flip():
    STATE["sign"] = -STATE["sign"]

def count_call():
    global CALLS
    CALLS += 1

def tally():
    total = 0
    def add(value):
        nonlocal total
        total += value
        return total
    return add

def undecorated(value):
    return math.exp(value)
"""


class Awkward(NamedTuple):
    body: str  # for each index i
    dtype: str = "i8"
    x: tuple = (3, 0, -2, 5)
    y: tuple = (2, 4, 0, -1)


def near_the_top(dtype):
    """The top of the type for x, and a sixteenth of it for y."""
    return dtype, (np.iinfo(dtype).max - 1, 0), (np.iinfo(dtype).max // 16 + 1,) * 2


ROUNDS = """
    rounds = 0
    for j in range(0, x[i], y[i]):
        rounds += 1 + (j * 4 > x[i])
        if rounds >= 100:
            break
    out[i] = rounds
"""
MATCHING = {
    "or gives an operand": Awkward("out[i] = x[i] / (y[i] or 1.0)", "f4"),
    "and gives an operand": Awkward("out[i] = (x[i] and y[i]) + 10 * (x[i] or 7)"),
    "a condition of mixed types": Awkward("out[i] = 1 if x[i] > 0 and [y] or None or y[i] else 2"),
    "in": Awkward("out[i] = 1 * (x[i] in {3, 5}) + 2 * (x[i] not in range(0, 9, 3)) + 4 * (2 in [x[i], y[i]])"),
    "any and all": Awkward("out[i] = 1 * any(v < 0 for v in (x[i], y[i])) + 2 * all([x[i], y[i]])"),
    "equal to a complex number": Awkward("out[i] = x[i] == 3 + 0j"),
    "a quotient meets an f64": Awkward("out[i] = x[i] * (1 / (x.shape[0] - 1))", "f8"),
    "a chosen literal meets an f64": Awkward("out[i] = x[i] * (0.1 if y[i] > 0 else 0.3)", "f8"),
    "a quotient is stored in an f64": Awkward("out[i] = abs(-i / 3) + sqrt(i + 1) * max(0.1, i * 0.2)", "f8"),
    "a complex literal meets an f64": Awkward("out[i] = (x[i] * 0.1j).imag", "f8"),
    "an f64 that no tensor has": Awkward("out[i] = (i / 3 + HALF) * 2**40"),
    "a quotient becomes an integer": Awkward("out[i] = x[i] / 3", x=(2**40 + 5, 10**9 + 2), y=(0, 0)),
    "an integer against a float": Awkward("out[i] = x[i] < 1e9", x=(999_999_999, 10**9), y=(0, 0)),
    "a Python float in a loop": Awkward("s = 0.1\nfor j in range(i):\n    s *= 0.3\nout[i] = s * x[i]", "f8"),
    "a sum from 0": Awkward("s = 0\nfor j in range(i):\n    s += x[j] / 3\nout[i] = s", "f4"),
    "an f32 sum beside wide floats": Awkward(
        "s = 0.0\nfor j in range(len(x)):\n    s += x[j] / 3\nout[i] = s * 0.7 + int(i * 0.5)", "f4"
    ),
    "integer powers": Awkward("s = 0\nfor j in range(30 + i):\n    s += 3**j\nout[i] = s + x[i] ** np.int64(21)"),
    "a shift by the width": Awkward("out[i] = (x[i] << 32) + (x[i] >> 40)", "i4"),
    "conversions": Awkward("out[i] = int(x[i] / 2) + round(y[i] / 4) + math.floor(x[i] / 2) * bool(y[i])", "f4"),
    "math": Awkward("out[i] = math.exp(x[i]) + math.log(float(i) + 1, 2) + np.sqrt(abs(y[i]))", "f8"),
    "math on an f32": Awkward("out[i] = math.exp(x[i] * 30) / math.exp(x[i] * 29) + int(math.log10(1000 + i))", "f4"),
    "negative indices": Awkward("out[i] = x[-1] + y[np.int64(-2)] + x[len(x) - 1]"),
    **{f"a range of {dtype}": Awkward(ROUNDS, *near_the_top(dtype)) for dtype in ("u1", "i1", "i2", "i4", "u4")},
    "a range down from unsigned": Awkward("for j in range(x[i], -1, -1):\n    out[i] += j - 1 < 0", "u4", (3,), (0,)),
    "reversed": Awkward("for j in reversed(range(y[i], x[i] + 4, 3)):\n    out[i] = out[i] * 10 + j"),
    "a range under another name": Awkward("steps = range(i)\nfor j in steps:\n    out[i] += j"),
    "a shadowed range": Awkward("range = lambda n: [7]\nfor j in range(3):\n    out[i] += j"),
    "a loop's target is an element": Awkward("for out[i] in range(x[i]):\n    pass"),
    "conditional unroll": Awkward("for j in cj.unroll(2) if UNROLL else range(x[i]):\n    out[i] += j"),
    "a range indexes a list": Awkward(
        "w = [1, 10, 100]\nfor a in range(3):\n    for b in range(a + 1):\n        out[i] += w[b] * x[i]"
    ),
    "a range appends": Awkward("terms = []\nfor j in range(3):\n    terms.append(x[j] * i)\nout[i] = sum(terms)"),
    "a dict under an if": Awkward("s = {'k': 1}\nif y[i] < 0:\n    s['k'] = -1\nout[i] = s['k'] * x[i]"),
    "an attribute in a loop": Awkward("b = Box(1)\nfor j in range(i):\n    b.value += x[j]\nout[i] = b.value"),
    "a deque in a loop": Awkward("d = deque([1, 2, 3])\nfor j in range(i):\n    d.rotate()\nout[i] = d[0]"),
    "a closure under an if": Awkward("add = tally()\nif y[i] > 0:\n    add(x[i])\nout[i] = add(1)"),
    "a global array and a range": Awkward("for j in range(3):\n    out[i] += WEIGHTS[j] * x[i]"),
    "a Python float becomes an f64": Awkward(
        "s = 0.0\nfor j in range(len(x)):\n    out[i] += s * np.float32(x[j])\n    s += x[j] / 3", "f8"
    ),
    "an alias": Awkward("a = b = [0]\nif y[i] > 0:\n    a[0] = 1\na[0] += 2\nout[i] = b[0]"),
    "shared rows": Awkward("rows = [[0]] * 2\nfor j in range(i):\n    rows[0][0] += 1\nout[i] = rows[1][0]"),
    "a list in a tuple in a list": Awkward(
        "t = [([0], 1)]\nfor j in range(i):\n    t[0][0][0] += t[0][1]\nout[i] = t[0][0][0]"
    ),
    "rows in a loop": Awkward(
        "sums = [[0], [0]]\nfor j in range(i):\n    for row in sums:\n        row[0] += 1\nout[i] = sums[0][0]"
    ),
    "a function changes its list": Awkward("sums = [x[i]]\nadd_if_positive(sums, y[i])\nout[i] = sums[0]"),
    "a change after and": Awkward("a = [1, 2]\ny[i] > 0 and a.reverse()\nout[i] = a[0]"),
    "a change after a break": Awkward(
        "a = [0]\nfor v in (1, 2):\n    if y[i] < v:\n        break\n    a.append(a.pop() + v)\nout[i] = a[0]"
    ),
    "lists that swap": Awkward(
        "a, b = [1], [2]\nfor j in range(i):\n    b[0] = 3 * a[0] + b[0]\n    a, b = b, a\nout[i] = a[0]"
    ),
}
REFUSED = {
    "append under an if": ("t = [x[i]]\nif y[i] > 0:\n    t.append(100)\nout[i] = sum(t)", "not its length"),
    "+= under an if": ("t = u = [1]\nif y[i] > 0:\n    t += [2]\nout[i] = sum(u)", "not its length"),
    "a set under an if": ("s = {1}\nif y[i] > 0:\n    s.add(2)\nout[i] = len(s)", "a set changes"),
    "a NumPy array in a loop": ("a = np.zeros(1)\nfor j in range(i):\n    a[0] += 1\nout[i] = a[0]", "ndarray changes"),
    "a global under an if": ("if y[i] > 0:\n    count_call()", "`CALLS` changes"),
    "a global dict under an if": ("if y[i] > 0:\n    flip()\nout[i] = STATE['sign']", "in a dict from outside"),
    "a change to what may be a global": ("w = ONES if y[i] else [2]\nw[0] = 5", "list(other)"),
    "a lost name that is built in": ("if y[i] > 0:\n    id = 0\nout[i] = 1 if id else 2", "`id` cannot be used"),
    "NumPy's attribute": ("out[i] = x.ndim", "use .rank"),
    "a string for print": ("print('x is {}'.format(x[i]))", "or an f-string"),
    "a value as text": ("out[i] = len(f'{x[i]}')", "`x[i]` is a run-time i64, but text"),
    "is on one list or another": ("a = [1]\nb = a if y[i] else [2]\nout[i] = a is b", "keep a flag"),
    "a ufunc": ("out[i] = np.sign(x[i])", "`x[i]` is a run-time i64, but this NumPy function"),
    "an iterator under an if": ("it = iter([1, 2])\nif y[i] > 0:\n    next(it)\nout[i] = next(it)", "iterator changes"),
    "a generator in a loop": ("g = (v for v in (1, 2))\nfor j in range(i):\n    out[i] += sum(g)", "generator changes"),
    "a change to one list or another": (
        "a, b = [1], [2]\nc = a if y[i] > 0 else b\nc[0] = 5\nout[i] = a[0]",
        "list(other)",
    ),
    "a change behind one list or another": (
        "a, b = [1], [2]\nc = a if y[i] > 0 else b\na[0] = 5\nout[i] = c[0]",
        "list(other)",
    ),
    "an alias from the last round": (
        "now, last = [0], [0]\nfor j in range(i):\n    now[0] += 1\n    out[i] += last[0]\n    last = now",
        "list(other)",
    ),
    "a run-time key": ("out[i] = {3: 1}.get(x[i], 0)", "`x[i]` is a run-time i64, but a dict"),
    "a run-time index of a list": ("out[i] = [1, 2, 3, 4][i % 4]", "`i % 4` is a run-time i64, but a comptime integer"),
    "a run-time size": ("cj.shared(cj.f32, 2, len(x) + 1)", "`len(x) + 1` is a run-time i64"),
    "a comprehension's range": ("out[i] = sum([j for j in range(i)])", "`i` is a run-time i64, but a comprehension"),
    "is": ("out[i] = (i > 0) is True", "write =="),
    "a fraction": ("out[i] = x[i] == Fraction(3)", "does not mix with Fraction"),
    "an array as a condition": ("out[i] = 1 if x else 2", "is not None"),
    "an array against a number": ("out[i] = 1 if x == 0 else 2", "compare an element"),
    "an exponent of unknown sign": ("out[i] = 2 ** (1 - i)", "float(a) ** n"),
    "a sum of bools": ("out[i] = (i > 0) + (i > 1)", "convert it with int()"),
    "a float index": ("out[i] = x[i / 2]", "divide with //"),
    "a slice": ("out[i] = sum(x[1:])", "cannot be sliced"),
    "math in a plain function": ("out[i] = undecorated(x[i])", "`x[i]` is a run-time i64, but this function needs"),
    "NumPy on a value": ("out[i] = np.clip(x[i], 0, 1)", "`x[i]` is a run-time i64, but this NumPy function"),
    "a run-time assert": ("assert x[i] < 9", "check it before the launch"),
    "else on a loop": ("for j in range(i):\n    pass\nelse:\n    pass", "set a flag"),
}


def case_of(number, awkward, runs):
    head = f"@cj.kernel\ndef kernel{number}(x: cj.Tensor, y: cj.Tensor, out: cj.Tensor, loop: cj.comptime = range):\n"
    rounds = "    for i in loop(len(x)):\n        out[i] = x[i] * 0 + y[i] * 0\n"
    source = head + rounds + textwrap.indent(textwrap.dedent(awkward.body), " " * 8) + "\n"
    given = [np.array(values, awkward.dtype) for values in (awkward.x, awkward.y, awkward.y)]
    wanted = [array.copy() for array in given]
    if runs:
        judge.as_python(PRELUDE + source, {"__name__": "plain_python"})[f"kernel{number}"](*wanted)
    return judge.Case(f"kernel{number}", source, given, wanted)


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    table = MATCHING | {name: Awkward(body) for name, (body, _) in REFUSED.items()}
    cases = [case_of(number, awkward, name in MATCHING) for number, (name, awkward) in enumerate(table.items())]
    return dict(zip(table, judge.verdicts(PRELUDE, cases, tmp_path_factory.mktemp("awkward"), "-O1"), strict=True))


@pytest.mark.parametrize("name", MATCHING)
def test_it_means_what_it_does_in_python(verdicts, name):
    assert verdicts[name] == judge.MATCHES


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_a_remedy(verdicts, name):
    assert REFUSED[name][1] in verdicts[name]
