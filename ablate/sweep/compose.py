"""From a command's overrides to every cell's config. All are composed at once, so no later edit can change them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hydra._internal.core_plugins import basic_sweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from ablate.config.loading import gpus_in, load
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.config.schema import Config
from ablate.sweep.command_line import command_line
from ablate.sweep.config_cache import cache_composition
from ablate.sweep.search import check_search, needs_score
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.torchrun import launched_ranks

Overrides = Sequence[Sequence[str]]  # for each job


@dataclass(frozen=True)
class Job:
    """One combination of a sweep's values, as Hydra composed it and as a checked `Config`."""

    composed: DictConfig
    config: Config
    command: str  # of the whole sweep

    @property
    def environment(self) -> dict[str, str]:
        """The variables that `hydra.job.env_set` sets for it."""
        return {name: str(value) for name, value in self.composed.hydra.job.env_set.items()}

    @property
    def runs_on_slurm(self) -> bool:
        return "slurm" in self.composed.hydra.launcher._target_.lower()

    @property
    def runs_elsewhere(self) -> bool:
        """Whether it runs on a cluster's nodes, of which this machine may know nothing."""
        return self.runs_on_slurm or bool(self.composed.hydra.launcher.get("address"))


def compose_sweep(arguments: Arguments) -> list[Job]:
    """Return the jobs that `-m` with these arguments would run. No launcher is involved, and nothing is written."""
    with private_hydra(arguments) as hydra:
        base = hydra.compose_config(arguments.config_name, arguments.overrides, RunMode.MULTIRUN)
        sweeper = base.hydra.sweeper
        if not sweeper._target_.endswith(".BasicSweeper"):
            raise AblateError("That sweeper chooses its cells as it goes. Drop hydra/sweeper, and list the values.")
        swept = [*(f"{key}={values}" for key, values in (sweeper.params or {}).items()), *base.hydra.overrides.task]
        parsed = OverridesParser.create(hydra.config_loader).parse_overrides(swept)
        cache_composition(hydra.config_loader)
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
    jobs, name = [], _default_name([base.hydra.overrides.task] if is_search else overrides)
    for number, own in enumerate(overrides):
        composed = loader.load_sweep_config(base, list(own))
        composed.hydra.job.id = composed.hydra.job.num = number
        composed.sweep_name = composed.sweep_name or name
        HydraConfig.instance().set_config(composed)  # for values that refer to ${hydra:...}
        jobs.append(Job(composed, load(composed), command))
        if is_search:
            check_search(base.hydra, jobs[-1].config)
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


def _default_name(overrides: Overrides) -> str:
    """Name a sweep by its axes and a hash, so that the same command always gives the same name."""
    varying = [column[0] for column in zip(*overrides, strict=True) if len(set(column)) > 1]
    axes = [re.sub(r"\W", "", override.partition("=")[0].rpartition(".")[2]) for override in varying]
    return f"{'-'.join(axes)[:60] or 'sweep'}-{json_sha256(sorted(map(sorted, overrides)))[:8]}"
