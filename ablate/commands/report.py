"""`python -m ablate report [OUTPUT_DIR] [--out DIR] [--select-on BENCHMARK] [--by-tokens]`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from ablate.system.progress import say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate report", description="Findings, tables, figures and a page of a sweep.")
    parser.add_argument(
        "folder", nargs="?", default="outputs", type=Path, help="an output folder, or a CSV table like the paper's"
    )
    parser.add_argument("--out", type=Path, help="the folder to write; by default OUTPUT_DIR/report")
    parser.add_argument(
        "--select-on", metavar="BENCHMARK", help="such as validation: report only each objective's best settings on it"
    )
    parser.add_argument("--by-tokens", action="store_true", help="compare by the tokens generated, not by steps")
    options = parser.parse_args(arguments)

    from ablate.analysis import publishing  # kept out of --help
    from ablate.analysis.report import make_report

    source = options.folder.expanduser()
    out = (options.out or (Path("report") if source.is_file() else source / "report")).expanduser()
    publishing.check_destination(out)
    report = make_report(source, options.select_on, options.by_tokens)
    say(publishing.terminal_text(report))
    publishing.write_folder(out, publishing.report_files(report))
    say(f"The page is {out / 'index.html'}. Beside it are the figures, and each table as Markdown, CSV and LaTeX.")
    if report.study.columns and not report.countdown:
        say("Figure 2 needs answers to Countdown: run the sweep again with eval=countdown.")
