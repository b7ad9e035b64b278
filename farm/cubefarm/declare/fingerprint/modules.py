"""One file of Python, or one cell of a notebook, as a list of statements."""

import ast
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

from cubefarm.declare.fingerprint.syntax import FUNCTIONS, Import, Piece, Use, dotted


class Module:
    """What its text says, apart from any process that runs it. Each part is read when it is first needed."""

    def __init__(self, text: bytes | str) -> None:
        self._text = text
        with warnings.catch_warnings(action="ignore"):  # the import gave them already
            self._tree = ast.parse(text)
        self.has_outer_variables = bool(re.search(rb"\b(global|nonlocal) ", os.fsencode(text)))
        self._pieces: dict[ast.AST, Piece] = {}
        self._functions: dict[ast.stmt, dict[ast.AST, tuple[ast.AST, ...]]] = {}
        self.imports: dict[str, list[Import]] = defaultdict(list)  # by the name that each binds, or "*"
        self.binders: dict[str, list[ast.stmt]] = defaultdict(list)
        self.on_import: dict[ast.stmt, Piece] = {}  # the part of each statement that runs at once
        for statement in _run_on_import(self._tree.body):
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                imports = Import.all_of(statement)
            else:
                piece = self.on_import[statement] = Piece(statement, bodies=False)
                imports = piece.imports
                for name in piece.binds:
                    self.binders[name].append(statement)
            for each in imports:
                self.imports[each.name].append(each)

    def piece(self, node: ast.AST) -> Piece:
        if node not in self._pieces:
            self._pieces[node] = Piece(node)
        return self._pieces[node]

    def statement_at(self, line: int) -> ast.stmt | None:
        """The top-level statement that holds a line, in the `__main__` block too."""
        return next((each for each in self._tree.body if line <= (each.end_lineno or 0)), None)

    def function(self, code: CodeType) -> list[ast.AST]:
        """Its definition. Lambdas that share a line and cannot be told apart all count."""
        statement = self.statement_at(code.co_firstlineno)
        if statement is None:
            return []
        if _is_definition_of(statement, code):
            return [statement]
        found = [node for node in self._functions_in(statement) if _is_definition_of(node, code)]
        if len(found) > 1:
            ends = {(line, column) for _, line, _, column in code.co_positions()}
            return [node for node in found if _end_of_body(node) in ends] or found
        return found

    def locals_around(self, node: Any) -> set[str]:
        """The variables of the functions that enclose a function. They hide globals from it."""
        statement = self.statement_at(node.lineno)
        if statement is None or statement is node:
            return set()
        return {name for outer in self._functions_in(statement).get(node, ()) for name in self.piece(outer).locals}

    def outdated_in(self, node: ast.AST) -> set[str]:
        """The variables that a statement read on import, and that a script's `__main__` block then sets again."""
        return set() if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else self._bound_in_main

    def compiles_to(self, code: CodeType) -> bool:
        """Whether a running function came from this text."""
        return code in self._codes

    def _functions_in(self, statement: ast.stmt) -> dict[ast.AST, tuple[ast.AST, ...]]:
        """Each with the functions that enclose it."""
        if statement not in self._functions:
            self._functions[statement] = dict(_functions_under(statement, ()))
        return self._functions[statement]

    @cached_property
    def uses(self) -> set[tuple[str, Use]]:
        """What all its functions do with variables and attributes."""
        return {used for statement in self.on_import for used in self.piece(statement).uses}

    @cached_property
    def named_in_spaces(self) -> set[str]:
        """The variables that tunables' spaces name. Like the spaces themselves, they are trusted to change nothing."""
        spaces = [node for piece in self.on_import.values() for node in (*piece.spaces, *piece.configs)]
        return {path[0] for node in spaces for path in Piece(node, bodies=False).reads}

    @cached_property
    def _bound_in_main(self) -> set[str]:
        blocks = [each for each in self._tree.body if isinstance(each, ast.If) and _is_false_on_import(each.test)]
        return {name for block in blocks for name in Piece(block, bodies=False).binds}

    @cached_property
    def _codes(self) -> set[CodeType]:
        with warnings.catch_warnings(action="ignore"):
            return set(nested_codes(compile(self._text, "", "exec", dont_inherit=True)))


parsed = lru_cache(maxsize=1024)(Module)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def _functions_under(node: ast.AST, around: tuple[ast.AST, ...]) -> Iterator[tuple[ast.AST, tuple[ast.AST, ...]]]:
    if isinstance(node, FUNCTIONS):
        yield node, around
        around = (*around, node)
    for child in ast.iter_child_nodes(node):
        yield from _functions_under(child, around)


def _run_on_import(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A sweep imports a script, and so never runs its `__main__` block."""
    for statement in statements:
        if isinstance(statement, ast.If) and _is_false_on_import(statement.test):
            yield from _run_on_import(statement.orelse)
        else:
            yield statement


def _is_false_on_import(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
        case ast.Compare(ast.Constant("__main__"), [ast.Eq()], [ast.Name("__name__")]):
            return True
    return dotted(test)[1][-1] == "TYPE_CHECKING"


def _is_definition_of(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, FUNCTIONS) or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    first = (getattr(node, "decorator_list", None) or [node])[0]
    return first.lineno == code.co_firstlineno


def _end_of_body(node: ast.AST) -> tuple[int | None, int | None]:
    body = getattr(node, "body", None)
    return getattr(body, "end_lineno", None), getattr(body, "end_col_offset", None)
