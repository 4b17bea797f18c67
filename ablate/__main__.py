"""The command line: `python -m ablate [-m] [key=value ...]`, and the subcommands."""

import os
import sys
from importlib import import_module
from io import TextIOWrapper
from tempfile import TemporaryDirectory
from typing import NoReturn

import hydra
from omegaconf import DictConfig

from ablate import paths
from ablate.config.hydra_errors import explain
from ablate.config.loading import load, register
from ablate.errors import report


@hydra.main(config_path=str(paths.CONF), config_name="config", version_base="1.3")
def run_one(composed: DictConfig) -> None:
    """One cell. Several go through the launcher in hydra_plugins/, which checks them all first."""
    from ablate.sweep import Sweep  # kept out of --help and --cfg

    try:
        sweep = Sweep([load(composed)])
        sweep.run(0)
        sweep.finish()
    except Exception as error:
        _fail(error)  # here, before Hydra adds a heading of its own


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, for us to word, instead of printing them
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # compute nodes often have an ASCII locale
    try:
        _dispatch(*sys.argv[1:])
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command to go on: finished cells are kept.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        _fail(error)


def _dispatch(command: str = "", *arguments: str) -> None:
    if command in ("grade", "regrade"):
        import_module(f"ablate.commands.{command}").run(arguments)
        return
    register()
    if command != "check":
        run_one()
        return
    # A check goes the way of a sweep, so that it sees the same cells. Hydra wants all overrides side by side.
    start = next((i for i, each in enumerate(arguments) if "=" in each and not each.startswith("-")), len(arguments))
    with TemporaryDirectory() as scratch:
        ours = ["hydra.mode=MULTIRUN", "hydra.launcher.check_only=true", f"hydra.sweep.dir='{scratch}'"]
        sys.argv[1:] = [*arguments[:start], *ours, *arguments[start:]]
        run_one()


def _fail(error: Exception) -> NoReturn:
    if not isinstance(error, BrokenPipeError):  # as in `--help | head`
        report(explain(error))
    sys.exit(1)


if __name__ == "__main__":
    main()
