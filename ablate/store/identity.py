"""What defines an experiment. Two cells with the same identity are the same cell.

Where files lie, labels, logging, memory settings, the engine and the device are provenance only. So is the grader's
version: a correction to the grader must not orphan days of training.

A setting that has no effect on the objective is left out, so that a sweep over it does not train the same thing twice.
A key that a later release adds must stay out while it has the value that gives the old behaviour.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace
from operator import attrgetter
from typing import Any

from ablate.config.keys import flatten
from ablate.config.schema import GYM, Config, PromptConfig
from ablate.models.frozen_parts import frozen_parts_if_known
from ablate.models.source import ModelSource
from ablate.objectives.parts import OPTIONAL, ObjectiveConfig, active_parts
from ablate.plugins.code import UserCode
from ablate.plugins.rewards import UserFunction
from ablate.rollouts.rewards import GYM_REWARD_VERSION, REWARD_VERSION
from ablate.system.files import json_sha256
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import hints_used
from ablate.tasks.rendered import is_rendered
from ablate.tasks.stops import StopSetting

TEMPLATE_KWARGS = "prompt.chat_template_kwargs."
_OPTIMISER = ("steps", "prompts_per_step", "learning_rate", "schedule", "warmup_steps", "weight_decay", "max_grad_norm")
_ROLLOUT = ("group_size", "temperature", "max_new_tokens", "updates_per_rollout", "minibatches")
# These stay out while they have the value that gives the behaviour of the releases without them.
TRAINING_DEFAULTS = {
    "model.finetune": "lora",
    "train.adam_beta1": 0.9,
    "train.adam_beta2": 0.999,
    "train.adam_epsilon": 1e-8,
}
ROLLOUT_DEFAULTS = {"reward.control": "none", "train.rollout_lag": 0, "train.max_tokens": None}


def identity(
    config: Config,
    model: ModelSource,
    data: Mapping[str, Any],
    functions: Sequence[tuple[UserFunction, float]],
    objective_functions: Mapping[str, UserCode],
    verifier: UserFunction | None = None,
    stop: StopSetting = None,
) -> dict[str, Any]:
    """Return the settings that define a cell, by their dotted keys. `data` is from `data_identity`."""
    objective, lora = config.objective, config.model.lora
    facts = {
        "seed": config.seed,
        "model.path": None if model.kind == "folder" else model.path,  # a folder's revision is its content
        "model.revision": model.revision,
        "model.dtype": config.model.dtype,
        **_section("prompt", config.prompt, ["system", "template", "format"]),
        **({"prompt.example": config.prompt.example} if config.prompt.example else {}),
        **({} if config.prompt.chat_template else {"prompt.chat_template": False}),
        **flatten(config.prompt.chat_template_kwargs if config.prompt.chat_template else {}, TEMPLATE_KWARGS),
        **_objective(objective, objective_functions),
    }
    if objective.source == "none":
        return facts
    if config.model.finetune == "lora":
        facts |= _section("model.lora", lora) | {"model.lora.targets": lora.targets and sorted(lora.targets)}
    facts |= _section("train", config.train, _OPTIMISER) | _changed(config, TRAINING_DEFAULTS)
    facts |= data
    if frozen := frozen_parts_if_known(model, config.model.finetune):
        facts["model.frozen"] = frozen
    if objective.source == "rollouts":
        facts |= _section("train", config.train, _ROLLOUT) | _section("reward", config.reward, ["format", "correct"])
        facts |= {"reward.version": REWARD_VERSION} | _changed(config, ROLLOUT_DEFAULTS)
        if stop:
            facts["train.stop"] = stop
        if config.data.name == GYM and not verifier:
            facts["reward.gym_version"] = GYM_REWARD_VERSION
        if functions:
            facts["reward.functions"] = [function.fingerprint for function, _ in functions]
            facts["reward.weights"] = [weight for _, weight in functions]
        if verifier:
            facts["reward.verifier"] = verifier.fingerprint
        if functions or verifier:
            facts["reward.conversational"] = config.reward.conversational
    elif objective.aggregation == "constant" or objective_functions:
        facts |= _section("train", config.train, ["max_new_tokens"])  # it is the divisor
    return facts


def _objective(objective: ObjectiveConfig, objective_functions: Mapping[str, UserCode]) -> dict[str, Any]:
    usual, parts = vars(ObjectiveConfig()), active_parts(replace(objective, needs=sorted(set(objective.needs))))
    parts |= {key: code.fingerprint for key, code in objective_functions.items()}
    return flatten(
        {key: value for key, value in parts.items() if key not in OPTIONAL or value != usual[key]}, "objective."
    )


def data_identity(problems: Sequence[Problem], prompt: PromptConfig, with_columns: bool) -> dict[str, Any]:
    """Return the training problems' part of the identity. Other columns count if a user's reward can see them."""
    hints = {f"prompt.hints.{name}": hint for name, hint in hints_used(problems, prompt).items()}
    return {"data.content": json_sha256([_content(problem, with_columns) for problem in problems]), **hints}


def _content(problem: Problem, with_columns: bool) -> list[Any]:
    content: list[Any] = [problem.question, problem.gold, problem.reasoning, *problem.other_golds]
    if problem.kind != "math" or len(problem.chat) > 1:
        content += [problem.kind, [astuple(message) for message in problem.chat[:-1]]]
    if is_rendered(problem.question):  # it is sent as it is. Earlier releases put it into a second template
        content.append("rendered")
    return [*content, dict(problem.columns)] if with_columns else content


def _changed(config: Config, defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, usual in defaults.items() if (value := attrgetter(key)(config)) != usual}


def _section(name: str, settings: Any, keys: Sequence[str] | None = None) -> dict[str, Any]:
    return {f"{name}.{key}": value for key, value in asdict(settings).items() if keys is None or key in keys}
