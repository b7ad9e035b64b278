"""Reads a piece of Python: its digest, which comments, formatting and the Python version do not change, and its names.

This module imports nothing but the standard library, so that a test can run it under several versions of Python.
"""

import ast
import enum
import hashlib
from typing import Any, NamedTuple

Dotted = tuple[str, ...]  # a name and the attributes that follow it
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
UNKNOWN = "?"  # stands in a dotted name for what is no name, as in `f().sort`
CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
READING_METHODS = {"get", "items", "keys", "values", "index", "count", "copy", "join", "split", "format", "_replace"}

_WRITING_METHODS = {"append", "add", "extend", "insert", "update", "setdefault", "pop", "clear", "remove", "fill"}
_READING_FUNCTIONS = {"len", "sum", "min", "max", "sorted", "tuple", "list", "dict", "enumerate", "zip"}
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}
_SPACE_OPTIONS = {"space", "where", "default", "metrics"}  # a change to these leaves what was measured valid
_READING_NODES = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Starred, ast.FormattedValue, ast.comprehension, ast.For)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Use(enum.IntEnum):
    """What a function does with the object that a name holds."""

    READ = 0
    LENT = 1  # to code that may keep it or write to it
    WRITTEN = 2
    REBOUND = 3  # the name gets another object


class Import(NamedTuple):
    """`import a.b` has no member, and `from .a import b` has the module ".a" and the member "b"."""

    module: str
    member: str | None
    name: str  # that it binds

    @classmethod
    def all_of(cls, node: ast.Import | ast.ImportFrom) -> list["Import"]:
        if isinstance(node, ast.Import):
            return [cls(alias.name, None, alias.asname or alias.name.partition(".")[0]) for alias in node.names]
        module = "." * node.level + (node.module or "")
        return [cls(module, alias.name, alias.asname or alias.name) for alias in node.names]


class _Scope:
    def __init__(self) -> None:
        self.reads: set[Dotted] = set()
        self.calls: set[Dotted] = set()
        self.uses: set[tuple[str, Use]] = set()
        self.bound: set[str] = set()
        self.outer: set[str] = set()  # declared global or nonlocal


