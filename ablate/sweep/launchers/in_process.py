"""Cells in this very process, as a command without -m runs its one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ablate.sweep.pipeline import Sweep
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
            sweep.start([index])
            with variables(sweep.jobs[index].environment):  # Hydra sets them too, but not for a question's cells
                outcome = run_cell(sweep.plans[index], wait=True, world=self.world)
            sweep.end([index], [outcome])
