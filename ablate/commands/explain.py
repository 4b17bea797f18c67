"""`python -m ablate explain objective=A,B`: their formulas, how alike their gradients are, and a forecast."""

import json
import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.tables.text import for_terminal
from ablate.analysis.words import listed
from ablate.cell.plan import Plan
from ablate.cell.planning import make_plans
from ablate.config.keys import flatten
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.config.recipes import key_of
from ablate.config.schema import Config
from ablate.config.stages import stages_of
from ablate.objectives.formula import formula
from ablate.objectives.parts import ObjectiveConfig, active_parts
from ablate.questions import forecast
from ablate.questions.forecast import LEAST_BATCHES, MOST_BATCHES, USUAL_BATCHES
from ablate.questions.gradient_pairs import compare_gradients, for_one_batch
from ablate.store.folder import CellFolder
from ablate.sweep import preflight
from ablate.sweep.compose import compose_sweep
from ablate.sweep.fork import compose_forks
from ablate.system.errors import AblateError
from ablate.system.progress import say
from ablate.system.secrets import hidden
from ablate.training import checkpoints
from ablate.training.checkpoints import Checkpoint, DamagedCheckpointError

_OWN = ("objective.", "label", "recipe", "train.prompts_per_step", "train.learning_rate", "train.schedule")


class Options(Arguments):
    """The arguments of `explain`."""

    batches: int
    cell: Path | None
    step: int | None
    json: bool


def run(arguments: Sequence[str]) -> None:
    options = _parsed(arguments)
    with redirect_stdout(sys.stderr) if options.json else nullcontext():
        data = _explain(options)
    if options.json:
        say(json.dumps(data, indent=2))


def _parsed(arguments: Sequence[str]) -> Options:
    parser = ArgumentParser(
        "python -m ablate explain",
        description="Compare the formulas and gradients of objectives, and forecast what a step of each changes.",
    )
    batches = f"the most batches that the forecast samples, or 0 for no forecast (default: {USUAL_BATCHES})"
    parser.add_argument("--batches", type=int, default=USUAL_BATCHES, metavar="N", help=batches)
    cell = "forecast from a checkpoint of this cell, with its settings"
    parser.add_argument("--from", dest="cell", type=Path, metavar="CELL_DIR", help=cell)
    parser.add_argument("--step", type=int, metavar="N", help="the step of that checkpoint (default: the latest)")
    parser.add_argument("--json", action="store_true", help="print the forecast as JSON, and all else to stderr")
    options = Arguments.add_to(parser).parse_intermixed_args(arguments, Options())
    if options.batches and not LEAST_BATCHES <= options.batches <= MOST_BATCHES:
        raise AblateError(
            f"--batches {options.batches} is not allowed. Give {LEAST_BATCHES} to {MOST_BATCHES}, or 0 for no forecast."
        )
    if options.step is not None and not options.cell:
        raise AblateError("--step names a checkpoint of a cell. Add --from CELL_DIR.")
    return options


def _explain(options: Options) -> dict[str, Any]:
    configs, checkpoint = _from_a_cell(options, options.cell) if options.cell else (_from_the_start(options), None)
    last_stages = [stages_of(config)[-1] for config in configs]
    _check_alike(last_stages)
    names = _names(last_stages)
    trained = {
        name: _without_evaluation(config)
        for name, config, last in zip(names, configs, last_stages, strict=True)
        if last.objective.source != "none"
    }
    plans = _checked_plans(trained)
    for name, config in zip(names, last_stages, strict=True):
        say("\n  ".join([name, *formula(_shown(config))]) + "\n")
    if last_stages[0].train.rollout_lag:
        say("The gradients below are without train.rollout_lag. A later update approximates stale rollouts.\n")
    if len(configs) > 1:
        say(_differences(names, last_stages))
    if len(trained) > 1 and not checkpoint:
        for_pairs = _checked_plans({name: for_one_batch(config) for name, config in trained.items()})
        say(for_terminal(compare_gradients(for_pairs, configs[0].train.updates_per_step)))
    return _forecast(plans if options.batches else {}, options.batches, checkpoint)


def _forecast(plans: dict[str, Plan], budget: int, checkpoint: Checkpoint | None) -> dict[str, Any]:
    """Print the forecast of those plans that can have one, and return its data."""
    configs = {name: plan.stages[-1].config for name, plan in plans.items()}
    reasons = {name: forecast.why_no_forecast(config, list(configs.values())) for name, config in configs.items()}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    possible = {name: plan for name, plan in plans.items() if name not in left_out}
    found = forecast.forecast(possible, budget, checkpoint) if possible else None
    if found:
        say(for_terminal(forecast.as_sheet(found)))
    for name, reason in left_out.items():
        say(f"{name} has no forecast, since {reason}.")
    return forecast.as_data(found) | {"left_out": left_out}


