"""The rows of a report. Only cells that differ in nothing but the seed are ever pooled."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.gradients import gradient_hash, is_on_policy
from ablate.analysis.reading.names import changed_parts, setting_text
from ablate.analysis.reading.stage_labels import staged_label
from ablate.analysis.reading.stages import CellStage, stage_with, without_stage
from ablate.config.timeline import Timeline
from ablate.store.health import Fault
from ablate.system.files import json_sha256

# A key that follows from others, and how those begin. It is shown only where they do not explain it.
EXPLAINED_BY = {
    "data.content": "data.",
    "data.columns": "data.",
    "data.sampler_inputs": "data.",
    "model.revision": "model.path",
    "teacher.revision": "teacher.path",
    "reward.weights": "reward.functions",
    "train.steps": "train.max_tokens",
}


@dataclass(frozen=True, eq=False)
class Variant:
    """One experiment: the cells that differ only in their seed."""

    model: str
    objective: str
    cells: Sequence[Cell]  # one for each seed, in order
    settings: Mapping[str, Any]
    overridden: Mapping[str, Any]  # the objective's parts that differ from what its name usually means
    swept: dict[str, Any]  # the settings that tell it from the other variants of its model and objective
    shown: Mapping[str, Any]  # `swept`, and the settings that set it apart from other objectives beyond its definition
    names: Mapping[str, str] = field(default_factory=dict)  # for display, of labels, objectives and keys
    recipe: str | None = None  # the file's name, if that names this row's stages and no other objectives'
    beside_recipe: Mapping[str, Any] = field(default_factory=dict)  # the settings that its label has after that name

    @property
    def stages(self) -> tuple[CellStage, ...]:
        return self.cells[0].stages

    @property
    def is_plain(self) -> bool:
        """Whether it has one stage, and anneals nothing."""
        return self.cells[0].is_plain

    @property
    def stage_changes(self) -> dict[str, Any]:
        """The settings that say how it changes in its run."""
        return {key: stage.listed[key] for stage in self.stages for key in sorted(stage.changes)}

    @property
    def apart(self) -> dict[str, Any]:
        """The settings that, with the objective's name, say which row this is."""
        return {**self.stage_changes, **self.overridden, **self.swept}

    @property
    def own_label(self) -> str:
        """The objective's name with its swept and changed settings, whatever names are given for display."""
        return self._spelled({})

    @property
    def label(self) -> str:
        return self.names.get(self.own_label) or self._spelled(self.names)

    @property
    def objective_name(self) -> str:
        """The objective's name for display."""
        return self.names.get(self.objective) or self.recipe or self.objective

    @property
    def title(self) -> str:
        """The name that stands beside its settings in a table."""
        name = self.objective_name
        if not (self.is_plain or self.recipe or self.objective in self.names):
            name = staged_label(self.stages, self.stage_changes, self.names)
        return self.names.get(self.own_label) or name + (" (modified)" if self.overridden else "")

    def _spelled(self, names: Mapping[str, str]) -> str:
        if not (self.is_plain or self.recipe or self.objective in names):
            return staged_label(self.stages, self.apart, names)
        apart = sorted((self.beside_recipe if self.recipe else self.apart).items())
        settings = (f"{names.get(key, key)}={setting_text(value)}" for key, value in apart)
        return " ".join([names.get(self.objective) or self.recipe or self.objective, *settings])

    @property
    def source(self) -> str | None:
        """What its first stage trains on."""
        return (self.settings or paper.OBJECTIVES.get(self.objective, {})).get("objective.source")

    @property
    def trains(self) -> bool:
        return self.source != "none"

    @property
    def on_policy(self) -> bool:
        """Whether the variant is known to make exactly one update per rollout, at the weights that sampled it."""
        return bool(self.stages) and all(is_on_policy(stage.settings) for stage in self.stages)

    @property
    def samples_dynamically(self) -> bool:
        """Whether a step of any stage may take further rounds of rollouts."""
        return any(stage.settings.get("objective.max_rounds", 1) > 1 for stage in self.stages)

    @property
    def placebo(self) -> str | None:
        """The placebo reward that it was trained with in any stage."""
        return " and ".join(dict.fromkeys(self.settings[key] for key in _placebo_keys(self.cells[0]))) or None

    @cached_property
    def gradient_hash(self) -> str | None:
        """A hash that is equal for variants with the same updates, or None if its settings are not on record."""
        return gradient_hash(identity) if (identity := self.cells[0].identity) else None

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.cells[0].identity)

    @property
    def seeds(self) -> set[int]:
        return {cell.seed for cell in self.cells}

    @property
    def is_fork(self) -> bool:
        return any(cell.forked_from for cell in self.cells)

    @property
    def faults(self) -> list[Fault]:
        """The fault of forks of only some seeds. Chosen for how they went, those are no sample of the recipe's runs.

        One fork is no fault, since a verdict on one seed is only about that run anyway.
        """
        offered = self.seeds.union(*(cell.parent_seeds for cell in self.cells))
        if len(self.seeds) in (1, len(offered)):
            return []
        text = f"was forked from only {len(self.seeds)} of {len(offered)} seeds"
        return [Fault(text, "Fork the other seeds in the same way.")]


