"""A kernel after code generation: its program, and what a launcher must know of it."""

from typing import NamedTuple

from cubejit.ir.types import Type
from cubejit.program import Program


class TensorUse(NamedTuple):
    name: str  # of the parameter
    type: Type
    is_written: bool
    layout_is_read: bool
    alignment: int


class Specialization(NamedTuple):
    name: str
    program: Program
    units: tuple[int, int, int]
    shared_bytes: int
    tensors: tuple[TensorUse, ...]
