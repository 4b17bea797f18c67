"""The rows of a report. Only cells that differ in nothing but the seed are ever pooled."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.names import changed_parts, setting_text
from ablate.config.keys import SETTINGS
from ablate.setting import UNSET
from ablate.system.files import json_sha256

ON_POLICY = {key: setting.on_policy_at for key, setting in SETTINGS.items() if setting.on_policy_at is not UNSET}
_RATIO_KEYS = [key for key, setting in SETTINGS.items() if setting.shapes_ratio]
# A key that follows from others, and how those begin. It is shown only where they do not explain it.
_EXPLAINED_BY = {
    "data.content": "data.",
    "data.columns": "data.",
    "model.revision": "model.path",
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
        return self.names.get(self.objective, self.objective)

    @property
    def title(self) -> str:
        """The name that stands beside its settings in a table."""
        return self.names.get(self.own_label) or self.objective_name + (" (modified)" if self.overridden else "")

    def _spelled(self, names: Mapping[str, str]) -> str:
        apart = sorted({**self.overridden, **self.swept}.items())
        settings = (f"{names.get(key, key)}={setting_text(value)}" for key, value in apart)
        return " ".join([names.get(self.objective, self.objective), *settings])

    @property
    def source(self) -> str | None:
        return (self.settings or paper.OBJECTIVES.get(self.objective, {})).get("objective.source")

    @property
    def trains(self) -> bool:
        return self.source != "none"

    @property
    def on_policy(self) -> bool:
        """Whether the variant is known to make exactly one update per rollout, at the weights that sampled it."""
        return bool(self.settings) and _is_on_policy(self.settings)

    @property
    def placebo(self) -> str | None:
        """The placebo reward that it was trained with, if any."""
        control = self.settings.get("reward.control", "none")
        return None if control == "none" else str(control)

    @property
    def gradient_hash(self) -> str | None:
        """A hash that is equal for variants with the same updates, or None if its settings are not on record."""
        return gradient_hash(identity) if (identity := self.cells[0].identity) else None


def gradient_hash(identity: Mapping[str, Any]) -> str:
    """Return a hash that is equal for cells with the same updates. On policy, the ratio is 1 and is never clipped."""
    inactive = _RATIO_KEYS if _is_on_policy(identity) else ()
    return json_sha256({key: identity[key] for key in identity if key not in inactive})


def _is_on_policy(settings: Mapping[str, Any]) -> bool:
    return not differing_keys(settings, ON_POLICY)


def variants(cells: Sequence[Cell]) -> tuple[list[Variant], list[str]]:
    """Return the variants in the paper's order, and a message for each duplicate cell that is left out."""
    groups, notes = _group_seeds(cells)
    firsts = [group[0] for group in groups]
    own = _differing(firsts, lambda cell, key: (cell.model, cell.objective))
    own = {cell: keys | _only_set_here(cell, firsts) | _placebo_key(cell) for cell, keys in own.items()}
    shown = {key for keys in (own, _differing(firsts, _peer_group)) for each in keys.values() for key in each}
    overridden = {cell: changed_parts(cell.objective, cell.settings) for cell in firsts}
    shown = shown.union(*overridden.values())
    found = []
    for group in groups:
        first = group[0]
        apart = {key: first.settings[key] for key in sorted(own[first])} if first.identity else _by_name(group, groups)
        listed = {key: first.settings[key] for key in sorted(shown) if key in first.settings} | apart
        found.append(Variant(first.model, first.objective, group, first.settings, overridden[first], apart, listed))
    return sorted(found, key=_sort_key), notes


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
        return cell.model, cell.identity.get("objective.source")
    return (cell.model, cell.objective) if key.startswith("objective.") else cell.model


def _differing(cells: Sequence[Cell], peers: Callable[[Cell, str], Hashable]) -> dict[Cell, set[str]]:
    """Return, for each cell, the keys in which it differs from another cell of its peer group."""
    values: dict[Hashable, set[str]] = defaultdict(set)
    for cell in cells:
        for key, value in cell.settings.items():
            values[peers(cell, key), key].add(repr(value))
    found = {}
    for cell in cells:
        keys = {key for key in cell.settings if len(values[peers(cell, key), key]) > 1}
        found[cell] = keys - {key for key in keys & set(_EXPLAINED_BY) if _is_explained(key, cell, cells, keys)}
    return found


def _placebo_key(cell: Cell) -> set[str]:
    """Return the key that marks a placebo. It is named even if all rows share it, or they would pass for real ones."""
    return {"reward.control"} if cell.identity.get("reward.control", "none") != "none" else set()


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
    keys = [key for key in differing if key not in (hashed, "data.columns") and key.startswith(_EXPLAINED_BY[hashed])]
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
