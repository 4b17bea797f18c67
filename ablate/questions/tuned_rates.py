"""The learning rates that an earlier `compare` found for the recipes of a `why`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ablate.questions.recipes import Recipe
from ablate.questions.runner import Runner
from ablate.questions.stages import at_rate
from ablate.store.folder import CellFolder
from ablate.store.questions import read_answers
from ablate.system.errors import AblateError

Pick = Mapping[str, Any]  # a recipe's entry in an answer of `compare`


def at_tuned_rates(recipes: Sequence[Recipe], runner: Runner) -> tuple[list[Recipe], bool]:
    """Return the recipes at their tuned rates and True or, unless all have one, as they are and False.

    The latest answer that tuned them all is preferred. A question that resumes sees only those that it began with.
    """
    output_dir = Path(recipes[0].config.output_dir).expanduser()
    answers = runner.pin("tuned rates", [_sound_picks(answer) for answer in read_answers(output_dir).values()])
    for picks in [*answers, [pick for answer in answers for pick in answer]]:
        found = [_tuned(recipe, picks, output_dir, runner) for recipe in recipes]
        tuned = [recipe for recipe in found if recipe]
        if len(tuned) == len(recipes):
            return tuned, True
    return list(recipes), False


def _sound_picks(answer: Mapping[str, Any]) -> list[Pick]:
    """Return the picks whose tuning came to its end without a fault."""
    faulty = {fault["recipe"] for pair in answer.get("comparisons", []) for fault in pair.get("faults", [])}
    return [
        {"learning_rate": pick["learning_rate"], "given_rate": pick.get("given_rate"), "cell": pick["cells"][0]}
        for pick in answer.get("recipes", [])
        if pick["learning_rate"] and pick["cells"] and pick.get("tuned", True) and pick["recipe"] not in faulty
    ]


def _tuned(recipe: Recipe, picks: Sequence[Pick], output_dir: Path, runner: Runner) -> Recipe | None:
    """Return the recipe at the first pick whose cell has the same model, data, code and settings, whatever its name.

    A rate that the user gave holds, unless `compare` was given the same one to start from.
    """
    for pick in picks:
        if not recipe.rate or recipe.given_rate not in (None, pick["given_rate"]):
            continue
        try:
            identity = CellFolder(output_dir / pick["cell"]).provenance().get("identity", {})
        except (AblateError, OSError):  # the cell was removed or damaged
            continue
        job = at_rate(recipe.job, pick["learning_rate"])
        if runner.plan(job).is_twin_of(identity):
            return replace(recipe, job=job)
    return None
