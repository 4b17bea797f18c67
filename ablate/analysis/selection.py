"""Pick each objective's settings on a validation split. The others' test scores never reach the report."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ablate.analysis.inference.intervals import Sample
from ablate.analysis.reading.columns import VALIDATION, Column
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.errors import AblateError


@dataclass(frozen=True)
class Choice:
    column: Column | None  # None where there was only one candidate, and it has no score
    candidates: dict[Variant, Sample | None]
    pick: Variant


def select(study: Study, benchmark: str) -> tuple[Study, list[Choice]]:
    """`validation` also stands for the toy task's own split, where the sweep has that alone."""
    present = list(dict.fromkeys(column.benchmark for column in study.columns))
    names = [name for name in (VALIDATION if benchmark == "validation" else [benchmark]) if name in present]
    if not names:
        raise AblateError(
            f"No cell has been evaluated on {benchmark}, only on: {', '.join(present) or 'nothing'}. "
            "Run the sweep again with eval=validation, which evaluates without training again."
        )
    columns = [column for column in study.columns if column.benchmark == names[0]]
    groups: dict[tuple[str, str], list[Variant]] = defaultdict(list)
    for variant in study.variants:
        groups[variant.model, variant.objective].append(variant)
    choices = [_choose(study, candidates, columns) for candidates in groups.values()]
    return Study([cell for choice in choices for cell in choice.pick.cells], study.faults, names[0]), choices


def _choose(study: Study, candidates: Sequence[Variant], columns: Sequence[Column]) -> Choice:
    first, name = candidates[0], columns[0].benchmark
    scored = [each for each in candidates if any(cells_with(each, [column]) for column in columns)]
    if not scored:
        if len(candidates) == 1:
            return Choice(None, {first: None}, first)
        raise AblateError(
            f"None of the {len(candidates)} settings of {first.objective} on {first.model} has a score on {name}. "
            f"Run their sweep again with eval={name}, which evaluates without training again."
        )
    shared = [column for column in columns if all(cells_with(each, [column]) for each in scored)]
    if not shared:
        raise AblateError(
            f"The settings of {first.objective} on {first.model} were validated in different ways: "
            f"{'; '.join(column.name for column in columns)}. Evaluate them all in one of these."
        )
    samples = {each: study.sample(each, shared[:1]) for each in candidates}
    means = {each: sample.mean for each, sample in samples.items() if sample}
    return Choice(shared[0], samples, max(means, key=means.__getitem__))
