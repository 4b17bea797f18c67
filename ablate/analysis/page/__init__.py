"""Render the report as one HTML page. Jinja escapes all text, and the scripts never set markup."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import ablate
from ablate.analysis import paper
from ablate.analysis.figures import forest
from ablate.analysis.figures.styles import styles
from ablate.analysis.inference import claims
from ablate.analysis.page import forests
from ablate.analysis.page.blocks import embedded_size
from ablate.analysis.page.contents import shared_blocks
from ablate.analysis.page.runs import completions_within, metrics_block, rows_of_runs, run_ids
from ablate.analysis.report import Report
from ablate.analysis.words import interval, percent, signed, signed_interval
from ablate.store import collapse

MAX_BYTES = 24_000_000  # of a saved page, which completions fill up. Mail takes 25 MB
MAX_COMPLETION_BYTES = 8_000_000
_HERE = Path(__file__).parent
_SCRIPTS = (
    *("elements", "address", "blocks", "tables", "texts", "answers"),
    *("series", "charts", "curves", "run", "live", "start"),
)
_WORD_BREAK = re.compile(r"(?<=[_=/,])(?=\w)|(?<=[^\W\d]\.)(?=\w)")
_LONG_WORD = re.compile(r"(\S{17,})")


def saved_page(report: Report, tables: Mapping[str, str]) -> str:
    """Return the page with all its data in it. `tables` holds each table as CSV and as LaTeX, by file name."""
    ids = run_ids([cell for cell in report.study.cells if cell.metrics])
    blocks = shared_blocks(report, rows_of_runs(report.study, ids))
    blocks |= {f"metrics/{run}": metrics_block(cell.metrics) for cell, run in ids.items()}
    html = page(report, tables, has_runs=bool(ids), has_answers="answers" in blocks, is_live=False)
    room = MAX_BYTES - len(html.encode(errors="replace")) - sum(map(embedded_size, blocks.values()))
    for cell, run in ids.items():
        if cell.folder:
            blocks[f"completions/{run}"] = completions_within(cell.folder, min(room, MAX_COMPLETION_BYTES) // len(ids))
    element = Markup('<script type="text/plain" data-block="{}">{}</script>\n')
    embedded = "".join(element.format(name, b64encode(block).decode()) for name, block in blocks.items())
    return html.replace("<!-- blocks -->", embedded)  # a user's text cannot hold this, since its < is escaped


def page(report: Report, tables: Mapping[str, str], *, has_runs: bool, has_answers: bool, is_live: bool) -> str:
    """Return the page without its blocks of data. A live one asks its server for those."""
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {own.__name__: own for own in (percent, interval, signed, signed_interval, breakable)}
    environment.filters["as_address"] = lambda name: _as_address(tables[name])
    study, script = report.study, _script()
    return environment.get_template("index.html").render(
        report=report,
        has_runs=has_runs,
        has_answers=has_answers,
        is_live=is_live,
        styles=styles(study),
        rankings={model: list(forests.rankings(study, model)) for model in study.models},
        effects={factorial.model: forests.effects(factorial) for factorial in report.findings.factorials},
        differences={name: forests.differences_of(answer) for name, answer in report.questions.items()},
        forest_caption=forest.CAPTION,
        rules={"claims": claims.RULE, "collapse": collapse.RULE},
        credit=paper.CREDIT,
        version=ablate.__version__,
        style=Markup(_read("style.css") + _read("uplot/uPlot.min.css")),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def breakable(text: str) -> Markup:
    """Escape text, and let a line break between the parts of a long name, so that none breaks within a word."""
    pieces = _LONG_WORD.split(text)  # each second one is a long word
    return Markup().join(
        Markup("<wbr>").join(_WORD_BREAK.split(piece)) if index % 2 else piece for index, piece in enumerate(pieces)
    )


def _script() -> str:
    ours = "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    library = f"/* uPlot\n{_read('uplot/LICENSE')}*/\n{_read('uplot/uPlot.iife.min.js')}"
    return f'{library}\n(() => {{\n"use strict";\n{ours}}})();\n'


def _read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _as_address(text: str) -> str:
    return f"data:text/plain;charset=utf-8;base64,{b64encode(text.encode(errors='replace')).decode()}"
