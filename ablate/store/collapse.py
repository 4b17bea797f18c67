"""Find the collapse of a training run in its metrics, and date it. docs/report.md has the method.

A run has collapsed if it ends far worse than it once was. Shorter answers or a spike in the KL are no collapse by
themselves: they only date one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import sqrt
from statistics import fmean, median, variance
from typing import Literal

from ablate.store.folder import Row

Sign = Literal["KL", "gradient norm", "entropy", "length", "reward", "accuracy", "loss"]

RULE = (
    "A run has collapsed if its accuracy on the training task ends below half of an earlier level, beyond the noise of "
    "its batches. Its onset is the first sign that leads up to that, in the KL, gradient norm, entropy, length or "
    "reward."
)
STANDARD_ERRORS = 4  # by which a fall must exceed the noise
STANDARD_ERRORS_IF_BROKEN = 2  # where the KL, the entropy or the share of cut-off answers has blown up too
MIN_ACCURACY = 0.1  # a run that never reaches it is judged by its reward
MIN_REWARD_FALL = 0.05
MIN_LOSS_RISE, MIN_SMALL_LOSS_RISE = 0.5, 0.05
RECENT = 3  # steps that give a metric's level
LEAD = 5  # the most steps between two signs of one collapse, and the steps from which a jump is measured
STEPS_THAT_SHOW_NOISE = 10
LONGEST_RAMP = 200


@dataclass(frozen=True)
class Collapse:
    """Training broke the model. That is a result of the recipe, and no fault of the set-up."""

    onset: int  # the step of the first sign
    first_sign: Sign | None  # None if it diverged without warning
    diverged: bool = False  # training stopped at an infinity or a NaN

    @property
    def text(self) -> str:
        """A clause that follows the cell's name, such as "collapsed from step 7, first in the KL"."""
        sign = f", first in the {self.first_sign}" if self.first_sign else ""
        return f"{'diverged' if self.diverged else 'collapsed'} from step {self.onset}{sign}"


# By sign: its metric, and whether a value is a jump from those of the steps before it.
_JUMPS: Sequence[tuple[Sign, str, Callable[[float, Sequence[float]], bool]]] = (
    ("KL", "kl", lambda value, before: value > max(5 * median(before), min(3 * max(before), 0.1), 0.02)),
    ("gradient norm", "grad_norm", lambda value, before: value > max(5 * median(before), 3 * max(before)) > 0),
    ("entropy", "entropy", lambda value, before: abs(value - median(before)) > max(min(value, median(before)), 0.1)),
    ("length", "truncated_share", lambda value, before: value > median(before) + 0.25),
    ("length", "length", lambda value, before: value > 1.5 * max(before)),
)


def find_collapse(steps: Sequence[Row], prompts_per_step: int, diverged: bool = False) -> Collapse | None:
    """Return the collapse from which a run has not recovered by its latest step, if there is one."""
    if not steps:
        return None
    fall = _fall(steps, prompts_per_step)
    if not (fall or diverged):
        return None
    return replace(dated(steps, *(fall or (len(steps) + 1, None))), diverged=diverged)


def possible_onsets(steps: Sequence[Row]) -> set[int]:
    """Return the steps to which a collapse could be dated, should this run turn out to have one.

    They are the next step, the start of the likeliest fall so far, and the best level, before which no fall begins.
    """
    values = _series(steps, "accuracy") or [-loss for loss in _series(steps, "loss")]
    shown_at = [len(steps) + 1]
    if len(values) > RECENT:
        means = _means(values, RECENT)
        shown_at += [_ramp(values)[0], len(means) - means[::-1].index(max(means)) + 1]
    return {dated(steps, step, None).onset for step in shown_at}


def dated(steps: Sequence[Row], onset: int, sign: Sign | None) -> Collapse:
    """Return the collapse that shows at step `onset`, moved back to the first sign that leads up to it."""
    if (shortening := _shortening(steps)) and shortening[0] <= onset <= shortening[1] + LEAD:
        onset, sign = shortening[0], "length"
    for step in range(min(onset, len(steps)), 1, -1):
        if step >= onset - LEAD and (jump := _jump_at(steps, step)):
            onset, sign = step, jump
    return Collapse(onset, sign)


def _fall(steps: Sequence[Row], prompts_per_step: int) -> tuple[int, Sign] | None:
    """Return the step at which the run began to get worse for good, and the metric that shows it."""
    accuracy, reward, loss = (_series(steps, metric) for metric in ("accuracy", "reward", "loss"))
    if not reward:  # without rollouts there is only the loss, and the first step's is the untrained model's
        if loss and _has_risen(loss):
            return _ramp([-value for value in loss])[0], "loss"
        return None
    needed = STANDARD_ERRORS_IF_BROKEN if is_broken(steps) else STANDARD_ERRORS
    for before, end in _halvings(accuracy):
        share = (fmean(before) + fmean(end)) / 2
        error = sqrt(share * (1 - share) * (1 / len(before) + 1 / len(end)) / _draws(accuracy, prompts_per_step))
        if fmean(before) - fmean(end) > needed * error:
            is_in_reward = fmean(reward[-RECENT:]) < reward[0] or any(_halvings(reward))
            return _ramp(accuracy)[0], "reward" if is_in_reward else "accuracy"
    if accuracy and max(_means(accuracy, RECENT)) >= MIN_ACCURACY:
        return None
    for before, end in _halvings(reward):
        if len(before) >= RECENT and len(end) >= RECENT:
            error = sqrt(max(variance(before), variance(end), _noise(reward)) * (1 / len(before) + 1 / len(end)))
            if fmean(before) - fmean(end) > max(needed * error, MIN_REWARD_FALL):
                return _ramp(reward)[0], "reward"
    return None


