"""`python -m ablate status [OUTPUT_DIR] [--json]`."""

import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ablate.analysis.reading.cells import Cell, read_cells
from ablate.analysis.reading.names import setting_text
from ablate.analysis.reading.variants import Variant, variants
from ablate.store.folder import CellFolder, NewerFormatError, cell_folders
from ablate.store.health import health
from ablate.store.questions import TUNING, QuestionState, read_questions
from ablate.store.state import read_state
from ablate.store.status import STATES, Status, status
from ablate.system.errors import AblateError
from ablate.system.progress import duration, say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate status", description="Show where each cell stands. Writes nothing.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    parser.add_argument("--json", action="store_true", help="a list with an object for each cell")
    options = parser.parse_args(arguments)
    output_dir = options.folder.expanduser()
    questions = read_questions(output_dir)
    cells = _statuses(output_dir, is_optional=bool(questions))
    for tuned in _statuses(output_dir / TUNING, is_optional=True):
        cells.append(replace(tuned, cell=f"{TUNING}/{tuned.cell}"))
    if options.json:
        say(json.dumps([vars(cell) | {"questions": _asked_by(cell, questions)} for cell in cells], indent=2))
    else:
        say("\n\n".join([*([_table(cells)] if cells else []), *(_summary(asked, cells) for asked in questions)]))


def _statuses(output_dir: Path, is_optional: bool) -> list[Status]:
    try:
        folders = cell_folders(output_dir)
    except AblateError:
        if is_optional:
            return []
        raise
    rows = variants(read_cells(folders)[0])[0]
    known = {cell.folder: (cell, variant) for variant in rows for cell in variant.cells}
    return [_status(folder, *known.get(folder, ())) for folder in folders]


def _asked_by(cell: Status, questions: Sequence[QuestionState]) -> list[str]:
    return list(dict.fromkeys(question.name for question in questions if cell.cell in question.cells))


def _summary(question: QuestionState, cells: Sequence[Status]) -> str:
    own = [cell for cell in cells if cell.cell in question.cells]
    tuning = sum(cell.cell.startswith(f"{TUNING}/") for cell in own)
    progress = f" Its cells: {_counts(own)}{f', of which {tuning} in {TUNING}/' if tuning else ''}." if own else ""
    return f"Question {question.name}: {question.state}.{progress}\n  {question.command}"


def _counts(cells: Sequence[Status]) -> str:
    counts = Counter(cell.state for cell in cells)
    return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def _status(folder: CellFolder, cell: Cell | None = None, variant: Variant | None = None) -> Status:
    """Return a cell's status. A damaged one counts as failed, so that it does not hide the others."""
    try:
        named = variant.apart if variant else {}
        settings = {key: value for key, value in named.items() if key != "cell"}
        return replace(status(folder), health=_health(folder, cell), settings=settings)
    except NewerFormatError:
        raise
    except (AblateError, OSError) as error:
        return Status(folder.path.name, "failed", error=str(error))


def _health(folder: CellFolder, cell: Cell | None) -> str:
    """Return the collapse and the faults of a cell's training and of its latest evaluations, or "ok"."""
    entries = cell.evaluations if cell else folder.evaluations().values()
    latest = list({entry["benchmark"]: entry for entry in entries}.values())
    if cell:
        return cell.health(latest).summary
    identity = folder.provenance().get("identity", {})
    return health(folder.metrics(), identity, latest, read_state(folder).diverged).summary


def _table(cells: Sequence[Status]) -> str:
    rows: list[tuple[str, ...]] = [("cell", "settings", "state", "step", "reward", "time left", "health", "")]
    rows += [
        (
            cell.cell,
            " ".join(f"{key}={setting_text(value)}" for key, value in cell.settings.items()) or "-",
            cell.state,
            f"{cell.step}/{cell.steps}" if cell.steps else "-",
            "-" if cell.reward is None else f"{cell.reward:.2f}",
            duration(cell.seconds_left) if cell.seconds_left else "-",
            cell.health or "-",
            (cell.error or cell.activity or "").partition("\n")[0],
        )
        for cell in cells
    ]
    if not any(cell.settings for cell in cells):
        rows = [(row[0], *row[2:]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", _counts(cells)])
