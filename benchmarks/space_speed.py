"""Enumerates spaces of 10^12 combinations, beside Kernel Tuner. Needs: pip install kernel-tuner"""

import itertools
import re
import time

from kernel_tuner.searchspace import Searchspace

from cubefarm.space import Space

NAMES = "abcdefghijkl"
LISTS = {name: list(range(1, 11)) for name in NAMES}
RULES = {
    "equal pairs": ["a == b", "b == c", "d == e", "e == f", "g == h", "h == i", "j == k"],
    "one chain": [*(f"{x} <= {y}" for x, y in itertools.pairwise(NAMES)), "a + l >= 9", "c <= 2"],
    "products": ["a * b * c <= 12", "d * e * f <= 8", "g + h + i <= 6", "j * k == 12", "a * d % l == 0", "g * j <= 8"],
}


def ours(rules):
    names = [sorted(set(re.findall("[a-l]", rule))) for rule in rules]
    where = [(each, eval(f"lambda {', '.join(each)}: {rule}")) for each, rule in zip(names, rules, strict=True)]
    return len(Space(LISTS, where))


def theirs(rules):
    return Searchspace(dict(LISTS), list(rules), 1024).size


def timed(enumerate_space, rules):
    start = time.process_time()
    return enumerate_space(rules), time.process_time() - start


if __name__ == "__main__":
    for title, rules in RULES.items():
        (size, seconds), (their_size, their_seconds) = (min(timed(f, rules) for _ in range(3)) for f in (ours, theirs))
        assert size == their_size
        print(f"{title}: {size:,} configs in {seconds:.3f} s; Kernel Tuner {their_seconds:.2f} s")
