"""How a sweep ends: its tables on the screen and, if it has a name, as files beside its curves and in W&B."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

import ablate
from ablate.analysis.reading.cells import Cell, read_cells
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.store.folder import CellFolder
from ablate.store.sweep_folder import SweepFolder
from ablate.system.claims import BusyError
from ablate.system.files import atomic_write, json_sha256, write_text
from ablate.system.progress import say
from ablate.tracking.mirror import mirror

if TYPE_CHECKING:
    from ablate.analysis.study import Study
    from ablate.analysis.tables.sheet import Sheet


def show_summary(plans: Sequence[Plan]) -> None:
    """Show the tables of these cells and the evaluations asked of them, whatever else their folders hold."""
    asked: dict[CellFolder, set[str]] = defaultdict(set)
    for plan in plans:
        asked[plan.folder] |= {evaluation.key for evaluation in plan.evaluations}
    if not any(folder.result() for folder in asked):
        return
    found, faults = read_cells(list(asked))
    cells = [
        replace(cell, evaluations=tuple(entry for entry in cell.evaluations if entry["key"] in asked[cell.folder]))
        for cell in found
        if cell.folder
    ]
    config = plans[0].config
    if config.sweep_name is None:
        say(_summarised(cells, faults)[2])
    else:
        _show_and_keep(cells, faults, SweepFolder.of(Path(config.output_dir).expanduser(), config.sweep_name), config)
    where = "" if config.output_dir == "outputs" else f" {quote(str(Path(config.output_dir).expanduser()))}"
    if len(cells) > 1:
        say(f"For the findings, the figures and the page: python -m ablate report{where}")


def _show_and_keep(cells: Sequence[Cell], faults: Sequence[str], folder: SweepFolder, config: Config) -> None:
    """Reading every answer takes seconds, which a finished sweep spends only once."""
    facts = [(cell.name, cell.state, cell.evaluations, len(cell.metrics)) for cell in cells]
    inputs = json_sha256([ablate.__version__, facts, faults, config.wandb.mode])
    kept = folder.summary()
    if kept.get("inputs") == inputs and all((folder.path / name).is_file() for name in kept["files"]):
        say(kept["text"])
    else:
        study, sheets, text = _summarised(cells, faults)
        say(text)
        tables = {sheet.name: sheet.records() for sheet in sheets}
        kept = {"inputs": inputs, "text": text, "tables": tables, "wandb": asdict(config.wandb)}
        with suppress(BusyError), folder.locked(wait=False):  # else the same command in another terminal is at it
            kept["files"] = _write_files(study, sheets, folder.path)
            folder.write_summary(kept)
            if tables:
                mirror(folder, config.wandb)
    for name in kept.get("files", ()):
        say(f"Written: {folder.path / name}")


def _summarised(cells: Sequence[Cell], faults: Sequence[str]) -> tuple["Study", list["Sheet"], str]:
    # SciPy and matplotlib are slow to import.
    from ablate.analysis.study import Study
    from ablate.analysis.tables.accuracies import accuracy_sheets
    from ablate.analysis.tables.text import for_terminal, wrapped

    study = Study(cells, faults)
    sheets = accuracy_sheets(study)
    return study, sheets, "\n".join(["", *map(for_terminal, sheets), *map(wrapped, _notes(study))])


def _notes(study: "Study") -> list[str]:
    from ablate.analysis.inference.noise import noise_sentences

    return [*noise_sentences(study, study.variants), *study.warnings()]


def _write_files(study: "Study", sheets: Sequence["Sheet"], folder: Path) -> list[str]:
    from ablate.analysis.figures.curves import training_plots
    from ablate.analysis.figures.layout import small_multiples
    from ablate.analysis.figures.lines import draw
    from ablate.analysis.figures.styles import styles
    from ablate.analysis.inference.training_curves import lines_by_model
    from ablate.analysis.tables.text import as_markdown, markdown

    table, picture = folder / "results.md", folder / "curves.png"
    for file in (table, picture):  # an earlier command's must not stay beside this one's
        file.unlink(missing_ok=True)
    notes = [f"{markdown(note)}\n" for note in _notes(study)]
    all_plots = training_plots(lines_by_model(study), styles(study), by_tokens=False)
    plots = [plot for plot in all_plots if "figure1" in plot.name]
    if plots:
        with atomic_write(picture) as draft:
            whole = small_multiples(plots[0])
            draft.write_bytes(draw(whole, ["png"])["png"])
        notes.append(f"![{whole.title}]({picture.name})\n\n{markdown(whole.caption)}\n")
    if sheets:
        write_text(table, "\n".join([*map(as_markdown, sheets), *notes]))
    return [file.name for file in (table, picture) if file.exists()]
