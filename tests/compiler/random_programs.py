"""Writes random kernels that use all the syntax which the front end accepts, and that also run as plain Python.

They keep clear of the differences that docs/language.md lists: a narrow integer meets only its own type and literals,
and a float is an f64 or a Python float.
"""

import random
import textwrap
from functools import cache

PRELUDE = """\
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import cubejit as cj

YES, NO, TABLE = True, False, (3, -1, 4)

class Pair(NamedTuple):
    left: int
    right: int

class Counter:
    def __init__(self, count):
        self.count = count

    @cj.function
    def add_if_odd(self, value):
        if value % 2:
            self.count += value

def plain(value, factor=2):
    return value * factor - 1

@cj.function
def bump(items, value, at=0):
    if value < 0:
        return
    items[at] += value
"""
PROLOGUE = """\
a, b, c, k = x[i], y[i], 1, i
p, q, flag, n, m = {first_float}, 0.1, False, narrow[i], narrow[-1]
items, grid, table = [a, 2, b], [[0, 1], [b, 3]], {{"low": 0, "high": a}}
alias, box, counter, pair = items, SimpleNamespace(total=0), Counter(b), Pair(1, a)
"""
INTEGER_RESULTS = (
    "a, b, c, flag, n, m, *items, *alias, *grid[0], *grid[1], *table.values(), box.total, counter.count, *pair"
)
RESULTS = 24

