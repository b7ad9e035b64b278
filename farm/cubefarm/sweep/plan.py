"""What a sweep has to do: its calls, grouped by set and checked against it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cubefarm.backends import accelerators
from cubefarm.backends.arrays import require_known
from cubefarm.backends.arrays.describe import ON_HOST
from cubefarm.backends.base import Backend
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.project import explained, find_set, source_files
from cubefarm.declare.tunable import parameters_of
from cubefarm.errors import BadInput, at, nearest
from cubefarm.measure.inputs import keywords_for_inputs, libraries_of
from cubefarm.store.outcomes import Limits
from cubefarm.store.values import Values
from cubefarm.sweep.candidates import Candidates
from cubefarm.worker.settings import COMPILE_SECONDS


class Options(NamedTuple):
    exhaustive: bool = False
    budget: float | None = None
    skip: tuple[str, ...] = ()
    limits: Limits = (None, COMPILE_SECONDS)
    retry: bool = False
    threads: int | None = None
    arrays: str | None = None  # for calls that name no library


class Plan:
    """Imports the sets that the calls name, and refuses a call that its set could not take, before anything runs."""

    def __init__(self, calls: list[tuple[str, Call]], options: Options) -> None:
        """Each call comes after its file and line."""
        self.options = options
        self.sets: dict[str, Declaration] = {}
        self._calls = calls
        self._places: dict[str, str] = {}
        self._candidates: dict[tuple[str, str], Candidates] = {}
        self._watched: dict[Path, int] = {}
        forms = set()
        for place, call in calls:
            if call.values or call.objects:
                with at(place):
                    _require_values(call)
            if (form := (call.op, len(call.args), *call.kwargs)) not in forms:
                forms.add(form)
                with at(place):
                    if call.op not in self.sets:
                        self.sets[call.op], self._places[call.op] = find_set(call.op), place
                        _require_small_spaces(self.sets[call.op], call.op, options.skip)
                    _require_known_keywords(self.sets[call.op], call)
                    _require_fit(self.sets[call.op], call)
        names = {name for op in self.sets.values() for name in op.tunables}
        for name in options.skip:
            if name not in names:
                raise BadInput(f"--skip {name}: no swept set has such a tunable{nearest(name, names)}")

    def calls_on(self, backend: Backend, later: list[tuple[str, Call]] | None = None) -> list[Call]:
        """Its own, or `later` ones like them. Each names its library only if that is not its set's usual one there."""
        calls = []
        checked = set()
        for place, call in later or self._calls:
            op = self.sets[call.op]
            library = call.library or self.options.arrays
            if library == (op.arrays or backend.library):
                library = None
            calls.append(call if library == call.library else replace(call, library=library))
            if (call.op, library) not in checked:
                checked.add((call.op, library))
                with at(place):
                    _require_libraries(calls[-1], op, backend)
        return calls

    def watch_for_edits(self) -> None:
        modules, named = source_files(self.sets.values())
        self._watched = {path: _version_of(path) for path in modules | named}

    def require_unedited(self) -> None:
        """A replaced child reads the files again, and its outcomes would be filed under the old code."""
        for path, version in self._watched.items():
            if _version_of(path) != version:
                raise BadInput(f"{path} was edited during the sweep; run it again to go on with the new code")

    def candidates(self, op: str, kind: str) -> Candidates:
        if (op, kind) not in self._candidates:
            with at(self._places[op]):
                with _declaration_of(op):
                    found = Candidates.of(self.sets[op], kind, self.options.skip)
                if not found:
                    raise BadInput(f"{op} has no tunable for {kind}{' after --skip' if self.options.skip else ''}")
            self._candidates[op, kind] = found
        return self._candidates[op, kind]


def _require_values(call: Call) -> None:
    if not call.values:
        raise BadInput(f"a sweep cannot make {call.objects[0]}: record the call with `cubefarm run --record`")
    Values.holding(call.values).require_whole(call.values)


def _require_libraries(call: Call, op: Declaration, backend: Backend) -> None:
    for name in libraries_of(call, op, backend):
        require_known(name.removesuffix(ON_HOST))
        for other in accelerators():
            if name == other.library and other is not backend:
                raise BadInput(f"{call.op} takes {name} arrays, so it needs --device {other.kind}")


def _version_of(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


@contextmanager
def _declaration_of(op: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BadInput(f"{op} is declared wrongly: {explained(error)}") from None


def _require_small_spaces(op: Declaration, op_name: str, skip: tuple[str, ...]) -> None:
    """Of the tunables for any device. The others are enumerated once their kind of device turns up."""
    for name, tunable in op.tunables.items():
        if name not in skip and tunable.device is None:
            with _declaration_of(op_name):
                len(tunable.space)


def _require_known_keywords(op: Declaration, call: Call) -> None:
    takers = [op.reference] if op.reference else [t.function for t in op.tunables.values()]
    parameters = [parameters_of(function) for function in (op.inputs, *takers) if function]
    known = {name for named, _ in parameters for name in named}
    if not any(takes_any for _, takes_any in parameters) and (unknown := sorted(call.kwargs.keys() - known)):
        raise BadInput(f"{call.op} has no parameter {unknown[0]}{nearest(unknown[0], known)}")


def _require_fit(op: Declaration, call: Call) -> None:
    """`inputs`, or else some tunable, must take the call's arguments."""
    takers = {}
    if op.inputs and not call.values:
        takers["`inputs`"] = op.inputs, keywords_for_inputs(op.inputs, call.kwargs, None)
    else:
        args, kwargs = op.binding.canonical(call.args, call.kwargs)
        call = replace(call, args=args, kwargs=kwargs)
        with _declaration_of(call.op):
            for name, tunable in op.tunables.items():
                takers[f"tunable {name}"] = tunable.function, kwargs | tunable.default
    complaints = []
    for taker, (function, keywords) in takers.items():
        try:
            inspect.signature(function, follow_wrapped=False).bind(*call.args, **keywords)
            return
        except TypeError as error:
            complaints.append(f"{taker} cannot take these arguments: {error}")
        except ValueError:  # a built-in that does not say
            return
    if complaints:
        raise BadInput(complaints[0])
