"""Which variants are right, where there is no reference: those in the majority, buffer by buffer. Plain data."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

Voter = TypeVar("Voter", bound=Hashable)

_MAX_GROUPS = 6  # for one buffer, since the outputs of each group's first voter are kept


class Majority(NamedTuple, Generic[Voter]):
    speaker: Voter  # it is in the majority on every buffer that has one, so its outputs stand for a reference's
    undecided: tuple[int, ...]  # the buffers with no majority, which are not compared
    outvoted: tuple[Voter, ...]
    voters: int


class Vote(Generic[Voter]):
    """Groups the voters by what they leave in each buffer. The first of a group is its leader."""

    def __init__(self) -> None:
        self.voters: list[Voter] = []
        self._groups: dict[int, list[list[Voter]]] = defaultdict(list)  # by buffer

    def leaders(self) -> list[Voter]:
        """Those with whom the next voter must be compared."""
        return list(dict.fromkeys(group[0] for groups in self._groups.values() for group in groups))

    def cast(self, voter: Voter, buffers: int, disagreements: Mapping[Voter, Collection[int]]) -> None:
        """`disagreements` has, for each leader, the buffers on which this voter differs from it."""
        self.voters.append(voter)
        for buffer in range(buffers):
            groups = self._groups[buffer]
            agreeing = [group for group in groups if buffer not in disagreements[group[0]]]
            if agreeing:
                max(agreeing, key=len).append(voter)
            elif len(groups) < _MAX_GROUPS:
                groups.append([voter])

    @property
    def is_unanimous(self) -> bool:
        return all(len(groups) == 1 for groups in self._groups.values())

    def majority(self) -> Majority[Voter]:
        """More than half of the voters make one. The first voter has no special standing."""
        largest = {buffer: max(groups, key=len) for buffer, groups in self._groups.items()}
        speakers, undecided = self.voters, []
        for buffer in sorted(largest, key=lambda buffer: -len(largest[buffer])):
            remaining = [voter for voter in speakers if voter in largest[buffer]]
            if remaining and 2 * len(largest[buffer]) > len(self.voters):
                speakers = remaining
            else:  # a majority that would outvote all who are left is as good as none
                undecided.append(buffer)
        outvoted = tuple(voter for voter in self.voters if voter not in speakers)
        return Majority(speakers[0], tuple(sorted(undecided)), outvoted, len(self.voters))


def most_varied_first(configs: Sequence[Mapping[str, object]]) -> list[int]:
    """An order in which each config is the least like those before it, so that a few speak for all."""
    order: list[int] = []
    likeness = dict.fromkeys(range(len(configs)), 0)
    while likeness:
        order.append(place := min(likeness, key=likeness.__getitem__))
        del likeness[place]
        for other in likeness:
            likeness[other] += sum(configs[other].get(name) == value for name, value in configs[place].items())
    return order
