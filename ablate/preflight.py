"""Checks that need a model's config and tokenizer, or this machine. They cover all cells before any starts."""

from collections.abc import Sequence

from ablate.errors import AblateError
from ablate.models.codec import Codec
from ablate.models.device import choose_device
from ablate.models.loading import linear_layers, load_codec
from ablate.plan import Plan
from ablate.store.wandb_mirror import choose_mode
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import prompt_for
from ablate.training.sources import Solutions

_SHORTEN = "Shorten prompt.system or prompt.template, or use a model with a longer context."


def check(plans: Sequence[Plan]) -> None:
    checked = set()
    for plan in plans:
        config = plan.config
        if plan.needs_training() and plan.folder.result():
            raise AblateError(
                f"{plan.folder.adapter} is missing, and the cell's results belong to it. "
                "Restore it, or move the cell's folder away to train again."
            )
        choose_device(config.device)
        choose_mode(config.wandb.mode)
        codec = load_codec(plan.model)
        # Most cells of a sweep share their prompts, and tokenising them is slow.
        training = (config.data, config.prompt, config.objective.source, config.train.max_new_tokens, config.model.lora)
        if plan.needs_training() and (key := repr((plan.model, training))) not in checked:
            checked.add(key)
            _check_training(plan, codec)
        for evaluation in plan.missing_evaluations():
            if (key := repr((plan.model, evaluation.key))) not in checked:
                checked.add(key)
                _check_prompts(plan, codec, evaluation.problems, evaluation.max_new_tokens, "eval.max_new_tokens")


def _check_training(plan: Plan, codec: Codec) -> None:
    config = plan.config
    if config.model.lora.targets:
        _check_targets(plan, config.model.lora.targets)
    if config.objective.source == "rollouts":
        _check_prompts(plan, codec, plan.problems, config.train.max_new_tokens, "train.max_new_tokens")
        return
    for problem in plan.problems:
        sample = Solutions(codec, config.prompt).sample(problem)
        length = len(sample.prompt) + len(sample.completion)
        if codec.max_positions and length > codec.max_positions:
            raise AblateError(
                f"Problem {problem.id} is too long for {config.model.name}: with its solution it has {length} tokens, "
                f"and the model holds {codec.max_positions}. {_SHORTEN}"
            )


def _check_prompts(plan: Plan, codec: Codec, problems: Sequence[Problem], new_tokens: int, key: str) -> None:
    lengths = {problem.id: len(codec.encode_prompt(prompt_for(problem, plan.config.prompt))) for problem in problems}
    longest = max(lengths, key=lengths.__getitem__)
    if codec.max_positions and new_tokens > (room := codec.max_positions - lengths[longest]):
        raise AblateError(
            f"The prompt of problem {longest} is too long for {plan.config.model.name}: its {lengths[longest]} tokens "
            f"and {key}={new_tokens} exceed the {codec.max_positions} that the model holds. "
            + (f"Set {key} to {room} or less." if room > 0 else _SHORTEN)
        )


def _check_targets(plan: Plan, targets: Sequence[str]) -> None:
    """PEFT passes over a misspelt target in silence, as long as another one matches."""
    layers = linear_layers(plan.model)
    for target in targets:
        if not any(f".{layer}".endswith(f".{target}") for layer in layers):
            names = ", ".join(dict.fromkeys(layer.rpartition(".")[2] for layer in layers))
            raise AblateError(f"model.lora.targets names {target}, which cannot be adapted here. Choose from: {names}.")
