"""What every tracker is given of a cell. It is read from the cell's files, which are the record."""

from typing import Any

from ablate.config.timeline import Timeline
from ablate.store.folder import SCORES, CellFolder

TRAINING_AXIS = "step"

Points = dict[tuple[str, int], dict[str, Any]]


def cell_points(folder: CellFolder) -> Points:
    """Return the values of the cell's curves, by their axis and their step on it."""
    points: Points = {}
    timeline = Timeline.of(folder.provenance().get("identity", {}))
    for metrics in folder.metrics():
        stage = {"stage": timeline.number_at(metrics["step"]) + 1} if timeline.stages[1:] else {}
        logged = {name: value for name, value in metrics.items() if value is not None}
        points[TRAINING_AXIS, metrics["step"]] = stage | logged
    for entry in folder.step_evaluations():
        curve = f"eval_steps/{entry['benchmark']}"
        points.setdefault((f"{curve}_step", entry["step"]), {curve: entry["accuracy"]})
    return points


def final_scores(folder: CellFolder) -> dict[str, Any]:
    """Return each benchmark's latest scores, except that a quick look never replaces a full evaluation."""
    scores: dict[str, Any] = {}
    for entry in sorted(folder.evaluations().values(), key=lambda entry: not entry["partial"]):
        figures = {name: entry[name] for name in SCORES}
        figures |= {f"pass@{k}": chance for k, chance in entry.get("pass_at", {}).items()}
        scores |= {f"eval/{entry['benchmark']}/{name}": figure for name, figure in figures.items()}
    return scores
