"""A cell's plan: its config with the model and the data pinned down, and the folder that they lead to.

Making one loads no model, so a finished cell is recognised at once.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablate.config.schema import Config, TrainConfig
from ablate.evaluation.selection import at_the_end, during_training
from ablate.evaluation.spec import Evaluation, evaluation
from ablate.files import json_sha256
from ablate.models.source import ModelSource, resolve
from ablate.store.folder import CellFolder
from ablate.store.identity import identity
from ablate.tasks import catalog
from ablate.tasks.problems import Problem
from ablate.tasks.rewards import Weighted, reward_functions


@dataclass(frozen=True)
class Plan:
    config: Config
    model: ModelSource
    split: catalog.Split | None  # None if the objective does not train
    functions: Weighted  # the user's own rewards
    evaluations: tuple[Evaluation, ...]
    step_evaluations: tuple[Evaluation, ...]  # every `eval.every` steps
    identity: dict[str, Any]
    folder: CellFolder

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.split.train if self.split else ()

    def evaluation_steps(self) -> range:
        """The steps after which `step_evaluations` run."""
        every, last = self.config.eval.every, self.config.train.steps
        return range(every, last + 1, every) if every and last and self.trains else range(0)

    def needs_training(self) -> bool:
        return self.trains and not self.folder.adapter.is_dir()

    def missing_evaluations(self) -> list[Evaluation]:
        done = self.folder.evaluations()
        return [evaluation for evaluation in self.evaluations if evaluation.key not in done]

    def is_finished(self) -> bool:
        return bool(self.folder.result()) and not self.missing_evaluations()


def make_plan(config: Config) -> Plan:
    model = resolve(config.model.path, config.model.revision)
    source, split = config.objective.source, None
    functions = reward_functions(config.reward) if source == "rollouts" else ()
    if source != "none":
        split = catalog.split(config.data, needs_gold=not functions or config.reward.correct > 0)
        config = replace(config, train=_effective(config.train, source, len(split.train)))
    facts = identity(config, model, split.train if split else (), functions)
    name = f"{config.model.name}-{config.objective.name}-s{config.seed}-{json_sha256(facts)[:8]}"
    folder = CellFolder(Path(config.output_dir).expanduser() / name)
    final = tuple(evaluation(selected, config) for selected in at_the_end(config))
    interim = tuple(evaluation(selected, config) for selected in during_training(config))
    return Plan(config, model, split, functions, final, interim, facts, folder)


def _effective(train: TrainConfig, source: str, problems: int) -> TrainConfig:
    """The settings as the loop uses them: steps counted, and those about rollouts made neutral where there are none."""
    train = replace(train, steps=train.steps or math.ceil(problems / train.prompts_per_step))
    if source == "solutions":
        train = replace(train, group_size=1, temperature=1.0, updates_per_rollout=1, minibatches=1)
    return train
