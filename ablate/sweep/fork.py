"""A fork is a recipe: a stored cell's settings up to a step, and from there on the same with some changes."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from ablate.cell.plan import Plan
from ablate.cell.planning import make_plan, make_plans
from ablate.config.keys import SETTINGS, flatten, values_of
from ablate.config.loading import model_files
from ablate.config.private_hydra import Arguments
from ablate.config.recipes import changed, key_of, override_for
from ablate.config.stages import may_change
from ablate.config.timeline import Stage, Timeline
from ablate.internals.of_hydra import Hydra
from ablate.setting import UNSET, Affects
from ablate.store.folder import CellFolder
from ablate.store.state import read_state
from ablate.sweep.compose import Command, compose_command
from ablate.sweep.composer import Job
from ablate.system.errors import AblateError
from ablate.system.secrets import holds_placeholder

Settings = dict[str, Any]  # by dotted keys

_NOT_INHERITED = ("recipe", "then", "sweep_name")
# Each of these follows the keys before it, unless it is set. A fork to another optimiser then gets that one's rate.
_FOLLOWING = (("train.rl.", "train.sft."), ("train.prompts_per_step", "train.learning_rate", "train.schedule"))


@dataclass(frozen=True)
class Forks:
    """The jobs of one `fork` command, with their plans."""

    command: Command
    jobs: list[Job]
    plans: list[Plan]


def compose_forks(hydra: Hydra, arguments: Arguments, parent: CellFolder, step: int, typed: str) -> Forks:
    """Return a fork for each combination of the overrides' values. `typed` is the command that the cells record."""
    timeline = _checked_timeline(parent, step)
    stored = _stored_stages(parent)
    secrets = _secrets_given_again(stored, arguments.overrides)
    own = [override for override in arguments.overrides if override not in secrets]
    for override in own:
        _check_may_be_given(key_of(override))

    distinct = {repr(settings): settings for settings in stored}  # a stage may be repeated, and composing is slow
    composed = {text: _overrides_of(hydra, arguments, settings, secrets) for text, settings in distinct.items()}
    stages = [composed[repr(settings)] for settings in stored]
    unchanged = _with_overrides(hydra, arguments, _of_the_whole_run(stages[0]))
    _check_is_the_parent(make_plan(unchanged.composer([[]]).staged_job(0, stages).config), parent)

    command = _with_overrides(hydra, arguments, changed(_of_the_whole_run(stages[0]), _of_the_whole_run(own)))
    (combinations,) = command.combinations(
        overrides=[override for override in own if not key_of(override).startswith("hydra")]
    )
    composer = command.composer([[f"fork={parent.path.name}@{step}", *overrides] for overrides in combinations])
    lengths = [settings["train.steps"] for settings in stored]
    jobs = [
        replace(composer.staged_job(number, _forked(stages, lengths, timeline, step, overrides)), command=typed)
        for number, overrides in enumerate(combinations)
    ]
    plans = [replace(plan, parent=parent) for plan in make_plans([job.config for job in jobs], typed)]
    for plan in plans:
        if plan.timeline.steps_shared_with(timeline) < step:
            _check_is_the_parent(plan, parent, "These overrides would change the steps before the fork")
    return Forks(command, jobs, plans)


def _checked_timeline(parent: CellFolder, step: int) -> Timeline:
    """Return the cell's timeline, or raise if it has no such step."""
    parent.check_format()
    identity = parent.provenance().get("identity")
    if not identity:
        raise AblateError(f"{parent.path} is not the folder of a cell that has started. Give one cell's folder.")
    if identity["objective.source"] == "none":
        raise AblateError(f"{parent.path} does not train, so it has no step to fork at. Give a trained cell.")
    last = len(parent.metrics()) if read_state(parent).diverged else parent.last_step()
    if not 1 <= step <= last:
        raise AblateError(f"--step {step} is outside {parent.path.name}, which has the steps 1 to {last}. Give one.")
    return Timeline.of(identity)


def _check_may_be_given(key: str) -> None:
    """Refuse a setting that defines all of a run, and one that has no meaning for a fork."""
    if key in ("recipe", "sweep", "then", "train.epochs") or key.startswith("then."):
        raise AblateError(f"A fork does not take {key}. Give its changes as overrides, and its end as train.steps.")
    section = key.partition(".")[0]
    defines_the_cell = key in SETTINGS and SETTINGS[key].affects is Affects.CELL and not may_change(key)
    if defines_the_cell or section in ("model", "prompt", "env"):
        raise AblateError(
            f"{key} cannot change in a run, so a fork has that of its cell. "
            "A fork may change the objective, the data, the reward, and how training samples and optimises."
        )


def _stored_stages(parent: CellFolder) -> list[Settings]:
    """Return the settings of each of the cell's stages, as its config.yaml has them."""
    config = parent.config()
    first = {key: _stored_value(config, key) for key in SETTINGS if key not in _NOT_INHERITED}
    stages = [{key: value for key, value in first.items() if value is not UNSET}]
    stages[0]["output_dir"] = str(parent.path.parent if parent.path.name not in ("", "..") else parent.path / "..")
    for changes in config.get("then") or ():
        stages.append(stages[-1] | {"restart": []} | changes)
    for settings in stages:
        if settings["objective.source"] == "solutions":  # these were set to what SFT needs, and not by the user
            for key in [key for key in settings if SETTINGS[key].without_rollouts is not UNSET]:
                del settings[key]
    return stages


