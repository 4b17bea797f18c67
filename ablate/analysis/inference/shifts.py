"""How far a measure has moved in a run, when it began to, and whether that is more than its noise."""

from dataclasses import dataclass

import numpy as np

from ablate.analysis.inference.intervals import Floats

STANDARD_ERRORS = 4
MIN_POINTS = 8  # steps or problems. Fewer say too little about the noise
_RAMP_WIDTHS = 24  # that are tried


@dataclass(frozen=True)
class Shift:
    """A measure's level before and after."""

    before: float
    after: float
    error: float  # the standard error of the difference
    onset: int | None = None  # the step, in training

    @property
    def size(self) -> float:
        return self.after - self.before

    @property
    def exceeds_noise(self) -> bool:
        return abs(self.size) > STANDARD_ERRORS * self.error


def shift_in_training(by_step: Floats, draws: int | None = None) -> Shift | None:
    """Return the shift from before the ramp that fits the steps best to their last tenth. NaN marks a missing step.

    For a share of only a few `draws` at each step, the noise is taken to be at least theirs.
    """
    steps = np.flatnonzero(~np.isnan(by_step)) + 1
    values = by_step[steps - 1]
    if len(values) < MIN_POINTS:
        return None
    last = max(len(values) // 10, 2)
    start, width, explained = _best_ramp(values - values.mean(), latest_start=len(values) - last)
    first = max(start, width // 10)  # the first steps of a slow ramp are still at its first level
    before, after = float(values[:first].mean()), float(values[-last:].mean())
    variance = max(len(values) * float(values.var()) - explained, 0) / (len(values) - 4)
    if draws:
        share = (before + after) / 2
        variance = max(variance, share * (1 - share) / draws)
    return Shift(before, after, error=(variance * (1 / first + 1 / last)) ** 0.5, onset=int(steps[start]))


def shift_in_test(before: Floats, after: Floats) -> Shift | None:
    """Return the shift between two models' values on the same problems. NaN marks a problem without one."""
    has_both = ~np.isnan(before + after)
    before, after = before[has_both], after[has_both]
    if len(before) < MIN_POINTS:
        return None
    error = (after - before).std(ddof=1) / len(before) ** 0.5
    return Shift(float(before.mean()), float(after.mean()), float(error))


def _best_ramp(centred: Floats, latest_start: int) -> tuple[int, int, float]:
    """Return the first index and the width of the ramp between two levels that fits best, and the squares it explains.

    A ramp is 0 before its start, and rises by 1 / width at each step up to 1. Running sums score all ramps at once.
    """
    count = len(centred)
    widths = np.unique(np.geomspace(1, count - 1, _RAMP_WIDTHS).round().astype(int))[:, None]
    starts = np.arange(1, latest_start + 1)[None, :]
    widths = np.minimum(widths, count - starts)
    ends = starts + widths
    sums = np.concatenate([[0], np.cumsum(centred)])
    moments = np.concatenate([[0], np.cumsum(centred * np.arange(count))])
    on_the_ramp = (moments[ends] - moments[starts] - (starts - 1) * (sums[ends] - sums[starts])) / widths
    product = on_the_ramp + sums[-1] - sums[ends]
    total = (widths + 1) / 2 + count - ends
    squares = (widths + 1) * (2 * widths + 1) / (6 * widths) + count - ends
    explained = product**2 / (squares - total**2 / count)
    row, column = np.unravel_index(explained.argmax(), explained.shape)
    return int(starts[0, column]), int(widths[row, column]), float(explained[row, column])
