"""Where each cell of a watched folder stands. A cell that is not running is read again only if its files change."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ablate.store import logs
from ablate.store.folder import CellFolder, cell_folders
from ablate.store.questions import TUNING, QuestionState
from ablate.store.status import Status, status
from ablate.system.errors import AblateError, described
from ablate.system.progress import duration

ORDER = ("running", "failed", "unreadable", "interrupted", "queued", "done")
_RESULTS = ("result.json", "eval_steps.jsonl", "provenance.json")


@dataclass(frozen=True)
class Watched:
    """One cell, as it was last read."""

    folder: CellFolder
    status: Status
    seconds_per_step: float | None
    steps_version: str  # changes with its metrics
    results_version: str  # with its evaluations
    state_version: str


def version_of(*files: Path) -> str:
    """Return a text that changes whenever one of the files does."""
    stamps = []
    for file in files:
        try:
            facts = file.stat()
            stamps.append(f"{facts.st_size}-{facts.st_mtime_ns}")
        except OSError:
            stamps.append("none")
    return " ".join(stamps)


def scan(output_dir: Path, earlier: dict[str, Watched]) -> dict[str, Watched]:
    """Return the folder's cells and its tuning runs, by the names under which the page knows them."""
    return {name: _watched(folder, earlier.get(name)) for name, folder in _folders(output_dir)}


def _folders(output_dir: Path) -> Iterator[tuple[str, CellFolder]]:
    for prefix, parent in (("", output_dir), (f"{TUNING}/", output_dir / TUNING)):
        with suppress(AblateError, OSError):  # it has no cells yet
            for folder in cell_folders(parent):
                yield prefix + folder.path.absolute().name.encode(errors="replace").decode(), folder


def _watched(folder: CellFolder, earlier: Watched | None) -> Watched:
    metrics = folder.path / "metrics.jsonl"
    steps, state = version_of(metrics), version_of(folder.path / "state.json")
    results = version_of(*(folder.path / name for name in _RESULTS))
    # A process may die without a trace in the files, and another may take over a cell that was killed.
    is_settled = earlier and earlier.status.state not in ("running", "interrupted")
    if (
        earlier
        and is_settled
        and (steps, results, state) == (earlier.steps_version, earlier.results_version, earlier.state_version)
    ):
        return earlier
    try:
        found, seconds = status(folder), [row["seconds"] for row in logs.last_rows(metrics)]
        pace = fmean(seconds) if seconds else None
    except (AblateError, OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        found, pace = Status(folder.path.name, "unreadable", error=described(error)), None
    return Watched(folder, found, pace, steps_version=steps, results_version=results, state_version=state)


def as_rows(cells: dict[str, Watched]) -> list[dict[str, Any]]:
    """Return the rows of the page's table of states, with the cells that are running first."""
    seconds_left = _seconds_left(cells)
    return [
        {
            "id": name,
            "state": cell.status.state,
            "step": cell.status.step,
            "steps": cell.status.steps,
            "reward": cell.status.reward,
            "left": duration(seconds) if (seconds := seconds_left.get(name)) else None,
            "note": (cell.status.error or cell.status.activity or "").partition("\n")[0],
        }
        for name, cell in sorted(cells.items(), key=lambda item: ORDER.index(item[1].status.state))
    ]


def summary(cells: dict[str, Watched]) -> str:
    """Return how many cells are in each state, and how long the training of those that run or wait will take."""
    counts = Counter(cell.status.state for cell in cells.values())
    text = ", ".join(f"{counts[state]} {state}" for state in ORDER if counts[state]) or "There are no cells yet"
    seconds_left = _seconds_left(cells)
    waiting = [name for name, cell in cells.items() if cell.status.state in ("running", "queued")]
    known = [seconds_left[name] for name in waiting if name in seconds_left]
    if not counts["running"] or not any(known):
        return f"{text}."
    total = max(sum(known) / counts["running"], *known)
    return f"{text}. At this pace about {duration(total)} is left, besides the evaluations that have not begun."


def question_summary(asked: QuestionState) -> str:
    """Return where a question stands. It chooses its cells in rounds, so the folder does not show all its work."""
    more = " It may add more cells, which the time left does not count." if asked.state == "running" else ""
    return f"Question {asked.name}: {asked.state}.{more}"


def _seconds_left(cells: dict[str, Watched]) -> dict[str, float]:
    """Return each cell's own estimate. One that has no step yet gets the pace of the cells that are most like it."""
    paces: dict[tuple[str | None, ...], list[float]] = defaultdict(list)
    for cell in cells.values():
        for kind in _kinds(cell.status) if cell.seconds_per_step else ():
            paces[kind].append(cell.seconds_per_step or 0)
    found = {}
    for name, cell in cells.items():
        alike = next((paces[kind] for kind in _kinds(cell.status) if kind in paces), None)
        if cell.status.state in ("failed", "unreadable"):
            continue
        if cell.status.seconds_left is not None:
            found[name] = cell.status.seconds_left
        elif alike:
            found[name] = max(cell.status.steps - cell.status.step, 0) * fmean(alike)
    return found


def _kinds(cell: Status) -> Sequence[tuple[str | None, ...]]:
    return (cell.model, cell.objective), (cell.model,), ()