# Semicolons part the forms. A capital in braces is made afresh: an Integer, a Float, a Condition, a Narrow integer, a
# Place that holds an integer, a Small count, a Literal, the Helper, a Body, or a Round (a loop's body).
LEAVES = {
    "I": "a; b; c; k; i; {L}; {L}; {P}; {P}; x[i]; y[-1]; x[-2]; len(x); y.shape[0]; pair.left; pair[-1]; TABLE[1]",
    "F": "p; q; p; 0.1; 2.5; -0.3; 1e-3",
    "C": "flag; a; b; YES; NO; a > b; i == 2; c < 3; n; q < 0.2",
    "N": "n; m; narrow[i]",
    "S": "i; a % 4; b & 3; len(x) - i; 3; 2",
    "L": "0; 1; 2; 3; 5; 7; 16; -1; -4",
    "P": "items[0]; items[-1]; alias[1]; grid[0][1]; grid[1][0]; table['low']; table['high']; box.total; counter.count",
}
EXPRESSIONS = {
    "I": """
        {I} + {I}; {I} - {I}; {I} * {I} % 101; {I} // ({I} or 3); {I} % ({I} or -5); {I} // 4; {I} % 3; {I} // -3;
        {I} & {I}; {I} | {I}; {I} ^ {I}; {I} << 2; {I} >> ({I} & 3); x[i] << 64; -{I}; +{I}; ~{I}; ({I} % 9) ** 2;
        {I} or {I}; {I} and {I}; {I} and {I} or {I}; {I} if {C} else {I}; {I} if {C} else {I}; abs({I});
        min({I}, {I}); max({I}, {I}, {L}); max([{I}, {I}]); divmod({I}, 7)[1]; sum(items); sum(items[1:], {I});
        int({F}); round({F}); math.floor({F}); math.ceil({F}); math.trunc({F}); int({N}); int(bool({C}));
        x[{I} % len(x)]; sum([v * 2 for v in items]); sum(v for row in grid for v in row);
        sum(items[t] for t in range(3) if t != 1); {{key: v + 1 for key, v in table.items()}}['high'];
        len({{t % 2 for t in TABLE}}); len(f'{{TABLE[0]:03}}'); (lambda v, w=3: v - w + c)({I});
        plain({I}, factor={L}); plain(*pair); {H}({I}, {I}); {H}(b={I}, a={I}); ({I}, {I})[1];
        (items if {C} else [{I}, 0])[1] if NO else {I}; (grid[0] if {C} else grid[1])[1]; sum(map(int, [{F}, {F}]));
        pair._replace(left={I}).left; int(np.maximum({I}, {I})); int(({I} % 5) ** cj.u8(3))
    """,
    "F": """
        {F} + {F}; {F} - {F}; {F} * {F}; {F} / (abs({F}) + 1); {F} * {I}; {I} + {F}; {I} / ({I} or 7); 1 / (i + 3);
        {I} * 0.1; 0.1 if {C} else 0.3; {F} if {C} else {F}; {F} if {C} else {L} * 1.0; {F} or 1.5; {F} and {F}; -{F};
        abs({F}); min({F}, {F}); max({F}, 0.2); float({I}); float({N}); math.sqrt(abs({F})); math.sin({F});
        math.exp(min({F}, 2.0)); math.log(abs({I}) + 1); math.fabs({I}); abs({F}) ** 0.7; 1.1 ** ({I} % 5);
        sum([{F}, {F}]); (i + 1) ** -1
    """,
    "C": """
        {I} < {I}; {I} <= {I}; {I} > {I}; {I} >= {L}; {I} == {I}; {I} != {I}; {F} < {F}; {F} >= {I}; {I} < 0.5;
        {N} > {N}; {L} < {I} <= {I}; {I} <= {I} < {I} != {I}; not {C}; {C} and {C}; {C} or {C}; {C} and {C} or {C};
        {I}; {F}; {I} in (0, 2, {I}); {I} not in {{1, 3}}; {I} in range(-2, 9, 3); {I} in items; 2 in items;
        {I} in range({S}); alias is not None; {I} is None; any(v > {L} for v in items); all([{C}, {C}]);
        ({I} > 0) & ({I} < 9); math.isnan({F}); math.isfinite({F})
    """,
    "N": """
        {N} + {N}; {N} - {N}; {N} * {N}; {N} + 100; {N} * 7; {N} // 3; {N} % ({N} | 1); {N} ^ {N}; {N} << 3; {N} >> 1;
        ~{N}; -{N}; {N} ** 2; {N} if {C} else {N}; {N} or {N}; max({N}, {N}); abs({N})
    """,
}
STATEMENTS = """
    a = {I}; b = {I}; c = {I}; a = b = {I}; a, b = b, {I}; c, *rest = {I}, 1, 2; [a, (b, c)] = {I}, pair; c += {I};
    a -= {I}; b //= 2; a %= 11; c ^= {I}; b |= {L}; a &= {I}; c >>= 1; c: int = {I}; b: cj.i64 = {I}; c: int; p = {F};
    q = {F}; q += {F}; p *= 0.5; q /= 3; p = {I} * 1.0; flag = bool({C}); flag = not flag; n = {N}; m += {N};
    {P} = {I}; {P} = {I}; {P} += {I}; {P}, {P} = {I}, {I}; items[:2] = {I}, {I}; items.reverse();
    grid[0] = [{I}, {I}]; table.update(low={I}); items.append(items.pop(0)); pair = Pair({I}, pair.left);
    pair = pair._replace(right={I}); bump(items, {I}); bump(grid[1], {I}, at=1); counter.add_if_odd({I});
    {C} and bump(alias, 1, 2); y[i] = {I}; y[-1] += {I}; y[0], y[i] = y[i], y[0]; pass;
    assert len(items) == 3, 'three'
"""
# Many of these must be refused, by where they stand.
AWKWARD = """
    items = [{I}, {I}, {I}]; alias = items if {C} else alias[:]; grid = [grid[0]] * 2; grid.reverse();
    items, alias = alias, items; items += [{I}]\\nitems.pop(0); table = dict(table); c = items[{S} % 3]; c = {F} // 1;
    c = 2 ** ({I} % 3); c = TABLE[{I} % 3]; grid[1] = grid[0]; alias = list(items); table[{L}] = table.pop('low')
"""
COMPOUND = """
    if {C}:\\n{B};
    if {C}:\\n{B};
    if {C}:\\n{B}else:\\n{B};
    if {C}:\\n{B}elif {C}:\\n{B}else:\\n{B};
    if NO:\\n    raise ValueError;
    if {C} and {C}:\\n{B}    return;
    for {j} in range({S}):\\n    k = {j}\\n{R};
    for {j} in range({L}, {S}):\\n    k = {j}\\n{R};
    for {j} in range({S}, -2, -2):\\n    k = {j}\\n{R};
    for {j} in range({S}, {S}, a % 2 * 2 - 1):\\n    k = {j}\\n{R};
    for {j} in reversed(range(1, {S} + 3, 2)):\\n    k = {j}\\n{R};
    for {j} in range(n // 2, n, step):\\n    k = {j} * 9\\n{R};
    for {j} in range({S}):\\n    c += 3 ** {j};
    for {j} in range(3):\\n    items[{j}] += TABLE[{j}]\\n{R};
    for {j} in cj.unroll(2):\\n    k = grid[{j}][0]\\n{R};
    for {j} in (cj.unroll(2) if NO else range({S})):\\n{R};
    for {j} in (cj.unroll if YES else range)(2):\\n{R};
    for {j} in ({I}, {L}):\\n    k = {j}\\n{R};
    for {j} in grid:\\n    {j}[0] += {I}\\n{R};
    for {j}, {j}v in enumerate(items):\\n    k = {j} + {j}v\\n{R};
    for {j}, {j}v in zip(table, TABLE):\\n    table[{j}] += {j}v;
    {j}s = []\\nfor {j} in range(2):\\n    {j}s.append({I} + {j})\\nc = sum({j}s);
    {j} = 0\\nwhile {j} < {S} and {C}:\\n    {j} += 1\\n{R};
    {j} = 0\\nfor _ in range({S}):\\n    {j} += {F}\\nq = {j} * 1.0;
    {j} = 3\\nwhile True:\\n    {j} -= 1\\n    if {j} < 0 or {C}:\\n        break\\n{R}
"""
HELPER = """\
@cj.function
def {name}(a, b):
    for t in range(a % 3):
        if {first} > b:
            return t
        b += {second}
    if a < {third}:
        return a or b
    return b
"""


