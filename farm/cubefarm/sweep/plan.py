"""What a sweep has to do: its calls, grouped by set and checked against it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cubefarm.calls.spec import Call
from cubefarm.declare.project import explained, find_set, source_files
from cubefarm.declare.tunable import parameters_of
from cubefarm.errors import BadInput, at, nearest
from cubefarm.measure.inputs import keywords_for_inputs
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.store.journal import Limits
from cubefarm.sweep.candidates import Candidates


class Options(NamedTuple):
    exhaustive: bool = False
    budget: float | None = None
    skip: tuple[str, ...] = ()
    limits: Limits = (None, 60.0)


class Plan:
    def __init__(self, calls: list[tuple[str, Call]], options: Options) -> None:
        self.options = options
        self.sets: dict[str, TunableSet] = {}
        self.calls: dict[str, list[Call]] = {}  # by op
        self._places: dict[str, str] = {}
        self._fields: dict[tuple[str, str], Candidates] = {}
        self._watched: dict[Path, int] = {}
        forms = set()
        for place, call in calls:
            if call.op not in self.sets:
                with at(place):
                    self.sets[call.op], self._places[call.op] = find_set(call.op), place
                    _require_small_spaces(self.sets[call.op], call.op, options.skip)
            if (form := (call.op, len(call.args), *call.kwargs)) not in forms:
                forms.add(form)
                with at(place):
                    _require_known_keywords(self.sets[call.op], call)
                    _require_fit(self.sets[call.op], call)
            self.calls.setdefault(call.op, []).append(call)
        names = {name for tunables in self.sets.values() for name in tunables.tunables}
        for name in options.skip:
            if name not in names:
                raise BadInput(f"--skip {name}: no swept set has such a tunable{nearest(name, names)}")

    def watch_for_edits(self) -> None:
        modules, named = source_files(self.sets.values())
        self._watched = {path: _version_of(path) for path in modules | named}

    def require_unedited(self) -> None:
        """A replaced child reads the files again, and its outcomes would be filed under the old code."""
        for path, version in self._watched.items():
            if _version_of(path) != version:
                raise BadInput(f"{path} was edited during the sweep; run it again to go on with the new code")

    def field(self, op: str, kind: str) -> Candidates:
        if (op, kind) not in self._fields:
            with at(self._places[op]):
                if self.sets[op].arrays == "cupy" and kind == "cpu":
                    raise BadInput(f"{op} takes CuPy arrays, so it needs --device cuda")
                with _declaration_of(op):
                    field = self._fields[op, kind] = Candidates.of(self.sets[op], kind, self.options.skip)
                if not field.defaults:
                    raise BadInput(f"{op} has no tunable for {kind}{' after --skip' if self.options.skip else ''}")
        return self._fields[op, kind]


def _version_of(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


@contextmanager
def _declaration_of(op: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise BadInput(f"{op} is declared wrongly: {explained(error)}") from None


def _require_small_spaces(tunables: TunableSet, op: str, skip: tuple[str, ...]) -> None:
    """Of the tunables for any device. The others are enumerated once their kind of device turns up."""
    for name, tunable in tunables.tunables.items():
        if name not in skip and tunable.device is None:
            with _declaration_of(op):
                len(tunable.space)


def _require_known_keywords(tunables: TunableSet, call: Call) -> None:
    takers = [tunables.reference] if tunables.reference else [t.function for t in tunables.tunables.values()]
    parameters = [parameters_of(function) for function in (tunables.inputs, *takers) if function]
    known = {name for named, _ in parameters for name in named}
    if not any(takes_any for _, takes_any in parameters) and (unknown := sorted(call.kwargs.keys() - known)):
        raise BadInput(f"{call.op} has no parameter {unknown[0]}{nearest(unknown[0], known)}")


def _require_fit(tunables: TunableSet, call: Call) -> None:
    """`inputs`, or else some tunable, must take the call's arguments."""
    takers = {}
    if tunables.inputs:
        takers["`inputs`"] = tunables.inputs, keywords_for_inputs(tunables.inputs, call.kwargs, None)
    for name, tunable in () if tunables.inputs else tunables.tunables.items():
        with _declaration_of(call.op):
            takers[f"tunable {name}"] = tunable.function, call.kwargs | tunable.default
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
