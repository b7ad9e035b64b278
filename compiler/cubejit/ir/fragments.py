"""Finds the lines that only pass from one PTX statement to the next, and gives those that take turns one name."""

from collections import defaultdict

from cubejit.ir.builder import Builder
from cubejit.ir.nodes import Assign, Block, If, Jump, Label, Loop, Operation, Value


def find_fragments(kernel: Builder) -> None:
    made, used_in_cpp, assignments = dict[str, Value](), set[str](), list[Assign]()
    for statement in kernel.body.walk():
        if isinstance(statement, Assign):
            assignments.append(statement)
        elif isinstance(statement, Operation):
            if not statement.op.is_volatile_ptx:
                used_in_cpp.update(operand.name for operand in statement.operands)
            elif (line := statement.result) is not None and line.type.bits <= 32 and line.type.bytes in (8, 16):
                made[line.name] = line
    lines = {name: line for name, line in made.items() if name not in used_in_cpp}
    while more := {to.name: to for to, source in assignments if source.name in lines and to.name not in lines}:
        lines |= more
    _merge(kernel, lines, [(to.name, source.name) for to, source in assignments if source.name in lines])
    kernel.fragments = {line.name: line for line in lines.values()}
    kernel.variables = list({variable.name: variable for variable in kernel.variables}.values())


def _merge(kernel: Builder, lines: dict[str, Value], moves: list[tuple[str, str]]) -> None:
    """ptxas would leave some of these moves in a loop."""
    lifetimes, groups = _Lifetimes(lines), {name: {name} for name in lines}
    if moves:
        lifetimes.live_before(kernel.body, set())
    for target, source in moves:
        both = groups[target] | groups[source]
        if all(both.isdisjoint(lifetimes.overwrites[name]) for name in both):
            groups |= dict.fromkeys(both, both)
    # Several objects may stand for one line.
    named = [*lines.values(), *(operand for each in kernel.body.operations() for operand in each.operands)]
    named += [each.source for each in kernel.body.walk() if isinstance(each, Assign)]
    for line in named:
        if line.name in groups:
            line.name = min(groups[line.name])


class _Lifetimes:
    def __init__(self, lines: dict[str, Value]) -> None:
        self._lines, self._at_labels = lines, dict[Label, set[str]]()
        self.overwrites = defaultdict[str, set[str]](set)  # the others that are still needed where each is written

    def live_before(self, block: Block, live: set[str]) -> set[str]:
        for statement in reversed(block.statements):
            match statement:
                case Operation(op, operands, result):
                    read = {each.name for each in operands if each.name in self._lines}
                    writes_early = (op.ptx or "").count(";") > 1  # it may, before it has read all its operands
                    live = self._written(result, live | read if writes_early else live) | read
                case Assign(target, source) if target.name in self._lines:
                    live = self._written(target, live - {source.name}) | {source.name}
                case If(_, then, otherwise):
                    live = self.live_before(then, live) | self.live_before(otherwise, live)
                case Block():
                    live = self.live_before(statement, live)
                case Loop(body):
                    at_end, live = set[str](), self.live_before(body, set())
                    while live != at_end:
                        at_end, live = live, self.live_before(body, live)
                case Label():
                    self._at_labels[statement] = live
                case Jump(label):
                    live = self._at_labels[label]
        return live

    def _written(self, value: Value | None, live: set[str]) -> set[str]:
        if value is not None and value.name in self._lines:
            live = live - {value.name}
            self.overwrites[value.name] |= live
        return live
