"""Parses the call notation. Nothing is evaluated."""

import ast
import math
import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call, DTypeSpec, ObjectSpec, ScalarSpec, text_of
from cubefarm.errors import BadInput, nearest
from cubejit.dtypes import LONG_NAMES, numpy_dtype

MAX_LENGTH, MAX_DEPTH, MAX_RANK = 100_000, 32, 32
_MAX_BITS = 1024
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_NUMBERS = {"inf": math.inf, "nan": math.nan}
_CONDITIONS = {"arrays": (str, '"torch"'), "threads": (int, "8"), "same": (list, "[(0, 1)]"), "values": (str, '"name"')}
_DTYPES = {name: DTypeSpec(short) for short, long in LONG_NAMES.items() for name in (short, long)}


def parse_call(text: str, variables: Mapping[str, Any] | None = None) -> Call:
    """`variables` holds the values of names, as a TOML sweep gives them."""
    reader = _Reader(variables or {})
    match syntax_of(text):
        case ast.Call(ast.Attribute(ast.Call() as call, "on"), [], conditions):
            return _with_conditions(reader.call(call), reader.keywords(conditions))
        case call:
            return reader.call(call)


def _with_conditions(call: Call, conditions: dict[str, Any]) -> Call:
    """Applies the keywords of `.on(...)`."""
    for name, value in conditions.items():
        if name not in _CONDITIONS:
            raise BadInput(f".on takes {', '.join(_CONDITIONS)}, not {name}{nearest(name, _CONDITIONS)}")
        kind, example = _CONDITIONS[name]
        if type(value) is not kind or (isinstance(value, int) and value < 1):
            raise BadInput(f"{name} is written as in .on({name}={example}), not {text_of(value)}")
    arrays = call.arrays()
    for pair in conditions.get("same", ()):
        is_pair = type(pair) in (tuple, list) and list(map(type, pair)) == [int, int]
        if not (is_pair and 0 <= pair[0] < pair[1] < len(arrays) and arrays[pair[0]] == arrays[pair[1]]):
            raise BadInput(f"`same` needs the places of two like arrays, from 0 and in order, not {text_of(pair)}")
    return replace(
        call,
        library=conditions.get("arrays"),
        threads=conditions.get("threads"),
        aliases=tuple(sorted((first, second) for first, second in conditions.get("same", ()))),
        values=conditions.get("values"),
    )


def parse_value(text: str) -> Any:
    return _Reader({}).value(syntax_of(text))


def require_short(number: int) -> int:
    if number.bit_length() > _MAX_BITS:
        raise BadInput(f"a number may have {_MAX_BITS} bits at most")
    return number


