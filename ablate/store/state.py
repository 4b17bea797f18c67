"""`state.json`: what is asked of a cell, and how its latest process left it. Only the holder of the lock writes it."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ablate.store.folder import CellFolder

# A cell that is `running` but not locked was killed.
OPEN = ("running", "interrupted", "failed")


@dataclass(frozen=True)
class State:
    """The content of state.json."""

    state: str = ""  # queued, running, interrupted, failed or done. Empty where there is no file
    model: str | None = None
    objective: str | None = None
    seed: int | None = None
    steps: int = 0
    wanted: dict[str, int] = field(default_factory=dict)  # by key, the answers of each evaluation that is asked for
    activity: str | None = None  # the evaluation that is under way
    seconds_left: float | None = None  # of all evaluations, while one is under way
    error: str | None = None
    queued_as: dict[str, Any] = field(default_factory=dict)  # its identity and data, until it has a provenance.json


def read_state(folder: CellFolder) -> State:
    stored = folder.read_json("state.json", tolerant=True)
    return State(**{key.name: stored[key.name] for key in fields(State) if key.name in stored})


def update_state(folder: CellFolder, **changes: Any) -> None:
    before = read_state(folder)
    if (after := replace(before, **changes)) != before:
        folder.write_json("state.json", asdict(after))
