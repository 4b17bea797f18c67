"""Train a cell from its latest checkpoint to its adapter."""

import math
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from time import monotonic

from ablate.cell.evaluate import evaluate_step
from ablate.cell.plan import Plan
from ablate.cell.resume import latest_checkpoint
from ablate.cell.runtime import Runtime
from ablate.models.loading import local_folder
from ablate.models.source import check_unchanged
from ablate.plugins.trainer_state import TrainerState
from ablate.store import logs
from ablate.store.folder import READ_LENGTH, STEP_LOGS, CellFolder
from ablate.store.rescue import checkpoints_to_hold
from ablate.store.state import update_state
from ablate.system import signals
from ablate.system.errors import LostProcessError
from ablate.system.progress import say, track, warn
from ablate.training import checkpoints
from ablate.training.metrics import StepReport
from ablate.training.step import Training
from ablate.training.trainer import Trainer


def train_cell(runtime: Runtime) -> None:
    """Resume, take the remaining steps, and save the adapter. An interruption saves the last whole step.

    A cell from which others branch off only trains until they do.
    """
    plan, is_main = runtime.plan, runtime.world.is_main
    steps, budget = plan.timeline.steps, plan.config.train.max_tokens
    training = runtime.training()
    trainer = training.trainer
    start = _resume(plan, training)
    recorder = _Recorder(plan, training, start)

    def after(step: int) -> None:
        """Keep the step's adapter and evaluate it where that is due, and not done before the cell was resumed."""
        if runtime.world.from_main(lambda: step in plan.keeping_steps() and not plan.weights(step).is_dir()):
            _save_adapter(plan, trainer, plan.weights(step))
        evaluate_step(runtime, step)

    spent = sum(row["tokens"] for row in training.history)
    label, total, done = ("train, in tokens", budget, spent) if budget else ("train", steps, start)
    try:
        after(start)
        with track(label, total, done=min(done, total), show=is_main) as advance:
            for step in range(start + 1, max(plan.branching_steps, default=steps) + 1):
                if budget and spent >= budget:
                    break
                metrics = training.take_step(step, recorder.record).metrics
                shown = ("loss",) if metrics["reward"] is None else ("reward", "length")
                note = "  ".join(f"{name} {metrics[name]:.2f}" for name in shown)
                advance(min(metrics["tokens"], budget - spent) if budget else 1, note)
                spent += metrics["tokens"]
                after(step)
    except (signals.Interrupted, LostProcessError) as stop:
        with signals.winding_down():
            recorder.save_after(stop)
            if is_main:
                say(f"  stopped; step {recorder.saved_step}{'' if budget else f' of {steps}'} is kept")
        raise
    if plan.branching_steps:
        return
    _save_adapter(plan, trainer, plan.weights())
    if is_main:
        _warn_of_failed_rewards(plan.folder)


def _resume(plan: Plan, training: Training) -> int:
    """Give every rank the latest sound checkpoint and the metrics up to it. Return its step, or 0."""
    trainer = training.trainer
    checkpoint = trainer.world.from_main(lambda: latest_checkpoint(plan.folder))
    step, lines = (checkpoint.step, checkpoint.lines) if checkpoint else (0, {})
    if checkpoint:
        stored = checkpoint.tensors  # only ranks that write shards need to see the folder
        tensors = stored if trainer.is_sharded else trainer.world.from_main(lambda: dict(stored))
        training.restore(step, {name: trainer.own_part(tensors[name]) for name in tensors})
    if trainer.world.is_main:
        plan.folder.rewind(step, lines)
        if step:
            say(f"  resuming after step {step}")
        _warn_of_passed_steps(plan, step)
    training.history.extend(trainer.world.from_main(plan.folder.metrics))
    return step


