"""Python source in a form that comments, formatting and the Python version do not change."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}
_MUTATORS = {"append", "appendleft", "add", "extend", "insert", "update", "setdefault", "pop", "clear", "remove"}


def normalised(node: Any) -> str:
    if isinstance(node, list):
        return ",".join(filter(None, map(normalised, node)))
    if not isinstance(node, ast.AST):
        return "" if node is None else ascii(node)
    if _is_remark(node):
        return ""
    if isinstance(node, ast.JoinedStr):  # versions differ in the empty pieces that they keep
        return f"f({normalised([part for part in node.values if getattr(part, 'value', None) != ''])})"
    fields = ((name, normalised(value)) for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS)
    return f"{type(node).__name__}({';'.join(f'{name}={text}' for name, text in fields if text)})"


def dotted_names(node: ast.AST) -> Iterator[tuple[str, ...]]:
    """Each name that the node reads, with the attributes that follow it."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield (node.id, *attributes)
    for child in ast.iter_child_nodes(node):
        yield from dotted_names(child)


def _is_remark(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _registers_tunable(decorator: ast.expr) -> bool:
    return getattr(getattr(decorator, "func", decorator), "attr", None) == "tunable"


def _changed_names(node: ast.AST) -> Iterator[str]:
    """The variables that code assigns or changes in place."""
    for inner in ast.walk(node):
        match inner:
            case ast.Global(names) | ast.Nonlocal(names):
                yield from names
            case (
                ast.Subscript(target, ctx=ast.Store() | ast.Del())
                | ast.Attribute(target, ctx=ast.Store())
                | ast.Call(ast.Attribute(target))
            ) if not isinstance(inner, ast.Call) or getattr(inner.func, "attr", "") in _MUTATORS:
                while isinstance(target, (ast.Subscript, ast.Attribute)):
                    target = target.value
                if isinstance(target, ast.Name):
                    yield target.id


class Module:
    """One source file."""

    def __init__(self, text: str) -> None:
        self.tree = ast.parse(text)
        self._functions: dict[tuple[int, str], list] = defaultdict(list)
        self.classes: dict[str, list[ast.ClassDef]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ClassDef):
                self.classes[node.name].append(node)
            elif isinstance(node, _FUNCTIONS):
                first = (getattr(node, "decorator_list", None) or [node])[0]
                self._functions[first.lineno, getattr(node, "name", "<lambda>")].append(node)
                if not isinstance(node, ast.Lambda):  # a wider space leaves what was measured in it valid
                    node.decorator_list = [d for d in node.decorator_list if not _registers_tunable(d)]

    def function(self, code: CodeType) -> ast.FunctionDef | ast.Lambda | None:
        candidates = self._functions.get((code.co_firstlineno, code.co_name), [])
        if len(candidates) > 1:  # lambdas on one line
            ends = {(line, column) for _, line, _, column in code.co_positions()}
            candidates = [node for node in candidates if (node.body.end_lineno, node.body.end_col_offset) in ends] or [
                node for node in candidates if any((n.end_lineno, n.end_col_offset) in ends for n in _expressions(node))
            ]
        return candidates[0] if candidates else None

    @cached_property
    def changers(self) -> dict[str, set[str]]:
        """Each variable whose value depends on what has run so far, with the functions that change it."""
        found = defaultdict(set)
        for (_, function), nodes in self._functions.items():
            for name in set().union(*map(_free_changes, nodes)):
                found[name].add(function)
        return dict(found)

    def definition(self, name: str) -> list[ast.stmt]:
        """The top-level statements that give a global its first value, themselves or through a function."""
        changers = {f"{function}()" for function in self.changers.get(name, ())}
        found = [statement for statement, effects in self._effects if name in effects or changers & effects]
        return found or [statement for statement, effects in self._effects if "*" in effects]

    def users(self, name: str, line: int) -> list[ast.stmt]:
        """The statements, run on import, that hold this line or use this name, themselves or through functions."""
        definitions = [statement for statement in self.tree.body if isinstance(statement, _DEFINITIONS)]
        names = {name}
        while more := {each.name for each in definitions if each.name not in names and names & _words(each)}:
            names |= more
        return [
            statement
            for statement in self.tree.body
            if not isinstance(statement, _DEFINITIONS)
            and not _is_main_block(statement)
            and (names & _words(statement) or statement.lineno <= line <= (statement.end_lineno or 0))
        ]

    @cached_property
    def _effects(self) -> list[tuple[ast.stmt, set[str]]]:
        """Each top-level statement, with the names that it sets and, as "name()", the functions that it calls."""
        effects: list[tuple[ast.stmt, set[str]]] = []
        for statement in self.tree.body:
            if isinstance(statement, _DEFINITIONS):
                effects.append((statement, {f"{name}()" for each in statement.decorator_list for name in _roots(each)}))
            elif not _is_main_block(statement):
                nodes = list(ast.walk(statement))
                calls = {f"{n.func.id}()" for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)}
                effects.append((statement, _assigned(statement) | set(_changed_names(statement)) | calls))
                effects += [(n, {a.asname or a.name for a in n.names}) for n in nodes if isinstance(n, ast.ImportFrom)]
        return effects


def _expressions(node: ast.Lambda) -> Iterator[ast.expr]:
    return (inner for inner in ast.walk(node.body) if isinstance(inner, ast.expr))


def _roots(node: ast.AST | None) -> set[str]:
    return {name[0] for name in dotted_names(node)} if node else set()


def _words(node: ast.AST) -> set[str]:
    return {word for name in dotted_names(node) for word in name}


def _is_main_block(statement: ast.stmt) -> bool:
    return "__name__" in _roots(getattr(statement, "test", None))


def _assigned(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)}


def _free_changes(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    if not (changed := set(_changed_names(function))):
        return changed
    nodes = list(ast.walk(function))
    declared = {name for node in nodes if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
    return changed - _assigned(function) - {node.arg for node in nodes if isinstance(node, ast.arg)} | declared


def module_at(path: str, namespace: dict[str, Any] | None = None) -> Module | None:
    linecache.checkcache(path)
    text = "".join(linecache.getlines(path, namespace))
    return _parsed(text) if text else None


_parsed = lru_cache(maxsize=64)(Module)
