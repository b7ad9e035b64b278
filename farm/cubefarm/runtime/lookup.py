"""Finds the entries of a cache that serve a call."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from cubefarm.backends.device import Device
from cubefarm.calls.spec import equal_sizes
from cubefarm.errors import BadInput
from cubefarm.runtime.dispatch import Candidate
from cubefarm.store.cache import Cache, Entry, Row, StoredChoice
from cubejit.program import Binary

if TYPE_CHECKING:
    from cubefarm.runtime.tunable_set import TunableSet


def staleness(tunables: "TunableSet", choice: StoredChoice) -> str | None:
    """Why the choice no longer describes this code, if it does not."""
    if choice.tunable not in tunables.tunables:
        return f"tunable {choice.tunable} no longer exists"
    try:
        if tunables.fingerprint(choice.tunable) != choice.fingerprint:
            return f"the code of tunable {choice.tunable} has changed since the sweep"
    except (OSError, SyntaxError, ValueError) as error:
        return f"the code of tunable {choice.tunable} cannot be read: {error}"
    if not tunables.has(choice.variant):
        return f"{choice.variant} is no longer in its space"
    return None


class _Index:
    """One set's rows."""

    def __init__(self, rows: list[Row]) -> None:
        self.by_arguments: dict[str | None, list[Row]] = defaultdict(list)
        self.by_key: dict[str | None, list[Row]] = defaultdict(list)
        for row in rows:
            self.by_arguments[row.arguments].append(row)
            if row.key is not None:
                self.by_key[row.key].append(row)


class Lookup:
    def __init__(self, cache: Cache, aliases: dict[str, str]) -> None:
        self.cache, self._aliases = cache, aliases
        self._indexes: dict[str, _Index] = {}
        self._binaries: dict[str, str] = {}  # of the choices handed out, by program

    def shipped(self, program: str) -> Binary | None:
        return self.cache.binary(self._binaries[program]) if program in self._binaries else None

    def find(
        self, tunables: "TunableSet", device: Device, arguments: str | None, key: str | None
    ) -> tuple[list[Candidate], str | None]:
        """The tuned steps for a call; with none, why its entries did not apply, if it has any."""
        if tunables.name not in self._indexes:
            self._indexes[tunables.name] = _Index(self.cache.rows(tunables.name))
        index = self._indexes[tunables.name]
        same_call, same_key = index.by_arguments.get(arguments, []), index.by_key.get(key, [])
        devices = map(Device._make, {row.device for row in same_call + same_key})
        swept_on = sorted(devices, key=lambda other: (-other.threads, other.model != device.model, other))
        usable = [other for other in swept_on if self._applies(other, device)]
        reasons: list[str] = []
        for other in usable:
            latest_first = sorted(_entries(same_call, other), key=lambda entry: -entry.measured)
            choices = self._first_current(tunables, [entry.choices for entry in latest_first], reasons)
            largest_first = sorted(_entries(same_key, other), key=lambda entry: -entry.choices[0].seconds)
            general = _for_the_key(largest_first, arguments)
            if choices := choices + self._first_current(tunables, general, reasons):
                return [Candidate(choice.variant, True, other.threads, choice.alignment) for choice in choices], None
        if swept_on and not usable:
            reasons.append(f"its entries are for another device, {swept_on[0]}, and this is {device}")
        return [], next(iter(reasons), None)

    def _applies(self, swept_on: Device, here: Device) -> bool:
        models = here.model, self._aliases.get(here.model)
        return swept_on.target == here.target and swept_on.model in models and swept_on.threads <= here.threads

    def _first_current(
        self, tunables: "TunableSet", rankings: Iterable[tuple[StoredChoice, ...]], reasons: list[str]
    ) -> list[StoredChoice]:
        for ranking in filter(None, rankings):
            if reason := staleness(tunables, ranking[0]):
                reasons.append(reason)
                continue
            current = [choice for choice in ranking if not staleness(tunables, choice)]
            for choice in current:
                self._binaries.update(choice.binaries)
            return current
        return []


def _for_the_key(entries: list[Entry], arguments: str | None) -> Iterator[tuple[StoredChoice, ...]]:
    """Of each entry of a key, the choices that may serve these other arguments."""
    failed_on = defaultdict(list)  # by mark
    for entry in entries:
        for mark in entry.faulty:
            failed_on[mark].append(entry.arguments)

    def is_sound(choice: StoredChoice) -> bool:
        mark, apart = (choice.variant.mark(choice.fingerprint, apart) for apart in (False, True))
        return mark not in failed_on and all(_keeps_equal_sizes(arguments, swept) for swept in failed_on.get(apart, ()))

    return (tuple(c for c in entry.choices if c.serves_key and (not failed_on or is_sound(c))) for entry in entries)


def _keeps_equal_sizes(arguments: str | None, swept: str) -> bool:
    from cubefarm.calls.parse import parse_call

    try:
        calls = [parse_call(f"this.call({text})") for text in (arguments, swept)]
    except BadInput:
        return False
    ours, theirs = (equal_sizes(array.shape for array in call.arrays()) for call in calls)
    return len(ours) == len(theirs) and all(ours[axis] == ours[first] for axis, first in enumerate(theirs))


def _entries(rows: list[Row], device: Device) -> Iterator[Entry]:
    return (row.entry() for row in rows if row.device == device)
