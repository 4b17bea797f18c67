"""Whole attributions on made-up runs whose truth is known, and how often `why` gets them right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import comb

import numpy as np
from scipy.special import ndtri

from ablate.analysis.inference.intervals import BenchmarkScores
from ablate.analysis.reading.outcomes import Evaluated, Outcome
from ablate.questions.attribution import attribute
from ablate.questions.mirrored import design
from ablate.store.collapse import Collapse

NAMES = "abcdefghijklmnopqrst"
DESIGNS = 100  # starting seeds, each of which draws its own mixtures
BIG = 0.04  # a share that should be found


@dataclass(frozen=True)
class World:
    """Each function takes x, where x[i] says for all mixtures whether they take setting i from the second recipe.

    With fewer than six settings, x[i] wraps around. Accuracies and their spread between seeds are in points.
    """

    accuracy: Callable
    spread: Callable = lambda x: 2
    risk: Callable = lambda x: 0  # that a run collapses
    collapsed: float | None = 10  # its accuracy then, or None if it diverges
    problems: int = 500
    shared_seed: float = 0.0  # the part of the variance between seeds that all mixtures have in common
    specific: float = 0.1  # the part of an answer's variance that belongs to the problem under the settings taken

    @cache  # noqa: B019
    def tables(self, count):
        """The accuracy, the spread and the risk of each mixture, by its bits."""
        taken = _bits(count).T
        x = taken[np.arange(max(count, 6)) % count]
        accuracy, spread, risk = (np.broadcast_to(own(x), 2**count) for own in (self.accuracy, self.spread, self.risk))
        return accuracy / 100, spread / 100, risk

    def means(self, count):
        accuracy, _, risk = self.tables(count)
        return (1 - risk) * accuracy + risk * (self.collapsed or 0) / 100

    def outcomes(self, chosen, random):
        """Half of an answer's variance is the problem's own. The problems are drawn afresh for each question."""
        count, trials = len(chosen.settings), chosen.trials
        numbers = np.array([sum(1 << NAMES.index(setting) for setting in mixture) for mixture, _ in trials])
        accuracy, spread, risk = (table[numbers] for table in self.tables(count))
        collapses = random.random(len(trials)) < risk
        centre = ndtri(np.where(collapses, (self.collapsed or 1) / 100, accuracy))
        width = np.where(collapses, 0, spread * np.sqrt(2 * np.pi) * np.exp(centre**2 / 2))
        luck = np.sqrt(self.shared_seed) * random.standard_normal(len(chosen.pairs)).repeat(2)
        luck += np.sqrt(1 - self.shared_seed) * random.standard_normal(len(trials))
        hardness = np.sqrt(0.5) * random.standard_normal(self.problems)
        by_setting = np.sqrt(self.specific / count) * random.standard_normal((count, self.problems))
        noise = np.sqrt(0.5 - self.specific) * random.standard_normal((len(trials), self.problems))
        right = hardness + (2 * _bits(count)[numbers] - 1) @ by_setting + noise
        right = (right < (centre * np.hypot(1, width) + width * luck)[:, None]).astype(float)
        keys, outcomes = np.arange(self.problems), {}
        for trial, answers, has_collapsed in zip(trials, right[:, None], collapses, strict=True):
            diverged = has_collapsed and self.collapsed is None
            evaluated = Evaluated("test", BenchmarkScores(answers.mean(1), self.problems, answers, keys))
            collapse = Collapse(3, "KL", diverged) if has_collapsed else None
            outcomes[trial] = Outcome(str(trial[1]), trial[1], () if diverged else (evaluated,), collapse=collapse)
        return outcomes


def _factorial(x):
    """The tiny model's accuracies in sweeps/factorial.md."""
    return np.where(
        x[0], np.where(x[2], np.where(x[1], 94.6, 85.3), np.where(x[1], 97.8, 97.5)), np.where(x[1], 97.2, 35)
    )


def _planted(x):
    return 40 + 8 * x[0] - 5 * x[2] + 10 * x[0] * x[3]