def variants(cells: Sequence[Cell]) -> tuple[list[Variant], list[str]]:
    """Return the variants in the paper's order, and a message for each duplicate cell that is left out."""
    groups, notes = _group_seeds(cells)
    firsts = [group[0] for group in groups]
    own = _differing(firsts, lambda cell, key: (cell.model, cell.objective))
    own = {cell: keys | _only_set_here(cell, firsts) | set(_placebo_keys(cell)) for cell, keys in own.items()}
    shown = {key for keys in (own, _differing(firsts, _peer_group)) for each in keys.values() for key in each}
    overridden = {cell: _overridden(cell) for cell in firsts}
    shown = shown.union(*overridden.values())
    # A column of the first stage's rate must not pass for that of the whole run.
    of_training = {key for key in shown if key != "train.steps" and not key.startswith("objective.")}
    shown |= {key for cell in firsts for key in cell.settings if without_stage(key) in of_training}
    found = []
    for group in groups:
        first = group[0]
        apart = {key: first.settings[key] for key in sorted(own[first])} if first.identity else _by_name(group, groups)
        listed = {key: first.settings[key] for key in sorted(shown) if key in first.settings} | apart
        found.append(Variant(first.model, first.objective, group, first.settings, overridden[first], apart, listed))
    return sorted(_with_recipes(found), key=_sort_key), notes


def _overridden(cell: Cell) -> dict[str, Any]:
    if cell.is_plain:
        return changed_parts(cell.objective, cell.settings)
    return {key: value for stage in cell.stages for key, value in stage.overridden.items()}


def _with_recipes(found: Sequence[Variant]) -> list[Variant]:
    """Name rows after their recipe's file, unless rows of other objectives have that name too."""
    recipes = {variant: next((cell.recipe for cell in variant.cells if cell.recipe), None) for variant in found}
    named = []
    for variant, recipe in recipes.items():
        namesakes = [other for other in found if recipe and recipe in (recipes[other], other.objective)]
        if recipe and all(other.objective == variant.objective for other in namesakes):
            peers = [other for other in namesakes if other.model == variant.model and recipes[other] == recipe]
            keys = {key for key in variant.apart for other in peers if other.apart.get(key) != variant.apart[key]}
            keys |= {*variant.overridden, *_placebo_keys(variant.cells[0])}
            named.append(replace(variant, recipe=recipe, beside_recipe={key: variant.apart[key] for key in keys}))
        else:
            named.append(variant)
    return named


def differing_keys(settings: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    """Return the keys whose value is not the expected one. A key that was not recorded does not count."""
    return [key for key, value in expected.items() if settings.get(key, value) != value]


def _group_seeds(cells: Sequence[Cell]) -> tuple[list[list[Cell]], list[str]]:
    groups: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (cell.seed, -len(cell.evaluations), -len(cell.metrics))):
        groups[cell.model, cell.objective, json_sha256(cell.identity)].append(cell)
    found, notes, copies = [], [], set()
    for group in groups.values():
        by_seed = {cell.seed: cell for cell in reversed(group)}
        if len(by_seed) < len(group) and not group[0].identity:  # they differ in some unrecorded setting
            found += [[cell] for cell in group]
            continue
        found.append([cell for cell in group if by_seed[cell.seed] is cell])
        for cell in group:
            if (kept := by_seed[cell.seed]) is cell:
                continue
            if kept.name != cell.name:
                notes.append(f"{cell.name} is left out: it is the same experiment and seed as {kept.name}.")
            elif lost := [each["benchmark"] for each in cell.evaluations if each not in kept.evaluations]:
                notes.append(
                    f"{cell.name} is in several folders, and counts once. Its copy in {_home(kept)} is used, though "
                    f"that in {_home(cell)} has other results on {', '.join(dict.fromkeys(lost))}."
                )
            else:
                copies.add(kept)
    if copies:
        notes.append(f"Cells that are in several folders count once: there are {len(copies)} of them.")
    return found, notes


