"""From Hydra's lists of overrides to every cell's config. All are composed now, so no later edit can change them."""

import re
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig

from ablate.config.loading import load
from ablate.config.schema import Config
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.team.launcher import launched

Overrides = Sequence[Sequence[str]]


def compose_all(context: HydraContext, base: DictConfig, overrides: Overrides) -> tuple[list[DictConfig], list[Config]]:
    if launched():
        raise AblateError(
            "torchrun and accelerate launch start one cell, not a sweep or a check. "
            "Run python -m ablate without them, with processes=N to give each cell N processes."
        )
    jobs, configs, name = [], [], _name_for(overrides)
    for number, own in enumerate(overrides):
        job = context.config_loader.load_sweep_config(base, list(own))
        job.hydra.job.id = job.hydra.job.num = number
        job.sweep_name = job.sweep_name or name
        HydraConfig.instance().set_config(job)  # for values that refer to ${hydra:...}
        jobs.append(job)
        configs.append(load(job))
    return jobs, configs


def environment(job: DictConfig) -> dict[str, str]:
    return {name: str(value) for name, value in job.hydra.job.env_set.items()}


def _name_for(overrides: Overrides) -> str:
    """For a sweep that has no name: its axes and a hash, the same whenever the same command is run again."""
    varying = [column[0] for column in zip(*overrides, strict=True) if len(set(column)) > 1]
    axes = [re.sub(r"\W", "", override.partition("=")[0].rpartition(".")[2]) for override in varying]
    return f"{'-'.join(axes)[:60] or 'sweep'}-{json_sha256(sorted(map(sorted, overrides)))[:8]}"
