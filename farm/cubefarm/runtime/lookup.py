"""Finds the entries of one set that serve a call."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from cubefarm.backends import backend_named
from cubefarm.backends.device import Device
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.fingerprint import libraries
from cubefarm.errors import BadInput
from cubefarm.runtime.candidate import Candidate, Source
from cubefarm.runtime.key_table import KeyTable
from cubefarm.runtime.live_call import LiveCall
from cubefarm.store.cache import Row
from cubefarm.store.entries import Entry, StoredChoice
from cubejit import MissingToolchain

_EARLIER_FORMAT = "its entries were swept by cubefarm 0.2 or earlier, whose checks do not show that they are safe"


def staleness(op: Declaration, choice: StoredChoice, entry: Entry) -> str | None:
    """Why the choice no longer describes this code, if it does not."""
    if not entry.form:  # then only the default is safe, and that whatever its code
        return None if op.is_default(choice.variant, entry.device.kind) else _EARLIER_FORMAT
    if choice.tunable not in op.tunables:
        return f"tunable {choice.tunable} no longer exists"
    try:
        if op.fingerprint(choice.tunable) != choice.fingerprint:
            return f"the code of tunable {choice.tunable} has changed since the sweep"
    except (OSError, SyntaxError, ValueError) as error:
        return f"the code of tunable {choice.tunable} cannot be read: {error}"
    if not op.has(choice.variant):
        return f"{choice.variant} is no longer in its space"
    if choice.as_default and not op.is_default(choice.variant, entry.device.kind):
        return f"{choice.variant} was swept as the default, which it no longer is"
    return None


class SetIndex:
    """One set's entries, by call and by key. An entry is decoded when a call first needs it."""

    def __init__(
        self,
        op: Declaration,
        rows: Iterable[Row],
        aliases: Mapping[str, str],
        binaries: dict[str, str] | None,
        warn: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`binaries` gets the programs of each choice that is handed out. It is None for entries made on a miss."""
        self._op = weakref.proxy(op)
        self._aliases, self._binaries = aliases, binaries
        self._warn = warn
        self.rows: list[Row] = []
        self._by_call: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self._by_key: dict[tuple[str | None, str], list[Row]] = defaultdict(list)
        self._key_tables: dict[tuple, tuple[list[KeyTable], list[str]]] = {}
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._by_call[row.arguments, row.form].append(row)
        if row.key is not None:
            self._by_key[row.key, row.form].append(row)
        self._key_tables.clear()

    def for_call(self, live: LiveCall, problems: list[str]) -> list[Candidate]:
        """The choices that were swept on this very call. `problems` gets why any entries do not apply."""
        call = live.call
        rows = self._by_call.get((call.arguments, call.form)) or self._by_call.get((call.arguments, ""), [])
        if call.objects:  # only the key tells them apart
            rows = [row for row in rows if row.key == live.key is not None]
        if not rows and (live.key, "") in self._by_key:
            problems.append(_EARLIER_FORMAT)
        for here, entries in self.usable(rows, live, problems):
            latest_first = sorted(entries, key=lambda entry: -entry.measured)
            by_aliases = {}  # a call that was also swept in place has an entry for each
            for entry in latest_first:
                if entry.aliases not in by_aliases and (choices := self.current(entry, entry.choices, problems)):
                    by_aliases[entry.aliases] = self.candidates(choices, entry, Source.CALL, here)
            if by_aliases:
                return [candidate for aliases in sorted(by_aliases) for candidate in by_aliases[aliases]]
        return []

    def for_key(self, live: LiveCall, problems: list[str]) -> list[Candidate]:
        """The choices of the nearest entry with this key and form that covers the call's numbers."""
        if not (rows := self._by_key.get((live.key, live.call.form))):
            return []
        slot = live.key, live.call.form, live.backend.kind, live.ordinal
        if slot not in self._key_tables:
            own: list[str] = []
            tables = [self._key_table(here, entries, own) for here, entries in self.usable(rows, live, own)]
            self._key_tables[slot] = [table for table in tables if table.choices], own[:1]
        tables, own = self._key_tables[slot]
        problems += own
        for table in tables:
            if found := table.covering(live.call.numbers):
                return self.candidates(*found, Source.KEY, table.here)
        return []

    def usable(self, rows: list[Row], live: LiveCall, problems: list[str]) -> list[tuple[Device, list[Entry]]]:
        """For each device that these rows were swept on, the likest first: the call's device, and the entries."""
        own_kind = live.backend.kind
        devices = sorted(
            {Device._make(row.device) for row in rows}, key=lambda on: (on.kind != own_kind, -on.threads, on)
        )
        found = []
        for swept_on in devices:
            if here := self._device_for(live, swept_on.kind):
                entries = [row.entry() for row in rows if row.device == swept_on and self._is_like(swept_on, here)]
                if entries := [entry for entry in entries if threads_suit(entry, here)]:
                    found.append((here, entries))
        if devices and not found:
            here = self._device_for(live, own_kind)
            problems.append(f"its entries are for another device, {devices[0]}, and this is {here or 'unknown'}")
        return sorted(found, key=lambda pair: pair[1][0].device != pair[0])

    def applies_here(self, entry: Entry) -> Device | None:
        """This machine's device of the entry's kind, if the entry may serve it."""
        with suppress(MissingToolchain, BadInput):
            here = backend_named(entry.device.kind).identify()
            return here if self._is_like(entry.device, here) and threads_suit(entry, here) else None
        return None

    def current(self, entry: Entry, choices: Iterable[StoredChoice], problems: list[str]) -> list[StoredChoice]:
        """Less the stale ones, and none if the first is stale: the rest may have lost to what it has become."""
        current: list[StoredChoice] = []
        for choice in choices:
            reason = None if self._binaries is None else staleness(self._op, choice, entry)
            if not reason:
                current.append(choice)
            elif not current:
                problems.append(reason)
                break
        return current

    def candidates(self, choices: list[StoredChoice], entry: Entry, source: Source, here: Device) -> list[Candidate]:
        for change in libraries.changes(entry.libraries):
            self._warn(f"The cache was {change}. Its choices stay in use; sweep again to verify and time them.")
        self.offer_binaries(choices)
        return [Candidate.of(choice, entry, source, here) for choice in choices]

    def offer_binaries(self, choices: Iterable[StoredChoice]) -> None:
        if self._binaries is not None:
            for choice in choices:
                self._binaries.update(choice.binaries)

    def _key_table(self, here: Device, entries: list[Entry], problems: list[str]) -> KeyTable:
        faulty = {fault for entry in entries for fault in entry.faulty}
        served = []
        for entry in sorted(entries, key=lambda entry: (entry.aliases, -entry.measured)):
            serving = [choice for choice in entry.choices if choice.serves_key]
            sound = [
                c for c in serving if not faulty or c.as_default or c.variant.fault_id(c.fingerprint) not in faulty
            ]
            served += [(choice, entry) for choice in self.current(entry, sound, problems)]
        return KeyTable(here, served)

    def _is_like(self, swept_on: Device, here: Device) -> bool:
        return swept_on.target == here.target and swept_on.model in (here.model, self._aliases.get(here.model))

    @staticmethod
    def _device_for(live: LiveCall, kind: str) -> Device | None:
        """A call with no arrays, or NumPy's alone, may have been swept on an accelerator, and use one."""
        with suppress(MissingToolchain, BadInput):
            if kind == live.backend.kind:
                return live.device()
            if live.call.library in (None, "numpy"):
                return backend_named(kind).identify()
        return None


def threads_suit(entry: Entry, here: Device) -> bool:
    """A choice timed on fewer threads serves only if the default has no use for more."""
    if entry.device.threads == here.threads or not entry.uses_threads or not entry.form:
        return True
    return entry.device.threads < here.threads and not entry.default_uses_threads
