"""`state.json`: what is asked of a cell, and how its latest process left it. Only the holder of the lock writes it."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from ablate.store.folder import CellFolder

# A cell that is `running` but not locked was killed.
OPEN = ("running", "interrupted", "failed")
# A state.json without `cause` has only its message to tell a divergence by. These words are frozen in such files.
_DIVERGENCE_WITHOUT_A_CAUSE = "is not finite, so the cell stopped"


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
    cause: Literal["divergence", "error"] | None = None  # of a failure
    queued_as: dict[str, Any] = field(default_factory=dict)  # its identity and data, until it has a provenance.json

    @property
    def diverged(self) -> bool:
        return self.state == "failed" and self.cause == "divergence"


def read_state(folder: CellFolder) -> State:
    stored = folder.read_json("state.json", tolerant=True)
    if "cause" not in stored and stored.get("error"):
        stored["cause"] = "divergence" if _DIVERGENCE_WITHOUT_A_CAUSE in str(stored["error"]) else "error"
    return State(**{key.name: stored[key.name] for key in fields(State) if key.name in stored})


def update_state(folder: CellFolder, **changes: Any) -> None:
    before = read_state(folder)
    if (after := replace(before, **changes)) != before:
        folder.write_json("state.json", asdict(after))
