"""Stands in for the loader and the launcher where there is no GPU: it builds and checks a launch, and runs nothing."""

from collections.abc import Callable, Sequence
from typing import Any

from cubejit import arrays, observers
from cubejit.binaries import binary_for
from cubejit.cuda.cubin import Cubin
from cubejit.cuda.limits import Limits
from cubejit.program import Program
from cubejit.specialization import Specialization
from cubejit.target import Dim3, Target
from cubejit.tensor_map import array_of


class Function:
    def __init__(self, program: Program, target: Target) -> None:
        binary = binary_for(program)
        self.cubin, self._facts = binary.image, Cubin(binary.image, binary.symbol)
        self._program, self._resources = program, binary.resources or self._facts.resources
        static = self._resources.shared_bytes
        self._limits = Limits(program.entry, self._facts.max_threads, target.shared_bytes - static)

    def starter(self, grid: Dim3, block: Dim3, shared_bytes: int) -> Callable[..., None]:
        if observers.current:
            used = self._resources._replace(shared_bytes=self._resources.shared_bytes + shared_bytes)
            observers.current.offline_launch(self._program, grid, block, used)
        self._limits.check_launch(grid, block, shared_bytes)
        return lambda stream, parameters: None

    def set_constant(self, name: str, value: arrays.Array, stream: int) -> None:
        self._limits.check_constant(name, self._facts.size_of(name), value.nbytes)


class Launcher:
    def __init__(self, kernel: Specialization, target: Target) -> None:
        self._kernel, self._function = kernel, Function(kernel.program, target)

    def launch(self, cubes: Dim3, scalars: bytes, tensors: Sequence[Any]) -> None:
        kernel = self._kernel
        kernel.arguments(scalars, [arrays.pointer(array_of(tensor)) for tensor in tensors], tensors)
        self._function.starter(cubes, kernel.units, kernel.shared_bytes)
