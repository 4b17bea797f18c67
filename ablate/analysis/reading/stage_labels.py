"""The label of a row whose settings change in its run, such as "grpo (from step 16 learning_rate=0.0001)"."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ablate.analysis.reading.names import setting_text
from ablate.analysis.reading.stages import CellStage, stage_with, without_stage
from ablate.system.files import json_sha256

MOST_CLAUSES = 3


def staged_label(stages: Sequence[CellStage], settings: Mapping[str, Any], names: Mapping[str, str]) -> str:
    """Return a label that names each of these settings with its stage. `names` are for display."""
    by_stage: dict[str, dict[str, Any]] = {stage.prefix: {} for stage in stages}
    for key, value in sorted(settings.items()):
        by_stage[stage_with(key, stages).prefix][without_stage(key)] = value
    first = by_stage[""]
    own = [f"{names.get(key, key)}={setting_text(value)}" for key, value in first.items() if not _is_annealing(key)]
    clauses = [*_annealings(first, names), *(_clause(stage, by_stage[stage.prefix], names) for stage in stages[1:])]
    if len(clauses) > MOST_CLAUSES:
        rest = clauses[MOST_CLAUSES - 1 :]
        placebos = ", one with a placebo" if any(_starts_placebo(stage) for stage in stages[-len(rest) :]) else ""
        clauses[MOST_CLAUSES - 1 :] = [f"{len(rest)} more changes{placebos} #{json_sha256(rest)[:8]}"]
    return " ".join([names.get(stages[0].objective, stages[0].objective), *own, f"({'; '.join(clauses)})"])


def _clause(stage: CellStage, settings: Mapping[str, Any], names: Mapping[str, str]) -> str:
    words = [f"from step {stage.first_step}"]
    if f"{stage.prefix}objective.name" in stage.listed:
        words.append(names.get(stage.objective, stage.objective))
    for key, value in settings.items():
        if key == "restart" and value:
            words.append(f"restart={'+'.join(value)}")
        elif key not in ("after_step", "objective.name", "repeat", "restart", "train.steps") and not _is_annealing(key):
            words.append(f"{_short(key, names)}={setting_text(value)}")
    if interval := stage.listed.get(f"{stage.prefix}train.steps"):
        last = stage.first_step + interval * (stage.listed[f"{stage.prefix}repeat"] - 1)
        words.append(f"every {f'{interval} steps' if interval > 1 else 'step'} until step {last}")
    changed = {key: value for key, value in settings.items() if _is_annealing(key)}
    ends = {end: stage.settings.get(end) for end in (f"{key.rpartition('.')[0]}.to" for key in changed)}
    return " ".join([*words, *_annealings(changed | ends, names)])


def _annealings(settings: Mapping[str, Any], names: Mapping[str, str]) -> Iterator[str]:
    for key, end in settings.items():
        if _is_annealing(key) and key.endswith(".to"):
            stem = key.removesuffix(".to")
            steps, schedule = settings.get(f"{stem}.steps"), settings.get(f"{stem}.schedule")
            how = f"annealed to {end:g}" if end is not None else "no longer annealed"
            how += (f" in {steps} steps" if steps else "") + (f" on a {schedule} schedule" if schedule else "")
            yield f"{_short(stem.removeprefix('anneal.'), names)} {how}"


def _is_annealing(key: str) -> bool:
    return key.startswith("anneal.")


def _starts_placebo(stage: CellStage) -> bool:
    return bool(stage.listed.get(stage.key_for("reward.control"), "none") != "none")


def _short(key: str, names: Mapping[str, str]) -> str:
    return names.get(key) or key.removeprefix("objective.").removeprefix("train.")
