"""One line on each objective, model and task of a study, for a reader who knows none of them."""

from collections.abc import Iterator, Mapping
from typing import Any

from ablate.analysis import paper
from ablate.analysis.reading.stage_labels import staged_label
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import counted, listed
from ablate.models.source import TINY_PATH
from ablate.objectives.formula import in_words
from ablate.objectives.parts import PARTS, ObjectiveConfig
from ablate.tasks.descriptions import described


def glossary_sheet(study: Study) -> Sheet:
    lines = dict.fromkeys([*_objectives(study), *_models(study), *_tasks(study)])
    headings = [Heading("kind"), Heading("name"), Heading("meaning", kind="prose")]
    return Sheet("glossary", "What is compared", headings, [list(map(Entry, line)) for line in lines])


def _objectives(study: Study) -> Iterator[tuple[str, str, str]]:
    """The words follow from the parts that were trained with, so they hold for overrides and users' own files too."""
    by_name: dict[str, list[Variant]] = {}
    for variant in study.variants:
        by_name.setdefault(variant.objective_name, []).append(variant)
    for name, variants in by_name.items():
        first = min(variants, key=lambda each: len(each.overridden))
        settings = first.settings or paper.OBJECTIVES.get(first.objective, {})
        if any(key.startswith("objective.") for key in settings):
            text = _in_words(settings) + ("" if first.is_plain else _stages_in_words(first))
            own = ("objective.", "then.", "anneal.")
            swept = dict.fromkeys(key for each in variants for key in each.swept if key.startswith(own))
            others = f" That is the row {first.label}, and others change {listed([*swept])}." if swept else ""
            yield "objective", first.title if first.overridden else name, text + others


def _in_words(settings: Mapping[str, Any]) -> str:
    parts = {part: settings[f"objective.{part}"] for part in PARTS if f"objective.{part}" in settings}
    return in_words(ObjectiveConfig(**parts))


def _stages_in_words(variant: Variant) -> str:
    """Return the sentences on each later objective, and on all that changes in the run."""
    text, known = "", {variant.stages[0].objective}
    for stage in variant.stages:
        if stage.objective not in known:
            known.add(stage.objective)
            text += f" From step {stage.first_step}: {_in_words(stage.settings)}"
    return f"{text} Its whole run is {staged_label(variant.stages, variant.stage_changes, variant.names)}."


def _models(study: Study) -> Iterator[tuple[str, str, str]]:
    for model in study.models:
        variants = study.of_model(model)
        usual = paper.MODELS.get(variants[0].cells[0].model, "A model whose source is not on record")
        paths = dict.fromkeys(each.settings["model.path"] for each in variants if "model.path" in each.settings)
        words = {TINY_PATH: "A two-layer transformer that ablate builds for trials", None: "A model in a local folder"}
        source = listed([str(words.get(path, path)) for path in paths]) or usual
        ways = [_finetuning(each) for each in variants if "model.finetune" in each.settings]
        yield "model", model, f"{source}{', trained ' if ways else ''}{' or '.join(dict.fromkeys(ways))}."


def _finetuning(variant: Variant) -> str:
    if variant.settings["model.finetune"] == "full":
        return "in all its weights"
    return f"through a LoRA adapter of rank {variant.settings.get('model.lora.rank')}"


def _tasks(study: Study) -> Iterator[tuple[str, str, str]]:
    for settings in (
        stage.settings for each in study.variants for stage in each.stages if "data.name" in stage.settings
    ):
        name, size = str(settings["data.name"]), settings.get("data.size")
        count = f" Training draws {size:,} of them." if size else ""
        own = settings.get("data.path") or settings.get("data.task") or name
        yield "training task", str(own), f"{described(name)}{count}"
    for column in study.columns:
        temperature, samples = column.settings["temperature"], column.settings["samples"] or 1
        how = f"with {counted(samples, 'sampled answer')} to each" if temperature else "answered greedily"
        count = counted(column.problems, "problem") + ("" if temperature is None else f", {how}")
        kind = "validation" if study.is_validation(column) else "test"
        yield kind, column.title, f"{described(column.benchmark)} {count}."
