"""`python -m ablate regrade [OUTPUT_DIR]`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from ablate.cell.regrade import Change, is_by_grader, regrade
from ablate.grading import GRADER_VERSION
from ablate.store.folder import cell_folders
from ablate.system.errors import AblateError, report
from ablate.system.progress import say


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate regrade", description="Grade stored answers again, without generating.")
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    folders = cell_folders(parser.parse_args(arguments).folder.expanduser())
    changes: list[Change] = []
    failed = []
    for folder in folders:
        try:
            for change in regrade(folder):
                changes.append(change)
                say(f"{folder.path.name}  {_described(change)}")
        except (AblateError, OSError) as error:
            failed.append(folder.path.name)
            report(error)
    graded = [change for change in changes if is_by_grader(change.after)]
    answers, changed = sum(change.after["n"] for change in graded), sum(change.verdicts for change in graded)
    say(f"Grader version {GRADER_VERSION}: {changed} of {answers} verdicts changed.")
    if failed:
        raise AblateError(
            f"{len(failed)} of {len(folders)} cells were not regraded, as said above: {', '.join(failed)}"
        )


def _described(change: Change) -> str:
    before, after = change.before, change.after
    name = after["benchmark"] + (f" at step {after['step']}" if "step" in after else "")
    if not is_by_grader(after):
        return f"{name}: judged by {'your verifier' if after.get('verifier') else 'its environment'}, left as it is"
    failures = "".join(f", {after[kind]} {kind}" for kind in ("timeouts", "errors") if after[kind])
    return f"{name}: {before['correct']} -> {after['correct']} of {after['n']} correct{failures}"
