"""Refuse settings that make no sense, before any work."""

import math
from collections.abc import Callable
from dataclasses import asdict

from ablate.config.escapes import check_prompt_texts
from ablate.config.keys import NAME, NAME_RULE, flatten
from ablate.config.schema import GYM, Config
from ablate.objectives import parts
from ablate.system.errors import AblateError

CHOICES: dict[str, tuple[str | int, ...]] = {
    **{f"objective.{part}": choices for part, choices in parts.CHOICES.items()},
    "objective.std_correction": (0, 1),
    **dict.fromkeys(["data.bad_rows", "eval.bad_rows"], ("refuse", "skip")),
    "device": ("auto", "cpu", "cuda"),
    "engine.name": ("auto", "native", "vllm"),
    "eval.overlap": ("refuse", "drop", "allow"),
    "model.dtype": ("auto", "float32", "bfloat16", "float16"),
    "model.finetune": ("lora", "full"),
    "prompt.format": ("boxed", "tags"),
    "reward.control": ("none", "random", "format", "flipped", "majority"),
    "train.schedule": ("constant", "linear"),
    "train.sharding": ("none", "fsdp"),
    "wandb.mode": ("auto", "online", "offline", "disabled"),
}
POSITIVE = (
    "cells_per_gpu",
    "data.size",
    "engine.batch_tokens",
    "engine.max_logprob_gap",
    "eval.block_size",
    "eval.every",
    "eval.limit",
    "eval.max_new_tokens",
    "eval.samples",
    "model.lora.alpha",
    "model.lora.rank",
    "objective.max_rounds",
    "objective.probability_margin",
    "objective.tau_negative",
    "objective.tau_positive",
    "processes",
    "threads",
    "train.adam_epsilon",
    "train.checkpoint_every",
    "train.checkpoint_minutes",
    "train.group_size",
    "train.keep_adapter_every",
    "train.max_grad_norm",
    "train.max_new_tokens",
    "train.max_tokens",
    "train.micro_batch_tokens",
    "train.minibatches",
    "train.prompts_per_step",
    "train.steps",
    "train.temperature",
    "train.updates_per_rollout",
)
NOT_NEGATIVE = (
    "data.validation",
    "eval.choice_shots",
    "eval.shots",
    "eval.temperature",
    "objective.clip_high",
    "objective.clip_low",
    "objective.kl_coef",
    "objective.std_epsilon",
    "reward.correct",
    "reward.format",
    "train.learning_rate",
    "train.logged_samples",
    "train.rollout_lag",
    "train.warmup_steps",
    "train.weight_decay",
    "wandb.wait",
)
SHARES = ("eval.top_p", "objective.clip_cov_share", "objective.top_entropy_share")
TEMPLATE_ARGUMENTS = {
    *("conversation", "messages", "tokenize", "chat_template", "add_generation_prompt", "continue_final_message")
}
# These become folder names.
NAMES = ("model.name", "objective.name", "label", "sweep_name")


