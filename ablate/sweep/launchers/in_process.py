"""One cell in this very process, as a command without -m runs it. Hydra's other launchers call this too."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ablate.cell.plan import Plan
from ablate.config.loading import load
from ablate.sweep.command_line import command_line
from ablate.sweep.composer import Job
from ablate.sweep.pipeline import Sweep, run_sweep
from ablate.sweep.search import check_search, needs_score, score
from ablate.system.environment import variables
from ablate.system.progress import say

if TYPE_CHECKING:
    from ablate.system.distributed import World


@dataclass(frozen=True)
class InProcessLauncher:
    """Runs the cells one after another, and waits for any that another process has locked."""

    world: "World | None"  # if torchrun started this process

    def check(self, sweep: Sweep) -> None:
        from ablate.sweep import preflight  # this and run_cell import torch, which a finished sweep does without

        preflight.check(sweep.pending_plans)

    def launch(self, sweep: Sweep) -> None:
        from ablate.cell.run import run_cell

        for index in sweep.pending:
            say(sweep.heading(index))
            with variables(sweep.jobs[index].environment):  # Hydra sets them too, but not for a question's cells
                outcome = run_cell(sweep.plans[index], wait=True, world=self.world)
            sweep.end([index], [outcome])


def run_in_process(composed: DictConfig, world: "World | None" = None) -> Plan | float:
    """Run the cell of a composed config, as Hydra's task function. Return its plan, or the score for a sweeper."""
    hydra = cast(DictConfig, HydraConfig.get())
    job = Job(load(composed), hydra, command_line(hydra, is_sweep=False), lambda: composed)
    if is_search := needs_score(hydra):
        check_search(hydra, job.config)
    (plan,) = run_sweep([job], InProcessLauncher(world))
    return score(plan) if is_search else plan
