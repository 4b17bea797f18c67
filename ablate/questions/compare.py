"""`compare` on real cells: the cell of each run that the procedure asks for, the plan, and the progress."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from math import ceil
from pathlib import Path
from typing import Any

from ablate.analysis.reading.variants import gradient_hash
from ablate.analysis.words import counted, listed
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.questions.compare_answer import Findings, answer
from ablate.questions.comparing import LEAST_RUNS, Comparing
from ablate.questions.question import Answer, name_of, sizes_of_runs, tested_on
from ablate.questions.recipes import Recipe
from ablate.questions.runner import Runner, distinct_evaluations
from ablate.questions.tuning import EARLY_SHARE, FIRST_RUNGS, TUNING_SEED_OFFSET, Results, Run
from ablate.store.questions import TUNING
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.progress import say
from ablate.tasks.catalog import BENCHMARKS

RUNS_FOR_EACH = 16  # the usual budget
PARALLEL_ON_A_CLUSTER = 4
RATE_FACTOR = 3
VALIDATIONS = len(FIRST_RUNGS) + 3  # of a recipe, at the least: the early runs and three finalists
_STAGES = {"early": "Trying rates briefly", "tuning": "Training rates to the end", "test": "Testing"}


class Cells:
    """The cells of one comparison.

    Only the picks' own seeds lie in the output folder, so that a report shows these. All others lie in `tuning/`.
    """

    def __init__(self, recipes: Sequence[Recipe], runner: Runner) -> None:
        self._recipes, self._runner = {recipe.name: recipe for recipe in recipes}, runner
        self.given_rates = {recipe.name: recipe.given_rate for recipe in recipes}
        self.picks: Mapping[str, int] = {}
        self.paths: dict[Run, str] = {}  # of the cells so far, within the output folder

    def rate(self, name: str, rung: int) -> float:
        centre = self._recipes[name].config.train.learning_rate
        return float(f"{centre * RATE_FACTOR**rung:.3g}") if rung else centre

    def jobs(self, run: Run) -> list[Job]:
        """Return the jobs whose mean is the run's score. All are of one cell."""
        recipe = self._recipes[run.recipe]
        config = recipe.config
        values: dict[str, Any] = {"seed": run.seed, "train.learning_rate": self.rate(run.recipe, run.rung)}
        if run.rung != self.picks.get(run.recipe, 0) or run.seed == config.seed + TUNING_SEED_OFFSET:
            values["output_dir"] = str(Path(config.output_dir) / TUNING)
        if run.stage == "test":
            return [recipe.job.with_values(values)]
        if run.stage == "early" and config.train.max_tokens and config.objective.source == "rollouts":
            values["train.max_tokens"] = ceil(EARLY_SHARE * config.train.max_tokens)
        elif run.stage == "early":
            values |= {"train.steps": ceil(EARLY_SHARE * self._runner.plan(recipe.job).steps), "train.epochs": None}
        values |= _validation_settings(config)
        # Validation is decoded like the test: at each of its temperatures, as often as the test has that one.
        temperatures = [evaluation.temperature for evaluation in distinct_evaluations(self._runner.plan(recipe.job))]
        jobs = {value: recipe.job.with_values(values | {"eval.temperature": value}) for value in set(temperatures)}
        return [jobs[value] for value in temperatures]

    def train(self, runs: Sequence[Run]) -> Results:
        count = len({(run.recipe, run.rung, run.seed) for run in runs})
        names = listed(list(dict.fromkeys(run.recipe for run in runs)))
        say(f"\n{_STAGES[runs[0].stage]}: {counted(count, 'cell')} of {names}.")
        results = dict(zip(runs, self._runner.run_together([self.jobs(run) for run in runs]), strict=True))
        for run, result in results.items():
            output_dir = Path(self._recipes[run.recipe].config.output_dir).expanduser()
            self.paths[run] = result.folder.path.relative_to(output_dir).as_posix()
        return {run: result.outcome for run, result in results.items()}


