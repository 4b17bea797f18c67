"""Cells grouped for comparison. Only cells that differ in nothing but the seed are ever pooled."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ablate.config.keys import flatten
from ablate.evaluation.spec import Evaluation
from ablate.files import json_sha256
from ablate.plan import Plan
from ablate.store.folder import CellFolder


@dataclass(frozen=True, eq=False)
class Variant:
    model: str
    label: str  # the objective, and any settings that tell it from others of that name
    folders: tuple[CellFolder, ...]  # one for each seed
    evaluations: tuple[Evaluation, ...]  # those asked of it
    twin: str | None  # the label of an earlier variant that has the same gradient


def variants(plans: Sequence[Plan]) -> list[Variant]:
    by_name: dict[tuple[str, str], dict[str, list[Plan]]] = defaultdict(lambda: defaultdict(list))
    for plan in plans:
        names = plan.config.model.name, plan.config.objective.name
        by_name[names][json_sha256(plan.identity | {"seed": None})].append(plan)

    found = []
    first_with_gradient: dict[tuple[str, str], str] = {}
    for (model, objective), by_settings in by_name.items():
        keys = _differing_keys([_settings(seeds[0]) for seeds in by_settings.values()])
        for seeds in by_settings.values():
            settings = [f"{key}={_short(value)}" for key, value in _settings(seeds[0]).items() if key in keys]
            evaluations = tuple(evaluation for plan in seeds for evaluation in plan.evaluations)
            folders = tuple(dict.fromkeys(plan.folder for plan in seeds))
            label = " ".join([objective, *settings])
            first = first_with_gradient.setdefault((model, _gradient_hash(seeds[0].identity)), label)
            found.append(Variant(model, label, folders, evaluations, None if first == label else first))
    return found


def _gradient_hash(identity: Mapping[str, Any]) -> str:
    """With one update for each rollout the ratio is 1, so the surrogate and its clip leave the gradient as it is."""
    on_policy = identity.get("train.updates_per_rollout", 1) * identity.get("train.minibatches", 1) == 1
    idle = {"seed", "objective.surrogate", "objective.clip_low", "objective.clip_high"} if on_policy else {"seed"}
    return json_sha256({key: value for key, value in identity.items() if key not in idle})


def _settings(plan: Plan) -> dict[str, Any]:
    """Its identity as a user set it: the data by its keys rather than by its hash."""
    settings = {key: value for key, value in plan.identity.items() if key not in ("seed", "data.content")}
    return settings | flatten(asdict(plan.config.data), "data.") if plan.trains else settings


def _differing_keys(settings: Sequence[Mapping[str, Any]]) -> set[str]:
    keys = {key for each in settings for key in each}
    return {key for key in keys if len({repr(each[key]) for each in settings if key in each}) > 1}


def _short(value: object) -> str:
    text = "null" if value is None else " ".join(str(value).split())
    return text if len(text) <= 24 else f"{text[:15]}…{json_sha256(value)[:8]}"
