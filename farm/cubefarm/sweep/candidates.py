"""The variants that compete for a set's calls."""

from dataclasses import dataclass
from functools import cached_property

from cubefarm.declare.fingerprint.files import package_digest
from cubefarm.declare.tunable import Variant
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.space import Space
from cubefarm.store.cache import Entry
from cubejit.program import digest_of

TIMING_METHOD = 1  # raise it when times from before and after a change cannot be compared
_SPARE_ORACLES = 32


@dataclass(frozen=True)
class Candidates:
    """The tunables of a set that compete on one kind of device."""

    tunables: TunableSet
    spaces: dict[str, Space]
    fingerprints: dict[str, str]
    defaults: tuple[Variant, ...]
    oracles: tuple[Variant, ...]
    exact: frozenset[str]  # tunables that are built anew for each call

    @classmethod
    def of(cls, tunables: TunableSet, kind: str, skip: tuple[str, ...]) -> "Candidates":
        defaults = tuple(variant for variant in tunables.defaults(kind) if variant.tunable not in skip)
        spaces = {name: tunables.tunables[name].space for name, _ in defaults}
        for space in spaces.values():
            len(space)  # one that is past the limit is refused here, before anything runs
        fingerprints = {name: tunables.fingerprint(name) for name in spaces}
        exact = frozenset(name for name in spaces if tunables.tunables[name].exact)
        return cls(tunables, spaces, fingerprints, defaults, oracles_of(tunables, kind), exact)

    @cached_property
    def stamps(self) -> dict[str, str]:
        return {name: f"{fingerprint}/{TIMING_METHOD}" for name, fingerprint in self.fingerprints.items()}

    @cached_property
    def basis(self) -> str:
        parts = [
            (self.stamps[name], self.spaces[name].digest(), Variant(name, c).identity) for name, c in self.defaults
        ]
        return digest_of(repr((self.tunables.name, parts)).encode())

    def basis_of(self, entry: Entry | None) -> str:
        """What a verdict rests on. Another cubejit may write other programs, which shipped binaries would not serve."""
        ships = entry and any(choice.binaries for choice in entry.choices)
        return f"{self.basis} {package_digest('cubejit')}" if ships else self.basis

    @cached_property
    def size(self) -> int:
        return sum(len(self.spaces[name]) + (config not in self.spaces[name]) for name, config in self.defaults)

    def has(self, variant: Variant) -> bool:
        return variant.tunable in self.spaces and self.tunables.has(variant)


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
