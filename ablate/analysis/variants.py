"""Cells grouped for comparison. Only cells that differ in nothing but the seed are ever pooled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ablate.files import json_sha256
from ablate.plan import Plan
from ablate.store.folder import CellFolder


@dataclass(frozen=True)
class Variant:
    model: str
    label: str  # the objective, and any settings that tell it from others of that name
    objective: str
    folders: tuple[CellFolder, ...]  # one for each seed


def variants(plans: Sequence[Plan]) -> list[Variant]:
    by_name: dict[tuple[str, str], dict[str, list[Plan]]] = defaultdict(lambda: defaultdict(list))
    for plan in plans:
        names = plan.config.model.name, plan.config.objective.name
        by_name[names][json_sha256(plan.identity | {"seed": None})].append(plan)

    found = []
    for (model, objective), by_settings in by_name.items():
        keys = _differing_keys([seeds[0] for seeds in by_settings.values()])
        for seeds in by_settings.values():
            settings = [f"{key}={_short(seeds[0].identity[key])}" for key in keys if key in seeds[0].identity]
            folders = tuple(dict.fromkeys(plan.folder for plan in seeds))
            found.append(Variant(model, " ".join([objective, *settings]), objective, folders))
    return found


def _differing_keys(plans: Sequence[Plan]) -> list[str]:
    keys = dict.fromkeys(key for plan in plans for key in plan.identity if key != "seed")
    return [key for key in keys if len({repr(plan.identity[key]) for plan in plans if key in plan.identity}) > 1]


def _short(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= 24 else f"{text[:15]}…{json_sha256(value)[:8]}"
