"""Kernels and their launches."""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache, update_wrapper
from operator import index
from typing import Any

from cubejit import arrays, hooks
from cubejit.cpu.host import threads
from cubejit.errors import Unsupported
from cubejit.ir.types import Type, type_of
from cubejit.parameters import Parameters
from cubejit.program import Program
from cubejit.specialization import Specialization
from cubejit.target import MAX_UNITS, target_named

Sizes = int | Sequence[int]
_TensorTypes = tuple[tuple[Type, int], ...]  # with their ranks


class Kernel:
    """Compiled once for each device, cube size, set of comptime values, and type and rank of its tensors."""

    __wrapped__: Callable

    def __init__(self, function: Callable) -> None:
        update_wrapper(self, function)
        self._name = function.__name__
        self._specializations: dict[Hashable, Specialization] = {}
        self._launchers: dict[Hashable, tuple[Program, Any]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{self._name} is a kernel: run it with {self._name}.launch(..., cubes=...)")

    def launch(self, /, *args: Any, cubes: Sizes = 1, units: Sizes = 1, **kwargs: Any) -> None:
        """Runs `cubes` cubes of `units` units each, on the device that holds the arrays."""
        tensors, others = self._parameters.separate(args, kwargs)
        Launch(self, cubes, units, others).run(tensors)

    def bind(self, /, *, cubes: Sizes = 1, units: Sizes = 1, **others: Any) -> "Launch":
        """Fixes everything but the tensors. The result is the cheapest way to launch many times."""
        return Launch(self, cubes, units, others)

    def program(self, target: str, /, *args: Any, units: Sizes = 1, **kwargs: Any) -> Program:
        """The code for "cpu" or an architecture such as "sm_90a". The arrays give only their types and ranks."""
        tensors, others = self._parameters.separate(args, kwargs)
        return Launch(self, 1, units, others).program(target, *tensors)

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.__wrapped__)


def kernel(function: Callable) -> Kernel:
    """Makes a function a kernel. Each parameter is annotated."""
    return Kernel(function)


class Launch:
    """A kernel with its geometry, scalars and comptime values. Call it with the tensors, in order."""

    def __init__(self, kernel: Kernel, cubes: Sizes, units: Sizes, others: dict[str, Any]) -> None:
        parameters, name = kernel._parameters, kernel._name
        self._kernel, self._others = kernel, parameters.defaults | others
        self.cubes, self.units = _three_sizes(cubes, "cubes", 0), _three_sizes(units, "units", 1)
        if math.prod(self.units) > MAX_UNITS:
            raise Unsupported(f"a cube has at most {MAX_UNITS} units, not {units}")
        if self._others.keys() != parameters.others.keys():
            raise TypeError(f"besides its tensors {name} takes {list(parameters.others)}, not {list(others)}")
        self._scalars: list = []
        formats: list[str] = []
        try:
            identity = [
                kind.split(self._others[key], self._scalars, formats) for key, kind in parameters.others.items()
            ]
            self._identity = self.units, *identity
            self._packed = _layout("".join(formats)).pack(*self.cubes, *self._scalars)
            hash(self._identity)
        except (TypeError, ValueError, OverflowError, struct.error):
            raise self._bad_argument() from None
        self._is_parallel = self.cubes != (1, 1, 1)
        self._direct: Callable[..., int] | None = None

    def __call__(self, *tensors: arrays.Array) -> None:
        # The binary that ran last checks the arrays itself, and declines any that it was not made for.
        direct = self._direct
        if not direct or hooks.before_launch or direct(self._packed, threads() if self._is_parallel else 1, *tensors):
            self.run(tensors)

    def run(self, tensors: Sequence[arrays.Array]) -> None:
        types = self._types_of(tensors)
        gpus = set(map(arrays.gpu_of, tensors)) or {None}
        if len(gpus) > 1:
            places = ["the host" if gpu is None else f"GPU {gpu}" for gpu in map(arrays.gpu_of, tensors)]
            found = ", ".join(map("`{}` on {}".format, self._kernel._parameters.tensors, places))
            raise TypeError(f"the arrays of {self._kernel._name} must be on one device, not {found}")
        key = (gpu := gpus.pop()), types, self._identity
        launchers = self._kernel._launchers
        program, launcher = launchers.get(key) or launchers.setdefault(key, self._load(gpu, types))
        self._direct = launcher.direct
        hook = hooks.before_launch
        if not hook or hook(program, (self.cubes, self.units), (*tensors, *self._scalars)):
            launcher.launch(self.cubes, self._packed, tensors)

    def program(self, target: str, *tensors: arrays.Array) -> Program:
        return self._specialized(target, self._types_of(tensors)).program

    def _load(self, gpu: int | None, types: _TensorTypes) -> tuple[Program, Any]:
        if gpu is None:
            from cubejit.cpu.launcher import Launcher

            specialized = self._specialized("cpu", types)
            return specialized.program, Launcher(specialized)
        from cubejit.cuda import driver, launcher

        specialized = self._specialized(driver.target(gpu), types)
        return specialized.program, launcher.Launcher(specialized, gpu)

    def _specialized(self, target_name: str, types: _TensorTypes) -> Specialization:
        from cubejit.codegen import specialize

        kernel, target = self._kernel, target_named(target_name)
        if (key := (target, types, self._identity)) not in kernel._specializations:
            made = specialize(kernel.__wrapped__, kernel._parameters, target, self.units, types, self._others)
            kernel._specializations[key] = made
        return kernel._specializations[key]

    def _types_of(self, tensors: Sequence[arrays.Array]) -> _TensorTypes:
        names, kernel = self._kernel._parameters.tensors, self._kernel._name
        if len(tensors) != len(names):
            raise TypeError(f"{kernel} takes the tensors {names}, and got {len(tensors)}")
        types = []
        for name, array in zip(names, tensors, strict=True):
            try:
                if not arrays.library(array):
                    raise TypeError(f"it must be a NumPy, CuPy or PyTorch array, not {type(array).__name__}")
                types.append((type_of(array.dtype), array.ndim))
            except TypeError as error:
                raise TypeError(f"argument `{name}` of {kernel}: {error}") from None
        return tuple(types)

    def _bad_argument(self) -> TypeError:
        for name, kind in self._kernel._parameters.others.items():
            scalars, formats = list[Any](), list[str]()
            try:
                hash(kind.split(self._others[name], scalars, formats))
                struct.pack("".join(formats), *scalars)
            except (TypeError, ValueError, OverflowError, struct.error) as error:
                return TypeError(f"argument `{name}` of {self._kernel._name} cannot be {self._others[name]!r}: {error}")
        return TypeError(f"{self._kernel._name} cannot have {self.cubes} cubes")


@lru_cache(maxsize=256)
def _layout(formats: str) -> struct.Struct:
    """The start of the generated `Arguments`, padded up to its first tensor."""
    return struct.Struct(f"3q{formats}0q")


def _three_sizes(sizes: Sizes, name: str, least: int) -> tuple[int, int, int]:
    if type(sizes) is int and sizes >= least:
        return sizes, 1, 1
    given = list(map(index, sizes)) if isinstance(sizes, Sequence) else [index(sizes)]
    if not 1 <= len(given) <= 3 or min(given) < least:
        raise ValueError(f"{name} must be one to three sizes of {least} or more, not {sizes}")
    x, y, z = [*given, 1, 1][:3]
    return x, y, z
