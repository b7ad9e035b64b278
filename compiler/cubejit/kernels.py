"""Kernels and their launches."""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache, update_wrapper
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from cubejit import arrays, observers, simulator
from cubejit.cpu.host import threads
from cubejit.devices import target_named
from cubejit.errors import Unsupported
from cubejit.ir.types import Type, type_of
from cubejit.objects.assumptions import Assumptions
from cubejit.parameters import Parameters, check_tensor
from cubejit.program import Program
from cubejit.specialization import Specialization
from cubejit.target import MAX_CLUSTER, MAX_UNITS, Dim3, Sizes, Target, three_sizes
from cubejit.tensor_map import TensorMap, Tiles, Tiling, array_of

if TYPE_CHECKING:
    from cubejit.codegen import Request

_TensorTypes = tuple[tuple[Type, int, Tiling | None], ...]  # with their ranks
_Device = int | str | Target | None  # a GPU's ordinal, an architecture to simulate, one to build for offline, the CPU
_ALONE = (1, 1, 1)


class _Compiled:
    """A kernel's code for one state of the globals that it reads."""

    def __init__(self) -> None:
        self.assumptions = Assumptions()
        self.specializations: dict[Hashable, Specialization] = {}
        self.launchers: dict[Hashable, tuple[Program, Any]] = {}
        self.repeats: dict[Hashable, Callable[..., int]] = {}  # of the latest launch of each identity


class Kernel:
    """Compiled once for each device, cube size, set of comptime values, and type and rank of its tensors."""

    __wrapped__: Callable

    def __init__(self, function: Callable, simulated: bool = True) -> None:
        update_wrapper(self, function)
        self._is_simulated = simulated
        self._name = function.__name__
        self._compiled = _Compiled()

    def __getstate__(self) -> dict[str, Any]:
        """Loaded code belongs to this process, so a pickled kernel leaves it behind."""
        return vars(self) | {"_compiled": _Compiled()}

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{self._name} is a kernel: run it with {self._name}.launch(..., cubes=...)")

    def launch(self, /, *args: Any, cubes: Sizes = 1, units: Sizes = 1, cluster: Sizes = 1, **kwargs: Any) -> None:
        """Runs `cubes` cubes of `units` units each, on the device that holds the arrays."""
        tensors, others = self._parameters.separate(args, kwargs)
        Launch(self, cubes, units, others, cluster)(*tensors)

    def bind(self, /, *, cubes: Sizes = 1, units: Sizes = 1, cluster: Any = 1, **others: Any) -> "Launch":
        """Fixes everything but the arrays, a tensor map's `Tiles` included. It is the cheapest way to launch often."""
        return Launch(self, cubes, units, others, cluster)

    def program(self, target: str, /, *args: Any, units: Sizes = 1, cluster: Sizes = 1, **kwargs: Any) -> Program:
        """The code for "cpu" or an architecture such as "sm_90a". The arrays give only their types and ranks."""
        tensors, others = self._parameters.separate(args, kwargs)
        return Launch(self, cluster, units, others, cluster).program(target, *tensors)

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.__wrapped__)


def kernel(function: Callable) -> Kernel:
    """Makes a function a kernel. Each parameter is annotated."""
    return Kernel(function)


def cpu_kernel(function: Callable) -> Kernel:
    """A kernel that is written for the CPU alone, so the simulator leaves it there."""
    return Kernel(function, simulated=False)


