"""A set of cells as a grid of variants and columns, from which every figure of a report is drawn."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from ablate.analysis.inference.intervals import BenchmarkScores, Scores
from ablate.analysis.reading.cells import Cell, read_cells, without_path
from ablate.analysis.reading.columns import VALIDATION, Column, columns, main_columns
from ablate.analysis.reading.score_table import read_score_table
from ablate.analysis.reading.variants import Variant, variants
from ablate.analysis.reading.verdicts import Verdicts, read_answers, same_problems, verdicts
from ablate.store.folder import cell_folders
from ablate.system.errors import AblateError


class Study:
    def __init__(self, cells: Sequence[Cell], read_errors: Sequence[str] = (), selected_on: Sequence[str] = ()) -> None:
        """`chosen_on` names the benchmarks whose problems picked these cells from more, and so are no test of them."""
        self.variants, copies = variants(cells)
        self.cells = [cell for variant in self.variants for cell in variant.cells]
        self.models = list(dict.fromkeys(variant.model for variant in self.variants))
        self.columns = columns(self.cells)
        self.read_errors = [*read_errors, *copies]  # grows as answers are read
        self.selected_on = selected_on
        self._verdicts: dict[tuple[Cell, Column], Verdicts | None] = {}

    @classmethod
    def of(cls, path: Path) -> "Study":
        """An output folder, one cell's, or a table of accuracies."""
        if path.is_file():
            return cls(read_score_table(path))
        cells, read_errors = read_cells(cell_folders(path))
        if not cells:
            raise AblateError(f"No cell of {path} can be read. {read_errors[0]}")
        return cls(cells, read_errors)

    def of_model(self, model: str) -> list[Variant]:
        return [variant for variant in self.variants if variant.model == model]

    def is_validation(self, column: Column) -> bool:
        return column.benchmark in (*VALIDATION, *self.selected_on)

    def shared_columns(self, *compared: Variant) -> list[Column]:
        """One of each test benchmark that they all have. Failing any, those for validation."""

        def worth(column: Column) -> tuple[bool, int]:
            return all(len(cells_with(each, [column])) > 1 for each in compared if each.trains), column.problems

        available = [column for column in self.columns if all(cells_with(each, [column]) for each in compared)]
        best = main_columns(sorted(available, key=worth, reverse=True))
        shared = [column for column in available if column in best]
        tests = [column for column in shared if not self.is_validation(column)]
        return tests if self.selected_on else tests or shared

    def overall_columns(self, *compared: Variant) -> list[Column]:
        """Without a benchmark that only some finished seeds were given, which would cost the mean the other seeds."""
        shared = self.shared_columns(*compared)
        done = [cell for each in compared for cell in each.cells if cell.state == "done"]
        evaluated = [cell for cell in done if any(cell in column.entries for column in shared)]
        return [column for column in shared if all(cell in column.entries for cell in evaluated)] or shared

    def same_gradient_as(self, variant: Variant) -> Variant | None:
        """An earlier variant with the same gradient."""
        first = next(other for other in self.of_model(variant.model) if other.gradient_hash == variant.gradient_hash)
        return first if variant.gradient_hash and first is not variant else None

    def twins(self, among: Sequence[Variant]) -> list[str]:
        pairs = dict.fromkeys(
            (variant.label, same_gradient_as.label)
            for variant in among
            if (same_gradient_as := self.same_gradient_as(variant))
        )
        return [
            f"{a} has the same gradient as {b} under these settings: any gap between them is noise." for a, b in pairs
        ]

    def scores(self, variant: Variant, chosen: Sequence[Column], seeds: Collection[int] = ()) -> Scores | None:
        """Of the seeds that have all of these columns."""
        cells = [cell for cell in cells_with(variant, chosen) if not seeds or cell.seed in seeds]
        if not cells or not chosen:
            return None
        return Scores(tuple(cell.seed for cell in cells), tuple(self._part(cells, column) for column in chosen))

    def verdicts(self, cells: Sequence[Cell], column: Column) -> list[Verdicts]:
        """Empty unless all of them have their answers, to the same problems."""
        found = [each for cell in cells if (each := self._verdicts_of(cell, column))]
        return found if len(found) == len(cells) and same_problems(found) else []

    def cautions(self) -> Iterator[str]:
        """What a reader must know of the cells themselves. Complete once the answers have been read."""
        yield from unfinished(self.cells)
        yield from self.read_errors
        for model in self.models:
            runs = [run for cell in self.cells if cell.model == model for run in cell.runs]
            for key, what in _PROVENANCE_KEYS.items():
                relevant = [run for run in runs if key in run and (run.get("trains") or key != "grader_version")]
                if len(values := sorted({str(run[key]) for run in relevant})) > 1:
                    yield f"The cells of {model} differ in {what}: {', '.join(values)}. See their provenance.json."

    def _part(self, cells: Sequence[Cell], column: Column) -> BenchmarkScores:
        if found := self.verdicts(cells, column):
            return BenchmarkScores.of(np.array([each.correct.mean(1) for each in found]), found[0].keys)
        return BenchmarkScores(np.array([column.entries[cell]["accuracy"] for cell in cells]), column.problems)

    def _verdicts_of(self, cell: Cell, column: Column) -> Verdicts | None:
        if (cell, column) not in self._verdicts:
            entry, found = column.entries[cell], None
            try:
                found = verdicts(read_answers(cell, entry)) if "file" in entry else None
            except AblateError as error:
                fault = without_path(error, cell.folder) if cell.folder else error
                self.read_errors.append(
                    f"{fault} Its accuracy is taken from result.json, and its problems are not paired."
                )
            self._verdicts[cell, column] = found
        return self._verdicts[cell, column]


_PROVENANCE_KEYS = {
    "dtype": "their precision",
    "engine": "the engine that sampled",
    "grader_version": "the version of the grader that gave their rewards",
    "tiny_weights": "the build of the tiny model",
}


def unfinished(cells: Sequence[Cell], what: str = "cells") -> Iterator[str]:
    if names := [f"{cell.name} ({cell.state})" for cell in cells if cell.state != "done"]:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        yield (
            f"Unfinished, {len(names)} of {len(cells)} {what}: {', '.join(names[:5])}{more}. "
            "What they lack is marked, and never counted as zero."
        )


def cells_with(variant: Variant, chosen: Sequence[Column]) -> list[Cell]:
    return [cell for cell in variant.cells if all(cell in column.entries for column in chosen)]
