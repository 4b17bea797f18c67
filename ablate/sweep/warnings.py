"""What is allowed, but should be known before a sweep starts."""

from collections.abc import Iterator, Sequence

from ablate.cell.plan import Plan
from ablate.evaluation.overlap import overlap_warnings
from ablate.grading import GRADER_VERSION
from ablate.store import logs
from ablate.store.folder import STEP_LOGS


def sweep_warnings(plans: Sequence[Plan]) -> list[str]:
    """Return each warning about these cells once."""
    # Cells with the same settings share their problems and their evaluations.
    distinct = {(id(plan.problems), id(plan.evaluations)): plan for plan in plans}.values()
    found = [each for p in distinct for each in overlap_warnings(p.problems, (*p.evaluations, *p.step_evaluations))]
    found += [warning for plan in plans for warning in _cell_warnings(plan)]
    return list(dict.fromkeys([*found, *_mixed_grader_warnings(plans)]))


def _cell_warnings(plan: Plan) -> Iterator[str]:
    every, folder = plan.config.eval.every, plan.folder
    if every and plan.trains and not plan.evaluation_steps():
        yield f"eval.every={every} has no effect on a run of {plan.steps} steps. Lower it."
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


def _mixed_grader_warnings(plans: Sequence[Plan]) -> Iterator[str]:
    rewarded = [plan for plan in plans if plan.config.objective.source == "rollouts"]
    runs = [run for plan in rewarded for run in plan.folder.provenance().get("runs", ()) if run["trains"]]
    versions = {run.get("grader_version", 1) for run in runs} | {GRADER_VERSION for p in rewarded if p.needs_training()}
    if len(versions) > 1:
        yield (
            f"the rewards of these cells come from grader versions {' and '.join(map(str, sorted(versions)))}. "
            "For a comparison under one grader, choose another output_dir."
        )
