"""`python -m ablate explain objective=A,B`: their formulas, what differs, and how alike their gradients are."""

import re
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations
from typing import Any

from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.tables.text import for_terminal
from ablate.cell.plan import Plan
from ablate.cell.planning import make_plans
from ablate.cell.ranks import run_on_all_ranks
from ablate.cell.runtime import Runtime
from ablate.config.keys import flatten
from ablate.config.private_hydra import Arguments
from ablate.config.schema import Config
from ablate.objectives.formula import formula
from ablate.objectives.parts import ObjectiveConfig, active_parts, has_critic
from ablate.plugins.objective import objects_among
from ablate.sweep import preflight
from ablate.sweep.compose import compose_sweep
from ablate.system.errors import AblateError
from ablate.system.progress import say, track
from ablate.system.secrets import hidden
from ablate.training.gradients import Similarity, gradient, similarity
from ablate.training.samples import Update
from ablate.training.trainer import LossFunction, Trainer

WARM_STEPS = 3  # at first the adapter is 0, which leaves the KL and half of the gradient idle
USUAL_UPDATES = 4
_OWN = ("objective.", "label", "recipe", "train.prompts_per_step", "train.learning_rate", "train.schedule")

Pairs = dict[tuple[str, str], Similarity]  # of an objective's gradient to another's


def run(arguments: Sequence[str]) -> None:
    parser = ArgumentParser("python -m ablate explain", description="Compare the formulas and gradients of objectives.")
    options = Arguments.add_to(parser).parse_intermixed_args(arguments, Arguments())
    if not any(re.match(r"\+*(model|model\.path|sweep)=", each) for each in options.overrides):
        options.overrides = ["model=tiny", *options.overrides]
    configs = [job.config for job in compose_sweep(options)]
    _check_alike(configs)
    plans = make_plans([_for_one_batch(config) for config in configs])
    preflight.check([plan for plan in plans if plan.trains])
    named = dict(zip(_names(configs), plans, strict=True))
    for name, plan in named.items():
        say("\n  ".join([name, *formula(_shown(plan.config))]) + "\n")
    if configs[0].train.rollout_lag:
        say("The gradients below are without train.rollout_lag. The later update approximates stale rollouts.\n")
    if len(plans) > 1:
        say(_differences(named))
    if len(trained := {name: plan for name, plan in named.items() if plan.trains}) > 1:
        say(_gradients(trained, configs[0].train.updates_per_step))


def _check_alike(configs: Sequence[Config]) -> None:
    if any(config.then or config.anneal for config in configs):
        raise AblateError(
            "explain compares objectives on one batch, which cannot show stages or annealing. "
            "Name the objectives of single stages, or use `ablate compare`."
        )
    settings = [(flatten(asdict(config)), config.objective.source == "solutions") for config in configs]
    for (first, family), (second, other_family) in combinations(settings, 2):
        own = _OWN if family != other_family else _OWN[:3]
        if keys := [key for key in first if first[key] != second.get(key) and not key.startswith(own)]:
            raise AblateError(f"explain compares objectives on one batch, so give {keys[0]} one value.")


def _for_one_batch(config: Config) -> Config:
    """Return the config in one process and in fp32, where rounding cannot pass for a difference."""
    return replace(
        config,
        model=replace(config.model, dtype="float32" if config.model.dtype == "auto" else config.model.dtype),
        train=replace(
            config.train, minibatches=1, updates_per_rollout=2, rollout_lag=0, steps=WARM_STEPS, epochs=None
        ),  # π_old is then kept
        eval=replace(config.eval, benchmarks=[], every=None, every_benchmarks=None),
        engine=replace(config.engine, name="native"),
        processes=1,
    )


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


def _differences(plans: Mapping[str, Plan]) -> str:
    """Return the table of the parts in which the objectives differ."""
    parts: list[dict[str, Any]] = [flatten(active_parts(_shown(plan.config))) for plan in plans.values()]
    rows = [
        [Entry(key), *(Entry(str(each[key]) if each.get(key) not in (None, [], {}) else "–") for each in parts)]
        for key in dict.fromkeys(key for each in parts for key in each)
    ]
    if not (rows := [row for row in rows if len({entry.text for entry in row[1:]}) > 1]):
        return "They differ in no part that has an effect.\n"
    return for_terminal(Sheet("parts", "What differs", [Heading(name) for name in ("part", *plans)], rows))


def _gradients(plans: Mapping[str, Plan], updates: int) -> str:
    """Return the table that compares the gradients. The first objective with rollouts moves the weights."""
    updates = updates if updates > 1 else USUAL_UPDATES
    lead = min(plans, key=lambda name: plans[name].config.objective.source != "rollouts")
    plan = plans[lead]
    found = run_on_all_ranks(partial(_compare, plans, lead, updates), plan)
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
    if any(has_critic(own.config.objective) or objects_among(own.objective_functions) for own in plans.values()):
        notes.append("A critic or an object of yours has seen no earlier step here, so a critic's values are all 0.")
    return for_terminal(Sheet("gradients", "Gradients", list(map(Heading, columns)), rows, notes))


def _compare(plans: Mapping[str, Plan], lead: str, updates: int, runtime: Runtime) -> list[Pairs]:
    """Compare the objectives' gradients on one batch: at its first update, and at its last."""
    config, step = runtime.plan.config, WARM_STEPS + 1
    one_update = replace(config, train=replace(config.train, updates_per_rollout=1))
    identity = runtime.plan.identity | {"train.updates_per_rollout": 1}  # from which each update gets its rate
    warm_up = replace(runtime, plan=replace(runtime.plan, config=one_update, identity=identity)).training()
    with track("warm up", WARM_STEPS) as advance:
        for number in range(1, step):
            warm_up.take_step(number)
            advance(1, "")

    problems = warm_up.stage_at(step).schedule.problems_at(step)
    episodes = {config.objective.source: warm_up.roll_out(problems, step)}  # objectives with one source share them
    trainer = Trainer(warm_up.trainer.trainable, config, runtime.world)  # the same weights, with a fresh optimiser
    batches = {}
    for name, plan in plans.items():
        training, source = replace(runtime, plan=plan, trainer=trainer).training(), plan.config.objective.source
        if source not in episodes:
            episodes[source] = training.roll_out(problems, step)
        method = training.stage_at(step).method
        batches[name] = method.updates(method.samples(episodes[source], step), step)[0], method.objective.loss

    on_policy = _pairs(trainer, batches)
    for _ in range(updates - 1):
        trainer.forward_backward(*batches[lead])
        trainer.optim_step(config.train.learning_rate)
    return [on_policy, _pairs(trainer, batches)]


def _pairs(trainer: Trainer, batches: Mapping[str, tuple[Update, LossFunction]]) -> Pairs:
    gradients = {name: gradient(trainer, update, loss) for name, (update, loss) in batches.items()}
    return {
        (second, first): similarity(gradients[first], gradients[second]) for first, second in combinations(gradients, 2)
    }


def _entries(found: Similarity) -> list[Entry]:
    if found.cosine is None:
        return [Entry("–"), Entry("–"), Entry("a gradient is 0")]
    verdict = "the same gradient" if found.is_same else "the same direction" if found.is_parallel else "different"
    return [Entry(f"{found.cosine:.6f}"), Entry(f"{found.norm_ratio:.4g}"), Entry(verdict)]
