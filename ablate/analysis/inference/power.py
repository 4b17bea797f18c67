"""How many seeds would probably decide an open comparison. docs/report.md has the method."""

from collections.abc import Callable
from math import ceil, sqrt

from scipy.special import ndtri

from ablate.analysis.inference.intervals import Variance

POWER = 0.8
MOST_SEEDS = 200  # more than this counts as never


def would_decide(variance: Variance, distance: float, alpha: float, widen: Callable[[float], float] = float) -> bool:
    """Return whether the half-width, once `widen` has allowed for tuning, would probably be below `distance`."""
    wobble = ndtri(POWER) * sqrt(sum(each for _, each in variance.seeds))
    return bool(widen(variance.half_width(alpha)) + wobble < distance)


def seeds_to_decide(variance: Variance, distance: float, alpha: float) -> int | None:
    """Return the seeds at which the interval's half-width would probably be below `distance`, if the gap stays.

    Return None if the problems keep it wider, however many seeds there are.
    """
    count = variance.seed_count + 1
    while count <= MOST_SEEDS:
        if would_decide(variance.with_seeds(count), distance, alpha):
            return count
        count = ceil(1.1 * count) if count >= 10 else count + 1
    return None


def seeds_advice(variance: Variance, distance: float, alpha: float) -> str:
    """Return a sentence on what would decide a comparison whose gap lies `distance` from the nearest verdict."""
    return advice_for(seeds_to_decide(variance, distance, alpha), variance, distance, alpha)


def advice_for(count: int | None, variance: Variance, distance: float, alpha: float) -> str:
    """Return that sentence, given the seeds that would decide the comparison, or None."""
    if count:
        return f"About {count} seeds in all would probably decide it."
    if variance.with_seeds(10**6).half_width(alpha) < distance:
        return f"It would probably take over {MOST_SEEDS} seeds to decide it."
    return "More seeds would probably not decide it. Only more problems would."
