"""What a cache says about calls that were not swept. docs/formats.md has the fields' order."""

from typing import NamedTuple

from cubefarm.backends.device import Device
from cubefarm.predict.model import Model, Regret


class StoredModel(NamedTuple):
    """The result of one fit: for one set, one kind of device, and calls with one number of sizes.

    It only orders variants. Whether one may run, and under which conditions, the cache's entries say.
    """

    set_name: str
    device: Device
    size_count: int
    forms: tuple[str, ...]  # of the calls that it learnt from
    fingerprints: dict[str, str]  # of the tunables
    measured: float  # Unix time of its latest entry
    basis: str  # a digest of what it learnt from, so that an idle sweep does not fit again
    uses_threads: bool  # these two are true if they are for any of its entries
    default_uses_threads: bool
    regret: Regret | None  # None with a single call, since none can be held out
    model: Model | None  # None if it did not beat the default

    @property
    def slot(self) -> tuple:
        """A cache keeps the latest model in each."""
        return self.set_name, self.device, self.size_count, self.forms, tuple(sorted(self.fingerprints.items()))
