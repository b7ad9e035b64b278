"""From a Python function to a program. Imported when the first kernel is compiled."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from cubejit.cpu.dialect import CpuEmitter
from cubejit.cuda.dialect import CudaEmitter
from cubejit.divergence.analysis import Divergence
from cubejit.divergence.masks import track_active_units
from cubejit.errors import CompileError, Unsupported
from cubejit.frontend.interpreter import inline
from cubejit.frontend.lists import Stale
from cubejit.ir.builder import Builder
from cubejit.ir.fragments import find_fragments
from cubejit.ir.lessons import Lessons
from cubejit.ir.nodes import Op, Value
from cubejit.ir.pruning import prune
from cubejit.ir.types import Type, c128, f64, u32
from cubejit.objects.assumptions import Assumptions
from cubejit.objects.holders import Holder, Slots, are_same
from cubejit.objects.reach import Reach
from cubejit.ops.memory import Tensor
from cubejit.ops.operators import OPERATORS
from cubejit.parameters import Parameters
from cubejit.specialization import Specialization, TensorUse
from cubejit.target import Dim3, Target
from cubejit.tensor_map import Tiling

_MOST_TRACES = 1000
_CLUSTERS = Op("clusters", cpu="", cuda="", lowest_sm=90)
_TENSOR_MAPS = Op("tensor maps", cuda="", lowest_sm=90)


class Request(NamedTuple):
    """All that decides a kernel's code, but for the target."""

    function: Callable
    parameters: Parameters
    units: Dim3
    cluster: Dim3
    names: Sequence[str]  # of the tensors: the parameters, then those inside other arguments
    tensors: Sequence[tuple[Type, int, Tiling | None]]  # with each one's rank
    others: dict[str, Any]
    assumptions: Assumptions  # of the kernel's earlier traces. This one's join them


def specialize(request: Request, target: Target) -> Specialization:
    return lower(trace(request, target), request.function.__name__)


def trace(request: Request, target: Target) -> Builder:
    function = request.function
    if changed := request.assumptions.broken():
        raise CompileError(
            f"{_place(function)}: {changed} has changed since {function.__name__} read it and was compiled for other "
            "arguments, so the two would disagree. Pass it as a parameter, or launch or bind again to use the new value"
        )
    tracer = _Tracer(request, target)
    try:
        kernel = tracer.settled(in_whole_planes=True)
        if Divergence(kernel).splits_an_operation:
            kernel = tracer.settled(in_whole_planes=False)
    finally:
        request.assumptions.update(tracer.read)
    if target.is_cuda:
        prune(kernel)
        find_fragments(kernel)
    return kernel


class _Tracer:
    """Runs a kernel's function until a trace teaches nothing new."""

    def __init__(self, request: Request, target: Target) -> None:
        self._request, self._target = request, target
        self._reach = Reach((request.function.__module__ or "").partition(".")[0])
        self._lessons = Lessons(has_wide_floats=any(type in (f64, c128) for type, _, _ in request.tensors))
        self._at_first: dict[Hashable, Slots] = {}
        self.read: dict[Hashable, Holder] = {}  # the objects outside the kernel that its code leads to

    def settled(self, in_whole_planes: bool) -> Builder:
        request, lessons = self._request, self._lessons
        for _ in range(_MOST_TRACES):
            lessons.start_trace()
            kernel = Builder(self._target, request.units, request.cluster, inline, OPERATORS, lessons, self._reach)
            kernel.active_units = None if in_whole_planes else kernel.variable(u32)
            try:
                with kernel.active():
                    self._run(kernel)
            except (CompileError, Unsupported) as error:
                self._undo_changes()
                if lessons.are_new:
                    continue
                if isinstance(error, CompileError):
                    raise CompileError(str(error)) from None  # the front end's own holds on to the whole trace
                raise
            if not lessons.must_retrace():
                return kernel
        raise CompileError(f"{_place(request.function)}: its loops differ each time that it is traced")

    def _run(self, kernel: Builder) -> None:
        function, arguments = self._request.function, _declare(self._request, kernel)
        self._undo_changes()
        for key, holder in self._reach.from_code([function, *arguments.values()]).items():
            self.read[key] = holder
            self._at_first.setdefault(key, holder.read())
        if inline(function, (), arguments) is not None:
            problem = f"{function.__name__} returns a value; a kernel writes its results to tensors"
            raise CompileError(f"{_place(function)}: {problem}")
        for key, holder in self.read.items():
            now = holder.read()
            if not are_same(now, self._at_first[key]) and _has_values(now.values()):
                raise CompileError(
                    f"{_place(function)}: {function.__name__} leaves a run-time value in {holder} from outside it, "
                    "which a launch cannot change. Work on a copy, and write results to a tensor"
                )
        if kernel.active_units is not None:
            track_active_units(kernel, kernel.active_units)

    def _undo_changes(self) -> None:
        """A trace that is thrown away must not have appended to a global list, say."""
        for key, holder in self.read.items():
            if holder.can_write and not are_same(holder.read(), self._at_first[key]):
                holder.write(self._at_first[key])


def _has_values(items: Iterable[Any]) -> bool:
    for item in items:
        if isinstance(item, (Value, Stale)) or (isinstance(item, (list, tuple)) and _has_values(item)):
            return True
    return False


def _declare(request: Request, kernel: Builder) -> dict[str, Any]:
    """The arguments as the kernel's body sees them."""
    for index, (name, described) in enumerate(zip(request.names, request.tensors, strict=True)):
        kernel.tensors.append(Tensor(f"tensor{index}", name, *described))
    if math.prod(request.cluster) > 1:
        kernel.target.require(_CLUSTERS)
    if any(tensor.tiling for tensor in kernel.tensors):
        kernel.target.require(_TENSOR_MAPS)
    tensors, parameters = iter(kernel.tensors), request.parameters
    arguments = {name: next(tensors) if name in request.names else None for name in parameters.tensors}
    return arguments | {name: kind.declare(request.others[name], tensors) for name, kind in parameters.others.items()}


def _place(function: Callable) -> str:
    return f"{function.__code__.co_filename}:{function.__code__.co_firstlineno}"


def lower(kernel: Builder, name: str) -> Specialization:
    program = (CudaEmitter if kernel.target.is_cuda else CpuEmitter)(kernel, name).program()
    uses = (
        TensorUse(t.label, t.type, t.is_written, t.layout_is_read, t.alignment, t.line_width) for t in kernel.tensors
    )
    return Specialization(name, program, kernel.units, kernel.shared_bytes, tuple(uses))
