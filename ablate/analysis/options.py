"""What a user may choose about a report: which settings are tuned, which rows are shown, and under which names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Options:
    """The flags of `report`. A row is given by its label, or by its objective's name for all rows of that."""

    select_on: str | None = None
    select_keys: Sequence[str] = ()  # that `select_on` may tune. None given means all
    by_tokens: bool = False
    rows: Sequence[str] = ()  # None given means all
    names: Sequence[str] = ()  # each OLD=NEW, for rows, models, benchmarks and config keys
    baseline: str | None = None
    smoothing: int | None = None  # steps in a running mean. None suits each run's length


def renamed(study: Study, given: Sequence[str]) -> Study:
    """Return the study under its display names."""
    if not given:
        return study
    known = [name for each in study.variants for name in (each.model, each.objective, each.label, *each.shown)]
    known += [column.benchmark for column in study.columns]
    names = {}
    for pair in given:  # labels and display names may both hold an equals sign
        old = max((each for each in known if pair.startswith(f"{each}=")), key=len, default=None)
        if old is None or not (new := pair[len(old) + 1 :].strip()):
            fix = "Write OLD=NEW, where OLD is a row, a model, a benchmark or a setting."
            raise AblateError(f"--name {pair} names nothing. {fix} {_choices(pair.partition('=')[0], known)}")
        names[old] = new
    variants = [replace(each, model=names.get(each.model, each.model), names=names) for each in study.variants]
    models = {names.get(model, model) for model in study.models}
    if len(models) < len(study.models) or len({x.label for x in variants}) < len({x.label for x in study.variants}):
        raise AblateError("--name gives two rows or two models the same name. Give each its own.")
    columns = [replace(each, display_name=names.get(each.benchmark)) for each in study.columns]
    return study.showing(variants, columns)


def with_rows(study: Study, rows: Sequence[str]) -> Study:
    """Return the study with these rows alone, in this order within each model."""
    chosen = list(dict.fromkeys(variant for name in rows for variant in _called(study, name, "--rows")))
    return study.showing(sorted(chosen, key=lambda each: study.models.index(each.model))) if rows else study


def baselines(study: Study, name: str | None) -> dict[str, Variant]:
    """Return each model's row of that name."""
    found: dict[str, Variant] = {}
    for variant in _called(study, name, "--baseline") if name else ():
        if (other := found.setdefault(variant.model, variant)) is not variant:
            raise AblateError(f"--baseline {name} fits several rows. Give one label, such as '{other.own_label}'.")
    return found


def _called(study: Study, name: str, flag: str) -> list[Variant]:
    if found := [each for each in study.variants if name in (each.own_label, each.label, each.objective)]:
        return found
    raise AblateError(f"{flag} {name} fits no row. {_choices(name, [each.own_label for each in study.variants])}")


def _choices(name: str, known: Sequence[str]) -> str:
    names = list(dict.fromkeys(known))
    nearest = names if len(names) <= 12 else get_close_matches(name, names, n=8, cutoff=0)
    return f"Choose from: {'; '.join(nearest)}{'' if nearest is names else '; and others'}."
