"""`why` on real cells: its checks, its plan and its runs."""

from collections.abc import Callable, Sequence
from functools import partial

from ablate.analysis.reading.outcomes import Outcome
from ablate.analysis.words import counted
from ablate.questions.attribution import acting
from ablate.questions.mirrored import Design, Trial, design
from ablate.questions.mixtures import Mixtures
from ablate.questions.question import Answer, sizes_of_runs, tested_on
from ablate.questions.recipes import Recipe
from ablate.questions.runner import Runner
from ablate.questions.tuned_rates import at_tuned_rates
from ablate.questions.why_answer import Findings, answer, how_to_get_interactions, rates_clause
from ablate.system.errors import AblateError
from ablate.system.progress import say


def plan(recipes: Sequence[Recipe], runner: Runner, budget: int | None) -> Callable[[], Answer]:
    """Check the question, print its plan, and return the function that carries it out."""
    if untrained := [recipe.name for recipe in recipes if not recipe.trains]:
        raise AblateError(f"{untrained[0]} does not train, so it has no settings to mix. Use `ablate compare` for it.")
    (first, second), is_tuned = at_tuned_rates(recipes, runner)
    plans = {recipe.name: runner.plan(recipe.job) for recipe in (first, second)}
    where, mixtures = tested_on(plans), Mixtures(first, second, runner)
    rates = rates_clause(mixtures, is_tuned)
    settings = acting(list(mixtures.keys), mixtures.cell_of)
    if not settings:
        raise AblateError(
            f"{first.name} and {second.name} have the same gradient under these settings, {rates}, so there is no gap "
            "to explain. A ratio or a clip acts only with train.updates_per_rollout above 1, or with a lag."
        )
    chosen = design(settings, budget, first.seeds)
    distinct = {mixtures.cell_of(mixture): mixtures.job(mixture, first.seeds[0]) for mixture, _ in chosen.trials}
    for job in distinct.values():  # a mixture's last stage may have data that neither recipe ends on
        tested_on({first.name: plans[first.name], f"its mixture with {second.name}": runner.plan(job)})
    runner.check(list(distinct.values()))

    among = counted(len(settings), "setting")
    say(f"Plan: split the gap from {first.name} to {second.name} on {where} among {among}, {rates}.")
    for setting in mixtures.keys:
        say(f"  {setting}: {mixtures.change(setting)}{'' if setting in settings else '. It cannot act here'}")
    say(_method(chosen, first.seeds))
    say(f"Cost: at most {chosen.runs} training runs, less those that exist. {sizes_of_runs(plans)}")
    runner.say_time([first.job, second.job], chosen.runs, chosen.runs)
    return partial(_carry_out, runner, mixtures, chosen, where, is_tuned)


def _method(chosen: Design, seeds: Sequence[int]) -> str:
    repeats = len(chosen.seeds[frozenset()])
    recipes = f"Each recipe is trained with {counted(repeats, 'seed')}"
    if len(chosen.settings) == 1:
        return f"{recipes}."
    mixed = counted(chosen.runs - 2 * repeats, "run")
    if chosen.is_sampled:
        return (
            f"{recipes}, and a sample of their mixtures gets {mixed}. {how_to_get_interactions(chosen, seeds)}".strip()
        )
    return f"{recipes}, and all their mixtures share {mixed}."


def _carry_out(runner: Runner, mixtures: Mixtures, chosen: Design, where: str, is_tuned: bool) -> Answer:
    """Train the two recipes, and then their mixtures, unless a fault of the set-up would make those worthless."""

    def train(what: str, trials: Sequence[Trial]) -> dict[Trial, Outcome]:
        say(f"\nTraining {what}: {counted(len(trials), 'run')}.")
        results = runner.run([mixtures.job(*trial) for trial in trials])
        return {trial: result.outcome for trial, result in zip(trials, results, strict=True)}

    outcomes = train("the two recipes", [trial for trial in chosen.trials if not chosen.is_mixed(trial[0])])
    mixed = [trial for trial in chosen.trials if trial not in outcomes]
    if mixed and not any(outcome.faults for outcome in outcomes.values()):
        outcomes |= train("their mixtures", mixed)
    return answer(Findings(mixtures=mixtures, design=chosen, outcomes=outcomes, where=where, is_tuned=is_tuned))
