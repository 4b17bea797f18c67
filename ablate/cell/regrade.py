"""Grade a cell's stored answers again, without generating."""

from dataclasses import dataclass
from typing import Any

from ablate.evaluation.scores import scores
from ablate.grading import GRADER_VERSION, Attempt, grade_all
from ablate.store.folder import CellFolder, Row

_LABELS: tuple[str, ...] = ("model", "objective", "seed", "label")


@dataclass(frozen=True)
class Change:
    """An evaluation's entry before and after it was graded again."""

    before: Row
    after: Row
    verdicts: int  # how many differ


def is_outdated(folder: CellFolder) -> bool:
    """Return whether an older grader judged any of the cell's answers."""
    versions = [entry["grader_version"] for entry in (*folder.evaluations().values(), *folder.step_evaluations())]
    return any(version is not None and version < GRADER_VERSION for version in versions)


def regrade(folder: CellFolder) -> list[Change]:
    """Grade the cell's answers again. A verifier's verdicts stay, since it needs the columns of the user's file."""
    folder.check_format()
    with folder.locked():
        result = folder.result()
        final = [_regraded(folder, entry) for entry in folder.evaluations().values()]
        if final:
            labels = {key: result[key] for key in _LABELS if key in result}
            folder.write_result(labels, [change.after for change in final])
        interim = [_regraded(folder, entry) for entry in folder.step_evaluations()]
        if interim:
            folder.write_step_evaluations([change.after for change in interim])
    return [*interim, *final]


def _regraded(folder: CellFolder, entry: Row) -> Change:
    if entry.get("verifier"):
        return Change(entry, entry, 0)
    old = folder.answers(entry)
    attempts = [
        Attempt(row["gold"], row["response"], row["finish_reason"] == "length", row.get("kind", "math")) for row in old
    ]
    new = [row | verdict.fields() for row, verdict in zip(old, grade_all(attempts), strict=True)]
    after: dict[str, Any] = {**entry, **scores(new)}
    if any(after[field] != entry[field] for field in ("correct", "grader_version")):
        earlier = {field: entry[field] for field in ("grader_version", "correct")}
        after["earlier_gradings"] = [*entry.get("earlier_gradings", ()), earlier]
    if new != old:
        folder.write_answers(entry["file"], new)
    return Change(entry, after, sum(a["correct"] != b["correct"] for a, b in zip(old, new, strict=True)))
