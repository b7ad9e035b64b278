"""Keeps track of a plane's active units by a vote at each branch that may split them.

CUDA's own __activemask only tells which units happen to run together, so a sum could come out in parts.
"""

import math
from typing import Any

from cubejit.divergence.analysis import Divergence, has_plane_operation
from cubejit.frontend.joins import branch
from cubejit.ir.builder import Builder
from cubejit.ir.nodes import Block, If, Jump, Label, Loop, Value, blocks_of
from cubejit.ir.types import bool_, u32
from cubejit.ops.casts import select
from cubejit.ops.exchanges import WHOLE, ballot
from cubejit.ops.topology import PLANE_POS
from cubejit.target import PLANE_DIM


def track_active_units(kernel: Builder, active: Value) -> None:
    """`active` is the variable that the kernel's plane operations read."""
    goal, rest = kernel.variable(u32), Block(kernel.body)
    rest.statements, kernel.body.statements = kernel.body.statements, []
    planes, left_over = divmod(math.prod(kernel.units), PLANE_DIM)
    kernel.computed.clear()
    kernel.assign(active, select(left_over and planes == PLANE_POS, u32((1 << left_over) - 1), u32(WHOLE)))
    kernel.assign(goal, u32(0))
    kernel.body.statements.append(rest)
    _replace_jumps(kernel, rest, goal, [])
    _vote_at_branches(kernel, rest, active, Divergence(kernel))


def _replace_jumps(kernel: Builder, block: Block, goal: Value, labels: list[Label]) -> set[Label]:
    """A unit notes its `goal` and skips statements until it is there, so that it still votes on its way.

    Only the end of a loop's body jumps afterwards. Returns the labels for which units may leave this block.
    """

    def code(label: Label) -> Value:
        if label not in labels:
            labels.append(label)
        return u32(1 + labels.index(label))

    def branch_on_goal(parent: Block) -> If:
        with kernel.inside(parent):
            return branch(~bool_(kernel.copy(goal)))

    statements, block.statements = block.statements, []
    pending, into = set[Label](), block
    for statement in statements:
        if isinstance(statement, Label):
            pending, into = pending - {statement}, block
            with kernel.inside(block):
                kernel.assign(goal, select((now := kernel.copy(goal)) == code(statement), u32(0), now))
            continue
        if pending and into is block:
            into = branch_on_goal(block).then
        if isinstance(statement, Jump):
            with kernel.inside(into):
                kernel.assign(goal, code(statement.label))
            leaving = {statement.label}
        else:
            into.statements.append(statement)
            leaving = {label for inner in blocks_of(statement) for label in _replace_jumps(kernel, inner, goal, labels)}
        if isinstance(statement, Loop):
            into.statements.append(after := kernel.label())
            branch_on_goal(statement.body).otherwise.statements.append(Jump(after))
        if leaving:
            pending, into = pending | leaving, block
    return pending


def _vote_at_branches(kernel: Builder, block: Block, active: Value, divergence: Divergence) -> None:
    def vote(condition: Value) -> Any:
        kernel.computed.clear()  # it holds what later statements compute
        return ballot(kernel.copy(active), condition)

    statements, block.statements = block.statements, []
    outer = None  # the active units before the last branch or loop, which come together again after it
    with kernel.inside(block):
        for statement in statements:
            if has_plane_operation(*blocks_of(statement)):
                for inner in blocks_of(statement):
                    _vote_at_branches(kernel, inner, active, divergence)
                match statement:
                    case If(condition) if divergence.varies(condition):
                        outer, taken = kernel.copy(active), vote(condition)
                        kernel.assign(active, select(condition, taken, outer ^ taken))
                    case Loop(body) if isinstance(end := body.statements[-1], If) and divergence.varies(end.condition):
                        outer = kernel.copy(active)
                        with kernel.inside(body):
                            body.statements.pop()
                            kernel.assign(active, vote(end.condition))
                            body.statements.append(end)
            block.statements.append(statement)
            if outer is not None and not isinstance(statement, Loop):  # a loop is left by the label after it
                kernel.assign(active, outer)
                outer = None