def _has_risen(loss: Sequence[float]) -> bool:
    """Return whether the loss ends at over twice its start or, where it is small, at over four times."""
    end, small_start = fmean(loss[-RECENT:]), max(map(abs, loss[:2]))  # a small loss is noisy
    has_doubled = end > loss[0] + max(abs(loss[0]), MIN_LOSS_RISE)
    return has_doubled or end > small_start + max(3 * small_start, MIN_SMALL_LOSS_RISE)


def _halvings(values: Sequence[float]) -> Iterator[tuple[Sequence[float], Sequence[float]]]:
    """Yield each best earlier stretch with the last steps that have lost half of it, for several lengths of both."""
    lengths = sorted({round(1.5**power) for power in range(30) if round(1.5**power) < len(values)})
    for length in lengths:
        means = _means(values, length)
        for last in lengths:
            if earlier := means[: max(len(means) - last, 0)]:
                level = max(earlier)
                has_recovered = level - fmean(values[-min(last, RECENT) :]) < abs(level) / 4
                if level - fmean(values[-last:]) > abs(level) / 2 and not has_recovered:
                    start = earlier.index(level)
                    yield values[start : start + length], values[-last:]


def is_broken(steps: Sequence[Row]) -> bool:
    """Return whether the latest steps show a policy that is far from the first step's in more than its scores."""
    for metric, rise in {"kl": 1.0, "entropy": 1.0, "truncated_share": 0.5}.items():
        values = _series(steps, metric)
        if values and median(values[-2:]) > values[0] + rise:
            return True
    return False


def _shortening(steps: Sequence[Row]) -> tuple[int, int] | None:
    """Return the first and the last step of a fall in length by a quarter or more, if the run ends after one."""
    lengths = _series(steps, "length")
    if len(lengths) > RECENT and fmean(lengths[-RECENT:]) < 0.75 * max(_means(lengths, RECENT)):
        return _ramp(lengths)
    return None


def _ramp(values: Sequence[float]) -> tuple[int, int]:
    """Return the first and the last step of a fall: of the ramp between two levels that fits the values best."""
    means = _means(values[:-1], RECENT)
    high, low = max(means), fmean(values[-RECENT:])
    peak = means.index(high)
    below = list(accumulate((high + low) / 2 - value for value in reversed(values[peak + 1 :])))
    middle = len(values) - 1 - below.index(max(below))  # the index from which the values are past halfway
    start = max(peak, middle - LONGEST_RAMP)
    shown = values[start : middle + LONGEST_RAMP]

    def explained(ends: tuple[int, int]) -> float:
        """Return the sum of squares that is explained by a ramp with this first and last index."""
        first, width = ends[0], ends[1] - ends[0] + 1
        ramp = [min(max((index - first + 1) / width, 0), 1) for index in range(start, start + len(shown))]
        mean = fmean(ramp)
        product = sum((part - mean) * value for part, value in zip(ramp, shown, strict=True))
        return product**2 / sum((part - mean) ** 2 for part in ramp)

    ramps = [(first, 2 * middle - first + more) for first in range(start + 1, middle + 1) for more in (0, 1)]
    first, last = max(ramps, key=explained)
    return first + 1, last + 1


def _jump_at(steps: Sequence[Row], step: int) -> Sign | None:
    for sign, metric, is_jump in _JUMPS:
        before, value = _series(steps[max(step - 1 - LEAD, 0) : step - 1], metric), steps[step - 1].get(metric)
        if before and value is not None and is_jump(value, before):
            return sign
    return None


def _series(steps: Sequence[Row], metric: str) -> list[float]:
    """Return a metric for each step, or nothing if it was never logged. A step without it repeats the one before."""
    latest = next((row[metric] for row in steps if row.get(metric) is not None), None)
    if latest is None:
        return []
    values = []
    for row in steps:
        latest = latest if row.get(metric) is None else row[metric]
        values.append(latest)
    return values


def _means(values: Sequence[float], length: int) -> list[float]:
    """Return the mean of each stretch of so many values, or of all if there are fewer."""
    length, sums = min(length, len(values)), [0.0, *accumulate(values)]
    return [(sums[end] - sums[end - length]) / length for end in range(length, len(sums))]


def _draws(accuracy: Sequence[float], prompts_per_step: int) -> float:
    """Return how many independent draws a step's accuracy is worth.

    It is at least one for each prompt, however alike a prompt's samples are. A steady run shows that it is up to two.
    """
    pairs = [(earlier, later) for earlier, later in pairwise(accuracy) if 0 < earlier + later < 2]
    if len(pairs) < STEPS_THAT_SHOW_NOISE:
        return prompts_per_step
    of_one_draw = sum((earlier + later) / 2 * (1 - (earlier + later) / 2) for earlier, later in pairs)
    seen = sum((later - earlier) ** 2 for earlier, later in pairs)  # twice the variance, to be safe
    return max(prompts_per_step, of_one_draw / max(seen, of_one_draw / (2 * prompts_per_step)))


def _noise(values: Sequence[float]) -> float:
    """Return the variance from step to step, without the largest change, which may be the fall itself."""
    squares = sorted((later - earlier) ** 2 for earlier, later in pairwise(values))
    return fmean(squares[:-1]) / 2
