"""A kernel's annotations, and how each kind splits an argument into a comptime part and run-time scalars."""

import inspect
import typing
from collections.abc import Callable, Hashable
from typing import Annotated, Any, Protocol, TypeVar

from cubejit.errors import CompileError
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Value
from cubejit.ir.types import Type, bool_, f32, f64, i64
from cubejit.ops.memory import Tensor

T = TypeVar("T")
comptime = Annotated[T, "comptime"]

_PYTHON_TYPES = {int: i64, float: f64, bool: bool_}
_FORMATS = {"bool": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I", "u64": "Q"}


class Kind(Protocol):
    def split(self, argument: Any, scalars: list, formats: list[str]) -> Hashable:
        """Appends the run-time part with its struct formats, and returns what identifies the comptime part."""

    def declare(self, argument: Any) -> Any:
        """What the kernel's body sees."""


class _Comptime:
    def split(self, argument: Any, scalars: list, formats: list[str]) -> Hashable:
        # 1, 1.0 and True are equal, as are 0.0 and -0.0, but not to a compiler.
        if isinstance(argument, (tuple, list)):
            return type(argument), *[self.split(item, scalars, formats) for item in argument]
        kind: Any = type(argument)
        return kind, argument.hex() if isinstance(argument, float) else argument

    def declare(self, argument: Any) -> Any:
        return argument


class _Scalar:
    def __init__(self, type: Type) -> None:
        self._type, self._passed_as = type, f32 if type.is_half else type
        self._format = _FORMATS.get(type.name, "d" if type is f64 else "f")

    def split(self, argument: Any, scalars: list, formats: list[str]) -> Hashable:
        scalars.append(argument)
        formats.append(self._format)
        return None

    def declare(self, argument: Any) -> Any:
        scalars = builder().scalars
        scalars.append(Value(self._passed_as, f"scalar{len(scalars)}"))
        return self._type(scalars[-1])


class _Struct:
    """A NamedTuple, with a kind for each field."""

    def __init__(self, record: Any) -> None:
        self._record = record
        self._fields = [_kind_of(hint) for hint in typing.get_type_hints(record, include_extras=True).values()]

    def split(self, argument: Any, scalars: list, formats: list[str]) -> Hashable:
        return tuple([kind.split(item, scalars, formats) for kind, item in zip(self._fields, argument, strict=True)])

    def declare(self, argument: Any) -> Any:
        return self._record(*(kind.declare(item) for kind, item in zip(self._fields, argument, strict=True)))


class _Repeated:
    """tuple[X, ...], whose length is comptime."""

    def __init__(self, item: Kind) -> None:
        self._item = item

    def split(self, argument: Any, scalars: list, formats: list[str]) -> Hashable:
        return tuple([self._item.split(item, scalars, formats) for item in argument])

    def declare(self, argument: Any) -> Any:
        return tuple(map(self._item.declare, argument))


def _kind_of(annotation: Any) -> Kind:
    if "comptime" in getattr(annotation, "__metadata__", ()):
        return _Comptime()
    if isinstance(type_ := _PYTHON_TYPES.get(annotation, annotation), Type) and type_.width == 1:
        return _Scalar(type_)
    if hasattr(annotation, "_fields"):
        return _Struct(annotation)
    if typing.get_origin(annotation) is tuple and typing.get_args(annotation)[1:] == (...,):
        return _Repeated(_kind_of(typing.get_args(annotation)[0]))
    raise TypeError("annotate it as cubejit.Tensor, cubejit.comptime, a scalar type, or a NamedTuple of the last two")


class Parameters:
    def __init__(self, function: Callable) -> None:
        self._name, self.tensors, self.others = function.__name__, list[str](), dict[str, Kind]()
        parameters = inspect.signature(function).parameters
        self.names = list(parameters)
        self.defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        for name, parameter in parameters.items():
            try:
                if name in ("cubes", "units") or parameter.kind not in _NAMED:
                    raise TypeError("a kernel has no *args, **kwargs or /, and `cubes` and `units` are the launch's")
                annotation = parameter.annotation
                annotation = eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation
                if annotation is Tensor:
                    self.tensors.append(name)
                else:
                    self.others[name] = _kind_of(annotation)
            except (TypeError, NameError) as error:
                place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
                raise CompileError(f"{place}: parameter `{name}` of {self._name}: {error}") from None

    def separate(self, args: tuple, kwargs: dict[str, Any]) -> tuple[list, dict[str, Any]]:
        """A whole call as its tensors, in order, and its other arguments, by name."""
        named = dict(zip(self.names, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs):
            raise TypeError(f"{self._name}({', '.join(self.names)}) got too many arguments, or one twice")
        try:
            return [named.pop(name) for name in self.tensors], named
        except KeyError as error:
            raise TypeError(f"{self._name} needs the argument {error}") from None


_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