class Launch:
    """A kernel with its geometry, scalars and comptime values. Call it with the tensors, in order."""

    _precompiled: list[tuple] | None = None  # the kinds of tensor that `precompile` last had

    def __init__(self, kernel: Kernel, cubes: Sizes, units: Sizes, others: dict[str, Any], cluster: Sizes = 1) -> None:
        parameters, name = kernel._parameters, kernel._name
        if not kernel._compiled.assumptions.seem_to_hold():
            kernel._compiled = _Compiled()
        self._kernel, self._compiled, self._others = kernel, kernel._compiled, parameters.defaults | others
        self._names, self._tiles = parameters.present(others), {}  # of the tensors that a call takes
        for each in parameters.maps | parameters.optional:
            if each not in self._names:
                del self._others[each]
            elif each in parameters.maps and type(others.get(each)) is Tiles:
                self._tiles[each] = self._others.pop(each)
        self.cubes, self.units = three_sizes(cubes, "cubes", 0), three_sizes(units, "units", 1)
        if math.prod(self.units) > MAX_UNITS:
            raise Unsupported(f"a cube has at most {MAX_UNITS} units, not {units}")
        self.cluster = _ALONE if cluster == 1 else _cluster_sizes(cluster, self.cubes)
        if self._others.keys() != parameters.others.keys():
            raise TypeError(f"besides its tensors {name} takes {list(parameters.others)}, not {list(others)}")
        self._scalars: list = []
        self._nested: list = []  # the tensors inside sequences and structs
        formats: list[str] = []
        try:
            identity = [
                kind.split(self._others[key], self._scalars, formats, self._nested)
                for key, kind in parameters.others.items()
            ]
            self._identity = self.units, self.cluster, tuple(self._names), *identity
            self._packed = _layout("".join(formats)).pack(*self.cubes, *self._scalars)
            repeat = self._compiled.repeats.get(self._identity)
        except (TypeError, ValueError, OverflowError, struct.error):
            raise self._bad_argument() from None
        self._is_parallel = self.cubes != _ALONE
        self._direct = None if self._tiles else repeat

    def __call__(self, *tensors: arrays.Array) -> None:
        # What ran last checks the arrays itself, and declines any that it was not made for.
        direct = self._direct
        if (
            not direct
            or (observers.current and observers.current.sees_launches)
            or simulator.architecture
            or direct(self._packed, threads() if self._is_parallel else 1, *tensors)
        ):
            self.run(tensors)

    def run(self, given: Sequence[arrays.Array]) -> None:
        program, launcher, tensors = self._prepare(given)
        if observers.may_launch(program, (self.cubes, self.units), (*map(array_of, tensors), *self._scalars)):
            repeat = launcher.launch(self.cubes, self._packed, tensors)
            if not self._nested and TensorMap not in map(type, given):
                self._direct = repeat
                if repeat and not self._tiles:
                    self._compiled.repeats[self._identity] = repeat

    def precompile(self, *tensors: arrays.Array) -> None:
        """Loads the binary that these tensors would run, and launches nothing. A sweep then ships that binary too."""
        kinds = [(type(tensor), getattr(tensor, "dtype", None), getattr(tensor, "ndim", None)) for tensor in tensors]
        if kinds != self._precompiled or observers.current:
            observers.report_need(self._prepare(tensors)[0])
            self._precompiled = kinds

    def _prepare(self, given: Sequence[arrays.Array]) -> tuple[Program, Any, Sequence[Any]]:
        """The program for these tensors, its launcher, and all the tensors that the launcher takes."""
        plain = tensors = self._with_tiles(given) if self._tiles else given
        types = self._types_of(tensors)
        if self._nested or self._kernel._parameters.maps:
            tensors = (*tensors, *self._nested)
            plain = tuple(map(array_of, tensors))
        gpus = set(map(arrays.gpu_of, plain)) or {None}
        if len(gpus) > 1:
            places = ["the host" if gpu is None else f"GPU {gpu}" for gpu in map(arrays.gpu_of, plain)]
            found = ", ".join(map("`{}` on {}".format, self._tensor_names(), places))
            raise TypeError(f"the arrays of {self._kernel._name} must be on one device, not {found}")
        device: _Device = gpus.pop()
        if device is None and self._kernel._is_simulated:
            if offline := observers.offline_architecture():
                device = target_named(offline)
            elif observers.may_simulate():
                device = simulator.architecture
        key, launchers = (device, types, self._identity), self._compiled.launchers
        program, launcher = launchers.get(key) or launchers.setdefault(key, self._load(device, types))
        return program, launcher, tensors

    def program(self, target: str, *tensors: arrays.Array) -> Program:
        return self._specialized(target, self._types_of(self._with_tiles(tensors))).program

    def _with_tiles(self, tensors: Sequence[arrays.Array]) -> list[Any]:
        pairs = zip_longest(tensors, map(self._tiles.get, self._names[: len(tensors)]))
        return [tiles.of(array) if tiles else array for array, tiles in pairs]

    def _load(self, device: _Device, types: _TensorTypes) -> tuple[Program, Any]:
        if device is None:
            from cubejit.cpu.launcher import Launcher

            specialized = self._specialized("cpu", types)
            return specialized.program, Launcher(specialized)
        if isinstance(device, str):
            from cubejit.simulator.launcher import Simulation

            simulator.check_architecture(device)
            simulation = Simulation(self._request(types), target_named(device))
            return simulation.kernel.program, simulation
        from cubejit.cuda import driver, launcher, offline

        if isinstance(device, Target):
            specialized = self._specialized(device.name, types)
            return specialized.program, offline.Launcher(specialized, device)
        specialized = self._specialized(driver.target(device), types)
        return specialized.program, launcher.Launcher(specialized, device)

    def _specialized(self, target_name: str, types: _TensorTypes) -> Specialization:
        from cubejit.codegen import specialize

        known, target = self._compiled.specializations, target_named(target_name)
        if (key := (target, types, self._identity)) not in known:
            known[key] = specialize(self._request(types), target)
        return known[key]

    def _request(self, types: _TensorTypes) -> "Request":
        from cubejit.codegen import Request

        function, parameters = self._kernel.__wrapped__, self._kernel._parameters
        names, assumptions = self._tensor_names(), self._compiled.assumptions
        return Request(function, parameters, self.units, self.cluster, names, types, self._others, assumptions)

    def _tensor_names(self) -> list[str]:
        parameters = self._kernel._parameters
        names = list(self._names)
        for (name, kind), identity in zip(parameters.others.items(), self._identity[3:], strict=True):
            if kind.split(self._others[name], [], [], found := list[Any]()) != identity:
                raise ValueError(f"argument `{name}` of {self._kernel._name} was changed after it was bound")
            names += [f"{name}[{position}]" for position in range(len(found))]
        return names

    def _types_of(self, tensors: Sequence[arrays.Array]) -> _TensorTypes:
        """Of these, and then of the nested ones."""
        parameters, kernel = self._kernel._parameters, self._kernel._name
        names, maps, types = self._names, parameters.maps, []
        if len(tensors) != len(names):
            raise TypeError(f"{kernel} takes the tensors {names}, and got {len(tensors)}")
        for at, array in enumerate((*tensors, *self._nested) if self._nested else tensors):
            try:
                if at < len(names) and (maps or not arrays.library(array)):
                    check_tensor(array, names[at] in maps)
                types.append((type_of(array.dtype), array.ndim, array.tiling if type(array) is TensorMap else None))
            except TypeError as error:
                raise TypeError(f"argument `{self._tensor_names()[at]}` of {kernel}: {error}") from None
        return tuple(types)

    def _bad_argument(self) -> TypeError:
        for name, kind in self._kernel._parameters.others.items():
            scalars, formats = list[Any](), list[str]()
            try:
                hash(kind.split(self._others[name], scalars, formats, []))
                struct.pack("".join(formats), *scalars)
            except (TypeError, ValueError, OverflowError, struct.error) as error:
                return TypeError(f"argument `{name}` of {self._kernel._name} cannot be {self._others[name]!r}: {error}")
        return TypeError(f"{self._kernel._name} cannot have {self.cubes} cubes")


@lru_cache(maxsize=256)
def _layout(formats: str) -> struct.Struct:
    """The start of the generated `Arguments`, padded up to its first tensor."""
    return struct.Struct(f"3q{formats}0q")


def _cluster_sizes(sizes: Sizes, cubes: Dim3) -> Dim3:
    cluster = three_sizes(sizes, "cluster", 1)
    if math.prod(cluster) > MAX_CLUSTER:
        raise Unsupported(f"a cluster has at most {MAX_CLUSTER} cubes, not {sizes}")
    if any(count % size for count, size in zip(cubes, cluster, strict=True)):
        raise Unsupported(f"{cubes} cubes are not whole clusters of {cluster}")
    return cluster
