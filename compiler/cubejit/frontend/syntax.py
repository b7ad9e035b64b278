"""A kernel function's statements, with their expressions compiled for the interpreter."""

import ast
import inspect
import linecache
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from types import CodeType
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend.rewriting import Role, rewritten

ITEM = "__item__"  # the name from which a `for` statement's target is assigned
_REMEDIES: dict[type, tuple[str, str]] = {
    ast.FunctionDef: ("an inner `def`", "use a lambda, or a @cubejit.function outside the kernel"),
    ast.Delete: ("`del`", "leave it out, or call the list's .pop()"),
    ast.Global: ("`global`", "write results to a tensor"),
    ast.Nonlocal: ("`nonlocal`", "return the new value"),
    ast.Match: ("`match`", "use `if` and `elif`"),
    ast.Try: ("`try`", "test the condition with `if`"),
}


class Definition:
    """One function's source."""

    def __init__(self, function: Callable) -> None:
        code = function.__code__
        self.name, self.path, self.signature = code.co_name, code.co_filename, inspect.signature(function)
        self.lines = linecache.getlines(self.path, function.__globals__)
        self.node = _definition_at("".join(self.lines), code)
        self.local_names = {*code.co_varnames, *code.co_cellvars}

    def place(self, line: int) -> str:
        return f"{self.path}:{line}: in {self.name}\n    {self.lines[line - 1].strip()}"


definition_of = lru_cache(maxsize=1024)(Definition)


@cache
def code_of(node: ast.expr | ast.stmt, path: str, role: Role) -> CodeType:
    """Evaluates an expression, runs a simple statement, or assigns ITEM to a target. It rewrites the node in place."""
    if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store):
        node = ast.copy_location(ast.Assign([node], ast.Name(ITEM, ast.Load())), node)
    node = rewritten(node, role)
    tree: Any = ast.Expression(node) if isinstance(node, ast.expr) else ast.Module([node], [])
    return compile(ast.fix_missing_locations(tree), path, "eval" if isinstance(node, ast.expr) else "exec")


@cache
def mentioned_names(node: ast.AST) -> tuple[str, ...]:
    return tuple(sorted({each.id for each in ast.walk(node) if isinstance(each, ast.Name)}))


@cache
def returns_early(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Return) and node is not function.body[-1] for node in _walk(function))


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


def refusal(statement: ast.stmt) -> str:
    """Why a statement that the interpreter does not know is an error, and what to write in its place."""
    if isinstance(statement, (ast.For, ast.While)):
        return "kernels do not support `else` on a loop; set a flag before the `break`, and test it"
    what, remedy = _REMEDIES.get(type(statement), ("this statement", "move it out of the kernel"))
    return f"kernels do not support {what}; {remedy}"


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
def _definitions(source: str, path: str) -> dict[tuple[str, int], ast.FunctionDef]:
    found = (node for node in _walk(ast.parse(source, path)) if isinstance(node, ast.FunctionDef))
    return {(node.name, min([node.lineno] + [each.lineno for each in node.decorator_list])): node for node in found}


def _definition_at(source: str, code: CodeType) -> ast.FunctionDef:
    if node := _definitions(source, code.co_filename).get((code.co_name, code.co_firstlineno)):
        return node
    raise CompileError(
        f"{code.co_filename}:{code.co_firstlineno}: the source of {code.co_name} was not found. "
        "A kernel must be a `def` in a file or a notebook, not edited since it was imported"
    )
