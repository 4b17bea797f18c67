"""From a command's overrides to every cell's config. All are composed at once, so no later edit can change them."""

import re
from collections.abc import Sequence
from typing import cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ablate.config.loading import gpus_in
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.internals.of_hydra import basic_sweeper
from ablate.sweep.command_line import command_line
from ablate.sweep.composer import Composer, Job, take_over
from ablate.sweep.search import check_search, needs_score
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.progress import MANY_CELLS, track
from ablate.system.torchrun import launched_ranks

Overrides = Sequence[Sequence[str]]  # for each job


def compose_sweep(arguments: Arguments) -> list[Job]:
    """Return the jobs that `-m` with these arguments would run. No launcher is involved, and nothing is written."""
    with private_hydra(arguments) as hydra:
        base = hydra.compose_config(arguments.config_name, arguments.overrides, RunMode.MULTIRUN)
        sweeper = base.hydra.sweeper
        if not sweeper._target_.endswith(".BasicSweeper"):
            raise AblateError("That sweeper chooses its cells as it goes. Drop hydra/sweeper, and list the values.")
        swept = [*(f"{key}={values}" for key, values in (sweeper.params or {}).items()), *_as_typed(base)]
        parsed = OverridesParser.create(hydra.config_loader).parse_overrides(swept)
        take_over(hydra.config_loader)
        return compose_jobs(hydra.config_loader, base, basic_sweeper.BasicSweeper.split_arguments(parsed, None)[0])


def compose_jobs(loader: ConfigLoader, base: DictConfig, overrides: Overrides) -> list[Job]:
    """Compose and check a job for each list of overrides, and check that the launcher's settings suit them."""
    if launched_ranks():
        raise AblateError(
            "torchrun and accelerate launch start one cell, not a sweep or a check. "
            "Run python -m ablate without them, with processes=N to give each cell N processes."
        )
    if not overrides:
        raise AblateError("The sweep has no cells. Give each swept key at least one value.")
    command = command_line(base.hydra, is_sweep=True)
    is_search = needs_score(base.hydra)  # it comes in batches, which share one name
    jobs, name = [], _default_name([_as_typed(base)] if is_search else overrides)
    composer = Composer(loader, base, name, command)
    with track("composing", len(overrides), show=len(overrides) >= MANY_CELLS) as advance:
        for number, own in enumerate(overrides):
            jobs.append(composer.job(number, own))
            if is_search:
                check_search(base.hydra, jobs[-1].config)
            advance(1, "")
    _check_launcher(base.hydra.launcher, jobs)
    return jobs


def _check_launcher(launcher: DictConfig, jobs: Sequence[Job]) -> None:
    for key, least in (("workers", 1), ("cpus_per_cell", 1), ("retries", 0)):
        if launcher.get(key) is not None and launcher[key] < least:
            raise AblateError(f"hydra.launcher.{key}={launcher[key]} is not allowed. Give {least} or more.")
    most = max(job.config.processes for job in jobs)  # all jobs of an array ask for the same
    for key in ("gpus_per_node", "gpus_per_task", "gres"):
        if 0 < ((gpus_in(launcher.get(key)) if key == "gres" else launcher.get(key)) or 0) < most:
            value = f"gpu:{most}" if key == "gres" else most
            raise AblateError(f"processes={most} needs a GPU for each. Set hydra.launcher.{key}={value}.")
    if jobs[0].runs_on_slurm and any(job.config.cells_per_gpu > 1 for job in jobs):
        raise AblateError("Slurm gives each cell a job with GPUs of its own, so none is shared. Drop cells_per_gpu.")


def _as_typed(base: DictConfig) -> list[str]:
    """Return the command's overrides, with references left for each job to resolve."""
    return cast(list[str], OmegaConf.to_container(base.hydra.overrides.task))


def _default_name(overrides: Overrides) -> str:
    """Name a sweep by its axes and a hash, so that the same command always gives the same name."""
    varying = [column[0] for column in zip(*overrides, strict=True) if len(set(column)) > 1]
    axes = [re.sub(r"\W", "", override.partition("=")[0].rpartition(".")[2]) for override in varying]
    return f"{'-'.join(axes)[:60] or 'sweep'}-{json_sha256(sorted(map(sorted, overrides)))[:8]}"
