"""The command that repeats a sweep, which each cell records. It is the same whether a shell or Python began it."""

import os
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ablate.system import paths
from ablate.system.secrets import redacted
from ablate.system.torchrun import launched_ranks


def command_line(hydra: DictConfig, is_sweep: bool) -> str:
    """Return the command. `hydra` is the part under that key of the config that Hydra composed from the whole of it."""
    words = ["torchrun", f"--nproc-per-node={ranks[1]}"] if (ranks := launched_ranks()) else ["python"]
    words += ["-m", "ablate", *(["-m"] if is_sweep else [])]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words += ["--config-dir", os.path.relpath(source.path)]
        elif source.provider == "main" and Path(source.path) != paths.CONF:
            words += ["--config-path", source.path]
    if hydra.job.config_name != "config":
        words += ["--config-name", hydra.job.config_name]
    given: Any = OmegaConf.to_container(hydra.overrides)  # as they were typed, with any ${...} left in
    overrides = [each for each in (*given["task"], *given["hydra"]) if not each.startswith("hydra.mode=")]
    return redacted([*words, *overrides])