def _stored_value(config: Mapping[str, Any], key: str) -> Any:
    """Return a key's value, or UNSET if the key is younger than the file."""
    value: Any = config
    for name in key.split("."):
        value = value.get(name, UNSET) if isinstance(value, Mapping) else UNSET
    return value


def _secrets_given_again(stages: Sequence[Settings], overrides: Sequence[str]) -> list[str]:
    """Return the overrides that supply what the cell's folder holds only as a hash."""
    hidden_keys = {key for settings in stages for key, value in flatten(settings).items() if holds_placeholder(value)}
    if missing := sorted(hidden_keys - set(map(key_of, overrides))):
        raise AblateError(f"{missing[0]} holds a secret, which the cell has not stored. Give that override again.")
    return [override for override in overrides if key_of(override) in hidden_keys]


def _overrides_of(hydra: Hydra, arguments: Arguments, settings: Settings, secrets: Sequence[str]) -> list[str]:
    """Return few overrides that give a stage these settings, so that defaults still follow what a fork changes."""
    is_built_in = any(preset.get("name") == settings["model.name"] for preset in model_files())
    overrides = [f"model={settings['model.name']}"] if is_built_in else []
    following = tuple(prefix for prefixes in _FOLLOWING for prefix in prefixes)
    rounds = [[key for key in settings if not key.startswith(following)]]
    rounds += [[key for key in settings if key.startswith(prefixes)] for prefixes in _FOLLOWING]
    composer = _with_overrides(hydra, arguments, []).composer([[]])
    for keys in rounds:
        usual = values_of(composer.unchecked_job(0, overrides).config)
        differing = {key: settings[key] for key in keys if settings[key] != usual[key] or key == "train.steps"}
        overrides += [override_for(key, _as_it_stands(value)) for key, value in flatten(differing).items()]
    given = [override for override in secrets if key_of(override) in map(key_of, overrides)]
    return changed(overrides, given)


def _as_it_stands(value: Any) -> Any:
    """Escape what OmegaConf would take for a reference. A stored value has been resolved already."""
    if isinstance(value, list):
        return list(map(_as_it_stands, value))
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _with_overrides(hydra: Hydra, arguments: Arguments, overrides: Sequence[str]) -> Command:
    combined = copy(arguments)
    combined.overrides = list(overrides)
    return compose_command(hydra, combined)


def _of_the_whole_run(overrides: Sequence[str]) -> list[str]:
    return [override for override in overrides if not may_change(key_of(override))]


def _forked(
    stages: Sequence[Sequence[str]], lengths: Sequence[int], timeline: Timeline, step: int, overrides: Sequence[str]
) -> list[list[str]]:
    """Return the overrides of each stage of one fork. The changes hold in every stage after `step`."""
    of_the_run = _of_the_whole_run(overrides)
    restart = [override for override in overrides if key_of(override) == "restart"]
    changes = [override for override in overrides if key_of(override) not in ("restart", "train.steps")]
    end = _last_step(overrides, timeline, step)
    forked, before = [], 0
    for number, (stage, length) in enumerate(zip(stages, lengths, strict=True), 1):
        last = end if number == len(stages) else min(before + length, end)
        if before < step:
            own = [*_schedule_lengths(timeline.stage_at(before + 1)), f"train.steps={min(last, step) - before}"]
            forked.append(changed(stage, [*of_the_run, *own]))
        if last > max(before, step):
            carried = [override for override in stage if before >= step or key_of(override) != "restart"]
            own = [f"train.steps={last - max(before, step)}", *(restart if before <= step else [])]
            forked.append(changed(carried, [*changes, *own]))
        before += length
    return forked


def _last_step(overrides: Sequence[str], timeline: Timeline, step: int) -> int:
    given = [override.partition("=")[2] for override in overrides if key_of(override) == "train.steps"]
    end = given[-1] if given else str(timeline.steps)
    if not end.isdecimal() or int(end) <= step:
        raise AblateError(
            f"A fork after step {step} has no step left, since train.steps={end} counts the whole run. "
            f"Give an earlier --step, or a train.steps above {step}."
        )
    return int(end)


def _schedule_lengths(stage: Stage) -> list[str]:
    """Return the overrides that keep a stage's schedules as they were planned, whatever now follows."""
    return [override_for(key, span.steps) for key, span in stage.spans.items() if span.steps > 1 or "anneal" not in key]


def _check_is_the_parent(plan: Plan, parent: CellFolder, cause: str = "") -> None:
    stored = parent.provenance()["identity"]
    if keys := [key for key in {**stored, **plan.identity} if stored.get(key) != plan.identity.get(key)]:
        usual = (
            f"The settings of {parent.path.name} no longer lead to that cell. Work in the folder from which it was "
            "trained, with its model, data and code as they were"
        )
        raise AblateError(f"{cause or usual}. They differ in {', '.join(keys[:3])}.")