def plan(
    recipes: Sequence[Recipe], runner: Runner, budget: int | None, margin: float, parallel: int | None
) -> Callable[[], Answer]:
    """Check the comparison, print its plan, and return the function that carries it out. `margin` is a share."""
    trained, cells = [recipe for recipe in recipes if recipe.trains], Cells(recipes, runner)
    budget, first_seed = budget or RUNS_FOR_EACH * len(trained), recipes[0].config.seed
    _check(trained, budget)
    plans = {recipe.name: runner.plan(recipe.job) for recipe in recipes}
    where = tested_on(plans)
    tuning_runs = [Run(recipe.name, 0, first_seed + TUNING_SEED_OFFSET, "tuning") for recipe in trained]
    tuning_jobs = {run.recipe: cells.jobs(run) for run in tuning_runs}
    splits = {name: runner.plan(jobs[0]).evaluations[0] for name, jobs in tuning_jobs.items()}
    for name, split in splits.items():
        if any(split.benchmark == evaluation.benchmark for evaluation in plans[name].evaluations):
            raise AblateError(
                f"The rates are tuned on {split.benchmark}, so it cannot test them too. Choose another eval."
            )
    validations = [job for jobs in tuning_jobs.values() for job in jobs]
    runner.check([*(recipe.job for recipe in recipes), *validations])

    say(f"Plan: compare {listed(list(plans))} on {where}.")
    for name, split in splits.items():
        rates = ", ".join(f"{cells.rate(name, rung):g}" for rung in FIRST_RUNGS)
        say(f"  Tune the learning rate of {name} on {name_of(split)}, starting with {rates}.")
    say(f"  Add runs until every pair is better, worse, or equal within {100 * margin:g} points.")
    same_gradient = [pair for pair in combinations(plans, 2) if _same_gradient(*(plans[name] for name in pair))]
    for first, second in same_gradient:
        say(f"  {first} and {second} have the same gradient under these settings, so any gap between them is noise.")
    least = LEAST_RUNS * len(trained)
    sizes = sizes_of_runs({name: plans[name] for name in splits})
    say(f"Cost: from {least} training runs up to the budget of {budget}, less those that exist. {sizes}")
    runner.say_time([recipe.job for recipe in trained], least, budget, validations * VALIDATIONS)

    comparing = Comparing(
        {recipe.name: recipe.trains for recipe in recipes},
        cells.train,
        budget=budget,
        margin=margin,
        first_seed=first_seed,
        parallel=parallel or (PARALLEL_ON_A_CLUSTER if recipes[0].job.runs_elsewhere else 1),
        same_gradient=[frozenset(pair) for pair in same_gradient],
    )
    cells.picks = comparing.picks
    return partial(_carry_out, comparing, cells, runner, where)


def _carry_out(comparing: Comparing, cells: Cells, runner: Runner, where: str) -> Answer:
    comparing.run()
    found = Findings(
        comparing=comparing,
        rate=cells.rate,
        paths=cells.paths,
        where=where,
        tokens=runner.tokens,
        given_rates=cells.given_rates,
    )
    return answer(found)


def _validation_settings(config: Config) -> dict[str, Any]:
    """Return the settings that replace a config's test with its validation split."""
    values: dict[str, Any] = {"eval.benchmarks": ["validation"], "eval.files": {}, "eval.options": {}}
    values |= dict.fromkeys(["eval.path", "eval.every", "eval.every_benchmarks", "eval.task"])
    if (own := f"{config.data.name}_validation") in BENCHMARKS:  # which no verifier judges
        values |= {"eval.benchmarks": [own], "eval.verifier": None}
    return values


def _same_gradient(first: Plan, second: Plan) -> bool:
    """Return whether only noise can part two recipes. Those that train alike may still be prompted differently."""
    is_tested_alike = [test.key for test in first.evaluations] == [test.key for test in second.evaluations]
    return is_tested_alike and gradient_hash(first.identity) == gradient_hash(second.identity)


def _check(trained: Sequence[Recipe], budget: int) -> None:
    if not trained:
        raise AblateError("None of these recipes trains, so there is nothing to compare. Add one, such as grpo.")
    if budget < (least := LEAST_RUNS * len(trained)):
        raise AblateError(
            f"A budget of {budget} runs is too small to tune and test {counted(len(trained), 'recipe')}. "
            f"Give --budget {least} or more."
        )
    if still := [recipe.name for recipe in trained if not recipe.config.train.learning_rate]:
        raise AblateError(f"Tuning starts from train.learning_rate, which is 0 for {still[0]}. Give a rate above 0.")
