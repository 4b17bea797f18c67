"""The columns of a report. Evaluations that differ in problems, decoding or grader never share one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.names import setting_text
from ablate.evaluation.episodes import return_text
from ablate.store.folder import Row

VALIDATION = ("validation", "toy_validation")

_DECODING = (
    "temperature",
    "top_p",
    "max_new_tokens",
    "stop",
    "samples",
    "shots",
    "verifier",
    "conversational",
    "grader_version",
    "env",
    "max_turns",
)
_SAMPLED_AS = {"toy_greedy": "toy", "stories_greedy": "stories"}  # the same problems
_GREEDY_AS = {"svamp_sampled": "svamp"}


@dataclass(frozen=True, eq=False)
class Column:
    """One way of evaluating on a benchmark, with the result of each cell that was evaluated that way."""

    benchmark: str
    suffix: str  # how it differs from the whole benchmark, and from other evaluations of it
    problems: int
    partial: bool  # whether it uses only a sample of the benchmark
    settings: Mapping[str, Any]
    entries: Mapping[Cell, Row]
    aliases: tuple[str, ...] = ()  # other names under which cells have this very evaluation
    display_name: str | None = None

    @property
    def distinct_problems(self) -> int:
        return int(min(entry.get("distinct_problems", self.problems) for entry in self.entries.values()))

    @property
    def size(self) -> tuple[int, int]:
        """The evaluation's number of problems and token limit, by which a benchmark's main column is chosen."""
        return self.problems, self.settings["max_new_tokens"] or 0

    @property
    def name(self) -> str:
        return f"{self.benchmark}{self.suffix}"

    @property
    def title(self) -> str:
        """The name, with the benchmark spelled as the user asks, or else as in the paper."""
        return (self.display_name or paper.BENCHMARKS.get(self.benchmark, (self.benchmark,))[0]) + self.suffix

    @property
    def has_shots(self) -> bool:
        """Whether any kind of problem got few-shot examples."""
        return bool((self.settings["shots"] or "").strip("0/"))


def columns(cells: Sequence[Cell]) -> list[Column]:
    """Group the evaluations into columns. A benchmark's main column, the largest widely shared one, comes first."""
    groups: dict[str, dict[str, list[tuple[Cell, Row]]]] = defaultdict(lambda: defaultdict(list))
    names = _names([entry for cell in cells for entry in cell.evaluations])
    for cell in cells:
        for entry in cell.evaluations:
            groups[names[_identity(entry)]][repr(_settings(entry))].append((cell, entry))
    order = [*paper.BENCHMARKS, *sorted(set(groups) - set(paper.BENCHMARKS))]
    found = []
    for benchmark in filter(groups.__contains__, order):
        split = [each for group in groups[benchmark].values() for each in _split_by_prompts(group)]
        everything, most, made = [own for own, _ in split], max(len(entries) for _, entries in split), []
        for own, entries in split:
            same = {_identity(entry) for entry in entries.values()}
            others = {each["benchmark"] for cell in entries for each in cell.evaluations if _identity(each) in same}
            facts = int(own["problems"]), own["partial"], own, entries, tuple(sorted(others - {benchmark}))
            made.append(Column(benchmark, _suffix(own, everything), *facts))
        made.sort(key=lambda column: column.settings["stop"] is not None)  # of equals, the default comes first
        made.sort(key=lambda each: (each.size, len(each.entries), each.settings["grader_version"] or 0), reverse=True)
        found += sorted(made, key=lambda each: 2 * len(each.entries) < most)
    return found


def main_columns(available: Sequence[Column]) -> list[Column]:
    """Return the first column of each benchmark."""
    found: dict[str, Column] = {}
    for column in available:
        found.setdefault(column.benchmark, column)
    return list(found.values())


def _identity(entry: Row) -> str:
    """Return what equal evaluations share, whatever their names. A validation split never stands in for a test."""
    name = entry["benchmark"] if "data" not in entry or entry["benchmark"] in VALIDATION else None
    return repr([name, entry.get("prompts"), _settings(entry)])


def _names(entries: Sequence[Row]) -> dict[str, str]:
    """Return one benchmark's name for each set of equal evaluations. It says "greedy" or "sampled" only if they are."""
    found: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        name, renamed = str(entry["benchmark"]), _SAMPLED_AS if entry.get("temperature") else _GREEDY_AS
        found[_identity(entry)].add(renamed.get(name, name))
    return {
        key: min(names, key=lambda name: (name not in (*paper.BENCHMARKS, *_SAMPLED_AS), name))
        for key, names in found.items()
    }


def _settings(entry: Row) -> dict[str, Any]:
    settings = {key: entry.get(key) for key in ("problems", "total", "partial", "data", "return_range", *_DECODING)}
    return (
        settings
        | {"top_p": entry.get("top_p", 1.0)}
        | {"stop": None if entry.get("default_stop") else entry.get("stop")}  # the default follows the model
        | {"shots": "/".join(map(str, entry["shots"].values())) if "shots" in entry else None}
    )


def _split_by_prompts(group: Sequence[tuple[Cell, Row]]) -> list[tuple[dict[str, Any], dict[Cell, Row]]]:
    """Split the evaluations by their prompts' hash, if those differ although the cells' prompt settings agree."""
    hashes: dict[Hashable, set[str | None]] = defaultdict(set)
    for cell, entry in group:
        prompt = tuple(cell.settings.get(f"prompt.{key}") for key in ("system", "template", "format"))
        hashes[prompt].add(entry.get("prompts"))
    is_split = any(len(each) > 1 for each in hashes.values())
    parts: dict[str | None, dict[Cell, Row]] = defaultdict(dict)
    for cell, entry in group:
        own = parts[entry.get("prompts") if is_split else None]
        if cell not in own or entry["benchmark"] not in _SAMPLED_AS or not entry.get("temperature"):
            own[cell] = entry
    return [(_settings(group[0][1]) | {"prompts": prompts}, entries) for prompts, entries in parts.items()]


def _suffix(own: Mapping[str, Any], everything: Sequence[Mapping[str, Any]]) -> str:
    notes = [f"{own['problems']} of {own['total']}"] if own["partial"] else []
    if not own["partial"] and any(other["total"] != own["total"] for other in everything):
        notes.append(f"{own['problems']} problems")
    if own["return_range"]:
        notes.append(return_text(own["return_range"]))
    differing = [key for key in _DECODING if any(other[key] != own[key] for other in everything)]
    notes += [f"{key}={setting_text(own[key])}" for key in differing]
    if any(other["data"] != own["data"] and other["problems"] == own["problems"] for other in everything):
        notes.append(f"data {(own['data'] or 'unknown')[:8]}")
    if own["prompts"]:
        notes.append(f"prompts {own['prompts'][:8]}")
    return f" ({', '.join(notes)})" if notes else ""
