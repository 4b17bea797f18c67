"""Train a cell from its latest checkpoint to its adapter."""

from pathlib import Path
from time import monotonic

from ablate.cell.equipment import Equipment
from ablate.cell.evaluate import Evaluator
from ablate.cell.plan import Plan
from ablate.cell.resume import resume
from ablate.models.loading import local_folder
from ablate.store import logs
from ablate.store.folder import STEP_LOGS, CellFolder
from ablate.system import signals
from ablate.system.errors import LostProcessError
from ablate.system.progress import say, track, warn
from ablate.training import checkpoints
from ablate.training.loop import train
from ablate.training.policy import Policy
from ablate.training.schedule import Schedule
from ablate.training.update import Updater


def train_cell(plan: Plan, equipment: Equipment, evaluator: Evaluator) -> None:
    config, folder = plan.config, plan.folder
    updater, policy = equipment.updater(), equipment.worker.policy
    schedule = Schedule(plan.problems, config.train, plan.steps, config.seed)
    step = resume(folder, updater)
    _warn_of_passed_steps(plan, step)
    saver = _Saver(plan, updater, step)

    def after(step: int) -> None:
        """It passes over what exists, since a resumed cell repeats it for the step of its checkpoint."""
        if step in plan.keeping_steps() and not folder.kept_adapter(step).is_dir():
            _save_adapter(plan, policy, folder.kept_adapter(step))
        evaluator.at_step(step)

    try:
        after(step)
        with track("train", schedule.steps, done=step) as advance:
            for report in train(schedule, equipment.source(), updater, first=step + 1):
                # Signals have been held since the step's last update, so the weights and the logs always agree.
                folder.record_step(report.metrics, report.samples)
                step = report.metrics["step"]
                if saver.is_due(step):
                    saver.save(step)
                signals.release()
                shown = ("loss",) if report.metrics["reward"] is None else ("reward", "length")
                advance(1, "  ".join(f"{name} {report.metrics[name]:.2f}" for name in shown))
                after(step)
    except (signals.Interrupted, LostProcessError):
        with signals.winding_down():
            saver.save(step)
            say(f"  stopped; step {step} of {schedule.steps} is kept")
        raise
    _save_adapter(plan, policy, folder.adapter)
    _warn_of_faults(folder)


class _Saver:
    def __init__(self, plan: Plan, updater: Updater, step: int) -> None:
        self._plan, self._updater = plan, updater
        self._step, self._time = step, monotonic()

    def is_due(self, step: int) -> bool:
        """The last step's checkpoint lets a longer run go on from this one.

        An evaluation on the way needs one too: its answers count only while the weights that gave them can be restored.
        """
        plan = self._plan
        every, minutes = plan.config.train.checkpoint_every, plan.config.train.checkpoint_minutes
        by_time = minutes is not None and monotonic() - self._time >= 60 * minutes
        evaluates = bool(plan.step_evaluations) and step in plan.evaluation_steps()
        return step == plan.steps or evaluates or by_time or bool(every and step % every == 0)

    def save(self, step: int) -> None:
        folder = self._plan.folder
        if step > self._step:
            lines = {name: logs.secure(folder.path / name) for name in STEP_LOGS}
            checkpoints.save(checkpoints.Checkpoint(step, self._updater.state(), lines), folder.checkpoint(step))
            folder.keep_checkpoints([self._step, step])
            self._step, self._time = step, monotonic()


def _save_adapter(plan: Plan, policy: Policy, folder: Path) -> None:
    if plan.model.kind == "hub":
        policy.save(folder, plan.model.path, plan.model.revision)
    else:
        policy.save(folder, str(local_folder(plan.model, weights=True)), None)


def _warn_of_passed_steps(plan: Plan, step: int) -> None:
    """For a command that asks for more on the way than the one that began the cell."""
    wanted = {*plan.missing_step_evaluations(), *plan.keeping_steps()}
    if lost := [each for each in wanted if each < step and not plan.has_adapter_of(each)]:
        warn(
            f"{plan.folder.path} kept no adapter of step {min(lost)}, so eval.every and train.keep_adapter_every apply "
            f"from step {step} on. Choose another output_dir to train it again."
        )


def _warn_of_faults(folder: CellFolder) -> None:
    steps = folder.metrics()
    if failures := sum((row["grader_timeouts"] or 0) + (row["grader_errors"] or 0) for row in steps):
        warn(f"the grader failed on {failures} rollouts, which earned nothing for correctness. See metrics.jsonl.")
    if not any(row["grad_norm"] for row in steps):
        warn(
            "every gradient was 0, so nothing was learnt. If the rewards in samples.jsonl are all alike, "
            "try a higher train.max_new_tokens, more prompts per step, or another model."
        )
