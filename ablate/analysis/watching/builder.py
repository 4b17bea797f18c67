"""Build the live page's findings and tables. That can take long, so it has a process, and new steps never wait."""

import os
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from ablate.store.questions import TUNING
from ablate.system.errors import AblateError, described

NICENESS = 10  # training comes first


@dataclass(frozen=True)
class Built:
    """The page at one moment, with the blocks of data that do not change at every step."""

    html: bytes
    blocks: dict[str, bytes]


def build(output_dir: Path) -> Built:
    """Return the page on a folder. A question's tuning runs join its curves, but no finding rests on them."""
    from ablate.analysis.figures.styles import styles  # the server's own process needs none of these
    from ablate.analysis.options import Options
    from ablate.analysis.page import page
    from ablate.analysis.page.contents import shared_blocks
    from ablate.analysis.page.runs import rows_of_runs, run_ids
    from ablate.analysis.publishing import table_files
    from ablate.analysis.reading.cells import Cell
    from ablate.analysis.report import report_on
    from ablate.analysis.study import Study

    def study_of(folder: Path) -> Study:
        try:
            return Study.of(folder)
        except AblateError:  # it has no cell yet, or none that can be read, and the table of states says which
            return Study([])

    def ids_of(study: Study, prefix: str = "") -> dict[Cell, str]:
        return run_ids([cell for variant in study.variants if variant.trains for cell in variant.cells], prefix)

    report, tuning = report_on(study_of(output_dir), [output_dir], Options()), study_of(output_dir / TUNING)
    rows = rows_of_runs(report.study, ids_of(report.study))
    rows += rows_of_runs(tuning, ids_of(tuning, f"{TUNING}/"), prefix="tuning: ", beside=styles(report.study).values())
    blocks = shared_blocks(report, rows)
    html = page(report, table_files(report), has_runs=bool(rows), has_answers="answers" in blocks, is_live=True)
    return Built(html.encode(errors="replace"), blocks)


def serve(connection: Connection) -> None:
    """Answer each folder that is sent with its page, or with the reason why that could not be built."""
    os.nice(NICENESS)
    while True:
        output_dir = connection.recv()
        try:
            built: Built | str = build(output_dir)
        except Exception as error:  # a cell may have been rewound or removed while it was read
            built = described(error)
        connection.send(built)
