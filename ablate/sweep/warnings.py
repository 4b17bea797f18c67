"""What is allowed, but should be known before a sweep starts."""

from collections.abc import Iterator, Sequence

from ablate.cell.plan import Plan
from ablate.grading import GRADER_VERSION
from ablate.objectives.parts import active_parts, reads_correctness
from ablate.store import logs
from ablate.store.folder import STEP_LOGS
from ablate.store.health import READS_TRUE_LABELS
from ablate.system.torchrun import launched_ranks


def sweep_warnings(plans: Sequence[Plan]) -> list[str]:
    """Return each warning about these cells once."""
    # Cells with the same settings share their problems and their evaluations.
    distinct = {(id(plan.problems), id(plan.evaluations)): plan for plan in plans}.values()
    found = [warning for plan in distinct for warning in _evaluation_warnings(plan)]
    for plan in plans:
        found += [warning for stage in plan.stages for warning in _correctness_warnings(stage)]
        found += _cell_warnings(plan)
    return list(dict.fromkeys([*found, *_mixed_grader_warnings(plans)]))


def _correctness_warnings(plan: Plan) -> Iterator[str]:
    """Warn where training would use another notion of "correct" than the user seems to mean."""
    config, reward = plan.config, plan.config.reward
    if config.objective.source != "rollouts":
        return
    name, selects = config.objective.name, reads_correctness(active_parts(config.objective))
    if reward.control != "none":
        if plan.reward_functions:
            yield "reward.control does not reach your reward.functions. It is no placebo if they know what is correct."
        return
    if selects and not reward.correct:
        yield f"{name} {READS_TRUE_LABELS}"


def _evaluation_warnings(plan: Plan) -> Iterator[str]:
    names: dict[str, str] = {}
    for evaluation in plan.evaluations:
        name = evaluation.benchmark
        if evaluation.top_p < 1 and not evaluation.temperature:
            yield f"eval.top_p has no effect on {name}, whose answers are greedy. Set eval.temperature."
        first = names.setdefault(repr(evaluation.settings), name)
        if first != name:
            yield f"{first} and {name} are the same evaluation under these settings, so they count once."


def _cell_warnings(plan: Plan) -> Iterator[str]:
    every, folder = plan.config.eval.every, plan.folder
    if every and plan.trains and not plan.evaluation_steps():
        yield f"eval.every={every} has no effect on a run of {plan.steps} steps. Lower it."
    train = plan.config.train
    yield from _annealing_warnings(plan)
    if train.sharding != "none" and plan.config.processes == 1 and plan.needs_training() and not launched_ranks():
        yield f"train.sharding={train.sharding} has no effect with one process. Set processes to 2 or more."
    if not plan.trains or plan.needs_training():
        return
    again = "Choose another output_dir to train it again."
    if lost := [step for step in plan.missing_step_evaluations() if not plan.has_adapter_of(step)]:
        yield f"{folder.path} kept no adapter of step {lost[0]}, so it cannot be evaluated every {every} steps. {again}"
    elif lost := [step for step in plan.keeping_steps() if not plan.has_adapter_of(step)]:
        yield f"{folder.path} is trained already, and kept no adapter of step {lost[0]}. {again}"
    for name in STEP_LOGS:
        if logs.whole_lines(folder.path / name)[1]:
            yield f"the last line of {folder.path / name} is half written, and is passed over. The adapter is whole."


def _annealing_warnings(plan: Plan) -> Iterator[str]:
    for stage in plan.timeline.stages if plan.trains else ():
        for key, span in stage.spans.items():
            if key.startswith("anneal.") and stage.last_step == plan.timeline.steps < span.last_step:
                yield f"{key}={span.steps} reaches beyond the run, so {key.removesuffix('steps')}to is not reached."


def _mixed_grader_warnings(plans: Sequence[Plan]) -> Iterator[str]:
    rewarded = [plan for plan in plans if plan.has_rollouts]
    runs = [run for plan in rewarded for run in plan.folder.provenance().get("runs", ()) if run["trains"]]
    versions = {run.get("grader_version", 1) for run in runs} | {GRADER_VERSION for p in rewarded if p.needs_training()}
    if len(versions) > 1:
        yield (
            f"the rewards of these cells come from grader versions {' and '.join(map(str, sorted(versions)))}. "
            "For a comparison under one grader, choose another output_dir."
        )