def _from_the_start(options: Options) -> list[Config]:
    if not any(re.match(r"\+*(model|model\.path|sweep)=", override) for override in options.overrides):
        options.overrides = ["model=tiny", *options.overrides]
    configs = [job.config for job in compose_sweep(options)]
    if any(config.then for config in configs):
        raise AblateError(
            "explain compares objectives on the same batches, which cannot show stages. Name the objectives of single "
            "stages, give --from CELL_DIR for a later stage, or use `ablate compare`."
        )
    return configs


def _from_a_cell(options: Options, path: Path) -> tuple[list[Config], Checkpoint]:
    """Return the forks of one step that the overrides make at a cell's checkpoint, and that checkpoint."""
    cell = CellFolder(path.expanduser())
    kept = sorted(cell.checkpoint_steps())
    if not kept:
        raise AblateError(f"{cell.path} has no checkpoint. Give the folder of one trained cell.")
    step = kept[-1] if options.step is None else options.step
    if step not in kept:
        raise AblateError(
            f"{cell.path.name} kept no checkpoint of step {step}, only of {listed(list(map(str, kept)))}. "
            "Give one of those as --step, or train with train.keep_checkpoint_every."
        )
    try:
        checkpoint = checkpoints.load(cell.checkpoint(step))
    except DamagedCheckpointError as error:
        raise AblateError(f"{cell.checkpoint(step)} is damaged ({error}). Give another --step.") from error
    own = [override for override in options.overrides if key_of(override) != "train.steps"]
    options.overrides = [*own, f"train.steps={step + 1}"]
    with private_hydra(options) as hydra:
        return [job.config for job in compose_forks(hydra, options, cell, step, "").jobs], checkpoint


def _check_alike(configs: Sequence[Config]) -> None:
    if any(config.anneal for config in configs):
        raise AblateError(
            "explain compares objectives on the same batches, which cannot show annealing. "
            "Add '~anneal' and give each annealed setting one value, or use `ablate compare`."
        )
    settings = [(flatten(asdict(config)), config.objective.source == "solutions") for config in configs]
    for (first, family), (second, other_family) in combinations(settings, 2):
        own = _OWN if family != other_family else _OWN[:3]
        if keys := [key for key in first if first[key] != second.get(key) and not key.startswith(own)]:
            raise AblateError(f"explain compares objectives on one batch, so give {keys[0]} one value.")


def _without_evaluation(config: Config) -> Config:
    """Return the config for one process with the native engine, and without its benchmarks."""
    return replace(
        config,
        eval=replace(config.eval, benchmarks=[], every=None, every_benchmarks=None),
        engine=replace(config.engine, name="native"),
        processes=1,
    )


def _checked_plans(configs: dict[str, Config]) -> dict[str, Plan]:
    plans = make_plans(list(configs.values()))
    preflight.check(plans)
    return dict(zip(configs, plans, strict=True))


def _shown(config: Config) -> ObjectiveConfig:
    """Return the objective as it may be printed, without the secrets among its options."""
    return replace(config.objective, options=hidden(config.objective.options))


def _names(configs: Sequence[Config]) -> list[str]:
    """Return each objective's name, with the settings that tell namesakes apart."""
    parts = [flatten(asdict(_shown(config))) for config in configs]
    names = []
    for config, own in zip(configs, parts, strict=True):
        namesakes = [other for each, other in zip(configs, parts, strict=True) if each.variant == config.variant]
        apart = [f"{key}={value}" for key, value in own.items() if any(each.get(key) != value for each in namesakes)]
        names.append(" ".join([config.variant, *apart]))
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"{twice[0]} is given twice. Name different objectives, such as objective=grpo,rgra.")
    return names


def _differences(names: Sequence[str], configs: Sequence[Config]) -> str:
    """Return the table of the parts in which the objectives differ."""
    parts: list[dict[str, Any]] = [flatten(active_parts(_shown(config))) for config in configs]
    rows = [
        [Entry(key), *(Entry(str(each[key]) if each.get(key) not in (None, [], {}) else "–") for each in parts)]
        for key in dict.fromkeys(key for each in parts for key in each)
    ]
    if not (rows := [row for row in rows if len({entry.text for entry in row[1:]}) > 1]):
        return "They differ in no part that has an effect.\n"
    return for_terminal(Sheet("parts", "What differs", [Heading(name) for name in ("part", *names)], rows))
