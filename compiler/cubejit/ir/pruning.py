"""Drops the pure operations whose results nothing uses."""

from cubejit.ir.builder import Builder
from cubejit.ir.nodes import Address, Assign, Block, If, Loop, Operation, Statement


def prune(kernel: Builder) -> None:
    used = set[str]()
    _prune(kernel.body, used)
    kernel.variables = [variable for variable in kernel.variables if variable.name in used]


def _prune(block: Block, used: set[str]) -> None:
    """One pass from the end will do: only an assignment, which stays, carries a value backwards."""
    block.statements = [statement for statement in reversed(block.statements) if _stays(statement, used)][::-1]


def _stays(statement: Statement, used: set[str]) -> bool:
    match statement:
        case Operation(op, operands, result, fields):
            if op.is_pure and result is not None and result.name not in used:
                return False
            used.update((each.offset if isinstance(each, Address) else each).name for each in operands)
            if result is not None:
                used.add(result.name)
            if model := fields.get("model"):
                _prune(model, used)
        case Assign(target, source):
            used.update((target.name, source.name))
        case If(condition, then, otherwise):
            used.add(condition.name)
            _prune(otherwise, used)
            _prune(then, used)
        case Loop(body) | (Block() as body):
            _prune(body, used)
    return True
