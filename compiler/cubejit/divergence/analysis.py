"""Which values may differ within a plane, and whether a plane operation may run in only some of its units."""

import math
from enum import IntEnum

from cubejit.ir.builder import Builder
from cubejit.ir.nodes import Assign, Block, Constant, If, Jump, Label, Loop, Operation, Value
from cubejit.ops.exchanges import ACTIVE_UNITS
from cubejit.target import PLANE_DIM


class Spread(IntEnum):
    ALIGNED = 0  # the same in each unit, and a multiple of PLANE_DIM
    UNIFORM = 1
    LOW_BITS = 2  # it differs only below PLANE_DIM
    ANY = 3


class Divergence:
    """Finds how far each value of a traced kernel may differ among the units of a plane."""

    def __init__(self, kernel: Builder) -> None:
        self._kernel, self._spreads = kernel, _spreads_of_positions(*kernel.units)
        self._awaited = set[str]()  # the labels to which only some units have jumped
        self.splits_an_operation = False
        if has_plane_operation(kernel.body):
            self.splits_an_operation = math.prod(kernel.units) % PLANE_DIM > 0
            self._walk(kernel.body, False)

    def varies(self, value: Value) -> bool:
        return self._spread(value) > Spread.UNIFORM

    def _walk(self, block: Block, is_divergent: bool) -> None:
        for statement in block.statements:
            is_split = is_divergent or bool(self._awaited)
            match statement:
                case Operation(op, _, result) if result is not None:
                    self.splits_an_operation |= is_split and op is ACTIVE_UNITS
                    self._spreads[result.name] = self._spread_of_result(statement, result)
                case Assign(target, source) if is_split or self.varies(source):
                    self._spreads[target.name] = Spread.ANY
                case If(condition, then, otherwise):
                    self._walk(then, is_split or self.varies(condition))
                    self._walk(otherwise, is_split or self.varies(condition))
                case Block():
                    self._walk(statement, is_split)
                case Loop(body):
                    known = None
                    while known != (self._spreads, self._awaited):
                        known = dict(self._spreads), set(self._awaited)
                        self._walk(body, is_split)
                case Jump(label) if is_split:
                    self._awaited.add(label.name)
                case Label(name):
                    self._awaited.discard(name)

    def _spread(self, value: Value) -> Spread:
        if isinstance(value, Constant) and value.number % PLANE_DIM == 0:
            return Spread.ALIGNED
        return self._spreads.get(value.name, Spread.UNIFORM)

    def _spread_of_result(self, operation: Operation, result: Value) -> Spread:
        op, operands, _, fields, _ = operation
        if result.name in self._kernel.uniform:
            return Spread.UNIFORM
        if not op.is_uniform or any(local.name in fields.get("array", "") for local in self._kernel.locals):
            return Spread.ANY
        spreads = list(map(self._spread, operands))
        if all(each.type.is_integer and each.type.width == 1 for each in operands):
            last = operands[-1].number if isinstance(operands[-1], Constant) else 0
            match op.name, *spreads:
                case "cast", _ if result.type.is_integer:
                    return spreads[0]
                case "+", Spread.ALIGNED, Spread.LOW_BITS:
                    return Spread.LOW_BITS
                case ("+", Spread.LOW_BITS, Spread.ALIGNED) | ("&", Spread.LOW_BITS, Spread.UNIFORM):
                    return Spread.LOW_BITS
                case "*", _, _ if sorted(spreads) <= [Spread.ALIGNED, Spread.UNIFORM]:
                    return Spread.ALIGNED
                case "<" | ">=" | "//", Spread.LOW_BITS, Spread.ALIGNED if last > 0:
                    return Spread.UNIFORM
                case ">>", Spread.LOW_BITS, _ if last >= math.log2(PLANE_DIM):
                    return Spread.UNIFORM
        return Spread.UNIFORM if max(spreads) <= Spread.UNIFORM else Spread.ANY


def has_plane_operation(*blocks: Block) -> bool:
    return any(each.op is ACTIVE_UNITS for block in blocks for each in block.operations())


def _spreads_of_positions(x: int, y: int, z: int) -> dict[str, Spread]:
    spreads = {"UNIT_POS": Spread.LOW_BITS, "UNIT_POS_PLANE": Spread.LOW_BITS}
    spreads["ABSOLUTE_POS"] = Spread.ANY if x % PLANE_DIM else Spread.LOW_BITS
    for prefix in "UNIT", "ABSOLUTE":
        spreads[f"{prefix}_POS_X"] = spreads["ABSOLUTE_POS"]
        spreads[f"{prefix}_POS_Y"] = Spread.ANY if y > 1 and x % PLANE_DIM else Spread.UNIFORM
        spreads[f"{prefix}_POS_Z"] = Spread.ANY if z > 1 and x * y % PLANE_DIM else Spread.UNIFORM
    return spreads
