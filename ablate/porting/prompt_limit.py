"""verl's limit on a prompt's length, which changes nothing if no prompt is over it."""

from collections.abc import Collection
from pathlib import Path

from omegaconf import MISSING

from ablate.models.source import resolve
from ablate.porting.original import Original, Settings
from ablate.porting.recipe_check import check_recipe
from ablate.system.errors import AblateError
from ablate.tasks import catalog
from ablate.tasks.prompts import prompt_for

_ACT_ON_LONG_PROMPTS = ("data.filter_overlong_prompts", "data.truncation")


def settle_prompt_limit(verl: Original, recipe: Settings, drop: Collection[str]) -> None:
    """Lift the refusals of what verl does to long prompts if the training file has none, and else say why they stay."""
    refused = [name for name in _ACT_ON_LONG_PROMPTS if name in verl.refusals and name not in drop]
    if not refused:
        return
    limit = verl["data.max_prompt_length"]
    try:
        lengths = _prompt_lengths(recipe)
    except AblateError as error:
        obstacle = f"That is harmless if none is over {limit} tokens, but they cannot be counted. {error}".rstrip(".")
    else:
        too_long = sum(length > limit for length in lengths)
        if not too_long:
            verl.refusals = {name: reason for name, reason in verl.refusals.items() if name not in refused}
            verl.notes.append(f"No training prompt is over data.max_prompt_length={limit}, so verl keeps them all.")
            return
        obstacle = f"Remove from the file the {too_long} of {len(lengths)} prompts that are over {limit} tokens"
    for name in refused:
        verl.refusals[name] += f". {obstacle}"


def _prompt_lengths(recipe: Settings) -> list[int]:
    if recipe.get("model") == MISSING or not Path(recipe.get("data.path", "")).expanduser().is_file():
        raise AblateError("Give the model, and a training file that is on this machine.")
    from ablate.models.loading import tokenizer_for  # it imports torch

    config = check_recipe(recipe)
    tokenizer = tokenizer_for(resolve(config.model.path, config.model.revision), config.prompt)
    problems = catalog.file_problems(config.data, "data", needs_gold=False)
    return [len(tokenizer.encode_prompt(prompt_for(problem, config.prompt))) for problem in problems]
