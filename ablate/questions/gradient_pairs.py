"""`explain`'s comparison of the objectives' gradients on one batch."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations

from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.cell.plan import Plan
from ablate.cell.ranks import run_on_all_ranks
from ablate.cell.runtime import Runtime
from ablate.config.schema import Config
from ablate.objectives.parts import active_parts, has_critic
from ablate.plugins.objective import objects_among
from ablate.system.progress import track
from ablate.training.gradients import Similarity, gradient, similarity
from ablate.training.samples import Update
from ablate.training.trainer import LossFunction, Trainer

WARM_STEPS = 3  # at first the adapter is 0, which leaves the KL and half of the gradient idle
USUAL_UPDATES = 4

Pairs = dict[tuple[str, str], Similarity]  # of an objective's gradient to another's


def for_one_batch(config: Config) -> Config:
    """Return the config in fp32, where rounding cannot pass for a difference. Two updates make a step keep π_old."""
    return replace(
        config,
        model=replace(config.model, dtype="float32" if config.model.dtype == "auto" else config.model.dtype),
        train=replace(config.train, minibatches=1, updates_per_rollout=2, rollout_lag=0, steps=WARM_STEPS, epochs=None),
    )


def compare_gradients(plans: Mapping[str, Plan], updates: int) -> Sheet:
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
    refill_limits = {active_parts(own.config.objective).get("max_rounds", 1) for own in plans.values()}
    if len(refill_limits) > 1:
        notes.append("These objectives differ in their refills, so they train differently even with the same gradient.")
    if any(has_critic(own.config.objective) or objects_among(own.objective_functions) for own in plans.values()):
        notes.append("A critic or an object of yours has seen no earlier step here, so a critic's values are all 0.")
    return Sheet("gradients", "Gradients", list(map(Heading, columns)), rows, notes)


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
