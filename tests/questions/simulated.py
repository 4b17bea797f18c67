"""Whole comparisons on made-up runs whose truth is known, and how often `compare` gets them right."""

from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import ndtri

from ablate.analysis.inference.intervals import BenchmarkScores
from ablate.analysis.reading.outcomes import Evaluated, Outcome
from ablate.questions.comparing import Comparing
from ablate.questions.tuning import FARTHEST_RUNG
from ablate.store.collapse import Collapse

NAMES = "abcde"
RUNGS = range(-FARTHEST_RUNG, FARTHEST_RUNG + 1)
STAGES = ("early", "tuning", "test")
FLOOR, AFTER_COLLAPSE = 2, 10


@dataclass(frozen=True)
class World:
    """Accuracy, in points, falls off as a parabola from each recipe's best rate. Runs, problems and answers are drawn.

    A tuple has a value for each recipe, and a number holds for all.
    """

    top: tuple = (50, 60)  # at the best rung, in a run that does not collapse
    spread: float | tuple = 2  # the standard deviation between seeds. 0 marks the untrained model
    drop: float | tuple = 2  # one rung away from the best
    best: float | tuple = 0  # the rung
    collapse: float | tuple = 0  # the chance of it in a run
    diverges_above: float = 99  # rungs above the best
    shared_luck: float = 0  # the correlation of two runs on one seed
    first_stage: float = 0  # the share of a run's variance from an untuned stage, which a recipe's rates share
    early_shift: float = 0  # by so many rungs, short runs favour higher rates
    validation_shift: float = 0  # by so many rungs, validation favours higher rates of the first recipe than the test
    tilt: float = 1  # a factor on the spread above the best rate, and a divisor below it
    luck: str = "normal"  # or skewed, heavy or two-peaked
    tests: int = 1000
    validations: int = 300
    runs_for_each: int = 16
    margin: float = 2
    parallel: int = 1

    @property
    def recipes(self):
        return {name: self.of(name, "spread") > 0 for name in NAMES[: len(self.top)]}

    def of(self, recipe, setting):
        value = getattr(self, setting)
        return value[NAMES.index(recipe)] if isinstance(value, tuple) else value

    def accuracy(self, recipe, rung, stage="test"):
        best = self.of(recipe, "best") + self.early_shift * (stage == "early")
        best += self.validation_shift * (stage != "test" and recipe == "a")
        squared = (rung - best) ** 2 - min((other - best) ** 2 for other in RUNGS)
        return max(self.of(recipe, "top") - self.of(recipe, "drop") * squared * self.recipes[recipe], FLOOR)

    def draw_luck(self, random):
        """The mean is 0 and the variance 1."""
        if self.luck == "skewed":
            return 1 - random.exponential()
        if self.luck == "heavy":
            return random.standard_t(3) / np.sqrt(3)
        if self.luck == "two-peaked":
            return 0.95 * random.choice([-1, 1]) + np.sqrt(1 - 0.95**2) * random.standard_normal()
        return random.standard_normal()

    def trainer(self, seed):
        """Each run has one result, whatever was asked for before it, as a stored cell has.

        60% of an answer's variance is the problem's, and 15% that of the problem under one recipe and rate.
        """

        def stream(*key):
            return np.random.default_rng([seed, *key])

        @cache
        def hardness(is_test, *setting):
            return stream(0, is_test, len(setting), *setting).standard_normal(
                self.tests if is_test else self.validations
            )

        def outcome(run):
            setting, is_test = (NAMES.index(run.recipe), RUNGS.index(run.rung)), run.stage == "test"
            above = run.rung - self.of(run.recipe, "best")
            cell = {"cell": f"{run.recipe}{run.rung:+}-s{run.seed}", "seed": run.seed}
            if above > self.diverges_above:
                return Outcome(**cell, collapse=Collapse(3, "KL", diverged=True))
            training = stream(1, *setting, run.seed + 1)
            luck = np.sqrt(1 - self.shared_luck) * self.draw_luck(training)
            if self.shared_luck:
                luck += np.sqrt(self.shared_luck) * stream(2, run.seed + 1).standard_normal()
            if self.first_stage:
                inherited = stream(4, NAMES.index(run.recipe), run.seed + 1).standard_normal()
                luck = np.sqrt(1 - self.first_stage) * luck + np.sqrt(self.first_stage) * inherited
            accuracy = self.accuracy(run.recipe, run.rung, run.stage)
            accuracy += self.of(run.recipe, "spread") * self.tilt ** float(np.sign(above)) * luck
            collapse = Collapse(7, "KL") if training.random() < self.of(run.recipe, "collapse") else None
            threshold = ndtri(np.clip(AFTER_COLLAPSE if collapse else accuracy, 0, 100) / 100)
            fixed = np.sqrt(0.6) * hardness(is_test) + np.sqrt(0.15) * hardness(is_test, *setting)
            noise = stream(3, *setting, run.seed, STAGES.index(run.stage) + 1).standard_normal(len(fixed))
            scores = BenchmarkScores.of((fixed + 0.5 * noise < threshold)[None].astype(float))
            evaluations = (Evaluated("made up", scores),)
            return Outcome(**cell, evaluations=evaluations, trains=self.recipes[run.recipe], collapse=collapse)

        return lambda runs: {run: outcome(run) for run in runs}

    def compare(self, seed=0, train=None, budget=None):
        comparing = Comparing(
            self.recipes,
            train or self.trainer(seed),
            budget=budget or self.runs_for_each * sum(self.recipes.values()),
            margin=self.margin / 100,
            parallel=self.parallel,
            with_shared_steps=self.recipes if self.first_stage else (),
        )
        comparing.run()
        return comparing

    def among_equals(self):
        return replace(self, top=(self.top[0],) * len(self.top))


