"""Find the collapse of a training run in its metrics. docs/statistics.md has the rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ablate.store.folder import Row

Sign = Literal["KL", "gradient norm", "entropy", "length", "reward", "loss"]
WINDOW = 3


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


def find_collapse(steps: Sequence[Row], diverged: bool = False) -> Collapse | None:
    """Return the collapse from which a run has not recovered by its latest step, if there is one."""
    rewards = [row["reward"] for row in steps if row.get("reward") is not None]
    if len(rewards) > WINDOW:
        peak = max(fmean(rewards[end - WINDOW : end]) for end in range(WINDOW, len(rewards) + 1))
        floor = peak - max(abs(peak) / 2, 0.2)
        if fmean(rewards[-WINDOW:]) < floor:
            last_sound = max(index for index, reward in enumerate(rewards) if reward >= floor)
            return Collapse(min(last_sound + 2, len(steps)), "reward", diverged)
    return Collapse(len(steps) + 1, None, diverged=True) if diverged and steps else None
