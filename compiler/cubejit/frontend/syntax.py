"""A kernel function's statements, with their expressions compiled for the interpreter."""

import ast
import inspect
import linecache
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from types import CodeType
from typing import Any

from cubejit.errors import CompileError

ITEM = "__item__"  # the name from which a `for` statement's target is assigned


class Definition:
    def __init__(self, function: Callable) -> None:
        code = function.__code__
        self.name, self.path, self.signature = code.co_name, code.co_filename, inspect.signature(function)
        self._lines = linecache.getlines(self.path, function.__globals__)
        self.body = _definition_at("".join(self._lines), code).body
        self.local_names = {*code.co_varnames, *code.co_cellvars}
        self._compiled: dict[ast.AST, CodeType] = {}

    def code(self, node: ast.expr | ast.stmt) -> CodeType:
        """Evaluates an expression, runs a simple statement, or assigns ITEM to a target."""
        if node not in self._compiled:
            self._compiled[node] = self._compile(node)
        return self._compiled[node]

    def place(self, line: int) -> str:
        return f"{self.path}:{line}: in {self.name}\n    {self._lines[line - 1].strip()}"

    def _compile(self, node: ast.expr | ast.stmt) -> CodeType:
        if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store):
            node = ast.copy_location(ast.Assign([node], ast.Name(ITEM, ast.Load())), node)
        elif isinstance(node, ast.AnnAssign) and node.value:
            typed = _call("__annotated__", node.annotation, node.value)
            node = ast.copy_location(ast.Assign([node.target], typed), node)
        node = _Logic().visit(node)
        tree: Any = ast.Expression(node) if isinstance(node, ast.expr) else ast.Module([node], [])
        return compile(ast.fix_missing_locations(tree), self.path, "eval" if isinstance(node, ast.expr) else "exec")


definition_of = lru_cache(maxsize=1024)(Definition)


@cache
def assigned_names(statement: ast.AST) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names that a statement binds, and those whose items it assigns."""
    bound, changed = set[str](), set[str]()
    for node in _walk(statement):
        if isinstance(node, (ast.Name, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            root: ast.expr = node
            while isinstance(root, ast.Subscript):
                root = root.value
            if isinstance(root, ast.Name):
                (bound if root is node else changed).add(root.id)
    return tuple(sorted(bound)), tuple(sorted(changed))


@cache
def has_early_exit(loop: ast.stmt) -> bool:
    return any(isinstance(node, (ast.Break, ast.Continue)) for node in _walk(loop))


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    """Statements and their targets, but no other expressions: names bound in those are their own."""
    yield node
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) or isinstance(getattr(child, "ctx", None), ast.Store):
            yield from _walk(child)


@lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    found = (node for node in _walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {(node.name, min([node.lineno] + [each.lineno for each in node.decorator_list])): node for node in found}


def _definition_at(source: str, code: CodeType) -> ast.FunctionDef:
    if node := _definitions(source).get((code.co_name, code.co_firstlineno)):
        return node
    raise CompileError(
        f"{code.co_filename}:{code.co_firstlineno}: the source of {code.co_name} was not found. "
        "A kernel must be a `def` in a file or a notebook, not edited since it was imported"
    )


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _lambda(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, []), body)


class _Logic(ast.NodeTransformer):
    """Python cannot overload `and`, `or`, `not`, `x if c else y` or `a < b < c`: these become calls."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *others, result = map(self.visit, node.values)
        for other in reversed(others):
            result = _call("__and__" if isinstance(node.op, ast.And) else "__or__", other, _lambda(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _call("__not__", self.visit(node.operand)) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("__if__", self.visit(node.test), _lambda(self.visit(node.body)), _lambda(self.visit(node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        left, middle = ast.Name("__left__", ast.Load()), ast.Name("__middle__", ast.Load())
        links: list[ast.expr] = [
            ast.Compare(left, node.ops[:1], [middle]),
            ast.Compare(middle, node.ops[1:], node.comparators[1:]),
        ]
        chain = _lambda(ast.BoolOp(ast.And(), links), left.id, middle.id)
        return self.generic_visit(ast.Call(chain, [node.left, node.comparators[0]], []))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        raise SyntaxError("kernels do not support :=")
