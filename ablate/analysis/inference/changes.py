"""What training changed in each row's answers, in words. It describes the runs, and is no verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from statistics import fmean

import numpy as np

from ablate.analysis.inference.comparisons import Comparison, describe
from ablate.analysis.inference.intervals import Floats
from ablate.analysis.inference.shifts import MIN_POINTS, STANDARD_ERRORS, Shift, shift_in_test, shift_in_training
from ablate.analysis.inference.training_curves import has_rollouts, logged
from ablate.analysis.inference.working import BARE_CHARACTERS, is_bare
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.variants import Variant
from ablate.analysis.reading.verdicts import read_answers
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import listed
from ablate.store.folder import Row
from ablate.store.phases import Phase, phases
from ablate.system.errors import AblateError

RULE = (
    f"A change is named if it exceeds {STANDARD_ERRORS} standard errors of the steps or the problems, and is at least "
    "5 points of a share or a tenth of any other value. In training, it runs from before its first step to the last "
    "tenth of the steps. It is the mean over all seeds if they move alike, and else over those that show it. The "
    "benchmark is the one on which the row lies furthest from the untrained model, given its size. An answer "
    f"is without working if it has no calculation and under {BARE_CHARACTERS} characters besides its final answer. "
    "These sentences describe the runs, and are no verdicts."
)
MIN_SHARE_CHANGE, MIN_RELATIVE_CHANGE = 0.05, 0.1
ALIKE = 0.25  # of the mean's change, by which each seed must move for the mean to stand for all


@dataclass(frozen=True)
class Measure:
    """Something about a model's answers that training may change."""

    name: str
    unit: str = ""  # "%" for a share
    smallest_change: float = 0.0

    def is_clear(self, shift: Shift) -> bool:
        needed = MIN_SHARE_CHANGE if self.unit == "%" else MIN_RELATIVE_CHANGE * abs(shift.before)
        return shift.exceeds_noise and abs(shift.size) >= max(needed, self.smallest_change)

    def from_to(self, before: float, after: float) -> str:
        if self.unit == "%":
            return f"from {before:.0%} to {after:.0%}"
        numbers = [f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}" for value in (before, after)]
        return f"from {numbers[0]} to {numbers[1]} {self.unit}".rstrip()


LENGTH = Measure("length", "tokens", smallest_change=1)
CUT_OFF = Measure("the share cut off", "%")
BARE = Measure("the share without working", "%")
LOSS = Measure("the loss of SFT", smallest_change=0.01)
_LOGGED = {
    "accuracy": Measure("accuracy", "%"),
    "length": LENGTH,
    "turns": Measure("the number of turns", smallest_change=0.1),
    "truncated_share": CUT_OFF,
    "entropy": Measure("entropy", "nats", smallest_change=0.01),
}


@dataclass(frozen=True)
class _Change:
    measure: Measure
    shift: Shift
    runs: frozenset[int]  # the indices of the seeds that show it

    @property
    def text(self) -> str:
        verb = "rose" if self.shift.size > 0 else "fell"
        return f"{self.measure.name} {verb} {self.measure.from_to(self.shift.before, self.shift.after)}"


def what_changed(study: Study, comparisons: Sequence[Comparison]) -> dict[Variant, str]:
    """Return the sentences on each trained row: on its steps, and on its test answers beside the untrained model's."""
    by_problem, found = cache(_by_problem), {}
    for variant in study.variants:
        own = [test.seen_from(variant) for test in comparisons if variant in (test.first, test.second)]
        gains = [test for test in own if len(test.columns) == 1 and not test.second.trains and not test.confounders]
        largest = max(gains, key=lambda gain: abs(gain.gap.value) * gain.columns[0].problems ** 0.5, default=None)
        sentences = [_in_training(variant), _in_test(study, largest, by_problem) if largest else ""]
        if variant.trains and any(sentences):
            found[variant] = " ".join(filter(None, sentences))
    return found


def _in_training(variant: Variant) -> str:
    cells = [cell for cell in variant.cells if cell.metrics]
    if not cells:
        return ""
    series = {measure: [_logged(cell, metric, in_sft=False) for cell in cells] for metric, measure in _LOGGED.items()}
    series[LOSS] = [_logged(cell, "loss", in_sft=True) for cell in cells]
    shift_of = dict.fromkeys(series, shift_in_training)
    bare = [_bare_by_step(cell) for cell in cells]
    series[BARE] = [shares for shares, _ in bare]
    shift_of[BARE] = partial(shift_in_training, draws=max(draws for _, draws in bare))
    longest = max(cells, key=lambda cell: len(cell.metrics))
    begun = phases(longest.metrics, longest.identity)
    judged, changes = [], list[_Change]()
    for measure, phase in product(series, begun):
        seeds = [_within(phase, values) for values in series[measure]]
        if any(map(_has_enough_points, seeds)):
            judged.append(measure)
            changes += _changes(measure, seeds, shift_of[measure])
    if not judged:
        return f"{'Each stage' if begun[1:] else 'Training'} has too few steps to tell a change from noise."
    changes.sort(key=lambda change: change.shift.onset or 0)
    where = "Within the stages of training" if begun[1:] else "In training"
    causes = ["the choice of problems"] if not all(phase.has_fair_draws for phase in begun) else []
    causes += ["the temperature"] if any("anneal.train.temperature.to" in phase.identity for phase in begun) else []
    caution = f" That need not be learned, since {listed(causes)} changed too." if causes and changes else ""
    return _sentence(where, changes, list(dict.fromkeys(judged)), len(cells)) + caution


