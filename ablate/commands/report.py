"""`python -m ablate report [OUTPUT_DIR ...] [--out DIR] [options]`."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ablate.system.errors import AblateError
from ablate.system.progress import say

if TYPE_CHECKING:
    from ablate.analysis.options import Options


def run(arguments: Sequence[str]) -> None:
    given = _parser().parse_intermixed_args(arguments)

    from ablate.analysis import publishing  # kept out of --help
    from ablate.analysis.report import make_report

    options, sources = _options(given), [path.expanduser() for path in given.folders or [Path("outputs")]]
    is_one_folder = len(sources) == 1 and not sources[0].is_file()
    out = (given.out or (sources[0] / "report" if is_one_folder else Path("report"))).expanduser()
    publishing.check_destination(out)
    report = make_report(sources, options)
    say(publishing.terminal_text(report))
    publishing.write_folder(out, publishing.report_files(report))
    say(f"The page is {out / 'index.html'}. Beside it are the figures, and each table as Markdown, CSV and LaTeX.")


def _parser() -> ArgumentParser:
    parser = ArgumentParser("python -m ablate report", description="Findings, tables, figures and a page of a sweep.")
    add = parser.add_argument
    add("folders", nargs="*", type=Path, help="output folders, by default outputs; or a CSV table like the paper's")
    add("--out", type=Path, help="the folder to write; by default OUTPUT_DIR/report, or for several ./report")
    add("--select-on", metavar="BENCHMARK", help="such as validation: report only each objective's best settings on it")
    add("--select-keys", metavar="KEY,...", help="tune only these, such as train.learning_rate; by default all")
    add("--by-tokens", action="store_true", help="compare by the tokens generated, not by steps")
    add("--rows", metavar="ROW,...", help="show only these objectives or labels, in this order")
    add("--name", metavar="OLD=NEW", action="append", help="a display name for a row, model, benchmark or setting")
    add("--baseline", metavar="ROW", help="give each row's difference from this one")
    add("--smoothing", metavar="STEPS", type=int, help="of the running means; by default a 25th of a run; 1 is none")
    return parser


def _options(given: Namespace) -> "Options":
    from ablate.analysis.options import Options

    if given.smoothing is not None and given.smoothing < 1:
        raise AblateError(f"--smoothing {given.smoothing} is not allowed. Give a number of steps, or 1 for none.")
    if given.select_keys and not given.select_on:
        raise AblateError("--select-keys limits what --select-on tunes. Add --select-on validation.")
    keys, rows = _items(given.select_keys), _items(given.rows)
    return Options(given.select_on, keys, given.by_tokens, rows, given.name or (), given.baseline, given.smoothing)


def _items(text: str | None) -> list[str]:
    """Split a list at its commas, but not at those within the brackets of a setting's value."""
    return [item.strip() for item in re.split(r",(?![^\[]*\])", text or "") if item.strip()]
