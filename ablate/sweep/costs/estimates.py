"""A cell's memory and disk, before any weights are fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ablate.cell.footprint import USABLE
from ablate.cell.memory import plan_memory
from ablate.cell.placement import place
from ablate.cell.plan import Peers, Plan
from ablate.models.loading import skeleton
from ablate.store.rescue import MOST_HELD
from ablate.sweep.costs.host_memory import host_memory
from ablate.system.errors import AblateError

ANSWER_TOKENS, BYTES_PER_TOKEN, BYTES_PER_ROW = 400, 4, 700  # of a stored answer, with its question
SHARDED_RANKS = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Estimate:
    """What one cell will take. Sizes are in bytes."""

    trainable: int  # parameters
    on_gpu: bool
    ranks: int
    memory: float  # of one process at its peak, with its vLLM
    host_memory: float  # of all ranks together
    disk: float  # of the finished cell
    disk_in_training: float  # in addition, while it trains
    download: float  # of the model's weights


def estimates(plans: Sequence[Plan], this_machine: bool = True) -> list[Estimate]:
    """Estimate each cell's costs, once for all that differ only in their seed and their learning rate."""
    known: dict[str, Estimate] = {}

    def of(plan: Plan) -> Estimate:
        kind = repr((plan.steps, replace(plan.config, seed=0, train=replace(plan.config.train, learning_rate=0))))
        if kind not in known:
            known[kind] = estimate(plan, this_machine)
        return known[kind]

    return list(map(of, plans))


def estimate(plan: Plan, this_machine: bool = True) -> Estimate:
    """Estimate a cell's costs. Without `this_machine`, assume the usual GPU of a cluster."""
    placement = place(plan, this_machine=this_machine)
    memory = plan_memory(plan, placement)
    train, steps = plan.config.train, plan.steps
    if train.max_tokens:  # with completions of half the limit
        steps = min(steps, 2 * train.max_tokens // (train.prompts_per_step * train.group_size * train.max_new_tokens))
    evaluated, kept = (sum(step <= steps for step in each) for each in (plan.evaluation_steps(), plan.keeping_steps()))
    answered = [*plan.evaluations, *plan.step_evaluations * evaluated]
    answers = sum(
        each.answers * (BYTES_PER_ROW + BYTES_PER_TOKEN * min(each.max_new_tokens, ANSWER_TOKENS)) for each in answered
    )
    held, trainable = memory.footprint, memory.footprint.trainable
    checkpoint = 4 * trainable * (1 + held.stored_copies) + held.optimizer_state + held.critic_state
    adapters = 4 * trainable * (1 + kept)
    return Estimate(
        trainable=trainable,
        on_gpu=placement.hardware.is_gpu,
        ranks=plan.config.processes,
        memory=memory.peak,
        host_memory=host_memory(plan, placement, memory),
        disk=checkpoint * len({steps, *plan.steps_kept_for_good(steps)}) + adapters + answers,
        disk_in_training=(2 + MOST_HELD) * checkpoint,
        download=2 * skeleton(plan.model).num_parameters(),
    )


def check_fit(plan: Plan) -> None:
    """Refuse a cell that exceeds this machine's GPU even with the least cache and the smallest micro-batches."""
    placement = place(plan)
    if placement.hardware.is_gpu:
        needed, size = plan_memory(plan, placement).peak, placement.hardware.share(plan.config.cells_per_gpu)
        if needed > size:
            raise AblateError(
                f"{plan.folder.path.name} needs about {needed / 1e9:.1f} GB of GPU memory, and has "
                f"{size / 1e9:.1f} GB. {how_to_fit(plan, this_machine=True)}"
            )


def how_to_fit(plan: Plan, this_machine: bool) -> str:
    """Return a sentence on the least change with which the cell would fit its GPU."""
    config, train, engine = plan.config, plan.config.train, plan.config.engine
    usual_train = replace(train, micro_batch_tokens=None, gradient_checkpointing=None)
    usual_engine = replace(engine, batch_tokens=None, sleep=None)
    changes = {
        "Drop cells_per_gpu.": replace(config, cells_per_gpu=1),
        "Leave train.micro_batch_tokens, train.gradient_checkpointing, engine.batch_tokens and engine.sleep at null.": (
            replace(config, train=usual_train, engine=usual_engine)
        ),
        "Use engine=native, which holds the model once.": replace(config, engine=replace(engine, name="native")),
    }
    for advice, changed in changes.items():
        other = replace(plan, config=changed, peers=Peers())
        placement = place(other, this_machine=this_machine)
        if plan_memory(other, placement).peak <= placement.hardware.share(changed.cells_per_gpu):
            return advice
    if plan.trains and (fitting := sharding_that_fits(plan, this_machine)):
        ranks, peak = fitting
        return f"It needs sharding: with train.sharding=fsdp processes={ranks}, each GPU holds {peak / 1e9:.1f} GB."
    return "Use a smaller model or a larger GPU, since the weights must fit on one GPU to generate."


def sharding_that_fits(plan: Plan, this_machine: bool) -> tuple[int, float] | None:
    """Return the fewest ranks over which the sharded cell fits each one's GPU, and the memory of one of them."""
    for ranks in (each for each in SHARDED_RANKS if each >= plan.config.processes):
        train = replace(plan.config.train, sharding="fsdp")
        sharded = replace(plan, config=replace(plan.config, processes=ranks, cells_per_gpu=1, train=train))
        sharded = replace(sharded, peers=Peers())  # they would be sharded too
        placement = place(sharded, this_machine=this_machine)
        if (peak := plan_memory(sharded, placement).peak) <= USABLE * placement.hardware.memory:
            return ranks, peak
    return None


def fits_with(plan: Plan, cells_per_gpu: int) -> bool:
    """Return whether the cell could share this machine's GPU among so many, without giving up speed for memory."""
    placement = place(plan)
    shared = replace(plan, config=replace(plan.config, cells_per_gpu=cells_per_gpu))
    return not (placement.hardware.is_exclusive or plan.config.engine.sleep) and plan_memory(shared, placement).is_roomy