# The method's constants were chosen on these.
WORLDS = {
    "Planted shares, 2 points between seeds": World(_planted),
    "Planted shares, 5 points between seeds": World(_planted, lambda x: 5),
    "The tiny model's factorial": World(_factorial, lambda x: np.where(_factorial(x) > 97, 0.7, 4)),
    "A strong three-way interaction": World(lambda x: 40 + 8 * x[0] + 18 * x[1] * x[2] * x[4], lambda x: 3),
    "A setting that acts only midway": World(lambda x: 40 + 12 * x[0] + 30 * x[1] * (1 - x[2]) * x[3]),
    "No effect, and one setting adds noise": World(lambda x: 50, lambda x: 1 + 7 * x[0]),
    "No effect, and B alone is noisy": World(lambda x: 50, lambda x: 1 + 9 * x.all(0)),
    "One run in five collapses": World(lambda x: 50 + 15 * x[0] - 8 * x[2], risk=lambda x: 0.2),
}
# These were written afterwards.
FRESH_WORLDS = {
    "Near the ceiling, on 100 problems": World(lambda x: 91 + 5 * x[0] + 2 * x[0] * x[2], lambda x: 1, problems=100),
    "Any of three settings is enough": World(
        lambda x: 30 + 40 * (x[0] | x[2] | x[4]), lambda x: 7 - 5 * (x[0] | x[2] | x[4])
    ),
    "All settings but one are needed together": World(lambda x: 35 + 40 * x[1:6].all(0), lambda x: 3),
    "A seed is good or bad for both of a pair": World(
        lambda x: 50 + 4 * x[0] - 4 * x[2] + 2 * x[3], lambda x: 6, shared_seed=0.8
    ),
    "Settings help on some of 150 problems, and harm on others": World(
        lambda x: 50 + 10 * x[0], lambda x: 1, problems=150, specific=0.4
    ),
    "One setting makes four runs in five diverge": World(
        lambda x: 60 + 10 * x[2], risk=lambda x: 0.8 * x[0], collapsed=None
    ),
    "One setting makes one run in five collapse": World(lambda x: 60 + 10 * x[2], risk=lambda x: 0.2 * x[0]),
}


def rates(world, count, trials, budget=None):
    """How often `why` calls any share real that is 0, how often its intervals cover, and what it finds."""
    random, settings = np.random.default_rng([count, trials]), NAMES[:count]
    truth = dict(zip(settings, world.means(count) @ _share_weights(count), strict=True))
    risks = dict(zip(settings, world.tables(count)[2] @ _share_weights(count), strict=True))
    false, blamed, covered, found, twos_covered, twos_false = [], [], [], [], [], []
    for trial in range(trials):
        chosen = _design(settings, budget, trial % DESIGNS)
        answer = attribute(chosen, world.outcomes(chosen, random), lambda mixture: mixture)
        false.append(_any_false(answer.shares, truth))
        blamed.append(_any_false(answer.collapse_shares, risks))
        covered.append([_covers(answer.shares[setting], truth[setting]) for setting in settings])
        found += [answer.shares[setting].is_significant for setting in settings if abs(truth[setting]) >= BIG]
        twos = {two: world.means(count) @ _interaction_weights(count, two) for two in answer.interactions}
        twos_covered += [_covers(answer.interactions[two], value) for two, value in twos.items()]
        twos_false.append(_any_false(answer.interactions, twos))
    return {
        "runs": chosen.runs,
        "false": np.mean(false),
        "covered": np.mean(covered),
        "worst covered": np.mean(covered, axis=0).min(),
        "found": np.mean(found) if found else np.nan,
        "falsely blamed": np.mean(blamed),
        "interactions covered": np.mean(twos_covered) if twos_covered else np.nan,
        "interactions false": np.mean(twos_false),
    }


def _any_false(effects, truth):
    return any(effect.is_significant and abs(truth[key]) < 1e-9 for key, effect in effects.items())


def _covers(effect, value):
    return effect.size.low <= value <= effect.size.high


@cache
def _design(settings, budget, seed):
    return design(settings, budget, [seed])


@cache
def _bits(count):
    return np.arange(2**count)[:, None] >> np.arange(count) & 1


@cache
def _share_weights(count):
    """Shapley's definition, as [mixtures, settings]."""
    return np.array([[(2 * x - 1) / count / comb(count - 1, row.sum() - x) for x in row] for row in _bits(count)])


@cache
def _interaction_weights(count, two):
    own = _bits(count)[:, [NAMES.index(setting) for setting in two]].sum(1)
    others = _bits(count).sum(1) - own
    return (-1.0) ** own / (count - 1) / np.array([comb(count - 2, size) for size in others])
