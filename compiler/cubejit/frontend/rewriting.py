"""Turns the syntax that Python cannot overload into calls, which frontend/builtins.py serves."""

import ast
from enum import Enum, auto
from typing import Any


class Role(Enum):
    """What is done with an expression's result."""

    VALUE = auto()
    CONDITION = auto()  # only its truth counts
    LOOP = auto()  # a `for` statement runs over it
    MESSAGE = auto()  # of an error, which may describe a run-time value


def rewritten(node: Any, role: Role) -> Any:
    if role is Role.MESSAGE:
        return node
    if role is Role.VALUE:
        return _Rewriter().visit(node)
    return _Rewriter().condition(node) if role is Role.CONDITION else _Rewriter().looped(node)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _lambda(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []), body)


_TESTS = {ast.In: "__in__", ast.NotIn: "__in__", ast.Is: "__is__", ast.IsNot: "__is__"}


class _Rewriter(ast.NodeTransformer):
    """Rewrites `and`, `or`, `not`, `in`, `is`, `x if c else y`, `a < b < c`, and what each call calls."""

    def visit(self, node: ast.AST) -> Any:
        return ast.copy_location(super().visit(node), node)

    def condition(self, node: ast.expr) -> ast.expr:
        """Here `and` and `or` need not give an operand, so their operands need no common type."""
        if not isinstance(node, ast.BoolOp):
            return self.visit(node)
        operands = [_call("__truth__", self.condition(each)) for each in node.values]
        return ast.copy_location(_chained(node.op, operands), node)

    def looped(self, node: ast.expr) -> ast.expr:
        """Here a call of `range` makes a run-time loop, whatever its bounds."""
        if isinstance(node, ast.IfExp):
            arms = _lambda(self.looped(node.body)), _lambda(self.looped(node.orelse))
            return ast.copy_location(_call("__if__", self.condition(node.test), *arms), node)
        return self.visit_Call(node, "__looped__") if isinstance(node, ast.Call) else self.visit(node)

    def visit_Call(self, node: ast.Call, choose: str = "__callee__") -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "print":
            node.args = [_pieces(each) if isinstance(each, ast.JoinedStr) else each for each in node.args]
        self.generic_visit(node)
        node.func = _call(choose, node.func)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _call("__formatted__", node.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return ast.Expr(self.condition(node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:
            return ast.Pass()
        return ast.Assign([self.visit(node.target)], _call("__annotated__", node.annotation, self.visit(node.value)))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _chained(node.op, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("__not__", self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = _lambda(self.visit(node.body)), _lambda(self.visit(node.orelse))
        return _call("__if__", self.condition(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        return _compared(self.visit(node.left), node.ops, list(map(self.visit, node.comparators)))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        raise SyntaxError("kernels do not support :=; assign the name in a statement of its own")


def _chained(op: ast.boolop, operands: list[ast.expr]) -> ast.expr:
    *others, result = operands
    for other in reversed(others):
        result = _call("__and__" if isinstance(op, ast.And) else "__or__", other, _lambda(result))
    return result


def _compared(left: ast.expr, ops: list[ast.cmpop], rights: list[ast.expr]) -> ast.expr:
    if len(ops) > 1:
        first, middle = ast.Name("__left__", ast.Load()), ast.Name("__middle__", ast.Load())
        links = [_compared(first, ops[:1], [middle]), _compared(middle, ops[1:], rights[1:])]
        return ast.Call(_lambda(_chained(ast.And(), links), first.id, middle.id), [left, rights[0]], [])
    if type(ops[0]) not in _TESTS:
        return ast.Compare(left, ops, rights)
    test = _call(_TESTS[type(ops[0])], left, rights[0])
    return _call("__not__", test) if isinstance(ops[0], (ast.NotIn, ast.IsNot)) else test


def _pieces(text: ast.JoinedStr) -> ast.expr:
    """An f-string for `print`, which formats its run-time values when the kernel has run."""
    pieces: list[ast.expr] = []
    for part in text.values:
        if isinstance(part, ast.FormattedValue):
            piece = [part.value, ast.Constant(part.conversion), part.format_spec or ast.Constant("")]
        else:
            piece = [part, ast.Constant(-1), ast.Constant("")]
        pieces.append(ast.Tuple(piece, ast.Load()))
    return ast.copy_location(_call("__text__", *pieces), text)
