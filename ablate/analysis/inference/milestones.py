"""The steps that a run's curves mark: where a stage or a fork begins, and where a collapse does."""

from dataclasses import dataclass

from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.names import setting_text
from ablate.analysis.words import listed
from ablate.config.timeline import Timeline
from ablate.store.collapse import Collapse

MAX_NAMED = 4  # of a stage's changes. Another objective changes twenty


@dataclass(frozen=True)
class LaterStage:
    """A change of settings in the course of a run. A fork is one too."""

    after_step: int
    changes: str  # such as "objective.kl_coef=0.0"


def later_stages(cell: Cell) -> list[LaterStage]:
    """Return the stages that follow the cell's first."""
    stages = []
    for stage in Timeline.of(cell.identity).stages[1:]:
        changes = [f"{key}={setting_text(value)}" for key, value in stage.changes.items()]
        if len(changes) > MAX_NAMED + 1:
            changes[MAX_NAMED:] = [f"{len(changes) - MAX_NAMED} more settings"]
        stages.append(LaterStage(after_step=stage.first_step - 1, changes=listed(changes)))
    return stages


def collapse_of(cell: Cell) -> Collapse | None:
    """Return the collapse that the cell's training or its latest evaluations show, as `status` does."""
    latest = {entry["benchmark"]: entry for entry in cell.evaluations}
    return cell.health(list(latest.values())).collapse
