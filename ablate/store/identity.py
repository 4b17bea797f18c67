"""What defines an experiment. Two cells with the same identity are the same cell.

Where files lie, labels, logging, memory settings, the engine and the device are provenance only. So is the grader's
version: a correction to the grader must not orphan days of training.

Each field of the schema says whether its value is part of the identity, when it has an effect, and at which value it
stays out. A setting without effect is left out, so that a sweep over it does not train the same thing twice. This
module adds what counts by its content: the model, the problems and the user's code.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from ablate.config.annealing import annealings, at_the_end_of_annealing
from ablate.config.keys import SETTINGS, flatten, neutral_values, values_of
from ablate.config.samplers import sampler_in_effect
from ablate.config.schema import GYM, Config, PromptConfig
from ablate.models.frozen_parts import frozen_parts_if_known
from ablate.models.source import ModelSource
from ablate.plugins.code import UserCode
from ablate.plugins.rewards import UserFunction
from ablate.rollouts.rewards import GYM_REWARD_VERSION, REWARD_VERSION
from ablate.setting import Affects
from ablate.system.files import json_sha256
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import hints_used
from ablate.tasks.rendered import is_rendered
from ablate.tasks.stops import StopSetting


def identity(
    config: Config,
    model: ModelSource,
    data: Mapping[str, Any],
    functions: Sequence[tuple[UserFunction, float]],
    objective_functions: Mapping[str, UserCode],
    verifier: UserFunction | None = None,
    stop: StopSetting = None,
) -> dict[str, Any]:
    """Return the settings that define a cell of one stage, by their dotted keys. `data` is from `data_identity`.

    `Timeline` joins those of several stages.
    """
    facts = _defining_values(config) | _annealed_values(config)
    facts["model.path"] = None if model.kind == "folder" else model.path  # a folder's revision is its content
    facts["model.revision"] = model.revision
    facts |= {f"objective.{key}": code.fingerprint for key, code in objective_functions.items()}
    if config.objective.source == "none":
        return facts
    facts |= data
    if config.train.schedule_steps:
        facts["train.schedule_steps"] = config.train.schedule_steps
    if frozen := frozen_parts_if_known(model, config.model.finetune):
        facts["model.frozen"] = frozen
    if config.objective.source == "rollouts":
        facts["reward.version"] = REWARD_VERSION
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
    return facts


def sampler_identity(config: Config, sampler: UserCode | None, inputs: str | None) -> dict[str, Any]:
    """Return the sampler's part of the identity. `inputs` is the hash of what a user's sampler is shown."""
    if sampler:
        return {"data.sampler": sampler.fingerprint, "data.sampler_inputs": inputs}
    name = sampler_in_effect(config)
    return {} if name == SETTINGS["data.sampler"].neutral else {"data.sampler": name}


def teacher_identity(teacher: ModelSource | None) -> dict[str, Any]:
    """Return a teacher model's part of the identity. A folder's revision is its content."""
    if not teacher:
        return {}
    return {"teacher.revision": teacher.revision} | ({} if teacher.kind == "folder" else {"teacher.path": teacher.path})


def _defining_values(config: Config) -> dict[str, Any]:
    """Return the settings whose own values define the cell: those that have an effect, and are not neutral."""
    values, defining = values_of(config), {}
    for key, setting in SETTINGS.items():
        if setting.affects is Affects.CELL and setting.is_active(values):
            value = setting.hashed_as(values[key]) if setting.hashed_as else values[key]
            if value != setting.neutral:
                defining[key] = value
    return flatten(defining)


def _annealed_values(config: Config) -> dict[str, Any]:
    """Return how settings are annealed, with the settings that have an effect only once that is under way."""
    if not config.anneal:
        return {}
    moving = {key: annealing for key, annealing in annealings(config).items() if annealing.to != annealing.start}
    at_first, at_last = _defining_values(config), _defining_values(at_the_end_of_annealing(config))
    facts = {key: value for key, value in at_last.items() if key not in moving}
    for key, annealing in moving.items():
        if key in at_first or key in at_last:
            facts[f"anneal.{key}.to"] = annealing.to
            facts |= {f"anneal.{key}.steps": annealing.steps} if annealing.steps else {}
            facts |= {f"anneal.{key}.schedule": annealing.schedule} if annealing.schedule != "linear" else {}
            if key not in SETTINGS or annealing.start != SETTINGS[key].neutral:
                facts[key] = annealing.start
    return facts


def omitted_settings(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that have an effect on a cell, but that its identity leaves out since they are neutral."""
    neutral = neutral_values()
    values = {**neutral, **identity}
    return {
        key: value
        for key, value in neutral.items()
        if key not in identity and value not in ([], {}) and SETTINGS[key].is_active(values)
    }


def data_identity(problems: Sequence[Problem], prompt: PromptConfig, with_columns: bool) -> dict[str, Any]:
    """Return the training problems' part of the identity. Other columns count if a user's reward can see them."""
    hints = {f"prompt.hints.{name}": hint for name, hint in hints_used(problems, prompt).items()}
    contents = [_content(problem, with_columns) for problem in problems]
    if prompt.verbatim:
        contents += [[_given_prompt(problem)] for problem in problems]
    return {"data.content": json_sha256(contents), **hints}


def _given_prompt(problem: Problem) -> Any:
    given = problem.given_prompt
    return given if isinstance(given, str) else [astuple(message) for message in given]


def _content(problem: Problem, with_columns: bool) -> list[Any]:
    content: list[Any] = [problem.question, problem.gold, problem.reasoning, *problem.other_golds]
    if problem.kind != "math" or len(problem.chat) > 1:
        content += [problem.kind, [astuple(message) for message in problem.chat[:-1]]]
    if problem.later_messages:  # as text, since the order of their keys reaches the model
        content.append(json.dumps([problem.later_messages, problem.tools]))
    if is_rendered(problem.question):  # it is sent as it is. Earlier releases put it into a second template
        content.append("rendered")
    return [*content, dict(problem.columns)] if with_columns else content
