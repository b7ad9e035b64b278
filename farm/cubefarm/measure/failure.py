"""A request to a child that got no answer."""

from cubefarm.measure.jobs import Status
from cubefarm.worker.deadline import Phase


class Failure(Exception):
    """`spoiled` says that the process is dead or no longer to be trusted."""

    def __init__(self, status: Status, message: str, spoiled: bool = False, costly: bool = False) -> None:
        super().__init__(status, message, spoiled, costly)
        self.status, self.message, self.spoiled = status, message, spoiled
        self.costly = costly  # it used up time or memory, so it gets no second chance
        self.launches = False  # see Wrong
        self.phase, self.index = Phase.SETUP, 0  # what the child was doing, and to which of the request's variants
