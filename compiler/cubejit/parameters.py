"""A kernel's annotations, and how each kind splits an argument into a comptime part and a run-time part."""

import inspect
import typing
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Annotated, Any, Protocol, TypeVar

from cubejit import arrays
from cubejit.errors import CompileError
from cubejit.ir.builder import builder
from cubejit.ir.nodes import Value
from cubejit.ir.types import Type, bool_, f32, f64, i64, make_type
from cubejit.ops.casts import cast
from cubejit.ops.complexes import Complex
from cubejit.ops.memory import Tensor
from cubejit.tensor_map import TensorMap

T = TypeVar("T")
comptime = Annotated[T, "comptime"]

_PYTHON_TYPES = {int: i64, float: f64, bool: bool_}
_FORMATS = {"bool": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u8": "B", "u16": "H", "u32": "I", "u64": "Q"}
_LAUNCH_OPTIONS = ("cubes", "units", "cluster")


class SequenceArg(list[T]):
    """The argument for a `Sequence[...]` parameter. It starts empty, or from any iterable."""

    def push(self, item: T) -> None:
        self.append(item)

    @property
    def values(self) -> list[T]:
        return self


class Kind(Protocol):
    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        """Appends the run-time part, with each scalar's struct format, and returns what identifies the rest."""

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        """What the kernel's body sees."""


class _Comptime:
    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        # 1, 1.0 and True are equal, as are 0.0 and -0.0, but not to a compiler.
        if isinstance(argument, (tuple, list)):
            return type(argument), *[self.split(item, scalars, formats, tensors) for item in argument]
        kind: Any = type(argument)
        return kind, argument.hex() if isinstance(argument, float) else argument

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        return argument


class _Scalar:
    def __init__(self, type: Type) -> None:
        self._type, self._passed_as = type, f32 if type.is_half or type.is_storage else type
        self._format = _FORMATS.get(type.name, "d" if type is f64 else "f")

    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        scalars.append(argument)
        formats.append(self._format)
        return None

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        scalars = builder().scalars
        scalars.append(Value(self._passed_as, f"scalar{len(scalars)}"))
        return cast(scalars[-1], self._type)


class _Complex:
    def __init__(self, type: Type) -> None:
        self._part = _Scalar(make_type("f", type.bits // 2))

    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        number = complex(argument)
        return tuple([self._part.split(part, scalars, formats, tensors) for part in (number.real, number.imag)])

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        return Complex(self._part.declare(None, tensors), self._part.declare(None, tensors))


class _Nested:
    """A tensor or a tensor map inside a sequence or a struct."""

    def __init__(self, annotation: type) -> None:
        self._annotation = annotation

    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        check_tensor(argument, self._annotation is TensorMap)
        tensors.append(argument)
        return None

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        return next(tensors)


class _Struct:
    """A NamedTuple, with a kind for each field."""

    def __init__(self, record: Any) -> None:
        self._record = record
        self._fields = [_kind_of(hint) for hint in typing.get_type_hints(record, include_extras=True).values()]

    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        fields = zip(self._fields, argument, strict=True)
        return tuple([kind.split(item, scalars, formats, tensors) for kind, item in fields])

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        return self._record(*(kind.declare(item, tensors) for kind, item in zip(self._fields, argument, strict=True)))


class _Repeated:
    """A sequence, whose length is comptime."""

    def __init__(self, item: Kind) -> None:
        self._item = item

    def split(self, argument: Any, scalars: list, formats: list[str], tensors: list) -> Hashable:
        if not isinstance(argument, (tuple, list, range)):
            raise TypeError("a sequence is a list, a tuple or a SequenceArg")
        return tuple([self._item.split(item, scalars, formats, tensors) for item in argument])

    def declare(self, argument: Any, tensors: Iterator[Tensor]) -> Any:
        return tuple(self._item.declare(item, tensors) for item in argument)


def check_tensor(argument: Any, is_map: bool) -> None:
    if not (isinstance(argument, TensorMap) if is_map else arrays.library(argument)):
        wanted = "a cubejit.TensorMap" if is_map else "a NumPy, CuPy or PyTorch array"
        raise TypeError(f"it must be {wanted}, not {type(argument).__name__}")


def _kind_of(annotation: Any) -> Kind:
    if "comptime" in getattr(annotation, "__metadata__", ()):
        return _Comptime()
    if isinstance(type_ := _PYTHON_TYPES.get(annotation, annotation), Type) and type_.width == 1:
        return _Complex(type_) if type_.is_complex else _Scalar(type_)
    if annotation in (Tensor, TensorMap):
        return _Nested(annotation)
    if hasattr(annotation, "_fields"):
        return _Struct(annotation)
    origin, items = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Sequence, SequenceArg, list) or (origin is tuple and items[1:] == (...,)):
        return _Repeated(_kind_of(items[0]))
    raise TypeError("annotate it as cubejit.Tensor, cubejit.comptime, a scalar type, or a Sequence or a NamedTuple")


class Parameters:
    """A kernel's parameters, sorted into its tensors and the others, each of which has a `Kind`."""

    def __init__(self, function: Callable) -> None:
        self._name, self.tensors, self.others = function.__name__, list[str](), dict[str, Kind]()
        self.maps = set[str]()  # those of the tensors that are tensor maps
        self.optional = set[str]()  # and those that may be None
        parameters = inspect.signature(function).parameters
        self.names = list(parameters)
        defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        for name, parameter in parameters.items():
            try:
                if name in _LAUNCH_OPTIONS or parameter.kind not in _NAMED:
                    raise TypeError(f"a kernel has no *args, **kwargs or /, and {_LAUNCH_OPTIONS} are the launch's")
                annotation = parameter.annotation
                annotation = eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation
                if annotation in (Tensor, TensorMap, Tensor | None, TensorMap | None):
                    self.tensors.append(name)
                    if annotation in (TensorMap, TensorMap | None):
                        self.maps.add(name)
                    if annotation not in (Tensor, TensorMap):
                        self.optional.add(name)
                else:
                    self.others[name] = _kind_of(annotation)
            except (TypeError, NameError) as error:
                place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
                raise CompileError(f"{place}: parameter `{name}` of {self._name}: {error}") from None
        self.defaults = {name: value for name, value in defaults.items() if name in self.others}
        self._absent = {name: None for name in self.optional if defaults.get(name, name) is None}

    def present(self, named: dict[str, Any]) -> list[str]:
        """The tensors, but for the optional ones that are None."""
        if not self.optional:
            return self.tensors
        return [name for name in self.tensors if name not in self.optional or named.get(name, name) is not None]

    def separate(self, args: tuple, kwargs: dict[str, Any]) -> tuple[list, dict[str, Any]]:
        """A whole call as its tensors, in order, and its other arguments, by name."""
        named = dict(zip(self.names, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs):
            raise TypeError(f"{self._name}({', '.join(self.names)}) got too many arguments, or one twice")
        named = self._absent | named if self._absent else named
        try:
            return [named.pop(name) for name in self.present(named)], named
        except KeyError as error:
            raise TypeError(f"{self._name} needs the argument {error}") from None


_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
