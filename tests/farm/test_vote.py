"""The majority vote, on outputs that are plain letters: one for each buffer."""

import itertools
import random

import pytest

from cubefarm.measure.vote import Vote, most_varied_first


def held(outputs):
    vote = Vote()
    for voter, own in enumerate(outputs):
        differing = {
            leader: [buffer for buffer, letter in enumerate(own) if letter != outputs[leader][buffer]]
            for leader in vote.leaders()
        }
        vote.cast(voter, len(own), differing)
    return vote


@pytest.mark.parametrize(
    ("outputs", "decided"),
    [
        ("ab", "ab"),
        ("xb ab ab", "ab"),  # the first is outvoted
        ("ab xb", "-b"),
        ("ap ap aq aq", "a-"),
        ("xp aq ar as", "a-"),  # a buffer with no majority does not spare another its check
        ("p p p p q q q q r", "-"),
    ],
)
def test_more_than_half_decide_each_buffer(outputs, decided):
    outputs = outputs.split()
    majority = held(outputs).majority()
    letters = ["-" if buffer in majority.undecided else own for buffer, own in enumerate(outputs[majority.speaker])]
    assert ("".join(letters), majority.voters) == (decided, len(outputs))


def test_the_speaker_is_in_every_majority_that_counts():
    rng = random.Random(0)
    for _ in range(300):
        outputs = ["".join(rng.choices("aaabc", k=4)) for _ in range(rng.randint(1, 9))]
        majority = held(outputs).majority()
        for buffer in set(range(4)) - set(majority.undecided):
            assert 2 * [own[buffer] for own in outputs].count(outputs[majority.speaker][buffer]) > len(outputs)


def test_few_outputs_are_kept_when_all_differ():
    vote = held("abcdefghijklmnop")
    assert len(vote.leaders()) == 6 and not vote.is_unanimous and vote.majority().undecided == (0,)


def test_the_first_few_voters_have_every_value_of_every_parameter():
    configs = [{"a": a, "b": b, "c": c} for a, b, c in itertools.product(range(3), range(4), range(2))]
    order = most_varied_first(configs)
    assert sorted(order) == list(range(24))
    assert [len({configs[place][name] for place in order[:5]}) for name in "abc"] == [3, 4, 2]
