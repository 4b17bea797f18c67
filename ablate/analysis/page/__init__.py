"""Render the report as one self-contained HTML page. Jinja escapes all text, and the script never sets markup."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import ablate
from ablate.analysis import paper
from ablate.analysis.figures import forest, lines
from ablate.analysis.figures.styles import styles
from ablate.analysis.inference import claims
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.inference.intervals import Estimate, accuracy
from ablate.analysis.page.answers import as_script, browser_data
from ablate.analysis.report import Report
from ablate.analysis.study import Study
from ablate.analysis.tables.sheet import Entry
from ablate.analysis.words import interval, percent, signed, signed_interval
from ablate.store import collapse

# matplotlib's markers, as paths around 0.
MARKS = {
    "o": "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "s": "M-4-4h8v8h-8z",
    "^": "M0-5l5 9h-10z",
    "D": "M0-5l5 5-5 5-5-5z",
    "v": "M0 5l5-9h-10z",
    "P": "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
    "X": "M0-2l2.5-2.5 2 2-2.5 2.5 2.5 2.5-2 2-2.5-2.5-2.5 2.5-2-2 2.5-2.5-2.5-2.5 2-2z",
}
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class _Ranking:
    subject: str
    rows: Sequence[tuple[str, Estimate, str]]  # a label, its accuracy, and a mark
    ticks: Sequence[int]  # in percent

    def position(self, share: float) -> float:
        return round(100 * (100 * share - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def page(report: Report, files: Mapping[str, str]) -> str:
    """Return the page. `files` holds each table as CSV and as LaTeX, by file name, for the page to offer."""
    study, script = report.study, (_HERE / "script.js").read_text(encoding="utf-8")
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {each.__name__: each for each in (percent, interval, signed, signed_interval)}
    environment.filters["as_address"] = lambda name: _as_address(files[name])
    environment.filters["as_svg"] = lambda panel: Markup(lines.panel_for_page(panel))
    answers = browser_data(study)
    return environment.get_template("index.html").render(
        report=report,
        styles=styles(study),
        rankings={model: _ranking(study, model) for model in study.models},
        forests={each.model: _forest(each) for each in report.findings.factorials},
        forest_caption=forest.CAPTION,
        marks=MARKS,
        rules={"claims": claims.RULE, "collapse": collapse.RULE},
        credit=paper.CREDIT,
        version=ablate.__version__,
        answers=answers and Markup(as_script(answers)),
        style=Markup((_HERE / "style.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _as_address(text: str) -> str:
    return f"data:text/plain;charset=utf-8;base64,{b64encode(text.encode(errors='replace')).decode()}"


def _ranking(study: Study, model: str) -> _Ranking | None:
    """Rank a model's variants by accuracy, on the benchmarks of the variant that has the most."""
    variants = study.of_model(model)
    columns = max(map(study.overall_columns, variants), key=len)
    scores = {variant: own for variant in variants if (own := study.scores(variant, columns))}
    rows = []
    for variant, own in scores.items():
        marks = (
            study.collapses(variant).collapse_mark,
            Entry.of_variant(variant, own, study.marks(variant, columns)).mark,
        )
        rows.append((variant.label, accuracy(own), ", ".join(filter(None, marks))))
    if not rows:
        return None
    return _Ranking(describe(columns), sorted(rows, key=lambda row: -row[1].value), _ticks([row[1] for row in rows]))


def _forest(factorial: Factorial) -> _Ranking:
    rows = [(each.name, each.gap, "real" if each.is_real else "") for each in factorial.effects]
    return _Ranking(forest.subtitle(factorial), rows, _ticks([Estimate(0, -0.01, 0.01), *(row[1] for row in rows)]))


def _ticks(estimates: Sequence[Estimate]) -> range:
    low, high = 100 * min(each.low for each in estimates), 100 * max(each.high for each in estimates)
    step = next(step for step in (1, 2, 5, 10, 20, 50, 100) if high - low <= 5 * step)
    return range(int(low // step) * step, int(-(-high // step)) * step + 1, step)
