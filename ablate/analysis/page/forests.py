"""The page's plots of estimates with their intervals: rankings, effects, and the answers of `compare` and `why`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ablate.analysis.figures import forest
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.inference.intervals import Estimate, accuracy
from ablate.analysis.inference.rankings import ranking_columns
from ablate.analysis.study import Study
from ablate.analysis.tables.sheet import Entry
from ablate.store.folder import Row


@dataclass(frozen=True)
class Interval:
    """One line of such a plot."""

    name: str
    estimate: Estimate
    mark: str = ""
    is_filled: bool = True


@dataclass(frozen=True)
class Intervals:
    """Estimates on one axis."""

    subject: str
    lines: Sequence[Interval]
    shows_zero: bool = False

    @property
    def ticks(self) -> range:
        """The ticks of the axis, in percent."""
        estimates = [line.estimate for line in self.lines] + [Estimate(0, -0.01, 0.01)] * self.shows_zero
        low, high = 100 * min(own.low for own in estimates), 100 * max(own.high for own in estimates)
        step = next((step for step in (1, 2, 5, 10, 20, 50, 100) if high - low <= 5 * step), 500)
        return range(int(low // step) * step, int(-(-high // step)) * step + 1, step)

    def position(self, share: float) -> float:
        ticks = self.ticks
        return round(100 * (100 * share - ticks[0]) / (ticks[-1] - ticks[0]), 2)


def rankings(study: Study, model: str) -> Iterator[Intervals]:
    """Yield a model's rows by their accuracy, on the benchmarks of each of the headline's rankings."""
    for columns in ranking_columns(study, model):
        lines = []
        for variant in study.of_model(model):
            if scores := study.scores(variant, columns):
                entry = Entry.of_variant(variant, scores, study.marks(variant, columns))
                mark = ", ".join(filter(None, [study.collapses(variant).collapse_mark, entry.mark]))
                lines.append(Interval(variant.label, accuracy(scores), mark))
        if lines:
            yield Intervals(describe(columns), sorted(lines, key=lambda line: -line.estimate.value))


def effects(factorial: Factorial) -> Intervals:
    lines = [Interval(effect.name, effect.gap, is_filled=effect.is_real) for effect in factorial.effects]
    return Intervals(forest.subtitle(factorial), lines, shows_zero=True)


def differences_of(answer: Row) -> Intervals:
    """Return the differences in a question's answer.json. One that has no verdict is left out."""
    if answer.get("question") == "why":
        lines = list(_shares(answer))
        subject = "The gap and each setting's share of it, in points, with 95% intervals. Filled marks are significant."
    else:
        lines = [_pair(pair) for pair in answer.get("comparisons", ()) if _has_difference(pair)]
        subject = (
            "Differences in points of accuracy. Filled marks are decided. The intervals allow for the tuning, the "
            "repeated looks and the other pairs, and so are wider than plain 95% intervals."
        )
    return Intervals(subject, lines, shows_zero=True)


def _has_difference(pair: Row) -> bool:
    return pair.get("value") is not None and pair.get("verdict") != "no verdict"


def _pair(pair: Row) -> Interval:
    verdict = str(pair["verdict"])
    words = {"first collapses": f"{pair['first']} collapses", "second collapses": f"{pair['second']} collapses"}
    mark = "; ".join([words.get(verdict, verdict), *(confound["text"] for confound in pair.get("confounds", ()))])
    return Interval(f"{pair['first']} minus {pair['second']}", _estimate(pair), mark, verdict != "undecided")


def _shares(answer: Row) -> Iterator[Interval]:
    pair, gap = answer.get("comparison", {}), answer.get("gap")
    if not gap or pair.get("verdict", "no verdict") == "no verdict":
        return
    is_significant = gap["low"] > 0 or gap["high"] < 0
    yield Interval(f"The gap: {pair['first']} minus {pair['second']}", _estimate(gap), is_filled=is_significant)
    for share in answer.get("shares", ()):
        if share["value"] is not None:
            yield Interval(share["setting"], _estimate(share), is_filled=share["real"])
    for interaction in answer.get("interactions", ()):
        if interaction["real"]:
            yield Interval(" × ".join(interaction["settings"]), _estimate(interaction), "interaction")


def _estimate(points: Row) -> Estimate:
    return Estimate(points["value"] / 100, points["low"] / 100, points["high"] / 100)