# The level of a look and the rule for the next run were chosen in these worlds.
CALIBRATED = {
    "The default": World(),
    "5 between seeds, 5 for a rung": World(spread=5, drop=5),
    "5 between seeds, a budget of 120": World(spread=5, runs_for_each=60),
    "A noisy loser: 8 and 1 between seeds": World((50, 65), spread=(8, 1), drop=5),
    "A noisy winner: 1 and 8 between seeds": World((50, 65), spread=(1, 8), drop=5),
    "Three recipes, one of them noisy": World((50, 60, 75), spread=(1, 7, 0.3), drop=5, validations=1000),
    "Five noisy recipes": World((40, 50, 50, 60, 70), spread=5, drop=5),
    "Against the untrained model": World((50, 64.7), spread=(0, 4), drop=6, tests=400, validations=128),
    "No best rate, 15 and 1 between seeds": World((50, 65), spread=(15, 1), drop=0),
    "A flat top against a sharp one": World(spread=(5, 2), drop=(0, 10)),
    "A noisy flat top against a sharp one": World((50, 65), spread=(10, 1), drop=(0, 10)),
    "The spread grows with the rate": World(spread=5, drop=5, tilt=2),
    "Both collapse in one run of five": World(collapse=0.2),
    "One collapses in one run of five": World(collapse=(0, 0.2)),
    "Runs on one seed share their luck": World(spread=5, drop=5, shared_luck=0.8),
    "Short runs mislead by two rungs": World(early_shift=2),
    "Validation misleads by a rung": World(drop=5, validation_shift=1),
    "Equal, with 15,000 test problems": World((50, 50), spread=0.5, drop=1, tests=15_000, validations=5000),
}
# These were written afterwards, and nothing was changed for them.
HELD_OUT = {
    "A long tail of bad seeds on one side": World(spread=(2, 5), drop=4, luck="skewed"),
    "Seeds either learn or stall, four runs at once": World((50, 65), spread=(6, 2), luck="two-peaked", parallel=4),
    "Best rates far from the start, divergence just above": World(best=(-4, 3.5), drop=3, diverges_above=1),
    "95% right, heavy tails": World((95, 90), spread=0.7, drop=1, luck="heavy", tests=3000, validations=1000),
    "Untrained and three recipes, 100 and 40 problems": World(
        (30, 40, 55, 55), spread=(0, 3, 3, 6), drop=4, best=(0, 1, -1, 0), tests=100, validations=40
    ),
}
STAGED = {
    "A first stage brings nearly all luck, no best rate": World((50, 65), spread=(10, 1), drop=0, first_stage=0.99),
}
WORLDS = CALIBRATED | HELD_OUT | STAGED


@dataclass(frozen=True)
class Record:
    """How `compare` did in a world."""

    false: float  # the share of comparisons that call any pair different, or equal, wrongly
    covered: float  # the share of intervals that hold the gap between the best rates
    decided: float  # the share of pairs
    runs: float


def record(world, trials):
    false, covered, decided, runs = [], [], [], []
    for seed in range(trials):
        comparing = world.compare(seed)
        is_wrong = False
        for verdict in (pair.verdict for pair in comparing.pairs):
            truth = (world.of(verdict.first.name, "top") - world.of(verdict.second.name, "top")) / 100
            wrong = {"better": truth <= 0, "worse": truth >= 0, "equal": abs(truth) >= comparing.margin}
            is_wrong |= wrong.get(verdict.kind, False)
            decided.append(verdict.kind in wrong)
            if verdict.kind in (*wrong, "undecided"):
                covered.append(verdict.gap.low <= truth <= verdict.gap.high)
        false.append(is_wrong)
        runs.append(comparing.spent)
    return Record(false=fmean(false), covered=fmean(covered), decided=fmean(decided), runs=fmean(runs))