def check(config: Config) -> None:
    """Raise for the first setting that is out of range, or that contradicts another."""
    values, benchmarks = flatten(asdict(config)), [*config.eval.benchmarks, *(config.eval.every_benchmarks or ())]

    def require(keys: tuple[str, ...], holds: Callable[..., object], fix: str) -> None:
        for key in keys:
            if values[key] is not None and not holds(values[key]):
                raise AblateError(f"{key}={values[key]} is not allowed. {fix}.")

    for key, choices in CHOICES.items():
        require((key,), choices.__contains__, f"Choose from: {', '.join(map(str, choices))}")
    require(POSITIVE, lambda value: 0 < value < math.inf, "Give a number above 0")
    require(NOT_NEGATIVE, lambda value: 0 <= value < math.inf, "Give a number that is 0 or more")
    require(("engine.memory_share",), lambda share: 0 < share < 1, "Give a share between 0 and 1")
    require(("objective.overlong_share",), lambda share: 0 <= share <= 1, "Give a share from 0 to 1")
    require(("objective.ratio_cap",), lambda cap: 1 <= cap < math.inf, "Give 1 or more, such as 5")
    require(("objective.needs",), set(parts.NEEDS).issuperset, f"List any of: {', '.join(parts.NEEDS)}")
    require(("objective.importance_cap",), lambda cap: 1 <= cap < math.inf, "Give 1 or more, such as 2, or null")
    require(("objective.dual_clip",), lambda bound: 1 < bound < math.inf, "Give more than 1, such as 3, or null")
    require(("objective.entropy_coef",), math.isfinite, "Give a finite number")
    require(SHARES, lambda share: 0 < share <= 1, "Give a share above 0, and 1 at most")
    require(("train.adam_beta1", "train.adam_beta2"), lambda beta: 0 <= beta < 1, "Give 0 or more, and less than 1")
    require(
        ("objective.clip_cov_low",), config.objective.clip_cov_high.__gt__, "Give less than objective.clip_cov_high"
    )
    require(NAMES, NAME.fullmatch, NAME_RULE)
    require(("prompt.template",), lambda text: "{question}" in text, "Put {question} where the question goes")
    require(("prompt.example",), lambda turns: len(turns) == 2, "Give a question and its reply, or null")
    check_prompt_texts(config.prompt)
    if reserved := sorted(TEMPLATE_ARGUMENTS.intersection(config.prompt.chat_template_kwargs)):
        raise AblateError(f"prompt.chat_template_kwargs.{reserved[0]} is set by ablate itself. Remove it.")
    require(("eval.stop", "train.stop"), all, "An empty string would stop every answer at once. Remove it")
    require(("model.lora.targets",), len, "Name at least one module, or give null for all linear layers")
    require(("reward.weights",), lambda weights: all(map(math.isfinite, weights)), "Give finite numbers")
    require(
        ("reward.weights",),
        lambda weights: len(weights) == len(config.reward.functions),
        f"Give one weight for each of the {len(config.reward.functions)} reward.functions",
    )
    if config.cells_per_gpu > 1:
        fix = "vLLM fails as it falls asleep if another cell takes memory meanwhile. Drop it, or cells_per_gpu"
        require(("engine.sleep",), lambda sleeps: not sleeps, fix)
    if config.eval.samples > 1:
        require(("eval.temperature",), bool, "Greedy answers are all alike. Raise it, or set eval.samples=1")
    if config.eval.every is None:
        require(("eval.every_benchmarks",), lambda _: False, "Set eval.every too")
    if config.data.name == GYM:
        require(("data.seed",), lambda seed: not seed, f"{GYM} always generates the same problems. Drop it")
    if config.data.name != "file":
        require(("data.path",), lambda _: False, f"It would be ignored with data={config.data.name}. Add data=file")
    for section, is_gym in (("data", config.data.name == GYM), ("eval", GYM in benchmarks)):
        if (getattr(config, section).task or getattr(config, section).options) and not is_gym:
            raise AblateError(f"{section}.task and {section}.options would be ignored. Add {section}={GYM}.")
    if config.objective.source == "rollouts":
        _check_groups(config)
        _check_controls(config)
    _check_functions(config.objective)


def _check_functions(objective: parts.ObjectiveConfig) -> None:
    if objective.loss_function and objective.surrogate_function:
        raise AblateError("objective.loss_function replaces the surrogate too. Set objective.surrogate_function=null.")
    if objective.advantage_function and objective.kl_coef and objective.kl_in != "loss":
        raise AblateError(
            f"objective.advantage_function replaces the part that objective.kl_in={objective.kl_in} changes. Set "
            "objective.kl_in=loss, or objective.kl_coef=0 and objective.needs=[reference] to read rollout.log_ratios."
        )


def _check_groups(config: Config) -> None:
    objective, train = config.objective, config.train
    chosen = [parts.active_parts(objective).get(part) for part in ("selection", "weight", "baseline", "scale")]
    comparing = {"mixed", "varied", "normalised_parts", "group_mean", "others_mean", "group_std", "mean_reward"}
    if comparing & set(chosen) and train.group_size == 1:
        raise AblateError(
            f"{objective.name} compares the completions of a group, so with train.group_size=1 every advantage is 0 "
            "and nothing is learnt. Set train.group_size to 2 or more, or use objective=reinforce."
        )
    if train.max_tokens and not train.steps and train.schedule == "linear":
        raise AblateError(
            "train.schedule=linear needs the number of steps, which train.max_tokens leaves open. "
            "Set train.steps too, or train.schedule=constant."
        )
    if train.minibatches > train.prompts_per_step:
        raise AblateError(
            f"train.minibatches={train.minibatches} cannot be filled from train.prompts_per_step="
            f"{train.prompts_per_step}: a minibatch holds whole groups. Lower the first or raise the second."
        )


def _check_controls(config: Config) -> None:
    """Refuse a placebo or a budget of tokens that could not take effect."""
    objective, train, reward = config.objective, config.train, config.reward
    active = parts.active_parts(objective)
    has_own_parts = any(active.get(key) for key in parts.FUNCTIONS)
    if reward.control != "none" and not (reward.correct or has_own_parts or parts.reads_correctness(active)):
        raise AblateError(
            f"reward.control={reward.control} replaces correctness, which {objective.name} never reads with "
            "reward.correct=0, so this would be no placebo. Let reward.verifier decide what is correct with "
            "reward.correct=1, or drop reward.control."
        )
    if train.max_tokens and train.steps:
        completions = train.steps * active.get("max_rounds", 1) * train.prompts_per_step * train.group_size
        if completions * train.max_new_tokens < train.max_tokens:
            raise AblateError(
                f"train.steps={train.steps} cannot generate train.max_tokens={train.max_tokens}. Set train.steps=null."
            )
