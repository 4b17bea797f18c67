"""How many seeds would probably decide an open comparison. docs/statistics.md has the method."""

from math import ceil, sqrt

from scipy.special import ndtri

from ablate.analysis.inference.intervals import Variance

POWER = 0.8
MOST_SEEDS = 200  # more than this counts as never


def seeds_to_decide(variance: Variance, distance: float, alpha: float) -> int | None:
    """Return the seeds at which the interval's half-width would probably be below `distance`, if the gap stays.

    Return None if the problems keep it wider, however many seeds there are.
    """
    count = variance.seed_count + 1
    while count <= MOST_SEEDS:
        later = variance.with_seeds(count)
        if later.half_width(alpha) + ndtri(POWER) * sqrt(sum(each for _, each in later.seeds)) < distance:
            return count
        count = ceil(1.1 * count) if count >= 10 else count + 1
    return None


def seeds_advice(variance: Variance, distance: float, alpha: float) -> str:
    """Return a sentence on what would decide a comparison whose gap lies `distance` from the nearest verdict."""
    if count := seeds_to_decide(variance, distance, alpha):
        return f"About {count} seeds in all would probably decide it."
    if variance.with_seeds(10**6).half_width(alpha) < distance:
        return f"It would probably take over {MOST_SEEDS} seeds to decide it."
    return "More seeds would probably not decide it. Only more problems would."
