"""`ablate.run`, `ablate.compare`, `ablate.why` and `ablate.from_trl`: commands for a script or a notebook."""

import random
from argparse import ArgumentParser
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from ablate.analysis.frames import load_results
from ablate.cell.plan import Plan
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.plugins.snapshot import imports_restored
from ablate.porting.port import port
from ablate.porting.recipe_check import check_recipe
from ablate.porting.recipe_files import write_recipes
from ablate.porting.trl_objects import read_trl_objects
from ablate.sweep.compose import compose_command
from ablate.sweep.launch import run_command
from ablate.system.errors import AblateError

_running = Lock()


class _Parser(ArgumentParser):
    """A parser that raises where the command line's would exit."""

    def __init__(self, prog: str, description: str | None = None) -> None:
        super().__init__(prog, description=description, add_help=False)

    def error(self, message: str) -> NoReturn:
        name = self.prog.split()[-1]
        raise AblateError(f"ablate.{name}: {message}. Give the words of the command, such as 'model=tiny'.")


def run(*overrides: str) -> pd.DataFrame:
    """Run a cell or a sweep as `python -m ablate -m` does, and return its rows of `load_results`.

    Each argument is one word of that command, such as "objective=grpo,rgra". Finished cells are not run again. Bad
    settings and failed cells raise `AblateError`, and a signal raises `KeyboardInterrupt` once the cells have saved.
    """
    with _call("run", overrides):
        arguments = Arguments.add_to(_Parser("run")).parse_intermixed_args(overrides, Arguments())
        with private_hydra(arguments) as hydra:
            command = compose_command(hydra, arguments)
            if command.is_search:
                raise AblateError(
                    "ablate.run does not take a sweeper that chooses its own cells. Use the command line for that, or "
                    "call ablate.run from your optimiser's own loop, and read the accuracy from its rows."
                )
            plans = run_command(command)
        return _rows_of(plans)


def compare(*arguments: str) -> dict[str, Any] | None:
    """Run `python -m ablate compare` with these words, and return what its `--json` prints, or None under `--plan`."""
    return _ask("compare", arguments)


def why(*arguments: str) -> dict[str, Any] | None:
    """Run `python -m ablate why` with these words, and return what its `--json` prints, or None under `--plan`."""
    return _ask("why", arguments)


def from_trl(
    args: Any,
    peft_config: Any = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    drop: Collection[str] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Return the recipe that trains what `GRPOTrainer(args=args, peft_config=peft_config)` would, by dotted keys.

    `overrides`, `drop` and `out` are those of `python -m ablate import`. The two configs name no model, data or
    rewards, so these are "???" unless `overrides` has them.
    """
    with _call("from_trl", ()):
        dropped = drop.split(",") if isinstance(drop, str) else drop
        ported = port(read_trl_objects(args, peft_config), overrides or {}, dropped)
        check_recipe(ported.recipe)
        if out:
            write_recipes(ported, Path(out).expanduser())
        return ported.recipe


def _ask(question: str, arguments: Sequence[str]) -> dict[str, Any] | None:
    with _call(question, arguments):
        answer: dict[str, Any] | None = import_module(f"ablate.commands.{question}").run(arguments, _Parser)
        return answer


@contextmanager
def _call(name: str, arguments: Sequence[str]) -> Iterator[None]:
    """Let one call run at a time, and leave the caller's imports and random state as they were."""
    for argument in arguments:
        if not isinstance(argument, str):
            raise AblateError(f"ablate.{name} takes each word as a string of its own, not {argument!r}. Unpack a list.")
    if not _running.acquire(blocking=False):
        raise AblateError(
            "ablate is running already, and Hydra allows one call at a time. If a file with a function of yours also "
            f'calls ablate.{name}, put that call under `if __name__ == "__main__":`.'
        )
    # Importing rich draws a random number, and a user's file may set a seed as it is loaded.
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with imports_restored():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        _running.release()


def _rows_of(plans: list[Plan]) -> pd.DataFrame:
    """Return these cells' rows for the evaluations asked of them. A cell that was asked for none keeps all its rows."""
    frames = []
    for output_dir in dict.fromkeys(plan.folder.path.parent for plan in plans):
        asked: dict[str, set[str]] = {}
        for plan in plans:
            if plan.folder.path.parent == output_dir:
                files = {plan.folder.evaluations()[evaluation.key]["file"] for evaluation in plan.evaluations}
                asked.setdefault(plan.folder.path.name, set()).update(files)
        rows = load_results(output_dir)
        rows = rows[rows.cell.isin(asked)]
        pairs = zip(rows.cell, rows.file, strict=True)
        frames.append(rows[[file in asked[cell] or not asked[cell] for cell, file in pairs]])
    return pd.concat(frames, ignore_index=True)
