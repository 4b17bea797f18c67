"""What one run gave, and the runs of one recipe as one side of a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from ablate.analysis.inference.intervals import BenchmarkScores, Floats, SeedScores, stacked
from ablate.analysis.reading.cells import Cell, read_cells
from ablate.analysis.reading.verdicts import GradedAnswers, read_answers, verdicts
from ablate.evaluation.scores import MIN_CUT_OFF, marks_text
from ablate.store.collapse import Collapse
from ablate.store.folder import CellFolder, Row
from ablate.store.health import Fault
from ablate.system.errors import AblateError


@dataclass(frozen=True, eq=False)
class Evaluated:
    """One run's answers to one benchmark, under one way of decoding."""

    name: str
    scores: BenchmarkScores  # with one row
    decode: str = "greedy"  # or "sampled", or "at temperature 0.6"
    problems: str = ""  # a hash of them, which the decodes of one benchmark share
    cut_off: Floats | None = None  # [problems]: the share of answers that reached the token limit
    overlap: int = 0  # problems that were also trained or tuned on
    tokens: int = 0


@dataclass(frozen=True)
class Start:
    """The weights from which a run started."""

    name: str
    revision: str  # a commit, or a hash of a folder's content


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one run gave."""

    cell: str
    seed: int
    evaluations: tuple[Evaluated, ...] = ()  # none if it diverged
    trains: bool = True
    collapse: Collapse | None = None  # or a divergence
    faults: tuple[Fault, ...] = ()  # of the set-up
    training_tokens: int = 0  # generated in all of its steps, shared ones included. SFT generates none
    copied_tokens: int = 0  # those of them in the steps that it took from another cell
    second_model_tokens: int = 0  # that went through a teacher or a critic, once for each pass
    start: Start | None = None
    precisions: frozenset[str] = frozenset()  # of the processes that worked on it
    engines: frozenset[str] = frozenset()

    @property
    def scores(self) -> SeedScores | None:
        """Its per-problem scores, or None if it was not evaluated."""
        benchmarks = tuple(evaluated.scores for evaluated in self.evaluations)
        return SeedScores((self.seed,), benchmarks, one_model=not self.trains) if benchmarks else None


@dataclass(frozen=True)
class Marks:
    """What must stand beside an accuracy wherever it is printed."""

    cut_off: float = 0.0  # the share of its answers that reached the token limit, if that could move it by a point
    overlap: int = 0  # its problems that were also trained or tuned on

    @classmethod
    def of(cls, runs: Sequence[Outcome]) -> "Marks":
        """Return the marks of the mean accuracy of these runs."""
        evaluations = [evaluated for run in runs for evaluated in run.evaluations]
        cut_off = fmean([0.0 if own.cut_off is None else float(own.cut_off.mean()) for own in evaluations] or [0.0])
        cut_off = round(cut_off, 9)  # the last bit of a mean must not decide
        overlaps = {own.problems: own.overlap for own in sorted(evaluations, key=lambda own: own.overlap)}
        return cls(cut_off if cut_off >= MIN_CUT_OFF else 0.0, sum(overlaps.values()))

    @classmethod
    def largest(cls, several: Sequence["Marks"]) -> "Marks":
        return cls(max(marks.cut_off for marks in several), max(marks.overlap for marks in several))

    @property
    def text(self) -> str:
        """The marks in a few words, such as "44% cut off", or an empty string."""
        return marks_text(self.cut_off, self.overlap)


@dataclass(frozen=True, eq=False)
class Side:
    """The runs of one recipe, all with the same evaluations."""

    name: str
    runs: Sequence[Outcome]  # the tested ones, those that collapsed included
    other_runs: Sequence[Outcome] = ()  # that the verdict also rests on, such as tuning runs. Only their faults count
    faults: Sequence[Fault] = ()  # of the side as a whole, such as a learning rate that was not tuned

    @property
    def collapses(self) -> list[Collapse]:
        return [run.collapse for run in self.runs if run.collapse]

    @property
    def mostly_collapses(self) -> bool:
        return 2 * len(self.collapses) > len(self.runs)

    @property
    def collapse_mark(self) -> str:
        """The count of collapses in a few words, such as "1 of 3 collapsed", or an empty string."""
        verb = "diverged" if all(collapse.diverged for collapse in self.collapses) else "collapsed"
        return f"{len(self.collapses)} of {len(self.runs)} {verb}" if self.collapses else ""

    @property
    def judged(self) -> list[Outcome]:
        """The runs whose scores count: those that did not collapse or, if most did, all that were evaluated."""
        keeps_collapsed = self.mostly_collapses
        return [run for run in self.runs if run.evaluations and (keeps_collapsed or not run.collapse)]

    @cached_property
    def scores(self) -> SeedScores | None:
        """The scores of the judged runs, or None if there are none."""
        scores = [scores for run in self.judged if (scores := run.scores)]
        return stacked(scores) if scores else None


def read_outcome(folder: CellFolder, keys: Sequence[str]) -> Outcome:
    """Return the outcome of a finished or diverged cell on the evaluations with these keys."""
    cells, errors = read_cells([folder])
    if not cells:
        raise AblateError(errors[0])
    cell, finished = cells[0], folder.evaluations()
    entries = [] if cell.diverged else [finished[key] for key in keys]
    return outcome_of(cell, [(entry, verdicts(read_answers(cell, entry))) for entry in entries])


def outcome_of(cell: Cell, evaluations: Sequence[tuple[Row, GradedAnswers | None]]) -> Outcome:
    """Return a cell's outcome, from entries of its result.json and their graded answers where those are stored."""
    health = cell.health([entry for entry, _ in evaluations])
    tokens, revision = cell.generated_tokens, cell.identity.get("model.revision")
    return Outcome(
        cell=cell.name,
        seed=cell.seed,
        evaluations=tuple(_evaluated(entry, graded) for entry, graded in evaluations),
        trains=cell.identity.get("objective.source", "none" if cell.objective == "base" else "") != "none",
        collapse=health.collapse,
        faults=health.faults,
        training_tokens=sum(tokens),
        copied_tokens=sum(tokens[: cell.copied_steps]),
        second_model_tokens=cell.second_model_tokens,
        start=Start(cell.model, revision) if revision else None,
        precisions=frozenset(str(run["dtype"]) for run in cell.runs if "dtype" in run),
        engines=frozenset(str(run["engine"]) for run in cell.runs if "engine" in run),
    )


def _evaluated(entry: Row, graded: GradedAnswers | None) -> Evaluated:
    if graded:
        scores = BenchmarkScores.of(graded.scores[None], graded.keys, graded.correct.shape[1])
        cut_off = graded.cut_off.mean(1)
    else:
        scores = BenchmarkScores(np.array([entry["accuracy"]]), entry.get("distinct_problems", entry["problems"]))
        cut_off = np.array([entry.get("truncated", 0) / entry["n"]])
    temperature = entry.get("temperature")
    sampled = "sampled" if temperature in (None, 1) else f"at temperature {temperature:g}"
    return Evaluated(
        name=entry["benchmark"],
        scores=scores,
        decode=sampled if temperature else "greedy",
        problems=entry.get("data", entry["benchmark"]),
        cut_off=cut_off,
        overlap=entry.get("overlap", 0),
        tokens=graded.tokens if graded else 0,
    )