class _Recorder:
    """Writes each step to the cell's logs, and a checkpoint when one is due. Ranks above 0 write only their shards."""

    def __init__(self, plan: Plan, training: Training, step: int) -> None:
        self._plan, self._training = plan, training
        self._trainer, self._world = training.trainer, training.trainer.world
        self.step, self.saved_step, self._saved_at = step, step, monotonic()
        self._kept = plan.steps_kept_for_good(plan.timeline.steps)
        self._length_reads = TrainerState.length_reads
        if step == 0 and plan.training_functions and self._world.is_main:
            self._note_length_read(False)

    def record(self, report: StepReport) -> None:
        self.step = report.metrics["step"]
        if self._world.is_main:
            if TrainerState.length_reads > self._length_reads:
                self._note_length_read(True)
            self._plan.folder.record_step(report.metrics, report.samples)
            if budget := self._plan.config.train.max_tokens:  # `status` gets the steps that it takes at this pace
                pace = fmean(row["tokens"] for row in self._training.history)
                update_state(self._plan.folder, steps=min(math.ceil(budget / pace), self._plan.steps))
        if self._world.from_main(self._is_due):
            self._save_checkpoint()

    def save_after(self, stop: BaseException) -> None:
        """Save the last whole step, unless that needs the shards of a rank that is gone."""
        if not self._trainer.is_sharded:
            self._save_checkpoint()
        elif isinstance(stop, signals.Interrupted):
            with suppress(LostProcessError):
                if self._world.is_main:
                    self._world.interrupt_others(stop)
                self._save_checkpoint()

    def _note_length_read(self, was_read: bool) -> None:
        """Record whether a user's function has read the run's length, so that a longer run knows if it may go on."""
        folder = self._plan.folder
        if folder.provenance().get(READ_LENGTH) != was_read:
            folder.write_json("provenance.json", folder.provenance() | {READ_LENGTH: was_read})

    def _save_checkpoint(self) -> None:
        folder, step, trainer, lines = self._plan.folder, self.step, self._trainer, {}
        if step == self.saved_step:
            return
        if self._world.is_main:
            check_unchanged(self._plan.model)  # weights that are mapped from a file follow its changes
            lines = {name: logs.sync(folder.path / name) for name in STEP_LOGS}
        checkpoint = checkpoints.Checkpoint(step, checkpoints.state_of(self._training.checkpointed_parts), lines)
        if self._world.is_main and step in self._kept:
            folder.keep_for_good(step)
        if trainer.is_sharded:
            checkpoints.save_sharded(checkpoint, folder.checkpoint(step), self._world)
        elif self._world.is_main:
            checkpoints.save(checkpoint, folder.checkpoint(step))
        if self._world.is_main:
            held = checkpoints_to_hold(self._training.history, self._plan.identity, folder.checkpoint_steps())
            folder.prune_checkpoints({self.saved_step, step, *held})
        self.saved_step, self._saved_at = step, monotonic()

    def _is_due(self) -> bool:
        plan, step = self._plan, self.step
        every, minutes = plan.config.train.checkpoint_every, plan.config.train.checkpoint_minutes
        by_time = minutes is not None and monotonic() - self._saved_at >= 60 * minutes
        # An evaluation's stored answers count only while the weights that gave them can be restored.
        evaluates = bool(plan.step_evaluations) and step in plan.evaluation_steps()
        ends_a_stage = step in (plan.steps, plan.timeline.stage_at(step).last_step)  # other cells can go on from it
        return ends_a_stage or evaluates or by_time or bool(every and step % every == 0) or step in self._kept


def _save_adapter(plan: Plan, trainer: Trainer, folder: Path) -> None:
    if plan.model.kind == "hub":
        trainer.save_pretrained(folder, plan.model.path, plan.model.revision)
    else:
        trainer.save_pretrained(folder, str(local_folder(plan.model, weights=True)), None)


def _warn_of_passed_steps(plan: Plan, step: int) -> None:
    """Warn if the command wants evaluations or adapters of steps that the cell has passed without keeping them."""
    wanted = {*plan.missing_step_evaluations(), *plan.keeping_steps()}
    if lost := [each for each in wanted if each < step and not plan.has_adapter_of(each)]:
        warn(
            f"{plan.folder.path} kept no adapter of step {min(lost)}, so eval.every and train.keep_adapter_every apply "
            f"from step {step} on. Choose another output_dir to train it again."
        )


def _warn_of_failed_rewards(folder: CellFolder) -> None:
    steps = folder.metrics()
    if timeouts := sum(row["grader_timeouts"] or 0 for row in steps):
        warn(f"the grader ran out of time on {timeouts} rollouts, which count as wrong. See metrics.jsonl.")
    if unscored := sum(row.get("unscored_rollouts") or 0 for row in steps):
        warn(
            f"{unscored} rollouts could not be scored, and were left out of training. "
            "See unscored_rollouts, nan_rewards and grader_errors in metrics.jsonl."
        )
