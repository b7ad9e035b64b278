"""What a final makes of noisy figures, on a made-up device."""

import pytest

from cubefarm.measure.findings import Ranked
from cubefarm.measure.jobs import FinalJob
from cubefarm.measure.ranking import Crowded, Ranker
from cubefarm.measure.sampling import Timing
from cubefarm.measure.session import RequestContext
from cubefarm.store.outcomes import Outcome, Status

CHALLENGER, DEFAULT = Outcome("challenger", {}, Status.OK, 1e-3), Outcome("default", {}, Status.OK, 1.2e-3)


class Finals:
    """A session whose finals end as scripted. The last one repeats."""

    is_isolated = True

    def __init__(self, *results):
        self.results, self.count = results, 0

    async def run(self, *request):
        self.count += 1
        return self.results[min(self.count, len(self.results)) - 1]


def final(default_seconds=1.2e-3, spread=0.01, crowded=False, challenger_seconds=1e-3):
    return Ranked([(0, Timing(challenger_seconds, 0.01)), (1, Timing(default_seconds, spread))], crowded)


async def verdict(*results, threads=1, may_move=False):
    """The winner, whether its entry is marked, and how many finals ran."""
    fields = {"finalists": (CHALLENGER, DEFAULT), "default": DEFAULT, "incumbent": DEFAULT.variant}
    fields["may_move"] = may_move
    job, session = FinalJob(**dict.fromkeys(FinalJob._fields) | fields), Finals(*results)
    ranking, doubtful = await Ranker(session, job, RequestContext(None, [], 1, 1), threads).run()
    return ranking[0].variant.tunable, doubtful, session.count


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([final()], ("challenger", False, 1)),
        ([final(12.6e-3, 0.57), final()], ("challenger", False, 2)),
        ([final(spread=0.57)], ("default", True, 3)),
        ([final(spread=0.57, challenger_seconds=0.3e-3)], ("challenger", True, 3)),
        ([final(spread=0.2)], ("challenger", False, 1)),
        ([final(spread=0.2, crowded=True)], ("default", True, 3)),
        ([final(1.7e-3, crowded=True), final(crowded=True)], ("challenger", False, 2)),
    ],
)
async def test_a_noisy_final_is_run_again_and_then_marked(results, expected):
    assert await verdict(*results) == expected


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([final(1.3e-3)], ("challenger", False, 1)),
        ([final(1.05e-3)], ("challenger", False, 1)),
        ([final(1.6e-3), final()], ("challenger", False, 2)),
        ([final(1.6e-3)], ("challenger", False, 2)),
        ([final(1.4e-3), final(1.7e-3), final(2.2e-3)], ("challenger", True, 3)),
    ],
)
async def test_a_gain_that_the_trials_did_not_show_needs_a_second_final(results, expected):
    assert await verdict(*results) == expected


async def test_a_crowded_final_moves_if_it_may():
    assert await verdict(final(), may_move=True) == ("challenger", False, 1)
    with pytest.raises(Crowded):
        await verdict(final(crowded=True), may_move=True)


async def test_on_crowded_cores_a_variant_of_several_threads_must_win_by_far():
    assert await verdict(final(crowded=True), threads=2) == ("default", True, 1)
    assert await verdict(final(crowded=True, challenger_seconds=0.3e-3), threads=2) == ("challenger", True, 1)
