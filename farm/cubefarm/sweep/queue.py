"""The work of one kind of device, and which job an idle device gets next."""

from collections import deque
from dataclasses import dataclass
from statistics import fmean

from cubefarm.backends.device import Device
from cubefarm.calls.spec import Call
from cubefarm.measure.finalists import seconds_of
from cubefarm.measure.jobs import FinalJob, SweepJob
from cubefarm.sweep.call_search import CallSearch
from cubefarm.sweep.history import SetHistory
from cubefarm.worker.protocol import Worker

_FINAL_SECONDS, _FINAL_RUNS = 0.15, 30  # about what a final costs
_LEAST_RUNS = 5  # of a call that is not searched: its reference, its default's trial, and their checks


@dataclass
class Assignment:
    search: CallSearch
    job: SweepJob
    suspect: Worker | None = None  # nothing of it worked there, so another device is asked
    crowded: Worker | None = None  # a neighbour disturbed it there


class WorkQueue:
    """The calls of one kind of device: waiting, being searched, or settled but for a rematch."""

    def __init__(self, device: Device, total: int, waiting: list[tuple[Call, SetHistory]], budgeted: bool) -> None:
        self.device, self.total, self._waiting = device, total, deque(waiting)
        self.current = self.total - len(self._waiting)  # needed no work
        self.active: list[CallSearch] = []
        self.returned: list[Assignment] = []
        self.workers: list[Worker] = []
        self.final_seconds = 0.0  # that the last final took
        self._settled: deque[tuple[Call, SetHistory]] = deque()
        self._pioneers: dict[SetHistory, CallSearch] = {}  # the sooner a set's first search ends, the more start warm
        self._budgeted, self._out_of_time = budgeted, False

    @property
    def left(self) -> int:
        return len(self._waiting) + len([search for search in self.active if not search.standing])

    @property
    def is_done(self) -> bool:
        return not (self._waiting or self.active)

    def unfinished(self) -> list[Call]:
        return [search.call for search in self.active if not search.standing] + [call for call, _ in self._waiting]

    def finals_seconds(self) -> float:
        best = (search.best.seconds or 0 for search in self.active if search.best)
        return sum(_FINAL_SECONDS + _FINAL_RUNS * seconds for seconds in best) / max(len(self.workers), 1)

    def least_seconds(self) -> float:
        """To give each remaining call a choice with no search, if they are like those seen so far."""
        defaults = [search.default for search in self.active if search.default and search.default.seconds]
        runs = [max(seconds_of(default), default.wall_seconds) for default in defaults]
        seconds_a_call = max(_LEAST_RUNS * fmean(runs or [0]), self.final_seconds)
        return self.left * seconds_a_call / max(len(self.workers), 1)

    def has_others(self, worker: Worker) -> bool:
        return any(other.fails_with != worker.fails_with for other in self.workers)

    def run_out_of_time(self) -> None:
        self._out_of_time = True

    def take(self, worker: Worker, last: CallSearch | None) -> Assignment | None:
        """In order: a set's first search; its own call, whose inputs it holds; a new call; any other; a rematch."""
        for place, returned in enumerate(self.returned):
            if returned.crowded is worker and len(self.workers) > 1:
                continue
            if not returned.suspect or returned.suspect.fails_with != worker.fails_with or not self.has_others(worker):
                if isinstance(returned.job, FinalJob):  # it moves only once
                    returned.job = returned.job._replace(may_move=False)
                return self.returned.pop(place)
        searching = self._budgeted and not self._out_of_time
        preferred = [] if searching else [*self._pioneers.values(), last]
        for search in filter(None, preferred):
            if assignment := self._from(search, worker):
                return assignment
        while self._waiting:
            self.active.append(CallSearch(*self._waiting.popleft()))
            self._pioneers.setdefault(self.active[-1].history, self.active[-1])
            if assignment := self._from(self.active[-1], worker):
                return assignment
        # Another call's inputs would have to be made first, so it must promise twice as much.
        order = self.active
        if searching:
            order = sorted(order, key=lambda search: -search.promise() * (2 if search is last else 1))
        return next(filter(None, (self._from(search, worker) for search in order)), None) or self._rematch(worker)

    def retire(self, search: CallSearch) -> None:
        self.active.remove(search)
        self.returned = [assignment for assignment in self.returned if assignment.search is not search]
        if not search.standing:
            self._settled.append((search.call, search.history))

    def _rematch(self, worker: Worker) -> Assignment | None:
        """Calls that ended early meet what their neighbours found later."""
        while self._settled and not self._out_of_time:
            call, history = self._settled.popleft()
            if challengers := history.challengers(call):
                self.active.append(CallSearch(call, history, challengers))
                return self._from(self.active[-1], worker)
        return None

    def _from(self, search: CallSearch, worker: Worker) -> Assignment | None:
        if self._out_of_time:
            search.stop_searching()
        job = None if search.result else search.next_job(worker.width)
        if isinstance(job, FinalJob):
            job = job._replace(may_move=len(self.workers) > 1)
        return Assignment(search, job) if job else None
