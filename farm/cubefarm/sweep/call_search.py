"""One call on one kind of device, from its default variant through the search to its final."""

import math
import zlib
from collections import deque

from cubefarm.calls.spec import Call
from cubefarm.declare.tunable import Variant
from cubefarm.declare.voted import VotedSet
from cubefarm.measure.finalists import default_outcome, fastest, pick_finalists, seconds_of
from cubefarm.measure.jobs import (
    CallFailed,
    Check,
    FinalDone,
    FinalJob,
    SweepJob,
    SweepReply,
    TrialsDone,
    TrialsJob,
    VoteDone,
    VoteJob,
)
from cubefarm.measure.sampling import FINAL_SECONDS
from cubefarm.measure.screening import CLEAR_LOSS
from cubefarm.measure.trials import BATCH_SECONDS
from cubefarm.search import Exploration
from cubefarm.search.guided import STARTS
from cubefarm.store.entries import Entry
from cubefarm.store.outcomes import CallResult, Effort, Outcome, Status
from cubefarm.sweep import faults
from cubefarm.sweep.history import SetHistory

_MAX_BATCH = 64
_WORTH_A_JOB = 0.02  # a trial this long goes alone, since each outcome improves the next proposal
_FEW = 4  # shorter trials that share a job
_CLEARLY = 0.9
_ALL_FINALS_SECONDS = 0.3  # of a set: with few calls, each can afford a closer look
_PATIENCE_WHEN_COMPILING_AHEAD = 1.4  # a compile then costs the device nothing


