"""From a command's arguments to every cell's config. All are composed at once, so no later edit can change them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from ablate.config.loading import load
from ablate.config.private_hydra import Arguments, gpus_in, private_hydra
from ablate.internals.of_hydra import BasicSweeper, Hydra
from ablate.sweep.composer import Composer, Job
from ablate.sweep.search import check_search, needs_score
from ablate.system import paths
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.system.progress import MANY_CELLS, track
from ablate.system.secrets import redacted
from ablate.system.torchrun import launched_ranks

Overrides = Sequence[Sequence[str]]  # for each job


@dataclass(frozen=True)
class Command:
    """A whole command as Hydra has composed it. Its `config` has the launcher and the sweeper, but no swept value."""

    loader: ConfigLoader
    config: DictConfig

    @property
    def is_sweep(self) -> bool:
        return bool(self.config.hydra.mode == RunMode.MULTIRUN)

    @property
    def is_search(self) -> bool:
        """Whether its sweeper chooses the cells as it goes."""
        return needs_score(self.config.hydra)

    @property
    def overrides(self) -> list[str]:
        """The overrides of ablate's own keys as they were typed, with references left for each job to resolve."""
        return cast(list[str], OmegaConf.to_container(self.config.hydra.overrides.task))

    def combinations(
        self, batch_size: int | None = None, overrides: Sequence[str] | None = None
    ) -> Sequence[Overrides]:
        """Return every combination of the swept values, in batches of that size or else in one.

        The values are those of `overrides`, or else the command's own.
        """
        if self.is_search:
            raise AblateError("That sweeper chooses its cells as it goes. Drop hydra/sweeper, and list the values.")
        axes = [f"{key}={values}" for key, values in (self.config.hydra.sweeper.params or {}).items()]
        parsed = OverridesParser.create(self.loader).parse_overrides(
            [*axes, *(self.overrides if overrides is None else overrides)]
        )
        return BasicSweeper.split_arguments(parsed, batch_size)

    def composer(self, overrides: Overrides) -> Composer:
        """Return the composer of a sweep whose jobs have these overrides."""
        command = _command_line(self.config.hydra, is_sweep=True)
        return Composer(self.loader, self.config, _default_name(overrides), command)

    def jobs(self, overrides: Overrides | None = None) -> list[Job]:
        """Compose and check a job for each list of overrides, or else for every combination of the swept values."""
        if overrides is None:
            (overrides,) = self.combinations()
        if launched_ranks():
            raise AblateError(
                "torchrun and accelerate launch start one cell, not a sweep or a check. "
                "Run python -m ablate without them, with processes=N to give each cell N processes."
            )
        if not overrides:
            raise AblateError("The sweep has no cells. Give each swept key at least one value.")
        hydra, is_search = self.config.hydra, self.is_search
        composer = self.composer([self.overrides] if is_search else overrides)  # a search's batches share one name
        jobs = []
        with track("composing", len(overrides), show=len(overrides) >= MANY_CELLS) as advance:
            for number, own in enumerate(overrides):
                jobs.append(composer.job(number, own))
                if is_search:
                    check_search(hydra, jobs[-1].config)
                advance(1, "")
        _check_launcher(hydra.launcher, jobs)
        return jobs


def compose_command(hydra: Hydra, arguments: Arguments, multirun: bool = True) -> Command:
    """Compose a command. Without `multirun`, which is -m, it is one cell unless a sweep's file says otherwise."""
    name, overrides = arguments.config_name, arguments.overrides
    if not multirun:
        try:
            config = hydra.compose_config(name, overrides, RunMode.RUN)
        except HydraException:  # such as for a key with several values
            if hydra.get_mode(name, overrides) != RunMode.MULTIRUN:
                raise
        else:
            config.hydra.mode = config.hydra.mode or RunMode.RUN
            return Command(hydra.config_loader, config)
    config = hydra.compose_config(name, [*overrides, "hydra.mode=MULTIRUN"], RunMode.MULTIRUN)
    return Command(hydra.config_loader, config)


def compose_sweep(arguments: Arguments) -> list[Job]:
    """Return the jobs that `-m` with these arguments would run. No launcher is involved, and nothing is written."""
    with private_hydra(arguments) as hydra:
        return compose_command(hydra, arguments).jobs()


def running_job(composed: DictConfig, loader: ConfigLoader) -> Job:
    """Return the checked job of the config that Hydra hands to a task function."""
    hydra = cast(DictConfig, HydraConfig.get())
    command = _command_line(hydra, is_sweep=False)
    if composed.get("recipe") or composed.get("then"):
        whole = OmegaConf.masked_copy(composed, ["recipe", "then"])
        with open_dict(whole):
            whole.hydra = hydra
        overrides = cast(list[str], OmegaConf.to_container(hydra.overrides.task))
        job = Composer(loader, whole, composed.sweep_name, command).job(0, overrides)
    else:
        job = Job(config=load(composed), hydra=hydra, command=command, compose=composed.copy)
    if needs_score(hydra):
        check_search(hydra, job.config)
    return job


def _check_launcher(launcher: DictConfig, jobs: Sequence[Job]) -> None:
    for key, least in (("workers", 1), ("cpus_per_cell", 1), ("retries", 0)):
        if launcher.get(key) is not None and launcher[key] < least:
            raise AblateError(f"hydra.launcher.{key}={launcher[key]} is not allowed. Give {least} or more.")
    most = max(job.config.processes for job in jobs)  # all jobs of an array ask for the same
    for key in ("gpus_per_node", "gpus_per_task", "gres"):
        gpus = gpus_in(launcher.get(key)) if key == "gres" else launcher.get(key) or 0
        if 0 < gpus < most:
            value = f"gpu:{most}" if key == "gres" else most
            raise AblateError(f"processes={most} needs a GPU for each. Set hydra.launcher.{key}={value}.")
    if jobs[0].runs_on_slurm and any(job.config.cells_per_gpu > 1 for job in jobs):
        raise AblateError("Slurm gives each cell a job with GPUs of its own, so none is shared. Drop cells_per_gpu.")


def _default_name(overrides: Overrides) -> str:
    """Name a sweep by its axes and a hash, so that the same command always gives the same name."""
    varying = [column[0] for column in zip(*overrides, strict=True) if len(set(column)) > 1]
    axes = [re.sub(r"\W", "", override.partition("=")[0].rpartition(".")[2]) for override in varying]
    return f"{'-'.join(axes)[:60] or 'sweep'}-{json_sha256(sorted(map(sorted, overrides)))[:8]}"


def _command_line(hydra: DictConfig, is_sweep: bool) -> str:
    """Return the command that each cell records. It is the same whether a shell or Python began it."""
    ranks = launched_ranks()
    words = ["torchrun", f"--nproc-per-node={ranks[1]}"] if ranks else ["python"]
    words += ["-m", "ablate", *(["-m"] if is_sweep else [])]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words += ["--config-dir", os.path.relpath(source.path)]
        elif source.provider == "main" and Path(source.path) != paths.CONF:
            words += ["--config-path", source.path]
    if hydra.job.config_name != "config":
        words += ["--config-name", hydra.job.config_name]
    given: Any = OmegaConf.to_container(hydra.overrides)  # as they were typed, with any ${...} left in
    words += [override for override in (*given["task"], *given["hydra"]) if not override.startswith("hydra.mode=")]
    return redacted(words)
