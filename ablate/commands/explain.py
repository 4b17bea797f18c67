"""`python -m ablate explain objective=A,B`: their formulas, what differs, and how alike their gradients are."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any

from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.tables.text import for_terminal
from ablate.cell.equipment import Equipment, equipped
from ablate.cell.plan import Plan, make_plans
from ablate.cell.resume import choose_threads
from ablate.config.keys import flatten
from ablate.config.schema import Config
from ablate.models.device import explained_memory_errors, using_threads
from ablate.objectives.formula import formula
from ablate.objectives.parts import active_parts
from ablate.rollouts.sources import Rollouts
from ablate.sweep import preflight
from ablate.system.errors import AblateError
from ablate.system.progress import say, track
from ablate.training.gradients import Likeness, gradient, likeness
from ablate.training.loop import train
from ablate.training.schedule import Schedule
from ablate.training.update import Minibatch, Updater

WARM_STEPS = 3  # at first the adapter is 0, which leaves the KL and half of the gradient idle
USUAL_UPDATES = 4
_OWN = ("objective.", "label", "train.prompts_per_step", "train.learning_rate", "train.schedule")


def explain(configs: Sequence[Config]) -> None:
    _check_alike(configs)
    plans = make_plans([_for_one_batch(config) for config in configs])
    preflight.check([plan for plan in plans if plan.trains])
    named = dict(zip(_names(configs), plans, strict=True))
    for name, plan in named.items():
        say("\n  ".join([name, *formula(plan.config.objective)]) + "\n")
    if len(plans) > 1:
        say(_differences(named))
    if len(trained := {name: plan for name, plan in named.items() if plan.trains}) > 1:
        say(_gradients(trained, configs[0].train.updates_per_rollout * configs[0].train.minibatches))


def _check_alike(configs: Sequence[Config]) -> None:
    settings = [(flatten(asdict(config)), config.objective.source == "solutions") for config in configs]
    for (first, family), (second, other_family) in combinations(settings, 2):
        own = _OWN if family != other_family else _OWN[:2]
        if keys := [key for key in first if first[key] != second.get(key) and not key.startswith(own)]:
            raise AblateError(f"explain compares objectives on one batch, so give {keys[0]} one value.")


def _for_one_batch(config: Config) -> Config:
    """In fp32, where rounding cannot pass for a difference."""
    return replace(
        config,
        model=replace(config.model, dtype="float32" if config.model.dtype == "auto" else config.model.dtype),
        train=replace(config.train, minibatches=1, updates_per_rollout=2),  # π_old is then kept
        eval=replace(config.eval, benchmarks=[], every=None, every_benchmarks=None),
        engine=replace(config.engine, name="native"),
        processes=1,
    )


def _names(configs: Sequence[Config]) -> list[str]:
    """With the settings that tell namesakes apart."""
    parts = [flatten(asdict(config.objective)) for config in configs]
    names = []
    for config, own in zip(configs, parts, strict=True):
        namesakes = [other for each, other in zip(configs, parts, strict=True) if each.variant == config.variant]
        apart = [f"{key}={value}" for key, value in own.items() if any(each.get(key) != value for each in namesakes)]
        names.append(" ".join([config.variant, *apart]))
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"{twice[0]} is given twice. Name different objectives, such as objective=grpo,rgra.")
    return names


def _differences(plans: Mapping[str, Plan]) -> str:
    parts: list[dict[str, Any]] = [flatten(active_parts(plan.config.objective)) for plan in plans.values()]
    rows = [
        [Entry(key), *(Entry(str(each[key]) if each.get(key) not in (None, [], {}) else "–") for each in parts)]
        for key in dict.fromkeys(key for each in parts for key in each)
    ]
    if not (rows := [row for row in rows if len({entry.text for entry in row[1:]}) > 1]):
        return "They differ in no part that has an effect.\n"
    return for_terminal(Sheet("parts", "What differs", [Heading(name) for name in ("part", *plans)], rows))


def _gradients(plans: Mapping[str, Plan], updates: int) -> str:
    """The first objective with rollouts moves the weights."""
    updates = updates if updates > 1 else USUAL_UPDATES
    lead = min(plans, key=lambda name: plans[name].config.objective.source != "rollouts")
    plan, step = plans[lead], WARM_STEPS + 1
    schedule = Schedule(plan.problems, plan.config.train, step, plan.config.seed)
    with using_threads(choose_threads(plan)), explained_memory_errors(), equipped(plan) as equipment:
        _warm_up(equipment, schedule)
        batches = _shared_batch(equipment, plans, schedule, step)
        found = [_pairs(batches, step)]
        for _ in range(updates - 1):
            batches[lead][0].backward(batches[lead][1], step)
            batches[lead][0].apply_gradient(plan.config.train.learning_rate)
        found.append(_pairs(batches, step))
    columns = ("objective", "against", "update", "cosine", "norm ratio", "on this batch")
    rows = [
        [*map(Entry, (*pair, when)), *_entries(each[pair])]
        for pair in found[0]
        for when, each in zip(("1, on policy", str(updates)), found, strict=True)
    ]
    notes = [
        f"One batch of {plan.config.train.prompts_per_step} prompts from {plan.config.model.name}, without refills, "
        f"after {WARM_STEPS} steps of {lead}, which also takes the updates in between.",
        "Adam undoes a ratio of norms only if it is the same at every step, which one batch cannot show. Nor does it "
        "show a clip or a penalty that did not act on it.",
    ]
    if len({active_parts(each.config.objective).get("max_rounds", 1) for each in plans.values()}) > 1:
        notes.append("These objectives differ in their refills, so they train differently even with the same gradient.")
    return for_terminal(Sheet("gradients", "Gradients", list(map(Heading, columns)), rows, notes))


def _warm_up(equipment: Equipment, schedule: Schedule) -> None:
    updater = equipment.updater()
    updater.config = replace(updater.config, updates_per_rollout=1)
    with track("warm up", WARM_STEPS) as advance:
        for _ in train(replace(schedule, steps=WARM_STEPS), equipment.source(), updater):
            advance(1, "")


def _shared_batch(
    equipment: Equipment, plans: Mapping[str, Plan], schedule: Schedule, step: int
) -> dict[str, tuple[Updater, Minibatch]]:
    problems, source = schedule.problems_at(step), equipment.source()
    rewarded = source.rewarded(problems, step) if isinstance(source, Rollouts) else []
    batches = {}
    for name, plan in plans.items():
        own = equipment.for_objective_of(plan)
        source, updater = own.source(), own.updater()
        groups = source.weigher(rewarded, step) if isinstance(source, Rollouts) else source.groups(problems, step)
        batches[name] = updater, updater.prepare(groups)[0]
    return batches


def _pairs(batches: Mapping[str, tuple[Updater, Minibatch]], step: int) -> dict[tuple[str, str], Likeness]:
    gradients = {name: gradient(*batch, step) for name, batch in batches.items()}
    return {(b, a): likeness(gradients[a], gradients[b]) for a, b in combinations(gradients, 2)}


def _entries(found: Likeness) -> list[Entry]:
    if found.cosine is None:
        return [Entry("–"), Entry("–"), Entry("a gradient is 0")]
    verdict = "the same gradient" if found.is_same else "the same direction" if found.is_parallel else "different"
    return [Entry(f"{found.cosine:.6f}"), Entry(f"{found.norm_ratio:.4g}"), Entry(verdict)]
