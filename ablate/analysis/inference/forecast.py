"""What one step of an objective is expected to change, from gradients at fixed weights.

Adam moves each weight by about the rate times its mean gradient over its root mean square. The inner product of that
step with the gradient of an outcome, such as accuracy, is the outcome's change to first order. The two gradients of one
batch share their noise, so only pairs of different batches count. Intervals come from a jackknife over the batches.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ablate.analysis.inference.intervals import ALPHA, Estimate

NEGLIGIBLE_SHARE = 0.1  # of the largest forecast. Two that are closer than this are level

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Jackknife:
    """A statistic as the mean of one pseudo-value for each batch, which removes most of the bias of few batches."""

    pseudo_values: Floats

    @classmethod
    def of(cls, statistic: Callable[..., float], *terms: Sequence[Floats]) -> "Jackknife":
        """Apply `statistic` to the number of batches and to the sum of each term over them."""
        count, sums = len(terms[0]), [np.sum(term, axis=0, dtype=np.float64) for term in terms]
        without_each = [
            statistic(count - 1, *(total - term[batch] for total, term in zip(sums, terms, strict=True)))
            for batch in range(count)
        ]
        return cls(count * statistic(count, *sums) - (count - 1) * np.array(without_each))

    @property
    def value(self) -> float:
        return float(self.pseudo_values.mean())

    def __add__(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.pseudo_values + other.pseudo_values)

    def __sub__(self, other: "Jackknife") -> "Jackknife":
        return Jackknife(self.pseudo_values - other.pseudo_values)

    def estimate(self, level: float = ALPHA) -> Estimate:
        freedom = len(self.pseudo_values) - 1
        half_width = float(stdtrit(freedom, 1 - level / 2)) * sqrt(self.pseudo_values.var() / freedom)
        return Estimate(self.value, self.value - half_width, self.value + half_width)


def change_per_step(
    gradients: Sequence[Floats], squares: Sequence[Floats], outcomes: Sequence[Floats], scale: float, epsilon: float
) -> Jackknife:
    """Return `scale` times the inner product of Adam's step with an outcome's gradient.

    For each batch, `gradients` has the sum over a step's minibatches, and `squares` the mean of their squares.
    """

    def statistic(count: int, gradient: Floats, square: Floats, outcome: Floats, within: Floats) -> float:
        across = (gradient * outcome - within) / (count * (count - 1))
        return scale * float(np.sum(across / (np.sqrt(np.maximum(square, 0) / count) + epsilon)))

    within = [gradient.astype(np.float64) * outcome for gradient, outcome in zip(gradients, outcomes, strict=True)]
    return Jackknife.of(statistic, gradients, squares, outcomes, within)


def change_along(direction: Floats, outcomes: Sequence[Floats]) -> Jackknife:
    """Return an outcome's change if the weights move in a direction that no batch decides, as they do by decay."""
    return Jackknife(np.array([direction @ outcome for outcome in outcomes], np.float64))


def signal_to_noise(gradients: Sequence[Floats]) -> Estimate | None:
    """Return the squared norm of the mean gradient over the variance of one step's, or None if nothing varies."""

    def statistic(count: int, total: Floats, square: Floats) -> float:
        signal = (total @ total - square) / (count * (count - 1))
        noise = square / count - signal
        return float(signal / noise) if noise > 1e-6 * square / count else np.nan

    squares = [np.square(gradient, dtype=np.float64).sum() for gradient in gradients]
    ratio = Jackknife.of(statistic, gradients, squares).estimate()
    return None if np.isnan(ratio.high) else Estimate(max(ratio.value, 0), max(ratio.low, 0), max(ratio.high, 0))


@dataclass(frozen=True)
class Ranking:
    """Which objectives are forecast to gain more than which others."""

    ahead_of: Mapping[str, Sequence[str]]  # from the highest forecast down
    level_with: Mapping[str, Sequence[str]]
    open_pairs: int  # those that are neither apart nor level

    @classmethod
    def of(cls, gains: Mapping[str, Jackknife], looks: int) -> "Ranking":
        """Compare all pairs at one of so many looks. A single objective is open while its sign is."""
        names = sorted(gains, key=lambda name: -gains[name].value)
        ahead_of: dict[str, list[str]] = {name: [] for name in names}
        level_with: dict[str, list[str]] = {name: [] for name in names}
        if len(names) == 1:
            gain = gains[names[0]].estimate(ALPHA / looks)
            return cls(ahead_of, level_with, open_pairs=int(gain.low < 0 < gain.high))
        pairs, margin = list(combinations(names, 2)), NEGLIGIBLE_SHARE * max(abs(gain.value) for gain in gains.values())
        open_pairs = 0
        for higher, lower in pairs:
            gap = (gains[higher] - gains[lower]).estimate(ALPHA / looks / len(pairs))
            if gap.high <= margin:
                level_with[higher].append(lower)
                level_with[lower].append(higher)
            elif gap.low > 0:
                ahead_of[higher].append(lower)
            else:
                open_pairs += 1
        return cls(ahead_of, level_with, open_pairs)
