"""One side of a comparison, in a process of its own. It takes module:function, keywords as JSON, and overrides."""

import json
import sys
from importlib import import_module

import torch

from ablate.cell.planning import make_plan
from ablate.config.private_hydra import Arguments
from ablate.config.schema import Config
from ablate.sweep.compose import compose_sweep
from benchmarks.memory import peak_memory

MARK = "measured: "


def composed(overrides: list[str]) -> Config:
    (job,) = compose_sweep(Arguments(overrides=overrides))
    return job.config


if __name__ == "__main__":
    name, keywords, *overrides = sys.argv[1:]
    module, _, function = name.partition(":")
    torch.backends.cuda.enable_cudnn_sdp(False)  # for every side, as for ours: it plans anew for each shape
    plan = make_plan(composed(overrides))
    with peak_memory() as peak:
        timing = getattr(import_module(f"benchmarks.speed.{module}"), function)(plan, **json.loads(keywords))
    print(f"\n{MARK}{json.dumps(vars(timing) | {'memory': peak(), 'threads': torch.get_num_threads()})}")