@lru_cache(maxsize=16)  # a TOML sweep reads one call many times
def syntax_of(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise BadInput(f"a call may have {MAX_LENGTH:,} characters at most")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        column = f" at column {error.offset}" if isinstance(error, SyntaxError) and error.offset else ""
        raise BadInput(f"{getattr(error, 'msg', error)}{column} of {text.strip()[:200]!r}") from None
    except (RecursionError, MemoryError):
        raise BadInput("the call is nested too deeply") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if isinstance(node, ast.Constant) and isinstance(node.value, int):
                require_short(node.value)
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise BadInput(f"the call is nested more than {MAX_DEPTH} deep")


def _dotted(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(name):
            return [name]
        case ast.Attribute(owner, name) if start := _dotted(owner):
            return [*start, name]
    return []


class _Reader:
    """Turns the syntax of a call into specs and literals."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables

    def call(self, node: ast.expr) -> Call:
        match node:
            case ast.Call(function, args, keywords) if len(op := _dotted(function)) > 1:
                return Call(".".join(op), tuple(map(self.value, args)), self.keywords(keywords))
        raise BadInput("expected a call of a set in a module, such as cubeops.matmul(f32[8, 64], f32[64, 32])")

    def keywords(self, keywords: list[ast.keyword]) -> dict[str, Any]:
        names = [keyword.arg for keyword in keywords]
        if None in names or len(set(names)) < len(names):
            raise BadInput("keywords must be written out, each once")
        return {str(keyword.arg): self.value(keyword.value) for keyword in keywords}

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | str() as constant):
                return constant
            case ast.Name(name):
                return self._named(name)
            case ast.List(items):
                return list(map(self.value, items))
            case ast.Tuple(items):
                return tuple(map(self.value, items))
            case ast.Dict(keys, items):
                return {_literal(key, hashable=True): self.value(item) for key, item in zip(keys, items, strict=True)}
            case ast.UnaryOp(ast.USub(), ast.Name(name)) if type(number := self._named(name)) in (int, float):
                return -number
            case ast.BinOp(left, operation, right) if type(operation) in _ARITHMETIC:
                a, b = self.value(left), self.value(right)
                if type(a) is type(b) is int and (b or not isinstance(operation, ast.FloorDiv)):
                    return require_short(_ARITHMETIC[type(operation)](a, b))
            case ast.Subscript(dtype, sizes):
                return self._dense(dtype, sizes)
            case ast.Attribute(array, "T"):
                return self._array(array).transposed()
            case ast.Call(ast.Attribute(array, "strides"), strides, []):
                return self._strided(self._array(array), self._integers(strides, "a stride"))
            case ast.Call(ast.Name("object"), [ast.Constant(str() as class_name)], []):
                return ObjectSpec(class_name)
            case ast.Call(ast.Name() as dtype, numbers, []) if isinstance(self.value(dtype), DTypeSpec):
                return _scalar(self._dtype(dtype), list(map(self.value, numbers)))
        return _literal(node)

    def _named(self, name: str) -> Any:
        if name in self._variables:
            return self._variables[name]
        if (known := _DTYPES.get(name.lower(), _NUMBERS.get(name))) is None:
            others = [*self._variables, *_DTYPES, "None", "True", "False"]
            raise BadInput(f"{name} is not a data type or a variable, and text needs quotes{nearest(name, others)}")
        return known

    def _dtype(self, node: ast.expr) -> str:
        dtype = self.value(node)
        if not isinstance(dtype, DTypeSpec):
            raise BadInput(f"{dtype!r} is not a data type{nearest(str(dtype), _DTYPES)}")
        return dtype.name

    def _dense(self, dtype: ast.expr, sizes: ast.expr) -> ArraySpec:
        shape = self._integers(sizes.elts if isinstance(sizes, ast.Tuple) else [sizes], "a size")
        if any(size < 0 for size in shape):
            raise BadInput(f"a size cannot be negative, as in {list(shape)}")
        if len(shape) > MAX_RANK:
            raise BadInput(f"an array may have {MAX_RANK} axes, not {len(shape)}")
        return ArraySpec.dense(self._dtype(dtype), shape)

    def _strided(self, array: ArraySpec, strides: tuple[int, ...]) -> ArraySpec:
        if len(strides) != len(array.shape):
            raise BadInput(f"{array} needs {len(array.shape)} strides, not {len(strides)}")
        return ArraySpec(array.dtype, array.shape, strides)

    def _array(self, node: ast.expr) -> ArraySpec:
        if not isinstance(array := self.value(node), ArraySpec):
            raise BadInput(f".T and .strides apply to an array, not to {array!r}")
        return array

    def _integers(self, nodes: list[ast.expr], what: str) -> tuple[int, ...]:
        """A variable may stand for several."""
        values = map(self.value, nodes)
        numbers = tuple(n for value in values for n in (value if isinstance(value, (list, tuple)) else [value]))
        for number in numbers:
            if type(number) is not int:
                raise BadInput(f"{what} must be a whole number, not {number!r}")
            if abs(number) >= 2**63:
                raise BadInput(f"{what} must be under 2**63")
        return numbers


def _scalar(dtype: str, numbers: list) -> ScalarSpec:
    if len(numbers) != 1 or type(number := numbers[0]) not in (bool, int, float, complex):
        raise BadInput(f"a scalar is written as {dtype}(1), and an array as {dtype}[8, 64]")
    if (held := numpy_dtype(dtype)).kind in "iu":
        fits = isinstance(number, int) and np.iinfo(held).min <= number <= np.iinfo(held).max
    else:
        fits = held.kind == "c" or not isinstance(number, complex)
    if not fits:
        raise BadInput(f"{dtype} cannot hold {number}")
    return ScalarSpec(dtype, number)


def _literal(node: ast.expr | None, hashable: bool = False) -> Any:
    try:
        value = ast.literal_eval(node or "**")
        hash(frozenset(value) if isinstance(value, set) and not hashable else value)
        if isinstance(value, (complex, set)) or hashable:
            ast.literal_eval(text_of(value))  # with inf in it, it could not be written out again
    except (ValueError, TypeError, SyntaxError, OverflowError):
        found = ast.unparse(node)[:200] if node else "**"
        raise BadInput(f"{found} is not a literal, a data type, or an array such as f32[8, 64].T") from None
    return value
