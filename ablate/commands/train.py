"""`python -m ablate [-m] [key=value ...]`: train and evaluate."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import hydra
from omegaconf import DictConfig

from ablate.config.hydra_errors import reworded
from ablate.config.loading import register
from ablate.internals.of_hydra import get_args_parser
from ablate.system import paths
from ablate.system.errors import fail
from ablate.system.torchrun import launched_ranks

if TYPE_CHECKING:
    from ablate.system.distributed import World


def run(arguments: Sequence[str]) -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, for us to word, instead of printing them
    overrides = get_args_parser().parse_known_intermixed_args(arguments)[0].overrides
    sys.argv[1:] = [*overrides, *(each for each in arguments if each not in overrides)]  # Hydra wants them in one run
    if not (ranks := launched_ranks()):
        _run_hydra(None)
        return
    from ablate.cell.ranks import as_main_rank, as_other_rank
    from ablate.system.distributed import World

    if (world := World(*ranks)).is_main:
        with as_main_rank(world):  # around the whole command: the other ranks wait even if the cell is finished
            _run_hydra(world)
    else:
        as_other_rank(world)


def _run_hydra(world: "World | None") -> None:
    """Hand the command line to Hydra. With -m it calls a launcher in hydra_plugins/, and not `one_cell`."""

    @hydra.main(config_path=str(paths.CONF), config_name="config", version_base="1.3")
    def one_cell(composed: DictConfig) -> object:
        from ablate.sweep.launchers.in_process import run_in_process  # kept out of --help and --cfg

        try:
            return run_in_process(composed, world)
        except Exception as error:
            fail(reworded(error))  # here, before Hydra adds a heading of its own

    try:
        register()
        one_cell()
    except Exception as error:
        fail(reworded(error))
