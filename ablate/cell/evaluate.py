"""Run the evaluations that a cell lacks. Each finished block of answers is kept, so a kill costs one block at most.

All ranks generate. Rank 0 alone reads the folder to see what is missing, grades, and writes.
"""

from contextlib import suppress
from functools import partial
from glob import escape
from pathlib import Path
from time import monotonic
from typing import Any

from ablate.cell.adapters import read_adapter
from ablate.cell.plan import Plan
from ablate.cell.regrade import is_outdated
from ablate.cell.resume import rounding_facts
from ablate.cell.runtime import Runtime
from ablate.evaluation.answers import blocks, grade_block
from ablate.evaluation.scores import accuracy_text, scores
from ablate.evaluation.spec import Evaluation
from ablate.grading import GRADER_VERSION
from ablate.models.source import check_unchanged
from ablate.store.folder import CellFolder
from ablate.store.state import read_state, update_state
from ablate.system import files
from ablate.system.errors import AblateError
from ablate.system.progress import say, track

Rows = list[dict[str, Any]]


def evaluate_step(runtime: Runtime, step: int) -> None:
    """Run the missing evaluations of `eval.every` for a step, whose weights the trainer holds."""
    plan = runtime.plan
    for evaluation in runtime.world.from_main(lambda: plan.missing_step_evaluations().get(step, [])):
        label = f"eval {evaluation.benchmark} at step {step}"
        answers = _answers(runtime, evaluation, f"{evaluation.key}-step{step}", label)
        if runtime.world.is_main:
            entry = evaluation.description() | scores(answers)
            plan.folder.record_step_evaluation(step, entry, answers)
            say(f"  {label}: {accuracy_text(entry)} correct")


def evaluate_stored_adapters(runtime: Runtime) -> None:
    """Make up the evaluations of steps whose adapters were kept. The trainer is left with the last step's weights."""
    plan = runtime.plan
    assert runtime.trainer
    steps = runtime.world.from_main(lambda: {*filter(plan.has_adapter_of, plan.missing_step_evaluations()), plan.steps})
    for step in sorted(steps):
        read = partial(read_adapter, plan.folder, plan.adapter_of(step), step, runtime.trainer.trainable)
        runtime.trainer.load_pretrained(read, version=plan.policy_version_after(step))
        evaluate_step(runtime, step)


def evaluate_at_the_end(runtime: Runtime) -> None:
    """Run the missing final evaluations, and write result.json after each. The last step's answers are reused."""
    plan, folder, world = runtime.plan, runtime.plan.folder, runtime.world
    missing, earlier, last = world.from_main(
        lambda: (plan.missing_evaluations(), folder.step_evaluations(), plan.steps)
    )
    at_last_step = {entry["key"]: entry for entry in earlier if entry["step"] == last}
    for evaluation in missing:
        reused = at_last_step.get(evaluation.key)
        known = partial(folder.answers, reused) if reused else partial(_answers_of_another_seed, plan, evaluation)
        answers = known() if world.is_main else []
        if not world.from_main(partial(bool, answers)):
            answers = _answers(runtime, evaluation, evaluation.key, f"eval {evaluation.benchmark}")
        if world.is_main:
            done = folder.evaluations().values()
            entry = folder.record_evaluation(evaluation.description() | scores(answers), answers)
            folder.write_result(plan.labels, [*done, entry])
    if world.is_main and not folder.result():
        folder.write_result(plan.labels, [])


def _answers_of_another_seed(plan: Plan, evaluation: Evaluation) -> Rows:
    """Return the untrained model's greedy answers, if a cell of another seed has them from a run that rounds alike."""
    if not plan.is_seedless(evaluation):
        return []
    own = rounding_facts(plan.folder.provenance()["runs"][-1])
    for path in sorted(plan.folder.path.parent.glob(f"{escape(plan.folder.path.name.rpartition('-s')[0])}-s[0-9]*")):
        with suppress(AblateError, OSError, KeyError):  # another cell's trouble must not fail this one
            entry, provenance = (other := CellFolder(path)).evaluations()[evaluation.key], other.provenance()
            runs = [rounding_facts(run) for run in provenance["runs"] if evaluation.key in run["evaluates"]]
            is_sound = not (entry["errors"] or entry["timeouts"] or is_outdated(other))
            if plan.is_twin_of(provenance["identity"]) and is_sound and runs and all(run == own for run in runs):
                say(f"  eval {evaluation.benchmark}: its greedy answers are those of {path.name}")
                return other.answers(entry)
    return []


def _answers(runtime: Runtime, evaluation: Evaluation, name: str, label: str) -> Rows:
    """Return the graded answers, on rank 0, generating the blocks that are not stored under `name` yet."""
    folder, world = runtime.plan.folder, runtime.world
    cut = blocks(evaluation, runtime.tokenizer, runtime.block_size)
    # A block is known by its answers, so one that was cut under another block size is never mistaken for it.
    contents = [[GRADER_VERSION, [(query.problem.id, query.sample) for query in block]] for block in cut]
    paths = [folder.unfinished / name / f"{files.json_sha256(each)[:16]}.jsonl" for each in contents]
    stored = world.from_main(lambda: [_stored(path, len(block)) for path, block in zip(paths, cut, strict=True)])
    rows = [row for block in stored for row in block]
    started, before = monotonic(), len(rows)
    with track(label, evaluation.answers, done=before, show=world.is_main) as advance:
        for block, path, finished in zip(cut, paths, stored, strict=True):
            if finished:
                continue
            if world.is_main:
                pace = (monotonic() - started) / (len(rows) - before) if len(rows) > before else None
                _note_progress(folder, evaluation, label, len(rows), pace)
            replies = runtime.answer(block, evaluation, on_finished=lambda count: advance(count, ""))
            if world.is_main:
                check_unchanged(runtime.plan.model)  # weights that are mapped from a file follow its changes
                graded = grade_block(block, replies, evaluation)
                files.write_jsonl(path, graded)
                rows += graded
    if world.is_main:
        update_state(folder, activity=None, seconds_left=None)
    order = {problem.id: index for index, problem in enumerate(evaluation.problems)}
    return sorted(rows, key=lambda row: (order[row["id"]], row["sample"]))


def _note_progress(folder: CellFolder, evaluation: Evaluation, label: str, answered: int, pace: float | None) -> None:
    """Tell `status` how long this evaluation and the later ones will take, at `pace` seconds for an answer."""
    done = {*folder.evaluations(), evaluation.key}
    left = evaluation.answers - answered + sum(n for key, n in read_state(folder).wanted.items() if key not in done)
    update_state(folder, activity=f"{label} {answered}/{evaluation.answers}", seconds_left=pace and round(pace * left))


def _stored(path: Path, count: int) -> Rows:
    """Return a block's rows, or none unless it is there whole."""
    with suppress(FileNotFoundError, ValueError):
        if len(rows := files.read_jsonl(path)) == count:
            return rows
    return []