def _logged(cell: Cell, metric: str, in_sft: bool) -> Floats:
    """Return a metric in the steps of SFT, or in the others. The turns of SFT are the solutions', not the model's."""
    return np.where([has_rollouts(row) != in_sft for row in cell.metrics], logged(cell, metric), np.nan)


def _within(phase: Phase, by_step: Floats) -> Floats:
    """Return the values with NaN outside a phase. A jump to other problems or limits is nothing that was learned."""
    own = np.full(len(by_step), np.nan)
    steps = slice(phase.steps_before, phase.steps_before + len(phase.steps))
    own[steps] = by_step[steps]
    return own


def _has_enough_points(values: Floats) -> bool:
    return bool(np.count_nonzero(~np.isnan(values)) >= MIN_POINTS)


def _in_test(study: Study, gain: Comparison, by_problem: Callable[[Cell, Column], dict[Measure, Floats]]) -> str:
    """Return the sentence on a row's answers to one benchmark, beside those of the untrained model."""
    column = gain.columns[0]
    trained, untrained = cells_with(gain.first, [column]), cells_with(gain.second, [column])
    if column.problems < MIN_POINTS or not study.verdicts([*trained, *untrained], column):
        return ""
    changes: list[_Change] = []
    seeds = [by_problem(cell, column) for cell in (*trained, *untrained)]
    measures = [measure for measure in seeds[0] if all(_has_enough_points(seed[measure]) for seed in seeds)]
    for measure in measures:
        before = np.mean([by_problem(cell, column)[measure] for cell in untrained], axis=0)
        after = [by_problem(cell, column)[measure] for cell in trained]
        changes += _changes(measure, after, partial(shift_in_test, before))
    changes.sort(key=lambda change: -len(change.runs))  # a clause on all seeds must not follow one on some
    return _sentence(f"On {describe([column])}, against the untrained model", changes, measures, len(trained))


def _sentence(where: str, changes: Sequence[_Change], measures: Sequence[Measure], seeds: int) -> str:
    """Return the sentence on the changes. Those that begin at the same step in the same seeds share a clause."""
    if not changes:
        return f"{where}, there is no clear change in {listed([measure.name for measure in measures])}."
    together: dict[tuple[int | None, frozenset[int]], list[str]] = defaultdict(list)
    for change in changes:
        together[change.shift.onset, change.runs].append(change.text)
    clauses = []
    for (onset, runs), texts in together.items():
        when = [f"from step {onset}"] if onset else []
        who = [f"in {len(runs)} of {seeds} seeds"] if len(runs) < seeds else []
        clauses.append(", ".join([*when, *who, listed(texts)]))
    return f"{where}, {'; '.join(clauses)}."


def _changes(
    measure: Measure, by_seed: Sequence[Floats], shift_of: Callable[[Floats], Shift | None]
) -> Iterator[_Change]:
    """Yield the change of the seeds' mean if they move alike, or else that of the seeds which rise, and which fall."""
    shifts = {run: shift for run, values in enumerate(by_seed) if (shift := shift_of(values))}
    pooled = shift_of(np.mean(by_seed, axis=0)) if len(set(map(len, by_seed))) == 1 else None
    if pooled and measure.is_clear(pooled) and all(own.size / pooled.size >= ALIKE for own in shifts.values()):
        yield _Change(measure, pooled, frozenset(shifts))
        return
    for is_rise in (False, True):
        runs = [run for run, shift in shifts.items() if measure.is_clear(shift) and (shift.size > 0) == is_rise]
        if clear := [shifts[run] for run in runs]:
            mean = Shift(
                before=fmean(shift.before for shift in clear),
                after=fmean(shift.after for shift in clear),
                error=max(shift.error for shift in clear),
                onset=min((shift.onset for shift in clear if shift.onset), default=None),
            )
            yield _Change(measure, mean, frozenset(runs))


def _bare_by_step(cell: Cell) -> tuple[Floats, int]:
    """Return the share of each step's logged rollouts that are without working, and how many a step has."""
    try:
        samples = cell.folder.samples() if cell.folder else []
    except AblateError:  # the view of the run says that the file is damaged
        samples = []
    verdicts: dict[int, list[bool]] = defaultdict(list)
    for sample in filter(_is_one_whole_reply, samples):
        verdicts[sample["step"]].append(is_bare(sample["response"]))
    shares = [
        fmean(verdicts[row["step"]]) if has_rollouts(row) and row["step"] in verdicts else np.nan
        for row in cell.metrics
    ]
    return np.array(shares), max(map(len, verdicts.values()), default=0)


def _by_problem(cell: Cell, column: Column) -> dict[Measure, Floats]:
    problems = read_answers(cell, column.entries[cell])
    whole = [[is_bare(row["response"]) for row in rows if _is_one_whole_reply(row)] for rows in problems]
    return {
        LENGTH: np.array([fmean(row.get("tokens") or 0 for row in rows) for rows in problems]),
        CUT_OFF: np.array([fmean(map(_is_cut_off, rows)) for rows in problems]),
        BARE: np.array([fmean(verdicts) if verdicts else np.nan for verdicts in whole]),
    }


def _is_cut_off(row: Row) -> bool:
    return bool(row.get("truncated")) or row.get("finish_reason") == "length"


def _is_one_whole_reply(row: Row) -> bool:
    """Return whether its working can be judged. Rambling would pass for working, and tool calls may stand for it."""
    return "messages" not in row and not _is_cut_off(row) and isinstance(row.get("response"), str)
