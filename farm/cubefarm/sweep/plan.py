"""What a sweep has to do: its calls, grouped by set, and which calls are like which."""

import inspect
import math
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cubefarm.calls import Call
from cubefarm.errors import BadInput, nearest
from cubefarm.project import explained, find_set, source_files
from cubefarm.space import Space
from cubefarm.sweep.journal import Limits
from cubefarm.sweep.sweep_file import at
from cubefarm.tunable import Variant, parameters_of
from cubefarm.tunable_set import TunableSet
from cubejit.program import digest_of

TIMING_METHOD = 1  # raise it when times from before and after a change cannot be compared
_SIZE = re.compile(r"(?<![\w.])\d+(?![\w.])")
_MAX_SIZES, _UNLIKE = 16, 4.0  # a call of another form is as far away as one 16 times the size
_SPARE_ORACLES = 32


class Options(NamedTuple):
    exhaustive: bool = False
    budget: float | None = None
    skip: tuple[str, ...] = ()
    limits: Limits = (None, 60.0)


@dataclass(frozen=True)
class Field:
    """The tunables of a set that compete on one kind of device."""

    set_name: str
    spaces: dict[str, Space]
    fingerprints: dict[str, str]
    defaults: tuple[Variant, ...]
    oracles: tuple[Variant, ...]

    @classmethod
    def of(cls, tunables: TunableSet, kind: str, skip: tuple[str, ...]) -> "Field":
        defaults = tuple(variant for variant in tunables.defaults(kind) if variant.tunable not in skip)
        spaces = {name: tunables.tunables[name].space for name, _ in defaults}
        fingerprints = {name: tunables.fingerprint(name) for name in spaces}
        return cls(tunables.name, spaces, fingerprints, defaults, oracles_of(tunables, kind))

    @cached_property
    def stamps(self) -> dict[str, str]:
        return {name: f"{fingerprint}/{TIMING_METHOD}" for name, fingerprint in self.fingerprints.items()}

    @cached_property
    def basis(self) -> str:
        parts = [
            (self.stamps[name], self.spaces[name].digest(), Variant(name, c).identity) for name, c in self.defaults
        ]
        return digest_of(repr((self.set_name, parts)).encode())

    @cached_property
    def size(self) -> int:
        return sum(len(self.spaces[name]) + (config not in self.spaces[name]) for name, config in self.defaults)

    def has(self, variant: Variant) -> bool:
        return variant in self.defaults or variant.config in self.spaces.get(variant.tunable, ())


def oracles_of(tunables: TunableSet, kind: str) -> tuple[Variant, ...]:
    """What stands in for a reference: the defaults, then a few others, since a default config may refuse a call."""
    if tunables.reference:
        return ()
    defaults = tunables.defaults(kind)
    spaces = {name: tunables.tunables[name].space for name, _ in defaults}
    spares = [
        Variant(n, config) for n, space in spaces.items() for config in space[:: len(space) // _SPARE_ORACLES + 1]
    ]
    return tuple({variant.identity: variant for variant in (*defaults, *spares)}.values())


class Kin:
    """The calls of one set, and the distances between them."""

    def __init__(self, calls: list[str]) -> None:
        self.calls = calls
        self._places = {call: place for place, call in enumerate(calls)}
        self._sizes = np.zeros((len(calls), _MAX_SIZES), np.float32)
        for row, call in zip(self._sizes, calls, strict=True):
            sizes = [math.log2(int(size) + 1) for size in _SIZE.findall(call)[:_MAX_SIZES]]
            row[: len(sizes)] = sizes
        self._sizes = np.ascontiguousarray(self._sizes[:, self._sizes.any(axis=0)].T)
        self._forms = np.array([zlib.crc32(_SIZE.sub("", call).encode()) for call in calls])

    def nearest(self, call: str, count: int, among: np.ndarray | None = None) -> list[str]:
        """`among` has a flag for each call."""
        place = self._places[call]
        distances = np.abs(self._sizes - self._sizes[:, place, None]).sum(axis=0)
        distances += _UNLIKE * (self._forms != self._forms[place])
        distances[place] = np.inf
        if among is not None:
            distances[~among] = np.inf
        near = np.argpartition(distances, min(count, len(distances) - 1))[:count]
        return [self.calls[other] for other in sorted(near, key=distances.__getitem__) if distances[other] < np.inf]

    def place(self, call: str) -> int:
        return self._places[call]


class Plan:
    def __init__(self, calls: list[tuple[str, Call]], options: Options) -> None:
        self.options = options
        self.sets: dict[str, TunableSet] = {}
        self.calls: dict[str, list[Call]] = {}  # by op
        self._places: dict[str, str] = {}
        self._fields: dict[tuple[str, str], Field] = {}
        self._watched: dict[Path, int] = {}
        forms = set()
        for place, call in calls:
            if call.op not in self.sets:
                with at(place):
                    self.sets[call.op], self._places[call.op] = find_set(call.op), place
            if (form := (call.op, len(call.args), *call.kwargs)) not in forms:
                forms.add(form)
                with at(place):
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

    def field(self, op: str, kind: str) -> Field:
        if (op, kind) not in self._fields:
            with at(self._places[op]):
                if self.sets[op].arrays == "cupy" and kind == "cpu":
                    raise BadInput(f"{op} takes CuPy arrays, so it needs --device cuda")
                try:
                    field = self._fields[op, kind] = Field.of(self.sets[op], kind, self.options.skip)
                except Exception as error:
                    raise BadInput(f"{op} is declared wrongly: {explained(error)}") from None
                if not field.defaults:
                    raise BadInput(f"{op} has no tunable for {kind}{' after --skip' if self.options.skip else ''}")
        return self._fields[op, kind]


def _version_of(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _require_fit(tunables: TunableSet, call: Call) -> None:
    """Unless `inputs` changes them, some tunable must take the call's arguments."""
    complaints = []
    for tunable in () if tunables.inputs else tunables.tunables.values():
        try:
            inspect.signature(tunable.function, follow_wrapped=False).bind(*call.args, **call.kwargs, **tunable.default)
        except TypeError as error:
            hints = (nearest(name, parameters_of(tunable.function)[0].keys() - {name}) for name in call.kwargs)
            complaints.append(
                f"tunable {tunable.name} cannot take these arguments: {error}{next(filter(None, hints), '')}"
            )
        except ValueError:  # a built-in that does not say, or a space that `field` will refuse
            return
    if complaints and len(complaints) == len(tunables.tunables):
        raise BadInput(complaints[0])
