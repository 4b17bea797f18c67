"""The toy task: add five digits. The 100,000 sums are shuffled once and cut into disjoint splits."""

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
_permutation = cache(permutation)


@cache
def problems(split: str) -> tuple[Problem, ...]:
    return tuple(_problem(f"{number:05d}") for number in _permutation(10**5, "toy")[SPLITS[split]])


def _problem(digits: str) -> Problem:
    sums = list(accumulate(map(int, digits)))
    reasoning = ",".join(f"{sums[index - 1]}+{digits[index]}={sums[index]}" for index in range(1, len(digits)))
    return Problem(digits, "+".join(digits), str(sums[-1]), reasoning)
