"""`compare` on real cells: the cell of each run that the procedure asks for, the plan, and the progress."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from math import ceil
from pathlib import Path
from typing import Any

from ablate.analysis.reading.variants import gradient_hash
from ablate.analysis.words import counted, listed
from ablate.questions.compare_answer import Findings, answer
from ablate.questions.comparing import FIRST_SEEDS, LEAST_RUNS, Comparing
from ablate.questions.question import Answer, basis_of, name_of, sizes_of_runs, tested_on
from ablate.questions.recipes import Recipe
from ablate.questions.runner import Result, Runner
from ablate.questions.tuning import EARLY_SHARE, FIRST_RUNGS, FIRST_TUNING_SEED, Results, Run
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.progress import say
from ablate.tasks.catalog import BENCHMARKS

RUNS_FOR_EACH = 16  # the usual budget: tuning, and twelve seeds
RATE_FACTOR = 3
_STAGES = {"early": "Trying rates briefly", "tuning": "Training rates to the end", "test": "Testing fresh seeds"}


class Cells:
    """The cells of one comparison. Those that tune lie in `tuning/`, so that a report shows only those that test."""

    def __init__(self, recipes: Sequence[Recipe], runner: Runner) -> None:
        self._recipes, self._runner = {recipe.name: recipe for recipe in recipes}, runner
        self.results: dict[Run, Result] = {}

    def rate(self, name: str, rung: int) -> float:
        centre = self._recipes[name].config.train.learning_rate
        return float(f"{centre * RATE_FACTOR**rung:.3g}") if rung else centre

    def job(self, run: Run) -> Job:
        recipe = self._recipes[run.recipe]
        config, values = recipe.config, dict[str, Any](seed=run.seed)
        values["train.learning_rate"] = self.rate(run.recipe, run.rung)
        if run.stage != "test":
            own = f"{config.data.name}_validation"
            values |= {"eval.benchmarks": ["validation"], "eval.files": {}}
            if own in BENCHMARKS:  # which no verifier judges
                values |= {"eval.benchmarks": [own], "eval.verifier": None}
            values |= dict.fromkeys(["eval.path", "eval.every", "eval.every_benchmarks", "eval.task"])
            values |= {"eval.options": {}, "output_dir": str(Path(config.output_dir) / "tuning")}
        if run.stage == "early" and config.train.max_tokens and config.objective.source == "rollouts":
            values["train.max_tokens"] = ceil(EARLY_SHARE * config.train.max_tokens)
        elif run.stage == "early":
            values["train.steps"] = ceil(EARLY_SHARE * self._runner.plan(recipe.job).steps)
        return recipe.job.with_values(values)

    def train(self, runs: Sequence[Run]) -> Results:
        names = listed(list(dict.fromkeys(run.recipe for run in runs)))
        say(f"\n{_STAGES[runs[0].stage]}: {counted(len(runs), 'cell')} of {names}.")
        self.results |= zip(runs, self._runner.run([self.job(run) for run in runs]), strict=True)
        return {run: self.results[run].scores for run in runs}

    def is_faulty(self, run: Run) -> bool:
        return bool(self.results[run].faults)


def plan(recipes: Sequence[Recipe], runner: Runner, budget: int | None, margin: float) -> Callable[[], Answer]:
    """Check the comparison, print its plan, and return the function that carries it out. `margin` is a share."""
    trained, cells = [recipe for recipe in recipes if recipe.trains], Cells(recipes, runner)
    budget = budget or RUNS_FOR_EACH * len(trained)
    _check(recipes, trained, budget)
    tests = {each.name: cells.job(Run(each.name, 0, each.config.seed, "test")) for each in recipes}
    tunings = {each.name: cells.job(Run(each.name, 0, FIRST_TUNING_SEED, "tuning")) for each in trained}
    plans = {name: runner.plan(job) for name, job in tests.items()}
    where, splits = tested_on(plans), {name: runner.plan(job).evaluations[0] for name, job in tunings.items()}
    for name, split in splits.items():
        if any(split.benchmark == each.benchmark for each in plans[name].evaluations):
            raise AblateError(
                f"The rates are tuned on {split.benchmark}, so it cannot test them too. Choose another eval."
            )
    runner.check([*tests.values(), *tunings.values()])
    say(f"Plan: compare {listed(list(tests))} on {where}.")
    for name, split in splits.items():
        rates = ", ".join(f"{cells.rate(name, rung):g}" for rung in FIRST_RUNGS)
        say(f"  Tune the learning rate of {name} on {name_of(split)}, starting with {rates}.")
    say(
        f"  Test {FIRST_SEEDS} fresh seeds of each. Add seeds until every pair is better, worse, or equal within "
        f"{100 * margin:g} points.\nCost: from about {LEAST_RUNS * len(trained)} training runs up to the budget of "
        f"{budget}, less those that exist. {sizes_of_runs({name: plans[name] for name in tunings})}"
    )
    warnings = [
        f"Warning: {a} and {b} have the same gradient under these settings, so any gap between them is noise."
        for a, b in combinations(tunings, 2)
        if gradient_hash(plans[a].identity) == gradient_hash(plans[b].identity)
    ]
    for warning in warnings:
        say(warning)
    is_shared = len(set(map(basis_of, splits.values()))) == 1
    validation = name_of(splits[trained[0].name]) if is_shared else "each recipe's own validation split"
    trains = {each.name: each.trains for each in recipes}
    comparing = Comparing(trains, cells.train, budget, margin, recipes[0].config.seed, cells.is_faulty)
    return partial(
        _carry_out, Findings(comparing, cells.results, cells.rate, where, validation, warnings, lambda: runner.tokens)
    )


def _carry_out(findings: Findings) -> Answer:
    findings.comparing.run()
    return answer(findings)


def _check(recipes: Sequence[Recipe], trained: Sequence[Recipe], budget: int) -> None:
    if not trained:
        raise AblateError("None of these recipes trains, so there is nothing to compare. Add one, such as grpo.")
    if not 0 <= recipes[0].config.seed < FIRST_TUNING_SEED // 2:
        raise AblateError(
            f"compare tunes on seeds of its own. Give a first seed from 0 to {FIRST_TUNING_SEED // 2 - 1}."
        )
    if budget < (least := LEAST_RUNS * len(trained)):
        raise AblateError(
            f"A budget of {budget} runs is too small to tune {counted(len(trained), 'recipe')} and test "
            f"{FIRST_SEEDS} seeds of each. Give --budget {least} or more."
        )
    if still := [recipe.name for recipe in trained if not recipe.config.train.learning_rate]:
        raise AblateError(f"Tuning starts from train.learning_rate, which is 0 for {still[0]}. Give a rate above 0.")
