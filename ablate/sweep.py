"""A set of cells: check them all, run each, and sum up. One cell alone is a sweep too."""

import gc
import re
from collections.abc import Sequence
from pathlib import Path

from ablate.analysis.summary import show_summary
from ablate.config.schema import Config
from ablate.errors import AblateError, report
from ablate.evaluation.overlap import overlap_warnings
from ablate.files import json_sha256
from ablate.plan import Plan, make_plan
from ablate.progress import say, warn
from ablate.regrading import is_outdated, regrade


class Sweep:
    def __init__(self, configs: Sequence[Config]) -> None:
        """Raises on bad input in any of the cells, before the first one starts."""
        if not configs:
            raise AblateError("The sweep has no cells. Give each swept key at least one value.")
        self.plans = [make_plan(config) for config in configs]
        self._failed: list[Path] = []
        if pending := [plan for plan in self.plans if not plan.is_finished()]:
            from ablate import preflight  # brings torch, which a finished sweep does without

            preflight.check(pending)
        for warning in dict.fromkeys(warning for plan in self.plans for warning in _warnings(plan)):
            warn(warning)

    def run(self, index: int) -> None:
        """Run one cell. If it fails, the others still get their turn."""
        plan = self.plans[index]
        heading = f"[{index + 1}/{len(self.plans)}] {plan.folder.path}"
        finished = plan.is_finished()
        say(f"{heading}: finished already, skipped" if finished else heading)
        try:
            if is_outdated(plan.folder):
                changed = sum(change.verdicts for change in regrade(plan.folder))
                say(f"  graded again by the newer grader: {changed} verdicts changed")
            if finished:
                return
            from ablate.cell import run_cell

            run_cell(plan)
        except Exception as error:
            self._failed.append(plan.folder.path)
            report(error)
        gc.collect()  # a model is full of cycles, and the next one needs its memory

    def finish(self) -> None:
        show_summary(self.plans)
        if self._failed:
            names = ", ".join(path.name for path in self._failed)
            raise AblateError(f"{len(self._failed)} of {len(self.plans)} cells failed, as said above: {names}")


def _warnings(plan: Plan) -> list[str]:
    warnings = overlap_warnings(plan.problems, (*plan.evaluations, *plan.step_evaluations))
    every, steps = plan.config.eval.every, plan.evaluation_steps()
    if every and plan.trains and not steps:
        warnings.append(f"eval.every={every} has no effect on a run of {plan.config.train.steps} steps. Lower it.")
    if steps and not plan.needs_training():
        stored = {(entry["step"], entry["key"]) for entry in plan.folder.step_evaluations()}
        if not stored >= {(step, evaluation.key) for step in steps for evaluation in plan.step_evaluations}:
            warnings.append(
                f"{plan.folder.path} is trained already, so it cannot be evaluated every {every} steps. "
                "Choose another output_dir to train it again."
            )
    return warnings


def name_for(overrides: Sequence[Sequence[str]]) -> str:
    """For a sweep that has no name: its axes and a hash, the same whenever the same command is run again."""
    varying = [column[0] for column in zip(*overrides, strict=True) if len(set(column)) > 1]
    axes = [re.sub(r"\W", "", override.partition("=")[0].rpartition(".")[2]) for override in varying]
    return f"{'-'.join(axes)[:60] or 'sweep'}-{json_sha256(sorted(map(sorted, overrides)))[:8]}"
