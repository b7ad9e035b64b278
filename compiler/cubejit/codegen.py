"""From a Python function to a program. Imported when the first kernel is compiled."""

from collections.abc import Callable, Sequence
from typing import Any

from cubejit.cpu.dialect import CpuEmitter
from cubejit.cuda.dialect import CudaEmitter
from cubejit.errors import CompileError
from cubejit.frontend.interpreter import inline
from cubejit.ir.builder import Builder
from cubejit.ir.types import Type
from cubejit.ops.memory import Tensor
from cubejit.parameters import Parameters
from cubejit.specialization import Specialization, TensorUse
from cubejit.target import Target


def specialize(
    function: Callable,
    parameters: Parameters,
    target: Target,
    units: tuple[int, int, int],
    tensors: Sequence[tuple[Type, int]],
    others: dict[str, Any],
) -> Specialization:
    """`tensors` has each one's type and rank."""
    kernel, name = Builder(target, units), function.__name__
    kernel.tensors = [Tensor(f"tensor{index}", type, rank) for index, (type, rank) in enumerate(tensors)]
    named = dict(zip(parameters.tensors, kernel.tensors, strict=True))
    with kernel.active():
        arguments = {name: kind.declare(others[name]) for name, kind in parameters.others.items()}
        if inline(function, (), arguments | named) is not None:
            place = f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
            raise CompileError(f"{place}: {name} returns a value; a kernel writes its results to tensors")
    program = (CudaEmitter if target.is_cuda else CpuEmitter)(kernel, name).program()
    uses = (
        TensorUse(key, each.type, each.is_written, each.layout_is_read, each.alignment) for key, each in named.items()
    )
    return Specialization(name, program, units, kernel.shared_bytes, tuple(uses))
