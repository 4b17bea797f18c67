"""What it takes to repeat a study: its commands, its settings and the versions that it ran on."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import counted
from ablate.config.keys import flatten

MAX_NAMED = 12  # rows in one entry
_CIRCUMSTANCES = ("commit", "device", "dtype", "engine", "vllm", "processes", "sharding", "grader_version")
_VALUE = Heading("value", kind="prose")

K = TypeVar("K")


def setup_sheets(study: Study) -> list[Sheet]:
    return [each for each in (_commands(study.cells), *_settings(study), _versions(study.cells)) if each.rows]


def _commands(cells: Sequence[Cell]) -> Sheet:
    runs = sorted(((run, cell) for cell in cells for run in cell.runs), key=lambda each: each[0].get("started", ""))
    by_command = _grouped((run["command"], cell) for run, cell in runs if run.get("command"))
    rows = [[Entry(command), Entry.number(len(own))] for command, own in by_command.items()]
    notes = ["The commands stand in the order in which they began, each with the cells that it trained or evaluated."]
    if unknown := {cell for run, cell in runs if not run.get("command")}:
        rows.append([Entry("(not recorded: each cell's config.yaml has all its settings)"), Entry.number(len(unknown))])
    return Sheet("commands", "Commands", [Heading("command", kind="code"), Heading.number("cells")], rows, notes)


def _settings(study: Study) -> tuple[Sheet, Sheet]:
    """Return the settings that differ between rows, and those that all rows share to which they apply."""
    by_key: dict[str, dict[str, list[Variant]]] = defaultdict(lambda: defaultdict(list))
    for variant in study.variants:
        seeds = {"seeds": [cell.seed for cell in variant.cells]} if variant.settings else {}
        for key, value in {**variant.settings, **seeds}.items():
            by_key[key][_text(value)].append(variant)
    differing, shared = [], []
    for key, by_value in sorted(by_key.items()):
        if len(by_value) > 1:
            differing += [[Entry(key), Entry(text), Entry(_names(own, study))] for text, own in by_value.items()]
        elif "null" not in by_value:
            shared.append([Entry(key), Entry(next(iter(by_value)))])
    rows = Heading("rows", kind="prose")
    note = "A setting is listed only for the rows on which it has an effect. Those that are null in all are left out."
    of_stages = ["In a row with stages, a setting has its first value here, and a later one under then.N."]
    notes = of_stages if any(variant.stages[1:] for variant in study.variants) else []
    return (
        Sheet("settings_that_differ", "Settings that differ", [Heading("setting"), _VALUE, rows], differing, notes),
        Sheet("shared_settings", "Settings that are shared", [Heading("setting"), _VALUE], shared, [note]),
    )


def _versions(cells: Sequence[Cell]) -> Sheet:
    def facts(cell: Cell) -> Iterable[tuple[str, str]]:
        for run in cell.runs:
            own = flatten(run.get("versions", {})) | {key: run.get(key) for key in _CIRCUMSTANCES}
            yield from ((name, _text(value)) for name, value in own.items() if value is not None)

    found = _grouped((fact, cell) for cell in cells for fact in facts(cell))
    order = list(dict.fromkeys(name for name, _ in found))
    rows = [
        [Entry(name), Entry(value), Entry.number(len(found[name, value]))]
        for name, value in sorted(found, key=lambda fact: order.index(fact[0]))
    ]
    return Sheet("versions", "Versions and machines", [Heading("name"), _VALUE, Heading.number("cells")], rows)


def _grouped(pairs: Iterable[tuple[K, Cell]]) -> dict[K, set[Cell]]:
    found: dict[K, set[Cell]] = defaultdict(set)
    for key, cell in pairs:
        found[key].add(cell)
    return found


def _names(variants: Sequence[Variant], study: Study) -> str:
    """Name rows as briefly as is exact: by their models or their objectives, where those say it all."""
    for name_of in (lambda x: x.model, lambda x: x.title, lambda x: x.label):
        names = list(dict.fromkeys(map(name_of, variants)))
        if len(variants) == sum(name_of(each) in names for each in study.variants):
            break
    else:
        names = [f"{each.model}: {each.label}" if len(study.models) > 1 else each.label for each in variants]
    if len(names) > MAX_NAMED or len("".join(names)) > 20 * MAX_NAMED:
        return f"{names[0]}; and {counted(len(names) - 1, 'other')}"
    return "; ".join(names)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
