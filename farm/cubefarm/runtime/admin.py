"""For those who run the application: counters, warm-up, and corrections that need no sweep."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cubefarm.backends import backend_named
from cubefarm.calls.layout import ArraySpec
from cubefarm.calls.spec import Call
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.errors import nearest
from cubefarm.runtime import state
from cubefarm.runtime.candidate import Source
from cubefarm.runtime.lookup import SetIndex
from cubefarm.store.cache import CorruptCache
from cubefarm.store.entries import Entry, StoredChoice
from cubejit import Unsupported
from cubejit.cpu import host
from cubejit.program import digest_of


def stats() -> dict[str, Any]:
    """`hits` and `misses` since the last `load`, the same for each of the `sets`, and a `digest` of the choices."""
    sets = {name: usage.summary() for name, usage in sorted(state.loaded().usage.items())}
    served = list(_served())
    choices = {
        repr((op.name, entry.arguments, entry.form, entry.key, [(c.variant.identity, c.coverage) for c in choices]))
        for op, _, entry, choices in served
    }
    for op, device in {(op, entry.device) for op, _, entry, _ in served if op.any_shape}:
        with suppress(CorruptCache):
            models = state.loaded().cache.models_of(op.name)
            choices |= {repr((op.name, each.model)) for each in models if each.model and each.device == device}
    overrides = sorted((name, arguments, variant.identity) for (name, arguments), variant in state.overrides.items())
    return {
        "hits": sum(summary["hits"] for summary in sets.values()),
        "misses": sum(summary["misses"] for summary in sets.values()),
        "digest": digest_of(repr((sorted(choices), overrides)).encode())[:16],
        "sets": sets,
    }


def warmup() -> int:
    """Runs each choice of the imported sets once, on generated inputs, so that it is loaded. Returns how many."""
    from cubefarm.calls.parse import parse_call
    from cubefarm.measure.inputs import CaseId, GeneratedInputs
    from cubefarm.measure.process_state import state_kept

    count = 0
    for op, index, entry, choices in _served():
        if index is state.loaded().tuned_here.get(op):  # they have run here already
            continue
        backend, call = backend_named(entry.device.kind), parse_call(entry.call)
        if call.objects or (call.values and not op.inputs):  # only its own values are known to be safe
            continue
        with state_kept():
            args, kwargs = GeneratedInputs(op, backend).make(CaseId(call), 0)
            for candidate in index.candidates(choices, entry, Source.CALL, backend.identify()):
                token = host.thread_limit.set(candidate.threads)
                try:
                    with suppress(Unsupported):
                        op.bound(candidate.variant)(*args, **kwargs)
                        count += 1
                except Exception as error:  # the application's call will pass to the next choice too
                    state.loaded().warn(f"{op.name}'s choice {candidate.variant} failed in the warm-up: {error}")
                finally:
                    host.thread_limit.reset(token)
        del args, kwargs
        backend.synchronize()
        backend.release_memory()
    return count


def override(call: str, tunable: str | None, config: Mapping[str, Any] | None = None) -> None:
    """Makes one call, written as `show` prints it, try this variant first. None undoes that. It outlasts `load`."""
    from cubefarm.calls.parse import parse_call
    from cubefarm.declare.project import find_set

    parsed = parse_call(call).map(lambda leaf: leaf.normalised() if isinstance(leaf, ArraySpec) else leaf)
    op = find_set(parsed.op)
    slot = op.name, Call(op.name, *op.binding.canonical(parsed.args, parsed.kwargs)).arguments
    if tunable is None:
        state.overrides.pop(slot, None)
    elif not (chosen := op.tunables.get(tunable)):
        raise ValueError(f"{op.name} has no tunable {tunable}{nearest(tunable, op.tunables)}")
    else:
        variant = Variant(tunable, chosen.default | chosen.plain_config(config or {}))
        if not chosen.allows(variant.config):
            raise ValueError(f"{variant} is not in the tunable's space")
        state.overrides[slot] = variant
    state.forget_dispatches()


def alias(model: str, swept_model: str) -> None:
    """Lets one device model take the entries of another with the same instructions. It outlasts `load`."""
    state.aliases[model] = swept_model
    state.forget_dispatches()


def _served() -> Iterator[tuple[Declaration, SetIndex, Entry, list[StoredChoice]]]:
    """For each call that has choices on this machine's CPU or current accelerator, the entry that it takes."""
    for op in state.live_sets():
        with suppress(CorruptCache):
            for index in state.loaded().indexes(op):
                best = {}
                entries = (row.entry() for row in index.rows)
                for entry in sorted(entries, key=lambda entry: (entry.device.threads, entry.measured)):
                    if index.applies_here(entry) and (choices := index.current(entry, entry.choices, [])):
                        best[entry.device.kind, entry.arguments, entry.form, entry.aliases] = entry, choices
                yield from ((op, index, entry, choices) for entry, choices in best.values())