class Piece:
    """A statement or a function.

    It leaves out what may change while a measurement stays valid: the spaces of tunables, and the tunables that a
    function defines inside itself. Without `bodies` it reads only what runs at once, and skips functions' bodies.
    """

    def __init__(self, node: ast.AST, bodies: bool = True) -> None:
        self.node = node
        self.strings: set[str] = set()
        self.words: set[str] = set()  # the attributes that it mentions
        self.imports: list[Import] = []  # that run at once
        self.late_imports: list[Import] = []  # inside functions
        self.spaces: list[ast.expr] = []  # that were left out
        self.configs: list[ast.expr] = []  # of an `autotune` decorator, also left out
        self.locals: set[str] = set()  # if it is a function
        self.stores = False  # to an attribute, an item or an outer variable
        self.uses: set[tuple[str, Use]] = set()  # by its functions, of variables and attributes that are not local
        self.setters: set[tuple[str, str]] = set()  # methods that store an argument, each with the attribute
        self._bodies, self._tokens, self._scope = bodies, list[str](), _Scope()
        self._functions: list[str] = []  # that enclose the node being read
        self._parameters: set[str] = set()  # of the latest function
        self._setter = ""  # the method, while a statement such as `self.size = size` is being read
        self._read(node)
        self.digest = hashlib.sha256(" ".join(self._tokens).encode()).hexdigest()[:32]
        self.reads, self.calls, self.binds = self._scope.reads, self._scope.calls, self._scope.bound
        self.uses |= self._scope.uses
        del self._tokens

    def _read(self, node: Any, use: Use = Use.LENT) -> None:
        if type(node) is list:
            for item in node:
                self._read(item, use)
        elif reader := _READERS.get(type(node)):
            reader(self, node, use)
        elif isinstance(node, ast.AST):
            self._fields(node, Use.READ if isinstance(node, _READING_NODES) else Use.LENT)
        else:
            self._tokens.append(ascii(node))

    def _fields(self, node: ast.AST, use: Use) -> None:
        """Empty fields leave no trace, since each version of Python adds some."""
        self._tokens.append(type(node).__name__)
        for field in node._fields:
            value = getattr(node, field, None)
            if (value or value is False) and field not in _IGNORED_FIELDS:
                self._tokens.append(field)
                self._read(value, use)
        self._tokens.append(")")

    def _constant(self, node: ast.Constant, use: Use) -> None:
        self._tokens.append(f"={node.value!a}")
        if type(node.value) is str:
            self.strings.add(node.value)

    def _expression(self, node: ast.Expr, use: Use) -> None:
        if type(node.value) is not ast.Constant:  # else it is a docstring or a remark
            self._fields(node, use)

    def _formatted(self, node: ast.JoinedStr, use: Use) -> None:
        """Versions of Python differ in the empty parts that they keep."""
        self._fields(ast.JoinedStr([part for part in node.values if getattr(part, "value", None) != ""]), use)

    def _name(self, node: ast.Name, use: Use) -> None:
        self._tokens.append(f"${node.id}")
        if type(node.ctx) is ast.Load:
            self._scope.reads.add((node.id,))
            if use and self._functions:
                self._scope.uses.add((node.id, use))
        else:
            self._scope.bound.add(node.id)

    def _attribute(self, node: ast.Attribute, use: Use) -> None:
        root, path = dotted(node)
        in_constructor = bool(self._functions) and self._functions[-1] in CONSTRUCTORS
        is_set_up = in_constructor and path[:-1] == ("self",)
        if type(node.ctx) is not ast.Load and not is_set_up:
            self.stores, use = True, Use.REBOUND
        if use is Use.REBOUND and self._setter:
            self.setters.add((self._setter, node.attr))
        elif use and self._functions and not is_set_up:
            self.uses.add((node.attr, use))
        self.words.update(path[1:])
        self._tokens.append(f".{'.'.join(path)}")
        if type(root) is not ast.Name:
            self._read(root, Use.READ)
        elif path[-1] != "tunable" or use is not Use.READ:  # adding a tunable to a set runs none of the others
            self._scope.reads.add(path)

    def _subscript(self, node: ast.Subscript, use: Use) -> None:
        if type(node.ctx) is not ast.Load:
            self.stores, use = True, Use.WRITTEN
        self._tokens.append("[")
        self._read(node.value, Use.WRITTEN if use is Use.WRITTEN else Use.READ)
        self._read(node.slice)

    def _assignment(self, node: ast.Assign, use: Use) -> None:
        path = dotted(node.targets[0])[1]
        if self._functions and path[:-1] == ("self",) and getattr(node.value, "id", None) in self._parameters:
            self._setter = self._functions[-1]
        self._fields(node, use)
        self._setter = ""

    def _augmented(self, node: ast.AugAssign, use: Use) -> None:
        self._note_use(node.target, Use.WRITTEN)
        if type(node.target) is ast.Name:
            self._scope.reads.add((node.target.id,))
            self.stores |= not self._functions  # `+=` changes a list in place
        self._fields(node, use)

    def _call(self, node: ast.Call, use: Use) -> None:
        called, last = node.func, called_name(node)
        if not (type(called) is ast.Call and called_name(called).endswith(("tunable", "autotune", "heuristics"))):
            self._scope.calls.add(dotted(called)[1])
        self._tokens.append("(")
        self._read(called, Use.READ)
        if type(called) is ast.Attribute and last not in READING_METHODS:
            self._note_use(called.value, Use.WRITTEN if last in _WRITING_METHODS else Use.LENT)
        arguments, keywords = node.args, node.keywords
        if last.endswith("tunable") or last == "TunableSet":
            self.spaces += [keyword.value for keyword in keywords if keyword.arg in _SPACE_OPTIONS]
            keywords = [keyword for keyword in keywords if keyword.arg not in _SPACE_OPTIONS]
        elif last == "autotune":
            self.configs += [*arguments[:1], *(keyword.value for keyword in keywords if keyword.arg == "configs")]
            arguments, keywords = arguments[1:], [keyword for keyword in keywords if keyword.arg != "configs"]
        self._read(arguments, Use.READ if last in _READING_FUNCTIONS else Use.LENT)
        for keyword in keywords:
            self._fields(keyword, Use.LENT if keyword.arg else Use.READ)
            if keyword.arg == "out":
                self._note_use(keyword.value, Use.WRITTEN)
        self._tokens.append(")")

    def _note_use(self, node: ast.expr, use: Use) -> None:
        while type(node) is ast.Subscript:
            node = node.value
        if self._functions and type(node) is ast.Name:
            self._scope.uses.add((node.id, use))
        elif self._functions and type(node) is ast.Attribute:
            self.uses.add((node.attr, use))

    def _import(self, node: ast.Import | ast.ImportFrom, use: Use) -> None:
        found = Import.all_of(node)
        (self.late_imports if self._functions else self.imports).extend(found)
        self._scope.bound.update(each.name for each in found)
        self._fields(node, use)

    def _outer(self, node: ast.Global | ast.Nonlocal, use: Use) -> None:
        self._scope.outer.update(node.names)
        self._fields(node, use)

    def _function(self, node: Any, use: Use) -> None:
        name, decorators = getattr(node, "name", ""), getattr(node, "decorator_list", [])
        others = [each for each in decorators if not called_name(each).endswith("tunable")]
        for each in decorators:
            if each not in others:
                self.spaces += [keyword.value for keyword in getattr(each, "keywords", ())]
        if len(others) < len(decorators) and node is not self.node and not self._is_mentioned(name):
            return
        if name:
            self._scope.bound.add(name)
        if len(others) == len(decorators):
            self._scope.calls.update(dotted(each)[1] for each in others if type(each) is not ast.Call)
        self._tokens += [type(node).__name__, name]
        self._read(others)
        self._read(node.args)
        self._read(getattr(node, "returns", None))
        if self._bodies:
            self._functions.append(name)
            arguments = node.args
            parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
            parameters += filter(None, (arguments.vararg, arguments.kwarg))
            self._parameters = {each.arg for each in parameters}
            self.locals = self._scoped(node.body, self._parameters)
            self._functions.pop()
        self._tokens.append(")")

    def _is_mentioned(self, name: str) -> bool:
        return any(type(inner) is ast.Name and inner.id == name for inner in ast.walk(self.node))

    def _class(self, node: ast.ClassDef, use: Use) -> None:
        """Its methods cannot see its attributes as variables, so these hide no global."""
        bound = self._scope.bound | {node.name}
        heads = [*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)]
        self._scope.calls.update(dotted(each)[1] for each in heads if type(each) is not ast.Call)
        self._fields(node, use)
        self._scope.bound = bound

    def _comprehension(self, node: Any, use: Use) -> None:
        self._read(node.generators[0].iter, Use.READ)  # it is evaluated outside
        self._scope.bound.update(inner.target.id for inner in ast.walk(node) if type(inner) is ast.NamedExpr)
        self._tokens.append(type(node).__name__)
        self._scoped([getattr(node, field) for field in node._fields], set())
        self._tokens.append(")")

    def _scoped(self, body: Any, parameters: set[str]) -> set[str]:
        """Reads what has variables of its own, and returns these."""
        outside, inside = self._scope, _Scope()
        self._scope = inside
        self._read(body)
        self._scope = outside
        local = (inside.bound | parameters) - inside.outer
        outside.reads.update(path for path in inside.reads if path[0] not in local)
        outside.calls.update((UNKNOWN, *path[1:]) if path[0] in local else path for path in inside.calls)
        outside.uses.update(used for used in inside.uses if used[0] not in local)
        outside.uses.update((name, Use.REBOUND) for name in inside.outer & inside.bound)
        self.stores |= bool(inside.outer)
        return local


_READERS: dict[type, Any] = {
    ast.Constant: Piece._constant,
    ast.Expr: Piece._expression,
    ast.JoinedStr: Piece._formatted,
    ast.Name: Piece._name,
    ast.Attribute: Piece._attribute,
    ast.Subscript: Piece._subscript,
    ast.Assign: Piece._assignment,
    ast.AugAssign: Piece._augmented,
    ast.Call: Piece._call,
    ast.ClassDef: Piece._class,
    **dict.fromkeys((ast.Import, ast.ImportFrom), Piece._import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Piece._outer),
    **dict.fromkeys(FUNCTIONS, Piece._function),
    **dict.fromkeys(_COMPREHENSIONS, Piece._comprehension),
}


def dotted(node: ast.expr) -> tuple[ast.expr, Dotted]:
    """What `a.b.c` starts with, and its parts."""
    attributes: Dotted = ()
    while type(node) is ast.Attribute:
        attributes, node = (node.attr, *attributes), node.value
    return node, (node.id if type(node) is ast.Name else UNKNOWN, *attributes)


def called_name(node: ast.expr) -> str:
    """The last word of what a call or a decorator calls."""
    return dotted(node.func if type(node) is ast.Call else node)[1][-1]
