"""`ablate.run`: a sweep from a script or a notebook."""

from argparse import ArgumentParser
from threading import Lock
from typing import NoReturn

import pandas as pd
from hydra.types import RunMode

from ablate.analysis.frames import load_results
from ablate.cell.plan import Plan
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.plugins.snapshot import imports_restored
from ablate.sweep.launchers.in_process import run_in_process
from ablate.sweep.search import needs_score
from ablate.system.errors import AblateError

_running = Lock()


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise AblateError(f"ablate.run: {message}. Give overrides such as 'model=tiny', and --config-dir if need be.")


def run(*overrides: str) -> pd.DataFrame:
    """Run a cell or a sweep as `python -m ablate -m` does, and return its rows of `load_results`.

    Each argument is one word of that command, such as "objective=grpo,rgra". Finished cells are not run again. Bad
    settings and failed cells raise `AblateError`, and a signal raises `KeyboardInterrupt` once the cells have saved.
    """
    for each in overrides:
        if not isinstance(each, str):
            raise AblateError(f"ablate.run takes each override as a string of its own, not {each!r}. Unpack a list.")
    arguments = Arguments.add_to(_Parser(add_help=False)).parse_intermixed_args(overrides, Arguments())
    if not _running.acquire(blocking=False):
        raise AblateError(
            "ablate.run is running already, and Hydra allows one at a time. If a file with a function of yours also "
            'calls it, put that call under `if __name__ == "__main__":`.'
        )
    try:
        with private_hydra(arguments) as hydra, imports_restored():
            if needs_score(hydra.compose_config(arguments.config_name, arguments.overrides, RunMode.MULTIRUN).hydra):
                raise AblateError(
                    "ablate.run does not take a sweeper that chooses its own cells. Use the command line for that, or "
                    "call ablate.run from your optimiser's own loop, and read the accuracy from its rows."
                )
            batches = hydra.multirun(arguments.config_name, run_in_process, arguments.overrides, False)
    finally:
        _running.release()
    return _rows_of([job.return_value for batch in batches for job in batch])


def _rows_of(plans: list[Plan]) -> pd.DataFrame:
    """Return these cells' rows for the evaluations asked of them. A cell that was asked for none keeps all its rows."""
    frames = []
    for output_dir in dict.fromkeys(plan.folder.path.parent for plan in plans):
        asked: dict[str, set[str]] = {}
        for plan in plans:
            if plan.folder.path.parent == output_dir:
                files = {plan.folder.evaluations()[each.key]["file"] for each in plan.evaluations}
                asked.setdefault(plan.folder.path.name, set()).update(files)
        rows = load_results(output_dir)
        rows = rows[rows.cell.isin(asked)]
        pairs = zip(rows.cell, rows.file, strict=True)
        frames.append(rows[[file in asked[cell] or not asked[cell] for cell, file in pairs]])
    return pd.concat(frames, ignore_index=True)
