"""Resume a cell from its checkpoint or from another cell's, under the same circumstances where possible."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ablate.cell.plan import Plan
from ablate.cell.shared_steps import possible_starts
from ablate.config.keys import flatten
from ablate.grading import GRADER_VERSION
from ablate.models import tiny
from ablate.models.device import usual_threads
from ablate.models.loading import hidden_size
from ablate.store import logs
from ablate.store.folder import READ_LENGTH, STEP_LOGS, CellFolder
from ablate.store.outdated import check_not_outdated
from ablate.store.provenance import circumstances
from ablate.system import files
from ablate.system.errors import AblateError
from ablate.system.progress import say, warn
from ablate.system.torchrun import launched_ranks
from ablate.training import checkpoints
from ablate.training.checkpoints import Checkpoint, DamagedCheckpointError

# These differ between runs without changing a result.
_INCIDENTAL = (
    "started",
    "command",
    "commit",
    "trains",
    "evaluates",
    "changed",
    "versions.wandb",
    "versions.hydra-core",
)


def latest_checkpoint(folder: CellFolder) -> Checkpoint | None:
    """Return the latest checkpoint that is sound, and warn of each damaged one after it."""
    for name in STEP_LOGS:
        if logs.whole_lines(folder.path / name)[1]:
            warn(f"the last line of {folder.path / name} is half written. It is dropped, and its step is taken again.")
    steps = folder.checkpoint_steps()
    for step in steps:
        try:
            return _sound_checkpoint(folder, step)
        except DamagedCheckpointError as error:
            instead = (
                "Going back to the one before it" if step > steps[-1] else "None is left, so training starts again"
            )
            warn(f"the checkpoint {folder.checkpoint(step)} is damaged ({error}). {instead}.")
    return None


def _sound_checkpoint(folder: CellFolder, step: int) -> Checkpoint:
    """Load a checkpoint, and check that the cell's logs reach as far as it does."""
    checkpoint = checkpoints.load(folder.checkpoint(step))
    if checkpoint.step != step:
        raise DamagedCheckpointError(f"it is that of step {checkpoint.step}")
    for name, count in checkpoint.lines.items():
        if count and not (folder.path / name).exists():  # no checkpoint would fit, and all would be thrown away
            raise AblateError(
                f"{folder.path / name} is missing, and the checkpoint of step {step} belongs to it. "
                f"Restore it, or delete {folder.checkpoint(step).parent} to train from the first step."
            )
        if len(logs.whole_lines(folder.path / name)[0]) < count:
            raise DamagedCheckpointError(f"{name} ends before it")
    return checkpoint


def take_shared_steps(plan: Plan) -> None:
    """Start from the latest sound checkpoint of another cell whose steps are this one's first. It is only read."""
    for start in possible_starts(plan):
        try:
            check_not_outdated(start.folder)
            _sound_checkpoint(start.folder, start.step)
        except (DamagedCheckpointError, AblateError, OSError):
            continue
        with suppress(FileNotFoundError):  # a cell that is still training may replace its checkpoint just now
            _copy_steps(plan, start.folder, start.step)
            say(f"  continuing from {start.folder.path.name}, which has the first {start.step} steps")
            return


def _copy_steps(plan: Plan, other: CellFolder, steps: int) -> None:
    """Copy what another cell has of its first steps. Its logs may reach further, and resuming cuts them."""
    folder, theirs = plan.folder, other.provenance()
    for name in STEP_LOGS:
        files.atomic_copy(other.path / name, folder.path / name)
    evaluations = [entry for entry in other.step_evaluations() if entry["step"] <= steps]
    weights = [other.weights(plan.config.model.finetune, step) for step in range(1, steps + 1)]
    for path in (*(other.path / entry["file"] for entry in evaluations), *filter(Path.is_dir, weights)):
        files.atomic_copy(path, folder.path / path.relative_to(other.path))
    if evaluations:
        folder.write_step_evaluations(evaluations)
    runs = [run for run in theirs["runs"] if run["trains"]]
    inherited = {"continues": other.path.name, "continues_after": steps, "runs": runs}
    if plan.may_read_length:
        began_with_own_reward = bool(plan.reward_functions or plan.verifier)
        inherited[READ_LENGTH] = theirs.get(READ_LENGTH, began_with_own_reward)
    folder.write_json("provenance.json", folder.provenance() | inherited)
    for file in other.checkpoint_files(steps):  # last, since the checkpoint makes the rest count
        files.atomic_copy(file, folder.checkpoint(steps).with_name(file.name))


def choose_threads(plan: Plan) -> int:
    """Return the threads of each rank. Their number changes rounding, so a cell keeps the one that it began with."""
    earlier, launched = _earlier_run(plan), launched_ranks()
    usual = usual_threads(hidden_size(plan.model), 1 if launched else plan.config.processes)
    is_alike = earlier and earlier.get("processes", 1) == (launched[1] if launched else plan.config.processes)
    return plan.config.threads or (earlier["threads"] if earlier and is_alike else usual)


def record_run(plan: Plan, machine: Mapping[str, Any], block_size: int, unrepeatable: Sequence[str] = ()) -> None:
    """Note all that decides this process's rounding, and warn of what differs from the process before."""
    config = plan.config
    run = circumstances() | {"command": plan.command} | dict(machine)
    run |= {
        "batches": {
            "engine.batch_tokens": config.engine.batch_tokens,
            "train.micro_batch_tokens": config.train.micro_batch_tokens,
            "eval.block_size": block_size,
        },
        "grader_version": GRADER_VERSION,
        "trains": plan.needs_training(),
        "evaluates": [evaluation.key for evaluation in plan.missing_evaluations()],
    }
    if plan.model.kind == "tiny":
        run["tiny_weights"] = tiny.build_hash()
    before, now = rounding_facts(_earlier_run(plan) or {}), rounding_facts(run)
    changed = {
        key.removeprefix("batches."): [before[key], value]
        for key, value in now.items()
        if key in before and before[key] != value
    }
    if changed:
        differences = "; ".join(f"{key} was {old} and is {new}" for key, (old, new) in changed.items())
        warn(
            f"{plan.folder.path.name} is resuming in a changed environment, so it may not end exactly as an unbroken "
            f"run would: {differences}. This is recorded in provenance.json."
        )
    plan.folder.record_run(run | {"changed": changed} | ({"unrepeatable": list(unrepeatable)} if unrepeatable else {}))


def rounding_facts(run: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run's record says that can change a result."""
    return {key: value for key, value in flatten(run).items() if not key.startswith(_INCIDENTAL)}


def _earlier_run(plan: Plan) -> dict[str, Any] | None:
    """Return the record of the cell's latest run, unless nothing of its work is left."""
    folder, runs = plan.folder, plan.folder.provenance().get("runs")
    has_work = folder.checkpoint_steps() or folder.is_trained() or folder.unfinished.is_dir() or folder.result()
    return runs[-1] if runs and has_work else None
