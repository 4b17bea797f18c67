"""The runs of `why`: mirrored pairs, each a mixture of two recipes and its complement on a seed of their own.

The pairs form one sequence, of which a budget takes the start. So a higher budget reuses every run of a lower one.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count, islice
from math import comb, inf

import numpy as np
from numpy.typing import NDArray

from ablate.system.errors import AblateError
from ablate.system.seeds import derive_seed

Mixture = frozenset[str]  # the settings that it takes from the second recipe
Trial = tuple[Mixture, int]  # with a seed

USUAL_BUDGET, USUAL_REPEATS, FEWEST_REPEATS = 64, 6, 3
LONGEST_ROUND = 7  # pairs, of which the first is the two recipes themselves
MIXTURE_SEEDS = 10_000  # how far the seeds of the mixtures lie above those of the two recipes
CANDIDATES = 20  # random mixtures, of which the one least like the earlier ones is trained
REPEAT_DISCOUNT = 3  # once each pair of a size has two runs, further ones only reduce the noise


@dataclass(frozen=True)
class Design:
    """What `why` will run."""

    settings: tuple[str, ...]
    pairs: tuple[Trial, ...]  # each by its smaller mixture, which is empty for the two recipes themselves

    @property
    def runs(self) -> int:
        return 2 * len(self.pairs)

    @property
    def seeds(self) -> dict[Mixture, list[int]]:
        """The seeds of each distinct pair. The two recipes come first."""
        seeds: dict[Mixture, list[int]] = {}
        for mixture, seed in self.pairs:
            seeds.setdefault(mixture, []).append(seed)
        return seeds

    @property
    def is_sampled(self) -> bool:
        """Whether some mixture is never trained."""
        return len(self.seeds) < int(2 ** (len(self.settings) - 1))

    @property
    def trials(self) -> list[Trial]:
        return [(side, seed) for mixture, seed in self.pairs for side in (mixture, self.mirror(mixture))]

    def is_mixed(self, mixture: Mixture) -> bool:
        """Return whether a mixture is neither of the two recipes."""
        return 0 < len(mixture) < len(self.settings)

    def mirror(self, mixture: Mixture) -> Mixture:
        return frozenset(self.settings) - mixture


def design(settings: Sequence[str], budget: int | None, seeds: Sequence[int]) -> Design:
    """Return the pairs that the budget pays for. If several seeds are given, no mixture gets more runs than that."""
    least = least_budget(settings, seeds)
    if budget is None:
        budget = max(USUAL_BUDGET, 6 * len(settings) + 8, least)
        if len(seeds) == 1:
            budget = min(budget, USUAL_REPEATS * 2 ** len(settings))
    if budget < least:
        raise AblateError(
            f"A budget of {budget} runs is too small for the settings in which the recipes differ. "
            f"Give --budget {least} or more{', or recipes that differ in less' if settings[1:] else ''}."
        )
    return Design(tuple(settings), tuple(islice(_pairs(settings, seeds), budget // 2)))


def least_budget(settings: Sequence[str], seeds: Sequence[int]) -> int:
    """Return the fewest runs that give every share an interval: two pairs for each setting, and some of each size."""
    repeats = FEWEST_REPEATS if len(seeds) == 1 else min(len(seeds), FEWEST_REPEATS)
    fewest_mixed = min(2 * len(settings), repeats * (2 ** (len(settings) - 1) - 1))
    by_size: Counter[int] = Counter()
    for size in _sizes(len(settings), seeds):
        by_size[size] += 1
        has_every_size = len(by_size) > len(settings) // 2
        if has_every_size and by_size[0] >= repeats and by_size.total() - by_size[0] >= fewest_mixed:
            break
    return 2 * by_size.total()


def full_budget(settings: Sequence[str], seeds: Sequence[int]) -> int:
    """Return the fewest runs with which every mixture is trained."""
    missing = Counter({size: _pairs_of_size(len(settings), size) for size in range(len(settings) // 2 + 1)})
    sizes, runs = _sizes(len(settings), seeds), 0
    while any(pairs > 0 for pairs in missing.values()):
        missing[next(sizes)] -= 1
        runs += 2
    return runs


def kernel_weight(settings: int, size: int) -> float:
    """Return the weight that Shapley's kernel gives to all pairs of one size together."""
    return 1 / (size * (settings - size)) / (2 if 2 * size == settings else 1)


def signs(mixture: Mixture, settings: Sequence[str]) -> NDArray[np.int64]:
    """Return +1 for each setting that the mixture takes from the second recipe, and −1 for the others."""
    return np.array([1 if setting in mixture else -1 for setting in settings])


def _pairs(settings: Sequence[str], seeds: Sequence[int]) -> Iterator[Trial]:
    """Yield the sequence of pairs. No pair is repeated before all others of its size have as many runs."""
    settings = sorted(settings)
    draws = random.Random(derive_seed(seeds[0], "why"))
    recipe_seeds = iter(seeds) if len(seeds) > 1 else count(seeds[0])
    mixture_seeds = count(max(seeds) + MIXTURE_SEEDS)
    this_round: dict[int, set[Mixture]] = {}
    agreement = np.zeros((len(settings), len(settings)), dtype=int)  # how often two settings came from one recipe
    for size in _sizes(len(settings), seeds):
        if not size:
            yield frozenset(), next(recipe_seeds)
            continue
        taken = this_round.setdefault(size, set())
        if len(taken) == _pairs_of_size(len(settings), size):
            taken.clear()
        candidates = _candidates(settings, size, taken, draws)
        rows = np.array([signs(candidate, settings) for candidate in candidates])
        best = int((rows @ agreement * rows).sum(1).argmin())
        agreement += np.outer(rows[best], rows[best])
        taken.add(candidates[best])
        yield candidates[best], next(mixture_seeds)


def _sizes(settings: int, seeds: Sequence[int]) -> Iterator[int]:
    """Yield the size of each pair's smaller mixture: each single setting first, and then by the kernel's weights."""
    most_repeats = len(seeds) if len(seeds) > 1 else inf
    by_size = dict.fromkeys(range(settings // 2 + 1), 0)

    def priority(size: int) -> float:
        rounds = by_size[size] // _pairs_of_size(settings, size)
        if not size:
            return inf if position % min(settings, LONGEST_ROUND) == 0 else 0
        if size == 1 and not rounds:
            return inf
        return kernel_weight(settings, size) / (by_size[size] + 0.5) / (REPEAT_DISCOUNT if rounds >= 2 else 1)

    position = 0
    while sizes := [size for size, pairs in by_size.items() if pairs < most_repeats * _pairs_of_size(settings, size)]:
        chosen = max(sizes, key=priority)
        by_size[chosen] += 1
        position += 1
        yield chosen


def _candidates(settings: Sequence[str], size: int, taken: set[Mixture], draws: random.Random) -> list[Mixture]:
    """Return random pairs of this size that are not taken. An even split goes by its half with the first setting."""
    fixed = settings[:1] if 2 * size == len(settings) else []
    free, wanted = settings[len(fixed) :], size - len(fixed)
    if comb(len(free), wanted) <= 2 * (len(taken) + CANDIDATES):
        drawn = list(combinations(free, wanted))
        draws.shuffle(drawn)
        mixtures = (frozenset([*fixed, *others]) for others in drawn)
    else:
        mixtures = (frozenset([*fixed, *draws.sample(free, wanted)]) for _ in count())
    return list(islice((mixture for mixture in mixtures if mixture not in taken), CANDIDATES))


def _pairs_of_size(settings: int, size: int) -> int:
    return comb(settings, size) // (2 if 2 * size == settings else 1)
