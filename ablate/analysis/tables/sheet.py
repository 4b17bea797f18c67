"""Tables, independent of the output format. All strings are plain text, which each format escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ablate.analysis.inference.comparisons import DifferenceTest
from ablate.analysis.inference.intervals import Estimate, SeedScores, accuracy
from ablate.analysis.reading.names import setting_text
from ablate.analysis.reading.outcomes import Marks, Side
from ablate.analysis.reading.variants import Variant
from ablate.analysis.words import interval, percent, signed, signed_interval

BOLD = "Bold marks the highest accuracy of each model, whether or not its lead is real."

Value = str | int | float | None


@dataclass(frozen=True)
class Entry:
    """One entry of a table: the text for readers, and the raw values for CSV and W&B."""

    text: str
    detail: str = ""  # set smaller, such as an interval
    mark: str = ""  # a warning, such as of a missing seed
    strong: bool = False
    # By the suffix of the column's name, such as "_low". If there are none, the text is the value.
    values: Mapping[str, Value] = field(default_factory=dict)

    @classmethod
    def number(cls, value: float, text: str | None = None) -> "Entry":
        return cls(str(value) if text is None else text, values={"": value})

    @classmethod
    def empty(cls, mark: str = "") -> "Entry":
        return cls("–", mark=mark, values={"": None})

    @classmethod
    def accuracy(cls, side: Side) -> "Entry":
        """Return the accuracy of the runs that a verdict judges, with its marks and the count of collapses."""
        if not side.scores:
            return cls.empty(side.collapse_mark)
        left_out = ", left out" if len(side.judged) < len(side.runs) and not side.mostly_collapses else ""
        return cls.estimate(accuracy(side.scores), Marks.of(side.judged), side.collapse_mark + left_out)

    @classmethod
    def of_variant(cls, variant: Variant, scores: SeedScores, marks: Marks) -> "Entry":
        """Return a row's accuracy, with its marks and a note on any seeds that it lacks."""
        seeds = len(scores.seeds)
        missing = f"{seeds} of {len(variant.cells)} seeds" if seeds < len(variant.cells) else ""
        entry = cls.estimate(accuracy(scores), marks, missing)
        return replace(entry, values={**entry.values, "_seeds": seeds})

    @classmethod
    def estimate(cls, share: Estimate, marks: Marks | None = None, note: str = "") -> "Entry":
        marks = marks or Marks()
        marked: dict[str, Value] = {"_cut_off": in_percent(marks.cut_off), "_overlap": marks.overlap}
        values = _bounds(share) | {ending: value for ending, value in marked.items() if value}
        return cls(percent(share.value), interval(share), ", ".join(filter(None, [note, marks.text])), values=values)

    @classmethod
    def difference(cls, gap: Estimate, strong: bool = False) -> "Entry":
        return cls(signed(gap.value), signed_interval(gap), strong=strong, values=_bounds(gap))

    @classmethod
    def gap(cls, test: DifferenceTest) -> "Entry":
        return cls.difference(test.gap, strong=test.is_real)


@dataclass(frozen=True)
class Heading:
    """The heading of one column of a table."""

    name: str  # in CSV and W&B
    title: str = ""  # for readers, where that differs
    kind: str = "text"  # or number, prose or code

    @classmethod
    def number(cls, name: str, title: str = "") -> "Heading":
        return cls(name, title, "number")

    @property
    def text(self) -> str:
        return self.title or self.name

    @property
    def is_prose(self) -> bool:
        """Whether its entries may be long, and have several lines."""
        return self.kind in ("prose", "code")


@dataclass(frozen=True)
class Sheet:
    """A table with its title and footnotes."""

    name: str  # the stem of its file names
    title: str
    headings: Sequence[Heading]
    rows: Sequence[Sequence[Entry]]  # those with the same first entry belong together
    notes: Sequence[str] = ()
    mirrored: Sequence[Sequence[Entry]] = ()  # in a table of pairs, each row as seen from its other side

    def records(self) -> tuple[list[str], list[list[Value]]]:
        """Return the column names and rows for CSV and W&B, with a column for each of the entries' raw values."""
        rows = [[entry.values or {"": entry.text} for entry in row] for row in self.rows]
        indices = [
            (index, ending)
            for index in range(len(self.headings))
            for ending in dict.fromkeys(ending for row in rows for ending in row[index])
        ]
        names = [self.headings[index].name + ending for index, ending in indices]
        return names, [[row[index].get(ending) for index, ending in indices] for row in rows]


def in_percent(value: float) -> float:
    return round(100 * value, 4) + 0.0  # never -0.0


def variant_columns(variants: Sequence[Variant]) -> tuple[list[Heading], list[list[Entry]]]:
    """Return the leading headings, and each variant's leading entries: model, objective and differing settings."""
    keys = sorted({key for variant in variants for key in variant.shown})
    rows = [[Entry(each.model), _objective(each), *(_setting(each, key) for key in keys)] for each in variants]
    names = variants[0].names if variants else {}
    return [Heading("model"), Heading("objective"), *(Heading(key, names.get(key, "")) for key in keys)], rows


def _objective(variant: Variant) -> Entry:
    """Return a row's name. Programs get the objective's name alone, since they have its settings beside it."""
    return Entry(variant.title, values={"": variant.names.get(variant.own_label) or variant.objective_name})


def _setting(variant: Variant, key: str) -> Entry:
    if key not in variant.shown:
        return Entry.empty()
    value = variant.shown[key]
    return Entry(setting_text(value), values={"": value} if isinstance(value, str | int | float) else {})


def _bounds(estimate: Estimate) -> dict[str, Value]:
    return {"": in_percent(estimate.value), "_low": in_percent(estimate.low), "_high": in_percent(estimate.high)}
