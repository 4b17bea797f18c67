"""Refuse settings that make no sense, before any work."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ablate.config.annealing import at_the_end_of_annealing
from ablate.config.environment import ENV
from ablate.config.escapes import check_prompt_texts
from ablate.config.keys import SETTINGS, values_of
from ablate.config.samplers import own_sampler, retires_problems
from ablate.config.schema import GYM, Config
from ablate.config.stages import in_stage, stages_of
from ablate.objectives import parts
from ablate.system.errors import AblateError

TEMPLATE_ARGUMENTS = {
    *("conversation", "messages", "tokenize", "chat_template", "add_generation_prompt", "continue_final_message")
}


def check(config: Config) -> None:
    """Raise for the first setting that is out of range, or that contradicts another, in any stage."""
    stages = stages_of(config)
    for number, stage in enumerate(stages, 1):
        with in_stage(number if config.then else None):
            _check_stage(stage)
            if stage.anneal:
                _check_stage(at_the_end_of_annealing(stage))
    _check_sequence(stages)
    _check_budget(stages)


def _check_sequence(stages: Sequence[Config]) -> None:
    """Refuse stages that cannot follow one another."""
    first, sources = stages[0], {stage.objective.source for stage in stages}
    if first.restart:
        raise _refusal("restart", first.restart, "Nothing has started yet. Put it in a stage under `then:`")
    if len(sources) > 1 and "none" in sources:
        raise AblateError("An objective that does not train, such as base, cannot be a stage. Leave that stage out.")
    if any(stage.train.warmup_share for stage in stages) and (stages[1:] or first.train.max_tokens):
        raise AblateError(
            "train.warmup_share needs one length of the run, which stages and train.max_tokens leave open. "
            "Give train.warmup_steps in its place."
        )
    if first.train.max_tokens and len(sources) > 1:
        raise AblateError(
            "train.max_tokens counts a whole run's rollouts, and SFT has none. Give each stage its steps."
        )
    if first.train.max_tokens and not all(stage.train.steps or stage.train.epochs for stage in stages[:-1]):
        raise AblateError("train.max_tokens ends the whole run. Give train.steps to every stage before the last.")


def _check_stage(config: Config) -> None:
    _check_ranges(config)
    check_prompt_texts(config.prompt)
    if reserved := sorted(TEMPLATE_ARGUMENTS.intersection(config.prompt.chat_template_kwargs)):
        raise AblateError(f"prompt.chat_template_kwargs.{reserved[0]} is set by ablate itself. Remove it.")
    _check_pairs(config)
    _check_sources(config)
    _check_environment(config)
    if config.objective.source == "rollouts":
        _check_groups(config)
        _check_controls(config)
        _check_teacher(config)
        _check_sampler(config)
    _check_functions(config.objective)


def _refusal(key: str, value: Any, fix: str) -> AblateError:
    return AblateError(f"{key}={value} is not allowed. {fix}.")


def _check_ranges(config: Config) -> None:
    """Refuse a value that its field does not allow."""
    for key, value in values_of(config).items():
        setting = SETTINGS[key]
        if value is None:
            continue
        if setting.choices and value not in setting.choices:
            raise _refusal(key, value, f"Choose from: {', '.join(map(str, setting.choices))}")
        if setting.allowed and not setting.allowed.holds(value):
            raise _refusal(key, value, setting.allowed.fix)


def _check_pairs(config: Config) -> None:
    """Refuse a value that does not fit that of another key."""
    objective, reward = config.objective, config.reward
    if not objective.clip_cov_low < objective.clip_cov_high:
        raise _refusal("objective.clip_cov_low", objective.clip_cov_low, "Give less than objective.clip_cov_high")
    if reward.weights is not None and len(reward.weights) != len(reward.functions):
        fix = f"Give one weight for each of the {len(reward.functions)} reward.functions"
        raise _refusal("reward.weights", reward.weights, fix)
    if config.train.epochs and config.train.steps:
        fix = f"train.steps={config.train.steps} sets the length of the run too. Set one of the two to null"
        raise _refusal("train.epochs", config.train.epochs, fix)
    if config.train.optimizer == "muon" and config.train.sharding != "none":
        fix = "Muon needs whole matrices, and train.sharding splits them. Set train.sharding=none, or choose another"
        raise _refusal("train.optimizer", config.train.optimizer, fix)
    if config.engine.sleep and config.cells_per_gpu > 1:
        fix = "vLLM fails as it falls asleep if another cell takes memory meanwhile. Drop it, or cells_per_gpu"
        raise _refusal("engine.sleep", config.engine.sleep, fix)
    if config.eval.temperature == 0 and config.eval.samples > 1:
        fix = "Greedy answers are all alike. Raise it, or set eval.samples=1"
        raise _refusal("eval.temperature", config.eval.temperature, fix)
    if config.eval.every_benchmarks is not None and config.eval.every is None:
        raise _refusal("eval.every_benchmarks", config.eval.every_benchmarks, "Set eval.every too")


def _check_sources(config: Config) -> None:
    """Refuse a key that belongs to another source of problems than the chosen one."""
    data, benchmarks = config.data, [*config.eval.benchmarks, *(config.eval.every_benchmarks or ())]
    if data.seed and data.name == GYM:
        raise _refusal("data.seed", data.seed, f"{GYM} always generates the same problems. Drop it")
    if data.path is not None and data.name != "file":
        raise _refusal("data.path", data.path, f"It would be ignored with data={data.name}. Add data=file")
    for section, is_gym in (("data", data.name == GYM), ("eval", GYM in benchmarks)):
        if (getattr(config, section).task or getattr(config, section).options) and not is_gym:
            raise AblateError(f"{section}.task and {section}.options would be ignored. Add {section}={GYM}.")


def _check_environment(config: Config) -> None:
    """Refuse a key for episodes with several turns that would have no effect."""
    env, data = config.env, config.data
    if data.name == ENV and not env.factory:
        raise AblateError(f"data={ENV} needs an environment that makes problems. Set env.factory, or choose an env.")
    if data.turns == "all" and (data.name != "file" or config.objective.source == "rollouts"):
        raise _refusal("data.turns", data.turns, "It is for SFT on the chats of data=file")
    if env.options and not env.factory:
        raise AblateError("env.options would be ignored. Set env.factory.")
    for key in ("env.expert", "env.max_turns", "env.max_turn_tokens", "eval.max_turns", "eval.return_range"):
        if not env.is_set and attrgetter(key)(config):
            raise AblateError(f"{key} would be ignored. Choose an env, or set env.factory or env.tools.")


def _check_teacher(config: Config) -> None:
    active, name = parts.active_parts(config.objective), config.objective.name
    if active.get("teacher_source") == "model" and not config.teacher.path:
        raise AblateError(f"{name} needs a teacher. Set teacher.path to a model with the policy's vocabulary.")
    if active.get("teacher_source") == "self" and config.env.is_set:
        raise AblateError(
            f"{name} shows the teacher a solution of one turn, which an environment's episodes do not have. "
            "Use objective=distill with a teacher.path."
        )


def _check_sampler(config: Config) -> None:
    sampler, retire_at = config.data.sampler, config.objective.retire_at
    if retire_at and own_sampler(config):
        fix = "Your own sampler chooses every problem, so none can be retired. Set objective.retire_at=null"
        raise _refusal("objective.retire_at", retire_at, fix)
    if sampler == "skip_solved" and not (config.reward.correct or retire_at):
        fix = (
            "It goes by what is correct, which reward.correct=0 leaves out. To use that anyway, set objective.retire_at"
        )
        raise _refusal("data.sampler", sampler, fix)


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
    if train.max_tokens and not (train.steps or train.epochs) and train.schedule != "constant":
        raise AblateError(
            f"train.schedule={train.schedule} needs the number of steps, which train.max_tokens leaves open. "
            "Set train.steps too, or train.schedule=constant."
        )
    if train.minibatches > train.prompts_per_step and train.minibatch_by == "group":
        raise AblateError(
            f"train.minibatches={train.minibatches} cannot be filled from train.prompts_per_step="
            f"{train.prompts_per_step}: a minibatch holds whole groups. Lower the first or raise the second."
        )
    if train.minibatches > train.prompts_per_step * train.group_size:
        raise _refusal("train.minibatches", train.minibatches, "Give at most the number of completions in a step")


def _check_controls(config: Config) -> None:
    """Refuse a placebo that could not take effect."""
    objective, reward = config.objective, config.reward
    active = parts.active_parts(objective)
    has_own_parts = own_sampler(config) or any(active.get(key) for key in parts.FUNCTIONS)
    if reward.control == "none" or has_own_parts or parts.reads_correctness(active):
        return
    if objective.weight == "zero" and objective.selection == "all" and not retires_problems(config):
        fix = f"{objective.name} learns from no reward with objective.weight=zero, so this would be no placebo. Drop it"
        raise _refusal("reward.control", reward.control, fix)
    if not reward.correct:
        raise AblateError(
            f"reward.control={reward.control} replaces correctness, which {objective.name} never reads with "
            "reward.correct=0, so this would be no placebo. Let reward.verifier decide what is correct with "
            "reward.correct=1, or drop reward.control."
        )


def _check_budget(stages: Sequence[Config]) -> None:
    """Refuse a budget of tokens that the steps could not spend."""
    budget, most = stages[0].train.max_tokens, 0
    if not budget or not all(stage.train.steps and stage.objective.source == "rollouts" for stage in stages):
        return
    for stage in stages:
        train, rounds = stage.train, parts.active_parts(stage.objective).get("max_rounds", 1)
        most += (train.steps or 0) * rounds * train.prompts_per_step * train.group_size * train.max_new_tokens
    if most < budget:
        steps = sum(stage.train.steps or 0 for stage in stages)
        raise AblateError(f"train.steps={steps} cannot generate train.max_tokens={budget}. Set train.steps=null.")
