"""The work of one kind of device, and which job an idle device gets next."""

from collections import deque
from dataclasses import dataclass

from cubefarm.backends.device import Device
from cubefarm.measure.jobs import Job
from cubefarm.sweep.call_search import CallSearch
from cubefarm.sweep.history import SetHistory
from cubefarm.worker.protocol import Worker

_FINAL_SECONDS, _FINAL_RUNS = 0.15, 30  # about what a final costs


@dataclass
class Assignment:
    study: CallSearch
    job: Job
    doubted: Worker | None = None  # nothing of it worked there, so another device is asked


class WorkQueue:
    def __init__(self, device: Device, total: int, waiting: list[tuple[str, SetHistory]], budgeted: bool) -> None:
        self.device, self.total, self._waiting = device, total, deque(waiting)
        self.current = self.total - len(self._waiting)  # needed no work
        self.active: list[CallSearch] = []
        self.returned: list[Assignment] = []
        self.workers: list[Worker] = []
        self._settled: deque[tuple[str, SetHistory]] = deque()
        self._pioneers: dict[SetHistory, CallSearch] = {}  # the sooner a set's first search ends, the more start warm
        self._budgeted, self._out_of_time = budgeted, False

    @property
    def left(self) -> int:
        return len(self._waiting) + sum(not study.standing for study in self.active)

    @property
    def is_done(self) -> bool:
        return not (self._waiting or self.active)

    def unfinished(self) -> list[str]:
        return [study.call for study in self.active if not study.standing] + [call for call, _ in self._waiting]

    def finals_seconds(self) -> float:
        best = (study.best.seconds or 0 for study in self.active if study.best)
        return sum(_FINAL_SECONDS + _FINAL_RUNS * seconds for seconds in best) / max(len(self.workers), 1)

    def has_others(self, worker: Worker) -> bool:
        return any(other.unit != worker.unit for other in self.workers)

    def run_out_of_time(self) -> None:
        self._out_of_time = True

    def take(self, worker: Worker, last: CallSearch | None) -> Assignment | None:
        """In order: a set's first search; its own call, whose inputs it holds; a new call; any other; a rematch."""
        for place, returned in enumerate(self.returned):
            if not returned.doubted or returned.doubted.unit != worker.unit or not self.has_others(worker):
                return self.returned.pop(place)
        searching = self._budgeted and not self._out_of_time
        for study in () if searching else filter(None, [*self._pioneers.values(), last]):
            if assignment := self._from(study, worker):
                return assignment
        while self._waiting:
            self.active.append(CallSearch(*self._waiting.popleft()))
            self._pioneers.setdefault(self.active[-1].family, self.active[-1])
            if assignment := self._from(self.active[-1], worker):
                return assignment
        # Another call's inputs would have to be made first, so it must promise twice as much.
        order = sorted(self.active, key=lambda s: -s.promise() * (1 + (s is last))) if searching else self.active
        return next(filter(None, (self._from(study, worker) for study in order)), None) or self._rematch(worker)

    def retire(self, study: CallSearch) -> None:
        self.active.remove(study)
        self.returned = [assignment for assignment in self.returned if assignment.study is not study]
        if not study.standing:
            self._settled.append((study.call, study.family))

    def _rematch(self, worker: Worker) -> Assignment | None:
        """Calls that ended early meet what their neighbours found later."""
        while self._settled and not self._out_of_time:
            call, family = self._settled.popleft()
            if challengers := family.challengers(call):
                self.active.append(CallSearch(call, family, challengers))
                return self._from(self.active[-1], worker)
        return None

    def _from(self, study: CallSearch, worker: Worker) -> Assignment | None:
        if self._out_of_time:
            study.stop_searching()
        job = None if study.verdict else study.next_job(worker.width)
        return Assignment(study, job) if job else None
