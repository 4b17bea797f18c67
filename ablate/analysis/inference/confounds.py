"""What differs between two sides besides their recipes, and could account for the gap between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.reading.outcomes import Marks, Side
from ablate.analysis.words import counted, listed, signed

MAX_TOKEN_RATIO = 1.2
MIN_DECODE_SPREAD = 0.05
_BRIEFLY = {
    "overlap": "test problems were also trained or tuned on",
    "cut-off": "cut-off answers could change that",
    "decodes": "the gap depends on the decoding settings",
    "tokens": "training generated unequal numbers of tokens",
    "second model": "training made unequal use of a teacher or a critic",
    "precision": "the precision differs",
    "engine": "the engine differs",
    "start": "they start from different weights, whose own variation the intervals do not cover",
}


@dataclass(frozen=True)
class Confound:
    """One thing that a reader must know to read a gap rightly."""

    kind: Literal["overlap", "cut-off", "decodes", "tokens", "second model", "precision", "engine", "start"]
    text: str  # a clause that can follow "but"
    fix: str = ""

    @property
    def brief(self) -> str:
        """The clause without its names and figures, for a sentence on several comparisons."""
        return _BRIEFLY[self.kind]


def confounds(first: Side, second: Side, gap: Estimate | None, margin: float | None) -> tuple[Confound, ...]:
    """Return the confounds of `first` minus `second`. `margin` is given if they were found equal within it."""
    found = [*_overlap(first, second)]
    # Where a side mostly collapses, its cut-off answers and its tokens follow from that.
    if gap and first.judged and second.judged and not (first.mostly_collapses or second.mostly_collapses):
        found += [*_cut_off(first, second, gap, margin), *_decodes(first, second, gap), *_tokens(first, second)]
    return (*found, *_circumstances(first, second), *_starts(first, second))


def but(found: Sequence[Confound]) -> str:
    """Return the end of a sentence that names these confounds. Several of one kind are named briefly, as one."""
    by_kind: dict[str, set[Confound]] = defaultdict(set)
    for confound in found:
        by_kind[confound.kind].add(confound)
    clauses = [own.pop().text if len(own) == 1 else own.pop().brief for own in by_kind.values()]
    return f", but {', and '.join(clauses)}" if clauses else ""


def _overlap(first: Side, second: Side) -> Iterator[Confound]:
    if count := Marks.of([*first.runs, *second.runs]).overlap:
        text = f"{counted(count, 'test problem')} {'was' if count == 1 else 'were'} also trained or tuned on"
        yield Confound("overlap", text, "Set eval.overlap=drop.")


def _cut_off(first: Side, second: Side, gap: Estimate, margin: float | None) -> Iterator[Confound]:
    """Yield a confound if the verdict would be another, were one side's cut-off answers all right."""

    def reading(shift: float) -> tuple[bool, ...]:
        low, high = gap.low + shift, gap.high + shift
        return (low > 0, high < 0) if margin is None else (-margin < low and high < margin,)

    clauses = []
    for side, direction in ((first, 1), (second, -1)):
        share = Marks.of(side.judged).cut_off
        if reading(direction * share) != reading(0):
            clauses.append(f"{share:.0%} of the answers of {side.name}")
    if clauses:
        text = f"{listed(clauses)} were cut off, which could change that"
        yield Confound("cut-off", text, "Raise eval.max_new_tokens.")


def _decodes(first: Side, second: Side, gap: Estimate) -> Iterator[Confound]:
    """Yield a confound if, on the same problems, one decode's gap is under half of another's or has the other sign."""
    evaluations = first.judged[0].evaluations
    by_decode: dict[str, list[float]] = defaultdict(list)
    for index, evaluated in enumerate(evaluations):
        if any(other.problems == evaluated.problems and other.decode != evaluated.decode for other in evaluations):
            by_decode[evaluated.decode].append(_accuracy(first, index) - _accuracy(second, index))
    if not by_decode:
        return
    gaps = {decode: fmean(own) for decode, own in by_decode.items()}
    lowest, highest = min(gaps.values()), max(gaps.values())
    if highest - lowest > max(min(MIN_DECODE_SPREAD, gap.high - gap.low), max(abs(lowest), abs(highest)) / 2):
        clauses = [f"{signed(value)} {decode}" for decode, value in gaps.items()]
        yield Confound("decodes", f"{first.name} minus {second.name} is {listed(clauses)}")


def _accuracy(side: Side, index: int) -> float:
    return fmean(float(run.evaluations[index].scores.accuracies[0]) for run in side.judged)


def _tokens(first: Side, second: Side) -> Iterator[Confound]:
    own, other = (fmean(run.training_tokens for run in side.judged) for side in (first, second))
    if own and other and max(own, other) > MAX_TOKEN_RATIO * min(own, other):
        text = f"{first.name} generated {own:,.0f} tokens in a training run and {second.name} {other:,.0f}"
        yield Confound("tokens", text, "Set train.max_tokens to compare at equal tokens.")
    own, other = (fmean(run.second_model_tokens for run in side.judged) for side in (first, second))
    if max(own, other) > MAX_TOKEN_RATIO * min(own, other):
        more = first if own > other else second
        text = f"{more.name} ran {abs(own - other):,.0f} more tokens through a teacher or a critic in a training run"
        yield Confound("second model", text)


def _circumstances(first: Side, second: Side) -> Iterator[Confound]:
    own, other = (sorted({name for run in side.runs for name in run.precisions}) for side in (first, second))
    if own and other and own != other:
        text = f"{first.name} ran in {listed(own)} and {second.name} in {listed(other)}"
        yield Confound("precision", text, "Set the same model.dtype for both.")
    own, other = (sorted({name for run in side.runs for name in run.engines}) for side in (first, second))
    if own and other and own != other:
        text = f"{first.name} sampled with the {listed(own)} engine and {second.name} with {listed(other)}"
        yield Confound("engine", text, "Set the same engine for both.")


def _starts(first: Side, second: Side) -> Iterator[Confound]:
    """Yield a confound if the sides start from different weights. All seeds of a side share the luck of its start."""
    own, other = ([run.start for run in side.runs if run.start] for side in (first, second))
    if own and other and {start.revision for start in own}.isdisjoint(start.revision for start in other):
        has_one_name = own[0].name == other[0].name
        names = [start.name + (f"@{start.revision[:8]}" if has_one_name else "") for start in (own[0], other[0])]
        text = (
            f"{first.name} starts from {names[0]} and {second.name} from {names[1]}, and the interval does not cover "
            "how much such a start varies from one training to the next"
        )
        yield Confound("start", text, "To judge how a start was trained, make that training a stage of the recipe.")
