"""Running a composed command, with the launcher, the sweeper and the callbacks that its config names."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig

from ablate.cell.plan import Plan
from ablate.internals.of_hydra import Callbacks, result_of
from ablate.sweep.compose import Command, Overrides, running_job
from ablate.sweep.composer import Job
from ablate.sweep.launchers.in_process import InProcessLauncher
from ablate.sweep.pipeline import Launcher, run_sweep
from ablate.sweep.search import needs_score, score
from ablate.system.errors import AblateError
from ablate.system.progress import say

if TYPE_CHECKING:
    from ablate.system.distributed import World


def run_command(command: Command, world: "World | None" = None) -> list[Plan]:
    """Run a command's cells, and return their plans unless it is a search. `world` is torchrun's, if any."""
    config, callbacks = command.config, Callbacks(command.config)
    context = HydraContext(command.loader, callbacks)
    task, name = partial(run_here, loader=command.loader, world=world), config.hydra.job.config_name

    if not command.is_sweep:
        callbacks.on_run_start(config=config, config_name=name)
        returned = run_job(task, config, job_dir_key="hydra.run.dir", job_subdir_key=None, hydra_context=context)
        callbacks.on_run_end(config=config, config_name=name, job_return=returned)
        return [result_of(returned)]

    plans: list[Plan] = []
    callbacks.on_multirun_start(config=config, config_name=name)
    if command.is_search:
        sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=task, config=config)
        sweeper.sweep(command.overrides)
    else:  # Hydra's basic sweeper would write the config to disk, with every secret in it
        plugin = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task, config=config)
        for batch in command.combinations(config.hydra.sweeper.max_batch_size):
            plans += [result_of(returned) for returned in plugin.launch(batch, initial_job_idx=len(plans))]
    callbacks.on_multirun_end(config=config, config_name=name)
    return plans


def run_here(composed: DictConfig, loader: ConfigLoader, world: "World | None" = None) -> Plan | float:
    """Run one cell in this process, and return its plan or its score. Launchers that are not ours call this too."""
    job = running_job(composed, loader)
    (plan,) = run_sweep([job], InProcessLauncher(world))
    return _return_value(job, plan)


def run_batch(context: HydraContext, config: DictConfig, overrides: Overrides, launcher: Launcher) -> list[JobReturn]:
    """Run the jobs that one of our launchers in hydra_plugins/ is handed."""
    command = Command(context.config_loader, config)
    jobs = command.jobs(overrides)
    plans = run_sweep(jobs, launcher, JobCallbacks(context.callbacks))
    results: Sequence[Plan | float] = plans
    if command.is_search:
        results = [score(plan) for plan in plans]
        folder = Path(config.hydra.sweep.dir)
        folder.mkdir(parents=True, exist_ok=True)  # a sweeper counts on it
        scores = ", ".join(f"{result:.4g}" for result in results)
        say(f"The sweeper gets the validation accuracy: {scores}. It writes its pick to {folder} when it ends.")
    return [JobReturn(status=JobStatus.COMPLETED, _return_value=result) for result in results]


@contextmanager
def launcher_of(command: Command, callbacks: Callbacks) -> Iterator[Launcher]:
    """Yield the command's launcher, for one sweep of jobs that a question or a fork has made."""
    context = HydraContext(command.loader, callbacks)
    plugin: Any = Plugins.instance().instantiate_launcher(
        context, partial(run_here, loader=command.loader), command.config
    )
    with ExitStack() as stack:
        if hasattr(plugin, "for_cells"):
            yield plugin.for_cells(stack)
        elif type(plugin).__name__ == "BasicLauncher":
            yield InProcessLauncher(None)
        else:
            raise AblateError(
                "This command needs one of ablate's launchers. Drop hydra/launcher, or give slurm or ray."
            )


@dataclass(frozen=True)
class JobCallbacks:
    """Tells Hydra's callbacks of each job. They fire in this process, wherever the cells run."""

    of_hydra: Callbacks

    def on_start(self, job: Job) -> None:
        if self.of_hydra.callbacks:  # only they need the job as Hydra composes it, which is slow
            self.of_hydra.on_job_start(config=job.composed, task_function=cast(Any, run_here))

    def on_end(self, job: Job, plan: Plan, outcome: str) -> None:
        if self.of_hydra.callbacks:
            returned = JobReturn(cfg=job.composed, status=JobStatus.FAILED)
            returned.return_value = RuntimeError(f"The cell's outcome is: {outcome}")
            if outcome == "done":
                returned.status = JobStatus.COMPLETED
                returned.return_value = _return_value(job, plan)
            self.of_hydra.on_job_end(config=job.composed, job_return=returned)


def _return_value(job: Job, plan: Plan) -> Plan | float:
    return score(plan) if needs_score(job.hydra) else plan
