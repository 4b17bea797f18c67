"""Sweeps drawn from a model whose truth is known, and how often the statistics get them right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ablate.analysis.inference.intervals import ALPHA, BenchmarkScores, SeedScores, accuracy, difference


@dataclass(frozen=True)
class World:
    """An answer is right if a standard normal draw is below a threshold, which each seed moves.

    Shares of the draw's variance belong to the problem, and to the problem under one method. The rest is each run's
    own. Every trial draws new problems and new seeds.
    """

    sizes: tuple[int, ...] = (1319,)
    level: float = 0.5
    gap: float = 0.0
    spread: float = 0.01  # the standard deviation of accuracy between seeds
    problem: float = 0.6
    problem_and_method: float = 0.15
    other_spread: float | None = None
    same_seeds: bool = True
    samples: int = 1  # answers to each row
    repeats: tuple[int, ...] = (1,)  # the problems take turns at having this many rows

    def draw(self, seeds, random):
        hardness = [random.standard_normal(size) for size in self.sizes]
        spreads = self.spread, self.spread if self.other_spread is None else self.other_spread
        names = tuple(range(seeds)), tuple(range(seeds) if self.same_seeds else range(seeds, 2 * seeds))
        levels = self.level + self.gap, self.level
        return [self._method(*each, hardness, random) for each in zip(levels, spreads, names, strict=True)]

    def _method(self, level, spread, names, hardness, random):
        width = spread * np.sqrt(2 * np.pi) * np.exp(ndtri(level) ** 2 / 2)
        # Widened so that the mean over seeds is the level exactly.
        thresholds = ndtri(level) * np.hypot(1, width) + width * random.standard_normal((len(names), 1))
        own = np.sqrt(1 - self.problem - self.problem_and_method)
        parts = []
        for each in hardness:
            fixed = np.sqrt(self.problem) * each + np.sqrt(self.problem_and_method) * random.standard_normal(len(each))
            rows = np.repeat(np.arange(len(each)), np.resize(self.repeats, len(each)))
            noise = own * random.standard_normal((self.samples, len(names), len(rows)), dtype=np.float32)
            keys = rows if len(rows) > len(each) else None
            parts.append(BenchmarkScores.of((fixed[rows] + noise < thresholds).mean(0), keys, self.samples))
        return SeedScores(names, tuple(parts))


WORLDS = {
    "GSM8K's size, 1 point between seeds": World(),
    "No spread between seeds": World(spread=0),
    "5 points between seeds": World(spread=0.05),
    "One method steady and one not, on other seeds": World(spread=0.08, other_spread=0, same_seeds=False),
    "Problems all alike": World(problem=0, problem_and_method=0),
    "Methods that suit different problems": World(problem=0.2, problem_and_method=0.75, spread=0.002),
    "40 problems, 5% right": World(sizes=(40,), level=0.05),
    "97% right": World(sizes=(1000,), level=0.97),
    "A mean of three benchmarks, one small": World(sizes=(1319, 385, 40), level=0.1),
    "100 problems, 8 samples each": World(sizes=(100,), samples=8),
    "100 problems, 8 samples each, all alike": World(sizes=(100,), samples=8, problem=0, problem_and_method=0),
    "30 problems, 8 samples each, 10% right": World(sizes=(30,), level=0.1, samples=8),
    "100 problems, repeated 8 times": World(sizes=(100,), repeats=(8,)),
    "200 problems, repeated 1, 2 or 16 times": World(sizes=(200,), repeats=(1, 1, 2, 16)),
}


def rates(world, seeds, trials):
    """How often the accuracy's interval covers, the difference's covers, and the two are called different."""
    random, counts = np.random.default_rng([seeds, trials]), np.zeros(3)
    for _ in range(trials):
        first, second = world.draw(seeds, random)
        level, (gap, p) = accuracy(first), difference(first, second)
        counts += [level.low <= world.level + world.gap <= level.high, gap.low <= world.gap <= gap.high, p <= ALPHA]
    return counts / trials
