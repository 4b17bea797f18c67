"""The benchmarks on which a model's rows are ranked. Rows that were evaluated differently need several rankings."""

from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with


def ranking_columns(study: Study, model: str) -> list[tuple[Column, ...]]:
    """Return the columns of each ranking, the most first, so that every finished row with a result is in one."""
    variants = study.of_model(model)
    own = {variant: tuple(study.overall_columns(variant)) for variant in variants}
    rankings = [max(own.values(), key=len)]
    finished = [variant for variant in variants if own[variant] and _has_finished(variant)]
    while left_out := [variant for variant in finished if not is_ranked(variant, rankings)]:
        rankings.append(max((own[variant] for variant in left_out), key=len))
    return rankings


def is_ranked(variant: Variant, rankings: list[tuple[Column, ...]]) -> bool:
    """Return whether some seed of the row has all the columns of one of these rankings."""
    return any(cells_with(variant, columns) for columns in rankings if columns)


def untested(study: Study, model: str) -> list[Variant]:
    """Return the finished rows that have no test result, and so are in no ranking."""
    return [
        variant for variant in study.of_model(model) if _has_finished(variant) and not study.overall_columns(variant)
    ]


def _has_finished(variant: Variant) -> bool:
    return any(cell.state == "done" for cell in variant.cells)
