"""For those who run the application: counters, warm-up, and corrections that need no sweep."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cubefarm.backends.device import Device, this_cpu, this_gpu
from cubefarm.calls.spec import ArraySpec, Call
from cubefarm.declare.tunable import Variant
from cubefarm.errors import nearest
from cubefarm.runtime import state as active
from cubefarm.runtime.dispatch import Candidate
from cubefarm.runtime.tunable_set import TunableSet
from cubefarm.store.cache import Entry
from cubejit import MissingToolchain, Unsupported
from cubejit.cpu import host
from cubejit.cuda import driver
from cubejit.program import digest_of


def stats() -> dict[str, Any]:
    """`hits` and `misses` since the last `load`, and a `digest` that is equal where the choices are."""
    state = active.loaded()
    choices = sorted(f"{tunables.name} {entry.arguments} {entry.key} {steps}" for tunables, entry, steps in _served())
    overrides = sorted((name, arguments, variant.identity) for (name, arguments), variant in active.overrides.items())
    digest = digest_of(repr((choices, overrides)).encode())[:16]
    return {"hits": state.hits.calls, "misses": state.misses.calls, "digest": digest}


def warmup() -> int:
    """Runs each choice of the imported sets once, on generated inputs, so that it is loaded. Returns how many."""
    from cubefarm.calls.parse import parse_call
    from cubefarm.measure.inputs import make_arguments

    count = 0
    for tunables, entry, steps in _served():
        args, kwargs = make_arguments(tunables, parse_call(entry.call), entry.device.kind == "cuda", 0)
        for step in steps:
            with suppress(Unsupported):
                step.bound(tunables)(*args, **kwargs)
                count += 1
    return count


def override(call: str, tunable: str | None, config: Mapping[str, Any] | None = None) -> None:
    """Makes one call, written as `show` prints it, try this variant first. None undoes that. It outlasts `load`."""
    from cubefarm.calls.parse import parse_call
    from cubefarm.declare.project import find_set

    parsed = parse_call(call).map(lambda leaf: leaf.normalised() if isinstance(leaf, ArraySpec) else leaf)
    tunables = find_set(parsed.op)
    slot = tunables.name, str(Call("", parsed.args, dict(sorted(parsed.kwargs.items()))))[1:-1]
    if tunable is None:
        active.overrides.pop(slot, None)
    elif not (chosen := tunables.tunables.get(tunable)):
        raise ValueError(f"{tunables.name} has no tunable {tunable}{nearest(tunable, tunables.tunables)}")
    else:
        variant = Variant(tunable, chosen.default | chosen.plain_config(config or {}))
        if not chosen.allows(variant.config):
            raise ValueError(f"{variant} is not in the tunable's space")
        active.overrides[slot] = variant
    active.forget_routes()


def alias(model: str, swept_model: str) -> None:
    """Lets one device model take the entries of another with the same instructions. It outlasts `load`."""
    active.aliases[model] = swept_model
    active.forget_routes()


def _served() -> Iterator[tuple[TunableSet, Entry, list[Candidate]]]:
    """Each swept call that has a choice on this machine's CPU or current GPU."""
    lookup = active.loaded().lookup
    for tunables in active.live_sets():
        rows = {(row.device[0], row.arguments): row for row in lookup.cache.rows(tunables.name)}
        for (kind, _), row in rows.items():
            if (device := _device(kind)) and (steps := lookup.find(tunables, device, row.arguments, row.key)[0]):
                yield tunables, row.entry(), steps


def _device(kind: str) -> Device | None:
    with suppress(MissingToolchain):
        return this_gpu(driver.current_gpu()) if kind == "cuda" else this_cpu(host.available_threads())
    return None
