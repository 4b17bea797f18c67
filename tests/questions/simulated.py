"""Whole comparisons on made-up runs whose truth is known, and how often `compare` gets them right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ablate.analysis.inference.intervals import BenchmarkScores, Scores
from ablate.questions.comparing import Comparing
from ablate.questions.tuning import FARTHEST_RUNG
from ablate.system.seeds import derive_seed


@dataclass(frozen=True)
class World:
    """Accuracy falls off as a parabola from each recipe's best rate. Seeds, problems and answers are all drawn."""

    gap: float = 0.0  # of b over a, each at its best rung
    level: float = 0.5
    spread: float = 0.02  # the standard deviation of accuracy between seeds
    drop: float = 0.02  # one rung away from the best
    best: tuple[float, float] = (0, 0)  # rungs
    early_shift: float = 0.0  # by so many rungs, short runs favour higher rates
    diverges_above: float = 99  # rungs above the best
    tests: int = 1000
    validations: int = 300
    budget: int = 32
    margin: float = 0.02

    def truth(self, recipe, rung, stage="test"):
        def loss(rung):
            return (
                self.drop * (rung - self.best["ab".index(recipe)] - (self.early_shift if stage == "early" else 0)) ** 2
            )

        least = min(map(loss, range(-FARTHEST_RUNG, FARTHEST_RUNG + 1)))
        return max(self.level + (self.gap if recipe == "b" else 0) - loss(rung) + least, 0.02)

    def trainer(self, random):
        """60% of an answer's variance is the problem's, and 15% that of the problem under one recipe."""
        hardness = {}
        for is_test, size in ((True, self.tests), (False, self.validations)):
            shared = np.sqrt(0.6) * random.standard_normal(size)
            hardness |= {(x, is_test): shared + np.sqrt(0.15) * random.standard_normal(size) for x in "ab"}

        def run(each):
            if each.rung > self.best["ab".index(each.recipe)] + self.diverges_above:
                return None
            centre, fixed = (
                ndtri(self.truth(each.recipe, each.rung, each.stage)),
                hardness[each.recipe, each.stage == "test"],
            )
            width = self.spread * np.sqrt(2 * np.pi) * np.exp(centre**2 / 2) if ndtr(centre) > 0.05 else 0.1
            threshold = centre * np.hypot(1, width) + width * random.standard_normal()
            right = fixed + 0.5 * random.standard_normal(len(fixed)) < threshold
            return Scores((each.seed,), (BenchmarkScores.of(right[None].astype(float), np.arange(len(fixed))),))

        return lambda runs: {each: run(each) for each in runs}

    def stored_trainer(self, seed):
        """Each run has one result, whatever was asked for before it, as a stored cell has."""
        random = np.random.default_rng(seed)
        train = self.trainer(random)

        def run(each):
            random.bit_generator.state = np.random.PCG64(derive_seed(seed, repr(each))).state
            return train([each])[each]

        return lambda runs: {each: run(each) for each in runs}

    def compare(self, random):
        comparing = Comparing({"a": True, "b": True}, self.trainer(random), self.budget, self.margin)
        comparing.run()
        return comparing


WORLDS = {
    "2 points between seeds, and 2 for a rung": World(),
    "A flat top: half a point for a rung": World(drop=0.005),
    "A sharp top: 10 points for a rung": World(drop=0.1, diverges_above=1),
    "5 points between seeds, and 5 for a rung": World(spread=0.05, drop=0.05),
    "10 points between seeds, and 2 for a rung": World(spread=0.1),
    "Best rates 3 rungs below and 1.5 above the start": World(best=(-3, 1.5)),
    "Short runs favour a rate 2 rungs too high": World(early_shift=2),
    "100 validation problems, a large budget, no margin": World(validations=100, tests=5000, budget=120, margin=0),
    "95% right, half a point between seeds": World(level=0.95, spread=0.005, drop=0.01, tests=3000, validations=1000),
}


def rates(world, trials):
    """How often each outcome comes and the interval at stopping covers the gap, and the mean runs that it takes."""
    random, outcomes, covered, runs = np.random.default_rng(trials), [], 0, 0
    for _ in range(trials):
        comparing = world.compare(random)
        (verdict,) = comparing.verdicts.values()
        outcomes.append(verdict.outcome)
        covered += verdict.gap.low <= world.gap <= verdict.gap.high
        runs += comparing.spent
    shares = {each: outcomes.count(each) / trials for each in ("better", "worse", "equal", "undecided")}
    return shares | {"covered": covered / trials, "runs": runs / trials}