class CallSearch:
    """Hands out one call's jobs and takes in their replies.

    It is searching while `_effort` is None. Then it waits for the trials in flight and hands out the final. If that
    rejects the leader, it is searching again. It is over once it has a `result`. A call of a voted set
    starts with its vote.
    """

    def __init__(self, call: Call, history: SetHistory, challengers: list[Variant] | None = None) -> None:
        """With `challengers` it is a rematch: the call's result stands unless one of them is clearly faster."""
        self.call, self.history = call, history
        self._candidates, self._options = history.candidates, history.options
        self.outcomes = {outcome.variant.identity: outcome for outcome in history.resumed(call)}
        self.in_flight = 0
        self.result: CallResult | None = None
        self.standing = history.result(call) if challengers else None
        self._incumbent = history.incumbent(call)
        self._entitled = [*self._candidates.defaults, *filter(None, [self._incumbent])]  # to a trial on the call itself
        self._untried = deque([*self._entitled, *(challengers or ())])
        if self._options.retry and not challengers:
            self._try_again([outcome for outcome in self.outcomes.values() if outcome.has_failed])
        if not challengers:
            self._try_again(self._open_estimates())
        self.best = self._to_beat = self._fastest()
        self._exploration: Exploration | None = None
        self._effort: Effort | None = None
        self._has_settled = False  # under a budget, it has gone on past the point where it would have stopped
        self._trial_seconds = BATCH_SECONDS / 4
        self._traps: list[tuple[str, Check]] = []
        self._vote: VoteDone | None = None
        if call in history.votes:
            self._take_vote(history.votes[call])

    @property
    def default(self) -> Outcome | None:
        return default_outcome(self._candidates.defaults, self.outcomes)

    def promise(self) -> float:
        """The seconds of this call that a second more of searching may win."""
        if not self._exploration or not self.best:
            return math.inf
        return self._exploration.promise() * seconds_of(self.best)

    def rest(self) -> None:
        """Its device has turned to another call."""
        if not self._exploration or self.in_flight:
            return
        if len(self.outcomes) < STARTS:  # when it goes on, it can start from what its neighbours have learnt by then
            self._exploration = None
        else:
            self._exploration.rest()

    def stop_searching(self) -> None:
        if self._effort is None and self.best:
            self._effort = self._effort_so_far(Effort.SETTLED if self._has_settled else Effort.CUT_SHORT)

    def next_job(self, width: int) -> SweepJob | None:
        """`width` is how many variants the device can compile at once. None if it must wait for replies."""
        job: SweepJob
        if isinstance(self._candidates.op, VotedSet) and not self._vote:
            if self.in_flight:
                return None
            unable = (
                name for name, outcome in self.outcomes.items() if outcome.status not in (Status.OK, Status.WRONG)
            )
            job = VoteJob(self.call, self._options.exhaustive, frozenset(unable))
        elif self._effort is None and (variants := self._next_variants(width)):
            job = self._trials(variants)
        elif self.in_flight:
            return None
        elif self._stands():
            self.result = self.standing
            return None
        else:
            if self._effort is None:
                self._effort = self._effort_so_far(Effort.SETTLED)
            if not self.best:
                self._conclude(None, faults.why_no_choice(list(self.outcomes.values())), ())
                return None
            job = self._final()
        self.in_flight += 1
        return job

    def absorb(self, job: SweepJob, reply: SweepReply) -> None:
        self.in_flight -= 1
        if self.result:
            return
        self.outcomes |= {outcome.variant.identity: outcome for outcome in reply.outcomes}
        match reply:
            case CallFailed():
                self._conclude(None, reply.error, ())
            case VoteDone(variants=()):
                self._conclude(None, "its pruner gives no config", ())
            case VoteDone():
                self.history.votes[self.call] = reply
                self._take_vote(reply)
            case TrialsDone():
                assert isinstance(job, TrialsJob)
                self.history.keys[self.call] = reply.key
                for outcome in reply.outcomes:
                    self._learn(outcome)
                self._untried.extend(variant for variant in job.variants if variant.identity not in self.outcomes)
            case FinalDone(entry=None):
                self._search_again(reply.traps)
            case FinalDone():
                self._conclude(reply.entry, None, reply.notes)

    def _take_vote(self, vote: VoteDone) -> None:
        """Those that were outvoted get a trial, which says how they differ."""
        self._vote, self._candidates = vote, self._candidates.after(vote)
        offered = {variant.identity for variant in vote.variants}
        outvoted = {variant.identity for variant in vote.outvoted}
        self.outcomes = {
            name: outcome
            for name, outcome in self.outcomes.items()
            if name in offered and not (outcome.seconds and name in outvoted)
        }
        self._untried = deque(v for v in (*self._untried, *vote.outvoted) if v.identity in offered)
        self.best = self._to_beat = self._fastest()

    def _search_again(self, traps: tuple[tuple[str, Check], ...]) -> None:
        """The search may have followed the rejected leader. Configs that could share its fault are tried again."""
        new = [trap for trap in traps if trap not in self._traps]
        self._traps += new
        trapped = {tunable for tunable, _ in new}
        to_beat = seconds_of(self.default) if self.default else math.inf
        self._try_again([o for o in self.outcomes.values() if o.tunable in trapped and seconds_of(o) < to_beat])
        self._try_again(self._open_estimates())
        self._exploration = self._effort = None
        self.best = self._fastest()

    def _try_again(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            del self.outcomes[outcome.variant.identity]
            self._untried.append(outcome.variant)

    def _learn(self, outcome: Outcome) -> None:
        if outcome.status != Status.UNSUPPORTED:
            self.history.note_built(outcome.variant)
        self._trial_seconds += (outcome.cost + outcome.build_cost - self._trial_seconds) / 4
        if self._exploration:
            self._tell(self._exploration, outcome)
        if outcome.seconds and (not self.best or outcome.seconds < seconds_of(self.best)):
            self.best = outcome

    def _fastest(self) -> Outcome | None:
        return fastest(self.outcomes.values())

    def _open_estimates(self) -> list[Outcome]:
        """Those that settle nothing: the leader that they lost to is gone, or they must be timed after all."""
        leader = fastest(outcome for outcome in self.outcomes.values() if not outcome.is_estimate)
        clear_loss = CLEAR_LOSS * seconds_of(leader) if leader and not self._options.exhaustive else math.inf
        estimates = (outcome for outcome in self.outcomes.values() if outcome.is_estimate)
        return [each for each in estimates if seconds_of(each) < clear_loss or each.variant in self._entitled]

    def _effort_so_far(self, unless_exhausted: Effort) -> Effort:
        if len(self.outcomes) < self._candidates.size:
            return unless_exhausted
        return Effort.SETTLED if any(outcome.is_estimate for outcome in self.outcomes.values()) else Effort.EXHAUSTED

    def _next_variants(self, width: int) -> list[Variant]:
        """The default goes alone, since its time sets the limit for the others."""
        if not self.default:
            untried = (variant for variant in self._candidates.defaults if variant.identity not in self.outcomes)
            return [] if self.in_flight else [next(untried)]
        count = max(width, 1, min(int(BATCH_SECONDS / max(self._trial_seconds, 1e-6)), _MAX_BATCH))
        waiting = list({v.identity: v for v in self._untried if v.identity not in self.outcomes}.values())
        self._untried = deque(waiting[count:])
        if waiting:
            return waiting[:count]
        if self._stands() or (not self._exploration and self.in_flight):  # it would propose the defaults that are out
            return []
        search = self._search(_PATIENCE_WHEN_COMPILING_AHEAD if width else 1.0)
        few = min(count, max(2 * width, _FEW)) if width or self._trial_seconds < _WORTH_A_JOB else 1
        proposals = search.ask(count if self._options.exhaustive else few)
        while 0 < len(proposals) < _FEW and self._is_quick(Variant(*proposals[-1])) and (more := search.ask(1)):
            proposals += more
        if not proposals and self._options.budget is not None:
            self._has_settled |= not self.in_flight
            proposals = search.ask(few, insist=True)
        return [Variant(*proposal) for proposal in proposals]

    def _is_quick(self, variant: Variant) -> bool:
        """Whether its trial would be too short for a job of its own."""
        return self.history.is_built(variant) and bool(self.best and self.best.cost < _WORTH_A_JOB)

    def _stands(self) -> bool:
        if not (self.standing and self.best and self._to_beat):
            return False
        return seconds_of(self.best) > _CLEARLY * seconds_of(self._to_beat)

    def _search(self, patience: float) -> Exploration:
        if not self._exploration:
            self._exploration = Exploration(
                self._candidates.spaces,
                {} if self._options.exhaustive else self.history.priors(self.call),
                self.history.built,
                exhaustive=self._options.exhaustive,
                patience=patience,
                seed=zlib.crc32(self.call.text.encode()),
            )
            for outcome in self.outcomes.values():
                self._tell(self._exploration, outcome)
        return self._exploration

    @staticmethod
    def _tell(exploration: Exploration, outcome: Outcome) -> None:
        exploration.tell(outcome.tunable, outcome.config, outcome.seconds, outcome.cost, outcome.build_cost)

    def _run_seconds(self) -> float | None:
        timed = next((outcome for outcome in (self.default, self.best) if outcome and outcome.seconds), None)
        return max(seconds_of(timed), timed.wall_seconds) if timed else None

    def _trials(self, variants: list[Variant]) -> TrialsJob:
        return TrialsJob(
            call=self.call,
            variants=tuple(variants),
            stand_ins=self._candidates.stand_ins,
            run_seconds=self._run_seconds(),
            leader=self.best,
            estimable=() if self._options.exhaustive else tuple(v for v in variants if v not in self._entitled),
            traps=tuple(self._traps),
            has_metrics=bool(self._candidates.op.metrics),
            uncompared=self._vote.uncompared if self._vote else (),
        )

    def _final(self) -> FinalJob:
        candidates = self._candidates
        present = self.outcomes.get(self._incumbent.identity) if self._incumbent else self.default
        finalists, reserves = pick_finalists(self.outcomes.values(), [present, self.default])
        times = tuple(outcome.seconds for outcome in self.outcomes.values() if outcome.seconds)
        return FinalJob(
            call=self.call,
            finalists=finalists,
            stand_ins=candidates.stand_ins,
            run_seconds=self._run_seconds(),
            set_name=candidates.op.name,
            fingerprints=candidates.fingerprints,
            reserves=reserves,
            first_default=candidates.first_default,
            default=self.default,
            incumbent=present.variant if present else None,
            faulty=tuple(outcome.variant for outcome in self.outcomes.values() if outcome.is_fault),
            exact=candidates.exact,
            same_key_calls=self.history.same_key_calls(self.call),
            seconds=max(FINAL_SECONDS, _ALL_FINALS_SECONDS / len(self.history.calls)),
            metric_times=times if candidates.op.metrics else (),
            searched=self._effort != Effort.CUT_SHORT,
            uncompared=self._vote.uncompared if self._vote else (),
        )

    def _conclude(self, entry: Entry | None, error: str | None, notes: tuple[str, ...]) -> None:
        if self.standing and not entry:
            self.result = self.standing
            return
        if entry:
            entry = entry._replace(libraries=self._candidates.libraries(self.call, self._candidates.spaces))
        outcomes = list(self.outcomes.values())
        notes = (*self._fault_notes(outcomes, has_choice=bool(entry)), *notes)
        self.result = CallResult(
            call=self.call.text,
            device=self.history.device,
            sweep_digest=self.history.candidates.sweep_digest(entry),
            effort=self._effort or Effort.CUT_SHORT,
            limits=self._options.limits if any(outcome.status == Status.TIMED_OUT for outcome in outcomes) else None,
            entry=entry,
            error=error,
            notes=notes,
        )

    def _fault_notes(self, outcomes: list[Outcome], has_choice: bool) -> list[str]:
        op = self._candidates.op
        if isinstance(op, VotedSet):
            doubts = self._vote.notes if self._vote else ()
            return [*faults.audit(outcomes, op.place), *(f"{op.place}: {doubt}" for doubt in doubts)]
        notes = faults.summary(outcomes)
        if has_choice and self._candidates.stand_ins and self.default and self.default.has_failed:
            notes.append("the default variant failed, so the next one stood in for a reference: give the set one")
        return notes