def _home(cell: Cell) -> str:
    return cell.folder.path.resolve().parent.name if cell.folder else "a table"


def _by_name(group: Sequence[Cell], groups: Sequence[Sequence[Cell]]) -> dict[str, str]:
    first = group[0]
    same_name = sum((other[0].model, other[0].objective) == (first.model, first.objective) for other in groups)
    return {"cell": first.name.removeprefix(f"{first.model}-{first.objective}-")} if same_name > 1 else {}


def _peer_group(cell: Cell, key: str) -> Hashable:
    """Return the group of cells that is expected to agree on the key. SFT has its own learning rate and batch size."""
    if key.startswith("prompt."):
        return None
    if key.startswith("train."):
        return cell.model, stage_with(key, cell.stages).source if cell.stages else None
    return (cell.model, cell.objective) if key.startswith(("objective.", "then.", "anneal.")) else cell.model


def _differing(cells: Sequence[Cell], peers: Callable[[Cell, str], Hashable]) -> dict[Cell, set[str]]:
    """Return, for each cell, the keys in which it differs from another cell of its peer group."""
    values: dict[Hashable, set[str]] = defaultdict(set)
    for cell in cells:
        for key, value in cell.settings.items():
            values[peers(cell, key), key].add(repr(value))
    found = {}
    for cell in cells:
        keys = {key for key in cell.settings if len(values[peers(cell, key), key]) > 1}
        following = {key for key in keys if without_stage(key) in EXPLAINED_BY}
        found[cell] = keys - {key for key in following if _is_explained(key, cell, cells, keys)}
    return found


def _placebo_keys(cell: Cell) -> list[str]:
    """Return the keys that mark a placebo. They are named even if all rows share them, or those would pass for real."""
    listed = {key: value for stage in cell.stages for key, value in stage.listed.items()}
    return [key for key, value in listed.items() if without_stage(key) == "reward.control" and value != "none"]


def _only_set_here(cell: Cell, cells: Sequence[Cell]) -> set[str]:
    """Return the cell's keys that another cell lacks, where nothing else tells the two apart."""
    return {
        key
        for other in cells
        if (other.model, other.objective) == (cell.model, cell.objective)
        and other.identity
        and all(cell.settings.get(shared, value) == value for shared, value in other.settings.items())
        for key in cell.settings
        if key not in other.settings
    }


def _is_explained(hashed: str, cell: Cell, cells: Sequence[Cell], differing: set[str]) -> bool:
    """Whether config keys explain why a content hash differs. They do not if the file itself was edited."""
    prefix = hashed.removesuffix(without_stage(hashed))
    causes = prefix + EXPLAINED_BY[without_stage(hashed)]
    keys = [key for key in differing if key not in (hashed, f"{prefix}data.columns") and key.startswith(causes)]
    alike = [each for each in cells if each.model == cell.model and hashed in each.settings]
    alike = [each for each in alike if all(each.settings.get(key) == cell.settings[key] for key in keys)]
    return len({each.settings[hashed] for each in alike}) == 1


def _sort_key(variant: Variant) -> tuple[object, ...]:
    def rank(name: str, order: Sequence[str]) -> tuple[int, str]:
        return order.index(name) if name in order else len(order), name

    own = [
        (key, (0, value, "") if isinstance(value, int | float) else (-1 if value is None else 1, 0, str(value)))
        for key, value in variant.swept.items()
    ]
    return rank(variant.model, list(paper.MODELS)), rank(variant.objective, list(paper.OBJECTIVES)), own
