"""The set of cells from which every number in a report is computed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path

import numpy as np

from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores
from ablate.analysis.inference.verdict import side_faults
from ablate.analysis.reading.cells import Cell, read_cells, without_path
from ablate.analysis.reading.columns import VALIDATION, Column, columns, main_columns
from ablate.analysis.reading.health import health_warnings
from ablate.analysis.reading.outcomes import Marks, Outcome, Side, outcome_of
from ablate.analysis.reading.score_table import read_score_table
from ablate.analysis.reading.variants import Variant, variants
from ablate.analysis.reading.verdicts import GradedAnswers, read_answers, same_problems, verdicts
from ablate.store.folder import cell_folders
from ablate.system.errors import AblateError


class Study:
    """Cells arranged as variants (rows) and evaluations (columns). Their answers are read on demand."""

    def __init__(self, cells: Sequence[Cell], read_errors: Sequence[str] = (), selected_on: Sequence[str] = ()) -> None:
        self.variants, copies = variants(cells)
        self.cells = [cell for variant in self.variants for cell in variant.cells]
        self.models = list(dict.fromkeys(variant.model for variant in self.variants))
        self.columns = columns(self.cells)
        self.everything = self.variants  # also those that `showing` leaves out
        self.read_errors = [*read_errors, *copies]  # grows as answers are read
        self.selected_on = selected_on  # benchmarks that were used to pick these cells, and so cannot test them
        self.tuning_runs: Mapping[Cell, Sequence[Outcome]] = {}  # by the first cell of the variant that they picked
        self._verdicts: dict[tuple[Cell, Column], GradedAnswers | None] = {}
        self._outcomes: dict[tuple[Cell, tuple[Column, ...]], Outcome] = {}

    @classmethod
    def of(cls, *paths: Path) -> "Study":
        """Read output folders, single cells' folders and CSV tables of accuracies as one study."""
        distinct = {path.resolve(): path for path in paths}.values()
        folders = {each.path.resolve(): each for path in distinct if not path.is_file() for each in cell_folders(path)}
        cells, read_errors = read_cells(list(folders.values()))
        if folders and not cells:
            raise AblateError(f"No cell of {' or '.join(map(str, distinct))} can be read. {read_errors[0]}")
        return cls([*cells, *(x for path in distinct if path.is_file() for x in read_score_table(path))], read_errors)

    def showing(self, variants: Sequence[Variant], columns: Sequence[Column] | None = None) -> "Study":
        """Return a view with some of the rows, or with all rows and columns under other names. Labels stay."""
        view = copy(self)
        view.variants, view.models = list(variants), list(dict.fromkeys(variant.model for variant in variants))
        view.cells = [cell for variant in variants for cell in variant.cells]
        view.columns = [each for each in columns or self.columns if not each.entries.keys().isdisjoint(view.cells)]
        view.everything = self.everything if len(variants) < len(self.variants) else view.variants
        return view

    def of_model(self, model: str) -> list[Variant]:
        return [variant for variant in self.variants if variant.model == model]

    def is_validation(self, column: Column) -> bool:
        return column.benchmark in (*VALIDATION, *self.selected_on)

    def shared_columns(self, *compared: Variant) -> list[Column]:
        """Return one column of each test benchmark that all the variants have, or else their validation columns."""

        def priority(column: Column) -> tuple[bool, tuple[int, int]]:
            return all(len(cells_with(each, [column])) > 1 for each in compared if each.trains), column.size

        available = [column for column in self.columns if all(cells_with(each, [column]) for each in compared)]
        best = main_columns(sorted(available, key=priority, reverse=True))
        shared = [column for column in available if column in best]
        tests = [column for column in shared if not self.is_validation(column)]
        return tests if self.selected_on else tests or shared

    def overall_columns(self, *compared: Variant) -> list[Column]:
        """Return the shared columns that all finished seeds have, so that a mean over them drops no seed."""
        shared = self.shared_columns(*compared)
        done = [cell for each in compared for cell in each.cells if cell.state == "done"]
        evaluated = [cell for cell in done if any(cell in column.entries for column in shared)]
        return [column for column in shared if all(cell in column.entries for cell in evaluated)] or shared

    def same_gradient_as(self, variant: Variant) -> Variant | None:
        """Return an earlier variant of the same model that has the same gradient, if there is one."""
        first = next(other for other in self.of_model(variant.model) if other.gradient_hash == variant.gradient_hash)
        return first if variant.gradient_hash and first is not variant else None

    def scores(self, variant: Variant, chosen: Sequence[Column], seeds: Collection[int] = ()) -> SeedScores | None:
        """Return the scores of the seeds that have all the chosen columns. `seeds`, if given, narrows them further."""
        cells = [cell for cell in cells_with(variant, chosen) if not seeds or cell.seed in seeds]
        if not cells or not chosen:
            return None
        benchmarks = tuple(self._scores(cells, column) for column in chosen)
        return SeedScores(tuple(cell.seed for cell in cells), benchmarks, one_model=not variant.trains)

    def verdicts(self, cells: Sequence[Cell], column: Column) -> list[GradedAnswers]:
        """Return each cell's verdicts, or nothing unless all the cells have stored answers to the same problems."""
        found = [each for cell in cells if (each := self._verdicts_of(cell, column))]
        return found if len(found) == len(cells) and same_problems(found) else []

    def side(self, variant: Variant, chosen: Sequence[Column], seeds: Collection[int] = ()) -> Side:
        """Return the runs that have all the chosen columns or have diverged. `seeds`, if given, narrows them."""
        evaluated = cells_with(variant, chosen) if chosen else []
        runs = [
            self._outcome(cell, chosen if cell in evaluated else ())
            for cell in variant.cells
            if (cell in evaluated or cell.diverged) and (not seeds or cell.seed in seeds)
        ]
        return Side(variant.label, runs, self.tuning_runs.get(variant.cells[0], ()), variant.faults)

    def collapses(self, variant: Variant) -> Side:
        """Return all of a variant's runs that have begun, evaluated or not, to count their collapses."""
        chosen = self.overall_columns(variant)
        evaluated, begun = cells_with(variant, chosen), [cell for cell in variant.cells if cell.metrics]
        return Side(variant.label, [self._outcome(cell, chosen if cell in evaluated else ()) for cell in begun])

    def judged_scores(
        self, variant: Variant, chosen: Sequence[Column], seeds: Collection[int] = ()
    ) -> SeedScores | None:
        """Return the scores on which a verdict rests: without the runs that collapsed, unless most did."""
        judged = [run.seed for run in self.side(variant, chosen, seeds).judged]
        return self.scores(variant, chosen, judged) if judged else None

    def marks(self, variant: Variant, chosen: Sequence[Column], seeds: Collection[int] = ()) -> Marks:
        """Return what must stand beside the accuracy that `scores` gives for the same arguments."""
        return Marks.of(self.side(variant, chosen, seeds).runs)

    def faults(self, variant: Variant, chosen: Sequence[Column]) -> list[str]:
        """Return a clause on each fault of the cells that have the chosen columns, such as "raft selected nothing"."""
        return [fault.text for fault in side_faults(self.side(variant, chosen))]

    def warnings(self) -> Iterator[str]:
        """Yield warnings about unhealthy, unfinished, damaged or inconsistent cells. Read the answers first."""
        yield from health_warnings(self.cells, self.columns)
        for variant in self.variants:
            for fault in variant.faults:
                yield f"{variant.label} {fault.text}, so it gets no verdict: those may not be typical. {fault.fix}"
        yield from unfinished(self.cells)
        yield from self.read_errors
        for model in self.models:
            own = {cell for variant in self.of_model(model) for cell in variant.cells}
            runs = [run for cell in self.cells if cell in own for run in cell.runs]
            for key, what in _PROVENANCE_KEYS.items():
                relevant = [run for run in runs if key in run and (run.get("trains") or key != "grader_version")]
                if len(values := sorted({str(run[key]) for run in relevant})) > 1:
                    yield f"The cells of {model} differ in {what}: {', '.join(values)}. See their provenance.json."

    def _outcome(self, cell: Cell, chosen: Sequence[Column]) -> Outcome:
        if (key := (cell, tuple(chosen))) not in self._outcomes:
            evaluations = [(column.entries[cell], self._verdicts_of(cell, column)) for column in chosen]
            self._outcomes[key] = outcome_of(cell, evaluations)
        return self._outcomes[key]

    def _scores(self, cells: Sequence[Cell], column: Column) -> BenchmarkScores:
        if found := self.verdicts(cells, column):
            by_problem = np.array([graded.scores for graded in found])
            return BenchmarkScores.of(by_problem, found[0].keys, found[0].correct.shape[1])
        accuracies = np.array([column.entries[cell]["accuracy"] for cell in cells])
        return BenchmarkScores(accuracies, column.distinct_problems)

    def _verdicts_of(self, cell: Cell, column: Column) -> GradedAnswers | None:
        if (cell, column) not in self._verdicts:
            entry, found = column.entries[cell], None
            try:
                found = verdicts(read_answers(cell, entry)) if "file" in entry else None
            except AblateError as error:
                message = without_path(error, cell.folder) if cell.folder else error
                self.read_errors.append(f"{message} Its accuracy comes from result.json, and is compared unpaired.")
            self._verdicts[cell, column] = found
        return self._verdicts[cell, column]


_PROVENANCE_KEYS = {
    "dtype": "their dtype",
    "engine": "their sampling engine",
    "grader_version": "the version of the grader that gave their rewards",
    "tiny_weights": "the build of the tiny model",
}


def unfinished(cells: Sequence[Cell], what: str = "cells") -> Iterator[str]:
    """Yield a warning that names the unfinished cells, if there are any."""
    if names := [f"{cell.name} ({cell.state})" for cell in cells if cell.state != "done" and not cell.diverged]:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        yield (
            f"Unfinished, {len(names)} of {len(cells)} {what}: {', '.join(names[:5])}{more}. "
            "Their missing results are marked, and never count as zero."
        )


def cells_with(variant: Variant, chosen: Sequence[Column]) -> list[Cell]:
    """Return the variant's cells that have a result in every chosen column."""
    return [cell for cell in variant.cells if all(cell in column.entries for column in chosen)]
