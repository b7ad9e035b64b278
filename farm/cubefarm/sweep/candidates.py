"""The variants that compete for a set's calls."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from cubefarm.backends import backend_named
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.fingerprint import libraries
from cubefarm.declare.fingerprint.files import package_digest
from cubefarm.declare.tunable import Variant
from cubefarm.measure.jobs import VoteDone
from cubefarm.space import Space
from cubefarm.store.entries import Entry
from cubejit.program import digest_of

TIMING_METHOD = 1  # raise it when times from before and after a change cannot be compared
_SPARE_STAND_INS = 32


@dataclass(frozen=True)
class Candidates:
    """The tunables of a set that compete on one kind of device."""

    op: Declaration
    spaces: dict[str, Space]
    fingerprints: dict[str, str]
    defaults: tuple[Variant, ...]  # of those that are not skipped
    first_default: Variant  # skipped or not
    stand_ins: tuple[Variant, ...]
    exact: frozenset[str]  # tunables that are built anew for each call
    usual_library: str  # of arrays on this kind of device

    @classmethod
    def of(cls, op: Declaration, kind: str, skip: tuple[str, ...]) -> "Candidates | None":
        """None if no tunable is left."""
        if not (tunables := [tunable for tunable in op.tunables_for(kind) if tunable.name not in skip]):
            return None
        spaces = {tunable.name: tunable.space for tunable in tunables}
        for space in spaces.values():
            len(space)  # one that is past the limit is refused here, before anything runs
        first = op.tunables_for(kind)[0]
        return cls(
            op,
            spaces,
            fingerprints={name: op.fingerprint(name) for name in spaces},
            defaults=tuple(Variant(tunable.name, tunable.default) for tunable in tunables),
            first_default=Variant(first.name, first.default),
            stand_ins=stand_ins_of(op, kind),
            exact=frozenset(tunable.name for tunable in tunables if tunable.exact),
            usual_library=backend_named(kind).library,
        )

    def after(self, vote: VoteDone) -> "Candidates":
        """Those of one call of a voted set, which has its own space."""
        first = vote.variants[0]
        space = Space([variant.config for variant in vote.variants], [])
        stand_ins = (vote.speaker,) if vote.speaker else ()
        return replace(
            self,
            spaces={first.tunable: space},
            defaults=(first,),
            first_default=first,
            stand_ins=stand_ins,
            fingerprints=vote.fingerprints,
        )

    def code_versions(self, call: Call) -> dict[str, str]:
        """A tunable's outcomes on a call hold for as long as its own stays."""
        versions = {}
        for name, fingerprint in self.fingerprints.items():
            used = (f"{library} {version}" for library, version in self.libraries(call, [name]).items())
            versions[name] = "/".join([fingerprint, str(TIMING_METHOD), *used])
        return versions

    def libraries(self, call: Call, tunables: Iterable[str]) -> dict[str, str]:
        """The versions of the call's array library, and of the other libraries that these tunables reach."""
        reached = {library for name in tunables for library in self.op.reach(name).libraries}
        return libraries.versions(reached | {call.library or self.op.arrays or self.usual_library})

    @cached_property
    def _digest(self) -> str:
        parts = [(self.fingerprints[v.tunable], self.spaces[v.tunable].digest(), v.identity) for v in self.defaults]
        text = repr((self.op.name, TIMING_METHOD, self.first_default.identity, parts))
        return digest_of((text + self.op.metrics_fingerprint()).encode())

    def sweep_digest(self, entry: Entry | None) -> str:
        """What a result rests on. Another cubejit may write other programs, which shipped binaries would not serve."""
        ships = entry and any(choice.binaries for choice in entry.choices)
        return f"{self._digest} {package_digest('cubejit')}" if ships else self._digest

    @cached_property
    def size(self) -> int:
        outside = [variant for variant in self.defaults if variant.config not in self.spaces[variant.tunable]]
        return sum(map(len, self.spaces.values())) + len(outside)

    def has(self, variant: Variant) -> bool:
        return variant.tunable in self.spaces and self.op.has(variant)


def stand_ins_of(op: Declaration, kind: str) -> tuple[Variant, ...]:
    """What stands in for a reference: the defaults, then a few others, since a default config may refuse a call."""
    if op.reference:
        return ()
    variants = op.defaults(kind)
    for tunable in op.tunables_for(kind):
        every = len(tunable.space) // _SPARE_STAND_INS + 1
        variants += [Variant(tunable.name, config) for config in tunable.space[::every]]
    return tuple({variant.identity: variant for variant in variants}.values())
