"""What a reader must know about a study's cells before believing their numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.columns import Column
from ablate.analysis.words import listed
from ablate.objectives.parts import reads_correctness
from ablate.store.health import READS_TRUE_LABELS, Fault, Health

MAX_NAMED = 3


def cell_health(cell: Cell, columns: Sequence[Column]) -> Health:
    """Return the health of a cell's training, and of its evaluations in these columns."""
    return cell.health([column.entries[cell] for column in columns if cell in column.entries])


def health_warnings(cells: Sequence[Cell], columns: Sequence[Column]) -> Iterator[str]:
    """Yield a warning for each fault, each function that does not repeat, and each control that is none."""
    unhealthy: dict[Fault, list[str]] = defaultdict(list)
    for cell in cells:
        for fault in cell_health(cell, columns).faults:
            unhealthy[fault].append(cell.name)
    for fault, names in unhealthy.items():
        who = listed(names if len(names) <= MAX_NAMED else [*names[:2], f"{len(names) - 2} more"])
        who = who if len(names) == 1 else f"Each of {who}"
        yield f"{who} {fault.text}. Comparisons with such a cell get no verdict. {fault.fix}"
    for name in dict.fromkeys(name for cell in cells for run in cell.runs for name in run.get("unrepeatable", ())):
        yield f"Your function {name} does not repeat its values, so the same command would give other results."
    for objective in dict.fromkeys(cell.objective for cell in cells if _is_false_control(cell)):
        yield f"{objective} {READS_TRUE_LABELS}"


def _is_false_control(cell: Cell) -> bool:
    for settings in (stage.settings for stage in cell.stages):
        parts = {key.removeprefix("objective."): value for key, value in settings.items()}
        has_placebo = settings.get("reward.control", "none") != "none"
        if settings.get("reward.correct") == 0 and reads_correctness(parts) and not has_placebo:
            return True
    return False
