"""`python -m ablate [-m] [key=value ...]`: train and evaluate."""

import os
import re
import sys
from collections.abc import Sequence
from tempfile import TemporaryDirectory

import hydra
from omegaconf import DictConfig

from ablate.config.hydra_errors import explain
from ablate.config.loading import load, register
from ablate.system import paths, signals
from ablate.system.errors import fail
from ablate.team.launcher import Place, launched


@hydra.main(config_path=str(paths.CONF), config_name="config", version_base="1.3")
def run_one(composed: DictConfig) -> None:
    """One cell, in this process. Several go through a launcher in hydra_plugins/, which checks them all first."""
    from ablate.sweep.queue import Sweep  # kept out of --help and --cfg

    try:
        with signals.handled():
            sweep = Sweep([load(composed)])
            if sweep.pending:
                from ablate.sweep import preflight

                preflight.check(sweep.plans)
            sweep.queue()
            for index in sweep.pending:
                sweep.run_here(index)
            sweep.finish()
    except Exception as error:
        fail(explain(error))  # here, before Hydra adds a heading of its own


def run(arguments: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, for us to word, instead of printing them
    sys.argv[1:] = arguments
    try:
        register()
        if place := launched():
            _as_member(place)
        else:
            run_one()
    except Exception as error:
        fail(explain(error))


def _as_member(place: Place) -> None:
    from ablate.team import forming

    if place.rank:
        forming.assist(place)
    else:
        with forming.leading(place):
            run_one()


def run_instead(command: str, arguments: Sequence[str]) -> None:
    """`check`, `explain` and `download` go the way of a sweep, so that they see the same cells."""
    if command == "check" and "--measure" in arguments:
        command, arguments = "measure", [each for each in arguments if each != "--measure"]
    # Hydra wants all overrides side by side.
    start = next((i for i, each in enumerate(arguments) if "=" in each and not each.startswith("-")), len(arguments))
    with TemporaryDirectory() as scratch:
        ours = ["hydra.mode=MULTIRUN", f"++hydra.launcher.instead={command}", f"hydra.sweep.dir='{scratch}'"]
        if command == "explain" and not any(re.match(r"\+*(model|model\.path|sweep)=", each) for each in arguments):
            ours.append("model=tiny")
        run([*arguments[:start], *ours, *arguments[start:]])
