"""A cell's plan: its config with the model and the data pinned down, and the folder that they lead to.

Making one loads no model, so a finished cell is recognised at once.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ablate.config.schema import Config, TrainConfig
from ablate.evaluation.spec import Evaluation, evaluations
from ablate.files import json_sha256
from ablate.models.source import ModelSource, resolve
from ablate.store.folder import CellFolder
from ablate.store.identity import identity
from ablate.tasks.catalog import training_problems
from ablate.tasks.problems import Problem


@dataclass(frozen=True)
class Plan:
    config: Config
    model: ModelSource
    problems: tuple[Problem, ...]  # to train on
    evaluations: tuple[Evaluation, ...]
    identity: dict[str, Any]
    folder: CellFolder

    @property
    def trains(self) -> bool:
        return self.config.objective.source != "none"

    def needs_training(self) -> bool:
        return self.trains and not self.folder.adapter.is_dir()

    def missing_evaluations(self) -> list[Evaluation]:
        done = self.folder.evaluations()
        return [evaluation for evaluation in self.evaluations if evaluation.key not in done]

    def is_finished(self) -> bool:
        return bool(self.folder.result()) and not self.missing_evaluations()


def make_plan(config: Config) -> Plan:
    model = resolve(config.model.path, config.model.revision)
    problems: tuple[Problem, ...] = ()
    if config.objective.source != "none":
        problems = training_problems(config.data.name, config.data.size, config.data.seed)
        config = replace(config, train=_effective(config.train, config.objective.source, len(problems)))
    facts = identity(config, model, problems)
    name = f"{config.model.name}-{config.objective.name}-s{config.seed}-{json_sha256(facts)[:8]}"
    folder = CellFolder(Path(config.output_dir).expanduser() / name)
    return Plan(config, model, problems, evaluations(config.eval, config.prompt), facts, folder)


def _effective(train: TrainConfig, source: str, problems: int) -> TrainConfig:
    """The settings as the loop uses them: steps counted, and those about rollouts made neutral where there are none."""
    train = replace(train, steps=train.steps or math.ceil(problems / train.prompts_per_step))
    if source == "solutions":
        train = replace(train, group_size=1, temperature=1.0, updates_per_rollout=1, minibatches=1)
    return train
