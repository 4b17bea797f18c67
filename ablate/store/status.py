"""Where a cell stands, from a few small reads of its folder."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ablate.store import logs
from ablate.store.folder import CellFolder
from ablate.store.state import State, read_state

STATES = ("queued", "running", "interrupted", "failed", "done")


@dataclass(frozen=True)
class Status:
    """A cell's row in `python -m ablate status`."""

    cell: str
    state: str
    model: str | None = None
    objective: str | None = None
    seed: int | None = None
    step: int = 0  # the last that was finished
    steps: int = 0
    reward: float | None = None  # of that step
    seconds_left: float | None = None  # of training, or after it of evaluation
    activity: str | None = None
    error: str | None = None
    health: str | None = None  # left to those who read all of the cell's metrics
    settings: dict[str, Any] = field(default_factory=dict)  # that tell it from others of its name. Left to the same


def status(folder: CellFolder) -> Status:
    folder.check_format()
    stored = read_state(folder)
    if stored.state == "running" and not folder.is_locked():
        stored = read_state(folder)  # it may have ended just now
        state = "interrupted" if stored.state == "running" else stored.state
    else:
        stored = stored if stored.state else _without_a_state_file(folder)
        state = stored.state
    rows = logs.last_rows(folder.path / "metrics.jsonl")
    last = rows[-1] if rows else {}
    step, seconds_left = last.get("step", 0), None
    if state == "done":
        seconds_left = 0.0
    elif step >= stored.steps:
        seconds_left = stored.seconds_left
    elif rows:
        seconds_left = (stored.steps - step) * fmean(row["seconds"] for row in rows)
    activity = stored.activity or ("training" if step < stored.steps else None)
    return Status(
        cell=folder.path.absolute().name,
        state=state,
        model=stored.model,
        objective=stored.objective,
        seed=stored.seed,
        step=step,
        steps=stored.steps,
        reward=last.get("reward"),
        seconds_left=seconds_left,
        activity=activity if state == "running" else None,
        error=stored.error if state == "failed" else None,
    )


def _without_a_state_file(folder: CellFolder) -> State:
    result, identity = folder.result(), folder.provenance().get("identity", {})
    state = "running" if folder.is_locked() else "done" if result else "interrupted"
    steps = identity.get("train.steps", 0)
    return State(state, result.get("model"), result.get("objective"), identity.get("seed"), steps)
