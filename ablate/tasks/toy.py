"""The toy task: add five digits. The 100,000 sums are dealt once into disjoint splits."""

from functools import cache
from itertools import accumulate

from ablate.system.seeds import permutation
from ablate.tasks.problems import Problem

# `warm_start` builds the tiny model. `validation` is for choosing settings, so that `test` need not be looked at.
SPLITS = {
    "test": slice(0, 1_000),
    "validation": slice(1_000, 2_000),
    "train": slice(2_000, 22_000),
    "warm_start": slice(22_000, None),
}


@cache
def problems(split: str) -> tuple[Problem, ...]:
    return tuple(_problem(f"{number:05d}") for number in _deck()[SPLITS[split]])


@cache
def _deck() -> list[int]:
    return permutation(10**5, "toy")


def _problem(digits: str) -> Problem:
    sums = list(accumulate(map(int, digits)))
    reasoning = ",".join(f"{sums[place - 1]}+{digits[place]}={sums[place]}" for place in range(1, len(digits)))
    return Problem(digits, "+".join(digits), str(sums[-1]), reasoning)
