"""The procedure of `why`: which settings can act, which mixtures to run, and what each setting's share is."""

import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb

from ablate.analysis.inference.comparisons import DifferenceTest, correct_p_values
from ablate.analysis.inference.intervals import Scores
from ablate.questions import shapley
from ablate.questions.shapley import Mixture, Weights
from ablate.system.errors import AblateError

FEWEST_SEEDS, USUAL_SEEDS = 3, 5
MOST_EXACT = 10  # settings. Up to this many, every mixture is looked at
PROBES = 200  # random mixtures in which to look for a setting's effect, beyond that
LEADERS = 3  # when mixtures are sampled, interactions are measured among the settings with so many largest shares

CellOf = Callable[[Mixture], Hashable]  # equal for mixtures that train alike
Trial = tuple[Mixture, int]  # with a seed
Train = Callable[[Sequence[Trial]], Mapping[Trial, Scores]]


@dataclass(frozen=True)
class Design:
    """What `why` will run."""

    settings: tuple[str, ...]
    seeds: tuple[int, ...]
    is_sampled: bool
    runs: int  # the most that it takes

    def weights(self, *of: str) -> dict[int, Weights]:
        """Return each seed's weights for the share of one setting, or for the interaction of two."""
        if self.is_sampled:
            return {seed: shapley.sampled(of, self.settings, seed) for seed in self.seeds}
        return dict.fromkeys(self.seeds, shapley.exact(of, self.settings))

    def trials(self, *terms: Sequence[str]) -> list[Trial]:
        found = ((each, seed) for of in terms for seed, own in self.weights(*of).items() for each in own)
        return sorted(set(found), key=lambda trial: (trial[1], len(trial[0]), sorted(trial[0])))


@dataclass(frozen=True)
class Attribution:
    """The second recipe's accuracy minus the first's, and its parts. Each mapping runs from the largest down."""

    gap: DifferenceTest
    shares: dict[tuple[str, ...], DifferenceTest]  # by one setting
    interactions: dict[tuple[str, ...], DifferenceTest]  # by two


def acting(settings: Sequence[str], cell_of: CellOf) -> list[str]:
    """Return the settings that change the training of some mixture."""
    contexts = list(shapley.mixtures(settings)) if len(settings) <= MOST_EXACT else _random_mixtures(settings)
    cells = {mixture: cell_of(mixture) for mixture in contexts}
    return [each for each in settings if any(cell_of(x ^ {each}) != cell for x, cell in cells.items())]


def design(settings: Sequence[str], cell_of: CellOf, budget: int, seeds: Sequence[int]) -> Design:
    """Return all mixtures if the budget allows, or else a sample. A single seed is the first of as many as fit."""
    count = len(settings)
    everything = len(set(map(cell_of, shapley.mixtures(settings)))) if count <= MOST_EXACT else 2**count
    sample = 2 * count + 4 * comb(min(count, LEADERS), 2)
    fewest = len(seeds) if len(seeds) > 1 else FEWEST_SEEDS
    is_sampled = count > MOST_EXACT or everything * fewest > budget
    if is_sampled and sample * fewest > budget:
        raise AblateError(
            f"A budget of {budget} runs is too small for {count} settings and {fewest} seeds. "
            f"Give --budget {min(sample, everything) * fewest} or more, or recipes that differ in less."
        )
    if len(seeds) == 1:
        seeds = range(seeds[0], seeds[0] + (budget // sample if is_sampled else min(budget // everything, USUAL_SEEDS)))
    return Design(tuple(settings), tuple(seeds), is_sampled, len(seeds) * (sample if is_sampled else everything))


def attribute(
    design: Design, cell_of: CellOf, train: Train, faults_of: Callable[[Trial], Sequence[str]] = lambda _: ()
) -> Attribution:
    """Run the design's mixtures, and split the gap among the settings. What rests on a faulty run gets no verdict."""
    results = dict(train(design.trials(*([each] for each in design.settings))))

    def test(weights: Mapping[int, Weights]) -> DifferenceTest:
        faults = {fault for seed, own in weights.items() for mixture in own for fault in faults_of((mixture, seed))}
        found = shapley.estimate(weights, lambda mixture, seed: results[mixture, seed])
        return replace(found, faults=tuple(sorted(faults)))

    def tested(terms: Mapping[tuple[str, ...], Mapping[int, Weights]]) -> dict[tuple[str, ...], DifferenceTest]:
        corrected = zip(terms, correct_p_values(list(map(test, terms.values())), lambda _: True), strict=True)
        return dict(sorted(corrected, key=lambda each: -abs(each[1].gap.value)))

    gap = tested({(): {seed: {frozenset(design.settings): 1.0, frozenset(): -1.0} for seed in design.seeds}})[()]
    shares = tested({(each,): design.weights(each) for each in design.settings})
    pairs = list(combinations([each for (each,) in shares][: LEADERS if design.is_sampled else None], 2))
    pairs = [pair for pair in pairs if not shapley.cancels(design.weights(*pair).values(), cell_of)]
    if missing := [trial for trial in design.trials(*pairs) if trial not in results]:
        results |= train(missing)
    return Attribution(gap, shares, tested({pair: design.weights(*pair) for pair in pairs}))


def _random_mixtures(settings: Sequence[str]) -> list[Mixture]:
    draws = random.Random(0)
    drawn = [frozenset(draws.sample(settings, draws.randint(1, len(settings)))) for _ in range(PROBES)]
    return [frozenset(), frozenset(settings), *drawn]
