"""Describes the objects that a tunable reaches, as they are in this process.

The text of the code decides most of a fingerprint. Objects add what the text cannot show: which functions a variable
holds, constants that came from outside, and code that differs from its file. State that running changes is left out.
"""

import dataclasses
import enum
from collections.abc import Callable
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from cubefarm.declare.fingerprint import constants, kernels
from cubefarm.declare.fingerprint.code import Code
from cubefarm.declare.fingerprint.files import Files
from cubefarm.declare.fingerprint.homes import Home, Homes
from cubefarm.declare.fingerprint.modules import nested_codes
from cubefarm.declare.fingerprint.syntax import Dotted
from cubefarm.declare.fingerprint.variables import CONTAINERS, Held, Variable, global_variable, is_set
from cubefarm.declare.packages import OURS, is_standard
from cubejit import arrays

_MAX_DEPTH = 40


class Values:
    """Walks objects, and hands the code that it finds in them to `code`.

    `special` describes the objects that the caller knows better, and returns False for the rest. `libraries` are
    packages that are never looked into.
    """

    def __init__(self, own: str, special: Callable[[Any, Held], bool], libraries: frozenset[str]) -> None:
        self.files, self.facts = Files(), set[str]()
        self.code = Code(Homes(own), self.files, self._global)
        self.undescribed: set[str] = set()  # labels of objects that only the statements which made them can describe
        self._special, self._libraries = special, libraries
        self._seen: dict[Any, Any] = {}  # holding each object keeps its id from being reused
        self._variables: list[Variable] = []

    def finish(self) -> None:
        """Code comes before variables, and containers come last, so that whatever writes to them is known."""
        while self.code.advance() or self._take(lambda value: not isinstance(value, CONTAINERS)) or self._take(None):
            pass

    def add(self, value: Any, held: Held) -> None:
        if (text := constants.constant_text(value)) is not None:
            if held.has_data:
                self.files.add_strings(None, [str(value)] if constants.is_text(value) else [])
                self.facts.add(f"{held.label} {text}")
        elif held.depth > _MAX_DEPTH:
            self.undescribed.add(held.label)
        elif isinstance(value, (tuple, frozenset)):
            self._container(value, held)
        elif (identity := (id(value), held.has_data, held.is_stated)) in self._seen:
            if held.has_data:
                self.facts.add(f"{held.label} is {self._seen[identity][1]}")
        else:
            self._seen[identity] = value, held.label
            if not self._special(value, held):
                self._object(value, held)

    def function(self, function: FunctionType, held: Held, is_tuned: bool = False) -> None:
        """Counts a function by its source, wherever it is from."""
        code = function.__code__
        home = self.code.homes.running(function.__globals__, code.co_filename)
        nodes = home.module.function(code) if home.module else []
        self.code.enter(home)
        if not self.code.homes.is_users(home.name):
            self.code.packages.add(home.package)
        if not (nodes and home.is_source_of(code)):
            self._bytecode(function, home, held)
        for node in nodes:
            assert home.module is not None
            self.code.count(home, node, live=True)
            if is_tuned:
                self.code.tuned.add(node)
            if held.has_data:
                self.facts.add(f"{held.label} {home.module.piece(node).digest}")
        inner = held._replace(by_content=not home.is_file)
        for name, value in kernels.cells_of(function).items():
            if name != "__class__":
                self._variables.append(Variable(name, value, inner.inner(name), home))
        defaults = dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
        for place, value in defaults.items():
            is_stated = held.is_stated or "<" not in function.__qualname__
            self.add(value, inner.unnamed(place, value)._replace(is_stated=is_stated))

    def _global(self, home: Home, path: Dotted, value: Any) -> None:
        name, *attributes = path
        if isinstance(value, ModuleType):
            self._installed_member(value, attributes, ".".join(path))
            return
        is_name_of_set = attributes == ["name"] and is_set(value)  # which leads to none of its tunables
        if not is_name_of_set and (variable := global_variable(self.code, home, name, value)):
            self._variables.append(variable)

    def _take(self, wanted: Callable[[Any], bool] | None) -> bool:
        """Adds the variables that are due. False if none was."""
        due, waiting = list[Variable](), list[Variable]()
        for each in self._variables:
            is_named = not each.if_named or each.name in self.code.words
            (due if is_named and (wanted is None or wanted(each.value)) else waiting).append(each)
        self._variables = waiting
        for each in due:
            self._variable(each)
        return bool(due)

    def _variable(self, variable: Variable) -> None:
        if variable.is_own_state(self.code):
            self._undescribed(variable.held)
        elif variable.may_be_state(self.code):
            self._undescribed(variable.held)
            self.add(variable.value, variable.held._replace(has_data=False))
        else:
            self.add(variable.value, variable.held)

    def _container(self, container: Any, held: Held) -> None:
        """The order of a dict, or of a list of strings, may be that of a set or of a folder's listing."""
        if hasattr(container, "_fields"):
            self.add(type(container), held.inner("type"))
        items = list(container.items() if isinstance(container, dict) else container)
        if isinstance(container, (set, frozenset)) or (held.is_stated and set(map(type, items)) == {str}):
            items.sort(key=constants.sorting_text)
        numbers = constants.numbers_digest(items)
        if held.has_data:
            self.facts.add(f"{held.label} has {len(items)} {numbers}")
        if isinstance(container, dict):
            for key, item in sorted(items, key=lambda pair: constants.sorting_text(pair[0])):
                self.add(key, held.inner(f"{constants.sorting_text(key)} key"))
                self.add(item, held.unnamed(constants.sorting_text(key), item))
        elif numbers is None:
            for index, item in enumerate(items):
                self.add(item, held.unnamed(index, item))

    def _object(self, value: Any, held: Held) -> None:
        is_users = self.code.homes.is_users(kernels.package_of(value))
        if not held.has_data:
            self._undescribed(held)
            code = [value] if isinstance(value, (FunctionType, type)) else kernels.kernel_functions(value)
            if any("<locals>" in each.__qualname__ for each in code):
                return  # running may have made it
        if isinstance(value, CONTAINERS):
            self._container(value, held if type(value) in CONTAINERS else held._replace(has_data=False))
        elif isinstance(value, ModuleType):
            if is_users and (home := self.code.homes.named(value.__name__)):
                self.code.whole(home, live=True)
            else:
                self._installed(value, held)
        elif isinstance(value, FunctionType) and is_users:
            self.function(value, held._replace(has_data=True))
        elif isinstance(value, type) and is_users:
            self._class(value, held)
        elif isinstance(value, partial):
            self.add(value.func, held.inner("func"))
            self._container(value.args, held.inner("args"))
            self._container(value.keywords, held.inner("keywords"))
        elif isinstance(value, (MethodType, staticmethod, classmethod)):
            self.add((value.__func__, getattr(value, "__self__", None)), held)
        elif isinstance(value, (property, cached_property)):
            self.add(value.fget if isinstance(value, property) else value.func, held)
        elif isinstance(value, enum.Enum):
            self.add((type(value), value.name, value.value), held)
        elif arrays.library(value):
            self._array(value, held)
        elif is_users or isinstance(value, SimpleNamespace) or _is_record(value):
            self._instance(value, held)
        else:
            self._installed(value, held)

    def _class(self, kind: type, held: Held) -> None:
        home = self.code.homes.named(kind.__module__)
        is_stated = bool(home and home.is_file) and "<locals>" not in kind.__qualname__
        if home and is_stated:
            self.code.enter(home)
            self.code.name(home, (kind.__qualname__.partition(".")[0],), live=True)
        else:
            self._undescribed(held)
        held = Held(kind.__qualname__, is_stated, by_content=not (home and home.is_file), depth=held.depth)
        self.add(kind.__bases__, held.inner("bases"))
        for name, member in list(vars(kind).items()):
            function = getattr(member, "__func__", member)
            if not isinstance(function, FunctionType):
                self._variables.append(Variable(name, member, held.inner(name), home, if_named=True))
            elif self._is_written_by_hand(function) and not (is_stated and _is_as_stated(function, kind, home)):
                self.add(function, held.inner(name))

    def _is_written_by_hand(self, method: FunctionType) -> bool:
        """Dataclasses and named tuples generate methods, which differ between versions of Python."""
        method = getattr(method, "__wrapped__", method)
        is_generated = getattr(method, "__code__", None) and method.__code__.co_filename == "<string>"
        is_typed_in = is_generated and method.__code__.co_qualname == method.__qualname__
        return self.code.homes.is_users(kernels.package_of(method)) and (not is_generated or bool(is_typed_in))

    def _instance(self, value: Any, held: Held) -> None:
        self.add(type(value), held.inner("type"))
        is_frozen = _is_record(value) and value.__dataclass_params__.frozen
        if not is_frozen:
            self._undescribed(held)
        module = type(value).__module__
        home = self.code.homes.named(module) if self.code.homes.is_users(module) else None
        for name, item in kernels.attributes_of(value).items():
            if not isinstance(getattr(type(value), name, None), cached_property) and name != "__doc__":
                is_counted = is_frozen or name == "__wrapped__"
                self._variables.append(Variable(name, item, held.inner(name), home, if_named=not is_counted))

    def _array(self, array: Any, held: Held) -> None:
        """Its contents may be scratch or random, so it counts by its statements, where there are any."""
        self._undescribed(held)
        if held.by_content and held.has_data:
            self.facts.add(f"{held.label} {constants.array_digest(array)}")

    def _installed_member(self, module: ModuleType, attributes: list[str], label: str) -> None:
        value: Any = module
        if self.is_looked_into(kernels.package_of(module)) and not self.code.homes.is_users(module.__name__):
            while attributes and isinstance(value, ModuleType):
                value = getattr(value, attributes.pop(0), None)
            if kernels.can_run(value) or isinstance(value, type):
                self.add(value, Held(label, is_stated=True))
            elif type(value) is dict:  # a table of kernels, or a cache
                self.add(value, Held(label, is_stated=True, has_data=False))

    def _installed(self, value: Any, held: Held) -> None:
        """Its package counts by version. The user's functions inside it, and kernels, count by source."""
        package = kernels.package_of(value)
        self.code.packages.add(package)
        name = getattr(value, "__name__", None) if callable(value) or isinstance(value, ModuleType) else None
        if held.has_data:
            self.facts.add(f"{held.label} installed {name if isinstance(name, str) else ''}")
        if not isinstance(value, (type, ModuleType, np.ufunc)):
            self._undescribed(held)
        if held.by_content and held.has_data and not callable(value):
            self._content(value, held)
        for function in kernels.wrapped_functions(value):
            if self.code.homes.is_users(kernels.package_of(function)):
                self.add(function, held.inner(function.__name__))
        self._kernels(value, held)
        for start in (value, *kernels.wrapped_functions(value)):
            is_installed = not self.code.homes.is_users(origin := kernels.package_of(start))
            if is_installed and self.is_looked_into(origin) and not kernels.kernel_functions(value):
                for kernel in kernels.kernels_behind(start):
                    self.add(kernel, Held("kernel", is_stated=True, has_data=False))

    def _content(self, value: Any, held: Held) -> None:
        """What an installed class's object shows of itself, and the arrays in it, as in a sparse matrix."""
        if isinstance(value, ModuleType):
            return
        if " at 0x" not in (text := repr(value)):
            self.facts.add(f"{held.label} {text}")
        for name, item in kernels.attributes_of(value).items():
            if arrays.library(item):
                self._array(item, held.inner(name))

    def _kernels(self, value: Any, held: Held) -> None:
        for function in kernels.kernel_functions(value):
            package = kernels.package_of(function)
            if not self.code.homes.is_users(package) and self.is_looked_into(package):
                self.function(function, held.inner(function.__name__))

    def is_looked_into(self, package: str) -> bool:
        return package not in self._libraries and package not in OURS and not is_standard(package)

    def _bytecode(self, function: FunctionType, home: Home, held: Held) -> None:
        """For a function that has no source, or whose file changed after it was imported."""
        for index, code in enumerate(nested_codes(function.__code__)):
            literals = [constants.sorting_text(each) for each in code.co_consts if not isinstance(each, CodeType)]
            self.facts.add(f"{held.label} {index} {code.co_code.hex()} {code.co_names} {literals}")
            self.code.words.update(code.co_names)
            for name in code.co_names:
                self.code.name(home, (name,), live=True)

    def _undescribed(self, held: Held) -> None:
        if not held.is_stated:
            self.undescribed.add(held.label)


def _is_as_stated(method: FunctionType, kind: type, home: Home | None) -> bool:
    """Whether the class's statement, which counts already, is all there is to a method."""
    code = method.__code__
    if home is None or method.__globals__ is not home.namespace:
        return False
    return code.co_qualname.startswith(f"{kind.__qualname__}.") and home.is_source_of(code)


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
