"""`python -m ablate status [OUTPUT_DIR] [--json]`."""

import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ablate.analysis.reading.cells import Cell, read_cells
from ablate.analysis.reading.variants import Variant, setting_text, variants
from ablate.store.folder import CellFolder, NewerFormatError, cell_folders
from ablate.store.health import evaluation_faults, summary, training_faults
from ablate.store.status import STATES, Status, status
from ablate.system.errors import AblateError
from ablate.system.progress import duration, say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate status", description="Show where each cell stands. Writes nothing.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    parser.add_argument("--json", action="store_true", help="a list with an object for each cell")
    options = parser.parse_args(arguments)
    folders = cell_folders(options.folder.expanduser())
    rows = variants(read_cells(folders)[0])[0]
    known = {cell.folder: (cell, variant) for variant in rows for cell in variant.cells}
    cells = [_status(folder, *known.get(folder, ())) for folder in folders]
    say(json.dumps([vars(cell) for cell in cells], indent=2) if options.json else _table(cells))


def _status(folder: CellFolder, cell: Cell | None = None, variant: Variant | None = None) -> Status:
    """Return a cell's status. A damaged one counts as failed, so that it does not hide the others."""
    try:
        settings = {key: value for key, value in variant.swept.items() if key != "cell"} if variant else {}
        return replace(status(folder), health=_health(folder, cell), settings=settings)
    except NewerFormatError:
        raise
    except (AblateError, OSError) as error:
        return Status(folder.path.name, "failed", error=str(error))


def _health(folder: CellFolder, cell: Cell | None) -> str:
    """Return the faults of a cell's training and of its latest evaluation of each benchmark, or "ok"."""
    entries = cell.evaluations if cell else folder.evaluations().values()
    latest = {entry["benchmark"]: entry for entry in entries}
    faults = (
        cell.training_faults if cell else training_faults(folder.metrics(), folder.provenance().get("identity", {}))
    )
    return summary([*faults, *(fault for entry in latest.values() for fault in evaluation_faults(entry))])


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
    counts = Counter(cell.state for cell in cells)
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])])