@cache
def _forms(text):
    return [form.strip().replace("\\n", "\n") for form in text.split(";")]


class Writer(random.Random):
    """One kernel, named `name`. Without `has_f64` it takes no array of floats, so all its floats are Python's."""

    def __init__(self, seed):
        super().__init__(seed)
        self.name, self.has_f64 = f"kernel{seed}", self.random() < 0.5
        self.narrow_type = self.choice(["u1", "i1", "i2", "u2", "i4", "u4"])
        self._loops = 0

    def source(self):
        first, second, third = (self.choice(["a", "b - t", "t * a", "3"]) for _ in range(3))
        helper = HELPER.format(name=f"{self.name}_helper", first=first, second=second, third=third.replace("t", "2"))
        floats = "p, q" if self.has_f64 else "int(p * 2**30), int(q * 2**30)"
        body = PROLOGUE.format(first_float="real[i]" if self.has_f64 else "a / 7")
        body += f"step = {1 << 8 * int(self.narrow_type[1]) - 3}\n"
        body += self._block(self.randint(2, 4), depth=2, in_loop=False)
        body += f"for at, result in enumerate([{INTEGER_RESULTS}]):\n    out[i, at] = result\n"
        body += f"real[i], real[i + len(x)] = {floats}\n"
        parameters = ", ".join(f"{name}: cj.Tensor" for name in ("x", "y", "narrow", "real", "out"))
        head = f"@cj.kernel\ndef {self.name}({parameters}):\n    for i in range(len(x)):\n"
        return helper + head + textwrap.indent(body, " " * 8)

    def _block(self, count, depth, in_loop):
        statements = []
        for _ in range(count):
            chance = self.random()
            if in_loop and chance < 0.2:
                form = f"if {{C}}:\n    {self.choice(['break', 'continue', 'c += 1'])}"
            elif depth and chance < 0.6:
                form = self.choice(_forms(COMPOUND))
            else:
                form = self.choice(_forms(AWKWARD if chance > 0.98 else STATEMENTS))
            self._loops += 1
            parts = _Parts(self, 2, depth, in_loop, j=f"j{self._loops}")
            statements.append(form.format_map(parts).rstrip("\n") + "\n")
        return "".join(statements)

    def part(self, kind, levels, depth, in_loop):
        if kind in "BR":
            return textwrap.indent(self._block(self.randint(1, 2), depth - 1, in_loop or kind == "R"), "    ")
        if kind == "H":
            return f"{self.name}_helper"
        is_leaf = kind not in EXPRESSIONS or not levels or self.random() < 0.25
        form = self.choice(_forms(LEAVES[kind] if is_leaf else EXPRESSIONS[kind]))
        text = form.format_map(_Parts(self, max(levels - 1, 0), depth, in_loop))
        return text if kind == "P" or text.isalnum() else f"({text})"


class _Parts(dict):
    def __init__(self, writer, *place, **fixed):
        super().__init__(fixed)
        self._writer, self._place = writer, place

    def __missing__(self, kind):
        return self._writer.part(kind, *self._place)
