"""Seeded random kernels. The same text runs as a kernel, and with NumPy arrays that hold a value for each unit."""

import random
import runpy
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest

from cubejit.dtypes import numpy_dtype

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UNITS, CUBES = 64, 2
INTEGERS, FLOATS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"), ("f16", "bf16", "f32", "f64")
NAMES = {f"v_{type}": type for type in INTEGERS + FLOATS}
KERNEL = """\
import cubejit as cj

def through_shared(value, mask):
    box = cj.shared(value.type, {units})
    cj.sync_cube()
    box[cj.UNIT_POS] = value
    cj.sync_cube()
    return box[cj.UNIT_POS ^ mask]

@cj.kernel
def generated(x: cj.Tensor, out: cj.Tensor):
{body}
"""


def by_plane(function):
    return lambda x: np.broadcast_to(function(x.reshape(-1, 32)), (len(x) // 32, 32)).ravel().astype(x.dtype)


def partner(x, mask):
    return x[np.arange(len(x)) ^ mask]


NUMPY = SimpleNamespace(
    **{type: lambda x, type=type: np.asarray(x).astype(numpy_dtype(type)) for type in NAMES.values()},
    **{name: getattr(np, name) for name in ("minimum", "maximum", "floor")},
    select=np.where,
    plane_shuffle_xor=partner,
    plane_sum=by_plane(lambda x: x.sum(1, keepdims=True)),
    plane_max=by_plane(lambda x: x.max(1, keepdims=True)),
    plane_inclusive_sum=by_plane(lambda x: x.cumsum(1)),
)


class Generator(random.Random):
    """Floats are never multiplied, except exactly: a multiply and an add may fuse."""

    def expression(self, type, depth, together):
        """`together`: all units get here, so they may exchange values."""
        if not depth:
            return f"v_{type}" if self.random() < 0.8 else f"cj.{type}({self.randrange(100)})"
        forms = ["({a} + {b})", "({a} - {b})", "cj.minimum({a}, {b})", "cj.maximum({a}, {b})", "(-{a})", "abs({a})"]
        forms += ["cj.select({condition}, {a}, {b})", "cj.{type}({other})", "cj.{type}({other})"]
        if type in INTEGERS:
            forms += [f"({{a}} {symbol} {{b}})" for symbol in ("*", "//", "%", "&", "|", "^")]
            forms += ["({a} << {shift})", "({a} >> {shift})", "(~{a})"]
            forms += ["cj.plane_sum({a} + v_{type})", "cj.plane_inclusive_sum({a} + v_{type})"] * together
        else:
            forms += ["({a} / cj.{type}({shift} + 1))" if type in FLOATS[:2] else "cj.floor({a})"]
        exchanges = ["cj.plane_shuffle_xor({a} + v_{type}, {shift})", "through_shared({a} + v_{type}, {mask})"]
        form = self.choice(forms + [*exchanges, "cj.plane_max({a} + v_{type})"] * together)
        # A float that no integer holds has no defined conversion, and an f64 reaches the halves through f32.
        other = self.choice(INTEGERS if type in INTEGERS else ("i8", "i16", "u16", "f32", "f16"))
        parts = {
            "a": lambda: self.expression(type, depth - 1, together),
            "b": lambda: self.expression(type, depth - 1, together),
            "other": lambda: self.expression(other, depth - 1, together),
            "condition": lambda: self.condition(together),
        }
        made = {name: make() for name, make in parts.items() if f"{{{name}}}" in form}
        return form.format(**made, type=type, shift=self.randrange(8), mask=self.randrange(UNITS))

    def condition(self, together):
        type = self.choice(INTEGERS + FLOATS)
        return f"(v_{type} {self.choice(['<', '>=', '!='])} {self.expression(type, 1, together)})"

    def statements(self, count, depth=2, mask=None):
        """As a kernel, and for NumPy, where a branch becomes a mask."""
        kernel, numpy = "", ""
        for _ in range(count):
            kind, name = self.choice("==if" if depth else "="), self.choice(list(NAMES))
            if kind == "=":
                value = self.expression(NAMES[name], 3, together=mask is None)
                kernel += f"{name} = {value}\n"
                numpy += f"{name} = cj.select({mask or 'everyone'}, {value}, {name})\n"
            elif kind == "f":
                head, bodies = f"for _ in range({self.randrange(4)}):\n", self.statements(2, depth - 1, mask)
                kernel, numpy = (
                    text + head + indented(body) for text, body in zip((kernel, numpy), bodies, strict=True)
                )
            else:
                test, taken, outer = self.condition(mask is None), f"taken{depth}", mask or "everyone"
                arms = [self.statements(2, depth - 1, f"({outer} & {sign}{taken})") for sign in ("", "~")]
                kernel += f"if {test}:\n{indented(arms[0][0])}else:\n{indented(arms[1][0])}"
                numpy += f"{taken} = {test}\n{arms[0][1]}{arms[1][1]}"
        return kernel, numpy


def indented(text):
    return textwrap.indent(text, "    ")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
def test_a_random_kernel_computes_what_numpy_does(launch, tmp_path, seed):
    x = np.random.default_rng(seed).integers(-300, 300, (len(NAMES), CUBES * UNITS))
    kernel, numpy = Generator(seed).statements(10)
    loads = "".join(f"{name} = cj.{type}(x[{at}, cj.ABSOLUTE_POS])\n" for at, (name, type) in enumerate(NAMES.items()))
    stores = "".join(
        f"out[{at}, cj.ABSOLUTE_POS] = cj.bitcast(cj.{widest(type)}({name}), cj.i64)\n"
        for at, (name, type) in enumerate(NAMES.items())
    )
    (path := tmp_path / "generated.py").write_text(KERNEL.format(units=UNITS, body=indented(loads + kernel + stores)))
    launch(runpy.run_path(str(path))["generated"], x, out := np.zeros_like(x), cubes=CUBES, units=UNITS)

    scope = {name: getattr(NUMPY, type)(row) for (name, type), row in zip(NAMES.items(), x, strict=True)}
    exec(numpy, {"cj": NUMPY, "through_shared": partner, "everyone": np.ones(x.shape[1], bool)}, scope)
    for got, (name, type) in zip(out, NAMES.items(), strict=True):
        dtype = numpy_dtype(widest(type))
        np.testing.assert_array_equal(got.view(dtype), scope[name].astype(dtype), name)


def widest(type):
    return "i64" if type in INTEGERS else "f64"
