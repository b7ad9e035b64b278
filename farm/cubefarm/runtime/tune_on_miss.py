"""on_miss="tune": a sweep's trials and final, inside the application and on copies of the caller's arrays."""

from typing import Any

from cubefarm.backends.arrays.describe import strided_arrays
from cubefarm.backends.arrays.memory import is_constant, is_on_host, spec_of
from cubefarm.calls.spec import Arguments
from cubefarm.declare.declaration import Declaration
from cubefarm.declare.tunable import Variant
from cubefarm.measure import sampling
from cubefarm.measure.bench import Bench
from cubefarm.measure.final import run_final
from cubefarm.measure.finalists import default_outcome, fastest, pick_finalists
from cubefarm.measure.inputs import CaseId
from cubefarm.measure.jobs import Check, FinalJob, TrialsJob
from cubefarm.measure.live_inputs import LiveInputs
from cubefarm.measure.monitor import Monitor
from cubefarm.measure.process_state import state_kept
from cubefarm.measure.session import LocalSession, RequestContext
from cubefarm.measure.trials import Trials
from cubefarm.runtime import state
from cubefarm.runtime.live_call import LiveCall
from cubefarm.runtime.lookup import SetIndex
from cubefarm.runtime.resolvers import Query
from cubefarm.search import Exploration
from cubefarm.store.cache import Row
from cubefarm.store.entries import Entry
from cubefarm.store.outcomes import Outcome
from cubejit import Unsupported, simulator

_BATCH = 4
_KEPT_BYTES = 64 << 20
_MOST_DELAYS = 8  # of one call whose data is constant, before it is left untuned
_MOST_REMEMBERED = 65_536


def tune_on_miss(query: Query, args: tuple, kwargs: dict[str, Any]) -> bool:
    """Whether the call was tuned, or may be later: another thread is tuning, or its data is a warm-up's."""
    op, live, loaded = query.op, query.live, query.loaded
    slot = id(op), live.ordinal, live.call
    if live.unwritable:  # an object may hold arrays, which would not be copied
        loaded.warn(f"a call of {op.name} could not be tuned: {live.unwritable}")
    if live.unwritable or loaded.tuning_attempts.get(slot, 0) >= _MOST_DELAYS:
        return False
    arguments = op.binding.canonical(args, kwargs)
    on_device = next((array for array in strided_arrays(arguments) if not is_on_host(array)), None)
    turn = object()
    if (on_device is not None and live.backend.is_capturing(on_device)) or loaded.tuning.setdefault(
        "by", turn
    ) is not turn:
        return True
    if len(loaded.tuning_attempts) >= _MOST_REMEMBERED:
        loaded.tuning_attempts.clear()
    try:
        with state_kept(), live.backend.working_on(on_device):
            entry = _tuned(op, live, arguments)
    except Exception as error:
        loaded.warn(f"a call of {op.name} could not be tuned: {error}")
        loaded.tuning_attempts[slot] = _MOST_DELAYS
        return False
    finally:
        loaded.tuning.clear()
    loaded.tuning_attempts[slot] = _MOST_DELAYS if entry else loaded.tuning_attempts.get(slot, 0) + 1
    if entry:
        loaded.tuned_here.setdefault(op, SetIndex(op, [], state.aliases, None)).add(Row.of(entry))
    return True


def _tuned(op: Declaration, live: LiveCall, arguments: Arguments) -> Entry | None:
    """None if an array that no probe can vary is constant, and so would let a wrong variant pass."""
    if simulator.architecture:
        raise Unsupported("the simulator is on, and its times mean nothing")
    inputs = LiveInputs(op, live.backend, live.call, arguments)
    if any(spec_of(array).bytes > spec_of(array).itemsize and is_constant(array) for array in inputs.fixed_arrays()):
        return None
    bench = Bench(live.backend, live.device(), lambda call: (op, inputs), Monitor(), _KEPT_BYTES)
    try:
        return LocalSession.finish(_Search(op, live, LocalSession(bench)).run())
    finally:
        bench.forget()


class _Search:
    """One call's search, from its defaults to a final that has a winner."""

    def __init__(self, op: Declaration, live: LiveCall, session: LocalSession) -> None:
        self._op, self._call, self._session = op, live.call, session
        self._defaults = op.defaults(live.backend.kind)
        self._stand_ins = () if op.reference else tuple(self._defaults)
        self._trials = Trials(session)
        self._outcomes: dict[str, Outcome] = {}
        self._traps: tuple[tuple[str, Check], ...] = ()

    async def run(self) -> Entry:
        while True:
            await self._explore()
            if not fastest(self._outcomes.values()):
                raise Unsupported("no variant works")
            done = await run_final(self._session, self._final(), self._context())
            if done.entry:
                return done.entry
            self._outcomes |= {outcome.variant.identity: outcome for outcome in done.outcomes}
            self._traps += done.traps

    async def _explore(self) -> None:
        exploration = Exploration({name: self._op.tunables[name].space for name, _ in self._defaults}, {}, {})
        for outcome in self._outcomes.values():
            exploration.tell(*outcome.variant, outcome.seconds, outcome.cost)
        waiting = [variant for variant in self._defaults if variant.identity not in self._outcomes]
        while waiting := waiting or [Variant(*proposal) for proposal in exploration.ask(_BATCH)]:
            job = TrialsJob(self._call, tuple(waiting), leader=fastest(self._outcomes.values()), traps=self._traps)
            for outcome in (await self._trials.run(job, self._context())).outcomes:
                self._outcomes[outcome.variant.identity] = outcome
                exploration.tell(*outcome.variant, outcome.seconds, outcome.cost)
                waiting.remove(outcome.variant)

    def _final(self) -> FinalJob:
        default = default_outcome(self._defaults, self._outcomes)
        finalists, reserves = pick_finalists(self._outcomes.values(), [default])
        return FinalJob(
            call=self._call,
            finalists=finalists,
            stand_ins=self._stand_ins,
            run_seconds=None,
            set_name=self._op.name,
            fingerprints=dict.fromkeys(self._op.tunables, ""),  # the entry ends with the code that it describes
            reserves=reserves,
            first_default=self._defaults[0],
            default=default,
            incumbent=default.variant if default else None,
            faulty=tuple(outcome.variant for outcome in self._outcomes.values() if outcome.is_fault),
            exact=frozenset(name for name, tunable in self._op.tunables.items() if tunable.exact),
            same_key_calls=(),
            seconds=sampling.FINAL_SECONDS,
            searched=True,
        )

    def _context(self) -> RequestContext:
        return RequestContext(CaseId(self._call), list(self._stand_ins), limit=0.0, reference_limit=0.0)
