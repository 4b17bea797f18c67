"""How many seeds and problems would probably decide an open comparison. docs/report.md has the method."""

from collections.abc import Callable
from math import ceil, sqrt

from scipy.special import ndtri

from ablate.analysis.inference.intervals import Variance

POWER = 0.8
MOST_SEEDS = 200  # more than this counts as never
PROBLEM_FACTORS = [2**power for power in range(1, 9)]


def would_decide(variance: Variance, distance: float, alpha: float) -> bool:
    """Return whether the half-width would probably be below `distance`."""
    wobble = ndtri(POWER) * sqrt(sum(each for _, each in variance.seeds))
    return bool(variance.half_width(alpha) + wobble < distance)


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


def size_to_decide(runs_with: Callable[[int], int | None]) -> tuple[int, int] | None:
    """Return a factor on the number of test problems, and the runs that `runs_with` needs at it, or None if none do.

    The factor is 1 if that will do. Otherwise it is the first beyond which more problems would not halve the runs.
    """
    if runs := runs_with(1):
        return 1, runs
    sizes = [(factor, runs) for factor in PROBLEM_FACTORS if (runs := runs_with(factor))]
    return next((size for size in sizes if size[1] <= 2 * sizes[-1][1]), None)


def seeds_advice(variance: Variance, distance: float, alpha: float) -> str:
    """Return a sentence on what would decide a comparison whose gap lies `distance` from the nearest verdict."""
    size = size_to_decide(lambda factor: seeds_to_decide(variance.with_problems(factor), distance, alpha))
    if not size:
        return f"It would probably take over {MOST_SEEDS} seeds to decide it, even with many more problems."
    factor, seeds = size
    problems = f" and {factor} times the test problems" if factor > 1 else ""
    return f"About {seeds} seeds in all{problems} would probably decide it."
