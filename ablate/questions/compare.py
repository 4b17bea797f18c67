"""`compare` on real cells: the cell of each run that the procedure asks for, the plan, and the progress."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from ablate.analysis.reading.gradients import gradient_hash
from ablate.analysis.words import counted, listed
from ablate.cell.plan import Plan
from ablate.config.schema import Config
from ablate.config.stages import stages_of
from ablate.questions.compare_answer import Findings, answer
from ablate.questions.comparing import LEAST_RUNS, Comparing
from ablate.questions.question import Answer, name_of, sizes_of_runs, tested_on
from ablate.questions.recipes import Recipe
from ablate.questions.runner import Runner, distinct_evaluations
from ablate.questions.stages import at_rate, earlier_and_main, shortened, untuned_rates, untuned_text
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
        self.untuned_rates = {recipe.name: untuned_rates(runner.plan(recipe.job)) for recipe in recipes}
        self.picks: Mapping[str, int] = {}
        self.paths: dict[Run, str] = {}  # of the cells so far, within the output folder

    def rate(self, name: str, rung: int) -> float:
        centre = self._recipes[name].rate
        return float(f"{centre * RATE_FACTOR**rung:.3g}") if rung else centre

    def jobs(self, run: Run) -> list[Job]:
        """Return the jobs whose mean is the run's score. All are of one cell."""
        recipe = self._recipes[run.recipe]
        config = recipe.config
        job, values = at_rate(recipe.job, self.rate(run.recipe, run.rung)), dict[str, Any](seed=run.seed)
        if run.rung != self.picks.get(run.recipe, 0) or run.seed == config.seed + TUNING_SEED_OFFSET:
            values["output_dir"] = str(Path(config.output_dir) / TUNING)
        if run.stage == "test":
            return [job.with_values(values)]
        if run.stage == "early":
            job = shortened(job, self._runner.plan(recipe.job), EARLY_SHARE)
        values |= _validation_settings(stages_of(job.config)[-1])
        # Validation is decoded like the test: at each of its temperatures, as often as the test has that one.
        temperatures = [evaluation.temperature for evaluation in distinct_evaluations(self._runner.plan(recipe.job))]
        jobs = {value: job.with_values(values | {"eval.temperature": value}) for value in set(temperatures)}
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
    # An early run of a recipe with stages may end on other data, and so be validated on another split.
    early_runs = [replace(run, stage="early") for run in tuning_runs if plans[run.recipe].config.then]
    early_jobs = {run.recipe: cells.jobs(run)[0] for run in early_runs}
    for name, split in [
        *splits.items(),
        *((name, runner.plan(job).evaluations[0]) for name, job in early_jobs.items()),
    ]:
        if any(split.benchmark == evaluation.benchmark for evaluation in plans[name].evaluations):
            raise AblateError(
                f"The rates are tuned on {split.benchmark}, so it cannot test them too. Choose another eval."
            )
    validations = [job for jobs in tuning_jobs.values() for job in jobs]
    runner.check([*(recipe.job for recipe in recipes), *validations, *early_jobs.values()])

    say(f"Plan: compare {listed(list(plans))} on {where}.")
    for recipe in trained:
        say(f"  {_tuning_sentences(recipe, cells, name_of(splits[recipe.name]))}")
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
        with_shared_steps=[name for name, stretches in cells.untuned_rates.items() if stretches],
    )
    cells.picks = comparing.picks
    return partial(_carry_out, comparing, cells, runner, where)


def _tuning_sentences(recipe: Recipe, cells: Cells, split: str) -> str:
    """Return which of a recipe's rates is tuned, and which is not."""
    rates = ", ".join(f"{cells.rate(recipe.name, rung):g}" for rung in FIRST_RUNGS)
    untuned = cells.untuned_rates[recipe.name]
    steps = f" from step {untuned[-1]['last_step'] + 1}" if untuned else ""
    sentences = [f"Tune the learning rate of {recipe.name}{steps} on {split}, starting with {rates}."]
    if any(stage.train.learning_rate != recipe.rate for stage in earlier_and_main(recipe.config)[1]):
        sentences.append("Its later rates keep their ratio to that one.")
    if untuned:
        sentences.append(f"Not tuned: {untuned_text(recipe.name, untuned)}.")
    return " ".join(sentences)


def _carry_out(comparing: Comparing, cells: Cells, runner: Runner, where: str) -> Answer:
    comparing.run()
    found = Findings(
        comparing=comparing,
        rate=cells.rate,
        paths=cells.paths,
        where=where,
        tokens=runner.tokens,
        given_rates=cells.given_rates,
        untuned_rates=cells.untuned_rates,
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
    if still := [recipe.name for recipe in trained if not recipe.rate]:
        raise AblateError(f"Tuning starts from train.learning_rate, which is 0 for {still[0]}. Give a rate above 0.")
