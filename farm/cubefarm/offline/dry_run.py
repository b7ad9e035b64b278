"""A dry run: a variant runs on host arrays, in a child process, while its launches are compiled and checked."""

from dataclasses import replace
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from cubefarm.backends import HOST, backend_named
from cubefarm.backends.arrays.describe import ON_HOST
from cubefarm.backends.cuda import BACKEND, absent
from cubefarm.calls.spec import Arguments, Call
from cubefarm.compilers import COMPILERS
from cubefarm.compilers.base import KernelLaunch
from cubefarm.compilers.builds import Builds, Recipe
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.project import find_set
from cubefarm.declare.tunable import Variant
from cubefarm.declare.voted import VotedSet
from cubefarm.measure.failure import Failure, failure_of
from cubefarm.measure.inputs import CaseId, GeneratedInputs, libraries_of
from cubefarm.measure.recorded_inputs import RecordedInputs
from cubefarm.measure.session import Done, Reply
from cubefarm.store.outcomes import Status
from cubefarm.store.prebuilt import Prebuilt
from cubefarm.store.values import Values
from cubefarm.worker.child_main import Child
from cubejit import MissingToolchain, target_named


class DryResult(NamedTuple):
    status: str
    message: str = ""
    launches: tuple[KernelLaunch, ...] = ()  # the one that failed too
    needs_gpu: bool = False  # it calls a library that only a GPU can run


class DryRun(NamedTuple):
    """A message for a child."""

    call: Call
    variant: Variant
    architecture: str
    prebuilt: Path

    def handle(self, child: Child) -> Reply:
        builds = go_offline(self.architecture)
        op = find_set(self.call.op)
        args, kwargs = _arguments(self.call, op)
        builds.launches.clear()
        failure, needs_gpu = None, False
        with builds.tracing() as trace, child.deadline.running(), absent.running_on_host():
            try:
                op.bound(self.variant)(*args, **kwargs)
            except Exception as error:
                failure, needs_gpu = failure_of(error, backend_named(HOST)), isinstance(error, MissingToolchain)
        if needs_gpu:
            BACKEND.compiler_version()  # it raises if the compiler is what is missing
        for name, binary in trace.binaries.items():
            Prebuilt(self.prebuilt).put(name, binary())
        failure = failure or _empty_grids(builds.launches, self.call)
        status, message = (failure.status, failure.message) if failure else (Status.OK, "")
        return Done(DryResult(status, message, tuple(dict.fromkeys(builds.launches)), needs_gpu))


class _OfflineBuilds(Builds):
    """Leaves each compile to the process that needs it, and keeps the launches of one run."""

    def __init__(self) -> None:
        super().__init__()
        self.launches: list[KernelLaunch] = []

    def require(self, recipe: Recipe) -> None:
        return None


@cache
def go_offline(architecture: str) -> _OfflineBuilds:
    """For the rest of this process. It comes before users' modules, which may ask for the GPU as they are imported."""
    absent.replace_cupy()
    builds = _OfflineBuilds()
    for compiler in COMPILERS:
        if find_spec(compiler.package):
            compiler.go_offline(builds, target_named(architecture), builds.launches.append)
    return builds


def own_variants(call: Call, op: Declaration) -> list[Variant] | None:
    """If the call has a space of its own."""
    return op.variants_for(*_arguments(call, op)) if isinstance(op, VotedSet) else None


@lru_cache(maxsize=1)
def _arguments(call: Call, op: Declaration) -> Arguments:
    """No kernel reads the values, so they are drawn only for a set whose `inputs` may look at them."""
    host = backend_named(HOST)
    if call.values and isinstance(op, VotedSet):
        return Values.holding(call.values).load(call.values, HOST)[:2]
    names = [name.removesuffix(ON_HOST) for name in libraries_of(call, op, host)]
    call = replace(call, library="/".join(absent.HOST_LIBRARIES.get(name, name) for name in names))
    if call.values:
        return RecordedInputs(op, host).make(CaseId(call), 0)
    inputs = GeneratedInputs(op, host)
    with absent.running_on_host():
        return inputs.make(CaseId(call), 0) if op.inputs else inputs.blank(call)


def _empty_grids(launches: list[KernelLaunch], call: Call) -> Failure | None:
    """A grid that was rounded down to nothing is a common slip, and no GPU would complain of it."""
    has_work = all(array.bytes for array in call.arrays())
    if has_work and launches and all(0 in launch.grid for launch in launches):
        return Failure(Status.WRONG, f"the grid of {launches[0].kernel} is {launches[0].grid}, so nothing would run")
    return None
