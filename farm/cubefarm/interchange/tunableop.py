"""Reads PyTorch's TunableOp files, tuned or untuned, as calls of cubeops.matmul."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call
from cubefarm.errors import BadInput, at, nearest
from cubefarm.util.files import read_text

_KINDS = {"gemm": False, "gemmandbias": False, "gemmstridedbatched": True}  # whether it has a batch
_DTYPES = {"half": "f16", "bfloat16": "bf16", "float": "f32", "tf32": "f32", "double": "f64"}
_OTHER_DTYPES = re.compile(r"c10::complex<\w+>|float[48]_\w+|unknown", re.IGNORECASE)
_OPERATOR = re.compile(r"(?P<kind>\w+?)TunableOp_(?P<dtype>.+)_(?P<layout>[nt]{2})", re.IGNORECASE)
_SIZE = "[0-9]{1,18}"
_SIGNATURE = re.compile(
    rf"(?P<layout>[nt]{{2}})_(?P<n>{_SIZE})_(?P<m>{_SIZE})_(?P<k>{_SIZE})(_B_(?P<batch>{_SIZE}))?(_ld(_{_SIZE}){{3}})?",
    re.IGNORECASE,
)
_EXAMPLE = "GemmTunableOp_Half_TN,tn_1024_292_512_ld_512_512_1024"


class NoCounterpart(NamedTuple):
    reason: str


def read_rows(path: Path) -> Iterator[Call | NoCounterpart]:
    """What each operator's row stands for."""
    text, has_rows, has_validators = read_text(path), False, False
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # No field holds a separator or a space, so however a spreadsheet saved the row, these are its fields.
        fields = re.findall(r"""[^\s,;|"'\ufeff]+""", line)
        operators = [place for place, field in enumerate(fields) if "tunableop_" in field.lower() and "." not in field]
        if not fields or fields[0].startswith("#"):
            continue
        with at(f"{path}:{number}"):
            if len(operators) > 1:
                raise BadInput("two rows share this line: give each its own")
            if operators:
                operator, signature, *rest = [*fields[operators[0] :], ""]
                if number == len(lines) and not rest[1:] and "_ld_" in text and "_ld_" not in signature.lower():
                    raise BadInput("the file ends in the middle of this row: copy it again, or delete the row")
                yield _counterpart(operator, signature)
                has_rows = True
            elif "validator" in map(str.lower, fields):
                has_validators = True
            elif has_rows or any(map(_SIGNATURE.fullmatch, fields)):  # else a title or a header
                raise BadInput(f"expected a row such as {_EXAMPLE}, not {line.strip()[:80]!r}")
    if not (has_rows or has_validators):
        raise BadInput(f"{path}:1: this is not a PyTorch TunableOp file, whose rows are like {_EXAMPLE}")


def _counterpart(operator_text: str, signature_text: str) -> Call | NoCounterpart:
    if not (operator := _OPERATOR.fullmatch(operator_text)):
        raise BadInput(f"expected an operator such as GemmTunableOp_Half_TN, not {operator_text[:80]!r}")
    kind, dtype, layout = map(str.lower, operator.groups())
    if kind == "scaledgemm":
        return NoCounterpart("cubeops has no scaled (fp8 or fp4) matmul")
    if kind not in _KINDS:
        return NoCounterpart(f"cubeops has nothing like {operator['kind']}TunableOp")
    if _OTHER_DTYPES.fullmatch(dtype):
        return NoCounterpart(f"cubeops.matmul does not take {operator['dtype']}")
    if dtype not in _DTYPES:
        known = ["Half", "BFloat16", *list(_DTYPES)[2:]]
        raise BadInput(f"{operator['dtype']} is not one of TunableOp's data types{nearest(dtype, known)}")
    sizes = _SIGNATURE.fullmatch(signature_text)
    if not sizes or sizes["layout"].lower() != layout or bool(sizes["batch"]) != _KINDS[kind]:
        expected = f"{layout}_N_M_K{'_B_BATCH' if _KINDS[kind] else ''}_ld_LDB_LDA_LDC"
        raise BadInput(f"{operator_text} must be followed by sizes as in {expected}, not {signature_text[:80]!r}")
    *batch, m, n, k = (int(size) for size in sizes.group("batch", "m", "n", "k") if size)
    if 0 in (*batch, m, n, k):
        return NoCounterpart("an empty matmul has nothing to tune")
    # The row is a column-major BLAS call, so its first letter describes the right operand.
    a = _operand(_DTYPES[dtype], (*batch, m, k), transposed=layout[1] == "t")
    b = _operand(_DTYPES[dtype], (*batch, k, n), transposed=layout[0] == "t")
    return Call("cubeops.matmul", (a, b), {})


def _operand(dtype: str, shape: tuple[int, ...], transposed: bool) -> ArraySpec:
    return ArraySpec.dense(dtype, shape).dense_and_transposed()[transposed].normalised()
