"""The noise floor: how far apart variants with the same gradient end up. Runs on a GPU do not repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.matched_stages import share_steps
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import counted, percent


@dataclass(frozen=True)
class NoiseFloor:
    """Two variants with the same gradient, and their gap in accuracy for each seed that both have."""

    variant: Variant
    twin: Variant
    columns: tuple[Column, ...]
    gaps: tuple[float, ...]

    @property
    def size(self) -> float:
        """The gap between their means."""
        return abs(fmean(self.gaps)) if self.gaps else 0.0


def noise_floors(study: Study, among: Sequence[Variant]) -> Iterator[NoiseFloor]:
    """Yield a floor for each variant that has the same gradient as an earlier one."""
    for variant in among:
        if twin := study.same_gradient_as(variant):
            columns = tuple(study.overall_columns(variant, twin))
            own, other = (_by_seed(each, columns) for each in (variant, twin))
            # Runs that share their first steps lack the noise of those, so their gap would be too low a floor.
            seeds = [] if share_steps(variant, twin) else [seed for seed in own if seed in other]
            yield NoiseFloor(variant, twin, columns, tuple(own[seed] - other[seed] for seed in seeds))


def noise_sentences(study: Study, among: Sequence[Variant]) -> list[str]:
    """Return a remark on each pair of variants with the same gradient."""
    return list(dict.fromkeys(_sentence(each, len(study.models) > 1) for each in noise_floors(study, among)))


def _sentence(floor: NoiseFloor, names_the_model: bool) -> str:
    said = f"{floor.variant.label} has the same gradient as {floor.twin.label} under these settings, "
    said += "so any difference is noise."
    if not any(floor.gaps):
        return said
    where = describe(floor.columns) + (f" with {floor.variant.model}" if names_the_model else "")
    said += f" Their gap on {where}, {percent(floor.size)} points, is the noise floor of this sweep"
    if len(floor.gaps) == 1:
        return f"{said}, from one seed."
    largest = percent(max(map(abs, floor.gaps)))
    return f"{said}. That is the mean of {counted(len(floor.gaps), 'seed')}, and a single seed's is up to {largest}."


def _by_seed(variant: Variant, columns: Sequence[Column]) -> dict[int, float]:
    cells = cells_with(variant, columns) if columns else []
    return {cell.seed: fmean(column.entries[cell]["accuracy"] for column in columns) for cell in cells}
