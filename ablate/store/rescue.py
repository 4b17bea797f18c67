"""The checkpoint from which a run that has collapsed can be forked. It must be held before the collapse shows."""

import shlex
from collections.abc import Iterable, Sequence

from ablate.store.collapse import Collapse, possible_onsets
from ablate.store.folder import CellFolder, Row
from ablate.store.phases import collapse_in, phases

MOST_HELD = 3  # checkpoints, one for each of `possible_onsets`


def checkpoints_to_hold(steps: Sequence[Row], identity: Row, checkpoints: Sequence[int]) -> set[int]:
    """Return those of a running cell's checkpoints that may turn out to be the last before a collapse."""
    begun = phases(steps, identity)
    if collapse := collapse_in(begun, diverged=False):
        onsets = {collapse.onset}
    else:
        onsets = {begun[-1].steps_before + onset for onset in possible_onsets(begun[-1].steps)}
    return {step for onset in onsets if (step := last_sound_step(onset, checkpoints))}


def last_sound_step(onset: int, steps: Iterable[int]) -> int:
    """Return the last of these steps whose weights showed no sign, or 0. A step's metrics show the update before it."""
    return max((step for step in steps if step < onset - 1), default=0)


def fork_command(folder: CellFolder, collapse: Collapse) -> str | None:
    """Return the command that goes back to before a collapse, unless that began with the first update."""
    step = last_sound_step(collapse.onset, folder.checkpoint_steps()) or collapse.onset - 2
    return shlex.join(["python", "-m", "ablate", "fork", str(folder.path), "--step", str(step)]) if step > 0 else None
