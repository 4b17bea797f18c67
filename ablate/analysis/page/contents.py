"""The blocks that a saved page and a live one share: what there is to draw, the answers, and the tables' rows."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ablate.analysis.figures.lines import Plot, Series
from ablate.analysis.page.answers import browser_data
from ablate.analysis.page.blocks import packed
from ablate.analysis.report import Report
from ablate.analysis.tables.latex import latex_parts
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.tables.text import csv_lines


def shared_blocks(report: Report, rows: Sequence[dict[str, Any]]) -> dict[str, bytes]:
    """Return the blocks by name. `rows` are those whose runs the page draws."""
    contents = {
        "rows": rows,
        "smoothing": report.options.smoothing,
        "by_tokens": report.options.by_tokens,
        "plots": list(map(_plot, report.accuracy_plots)),
    }
    blocks = {"contents": packed(contents)}
    if answers := browser_data(report.study):
        blocks["answers"] = packed(answers)
    return blocks | {f"table/{sheet.name}": packed(_saveable(sheet)) for sheet in report.evidence}


def _plot(plot: Plot) -> dict[str, Any]:
    panels = [
        {
            "title": panel.title,
            "x_label": panel.x_label,
            "y_label": panel.y_label,
            "x_ticks": list(panel.x_ticks),
            "lines": list(map(_line, panel.series)),
        }
        for panel in plot.panels
    ]
    return {"name": plot.name, "title": plot.title, "caption": plot.caption, "panels": panels}


def _line(series: Series) -> dict[str, Any]:
    return {
        "label": series.label,
        "colour": series.style.colour,
        "dashes": series.style.dashes,
        "x": np.asarray(series.x).tolist(),
        "y": np.round(np.asarray(series.y), 4).tolist(),
        "band": series.band and np.round(np.asarray(series.band), 4).tolist(),
        "marks": [{"kind": "stage", "x": x, "text": "a stage or a fork begins"} for x in series.stage_starts],
    }


def _saveable(sheet: Sheet) -> dict[str, Any]:
    """Return each row of the page's table as CSV and as LaTeX, so that the page can save those that a filter leaves."""
    if sheet.mirrored:
        sheet = replace(sheet, rows=[row for pair in zip(sheet.rows, sheet.mirrored, strict=True) for row in pair])
    return {"csv": csv_lines(sheet), "tex": asdict(latex_parts(sheet))}
