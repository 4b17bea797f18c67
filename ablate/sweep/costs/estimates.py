"""A cell's memory and disk, before any weights are fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ablate.cell.memory import USABLE, plan_memory
from ablate.cell.placement import place
from ablate.cell.plan import Plan
from ablate.models.loading import skeleton

ANSWER_TOKENS, BYTES_PER_TOKEN, BYTES_PER_ROW = 400, 4, 700  # of a stored answer, with its question
SHARDED_RANKS = (2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Estimate:
    """What one cell will take. Sizes are in bytes."""

    trainable: int  # parameters
    on_gpu: bool
    ranks: int
    memory: float  # of one process at its peak, with its vLLM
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
    checkpoint, adapters = (12 + 4 * train.rollout_lag) * memory.trainable, 4 * memory.trainable * (1 + kept)
    disk, download = checkpoint + adapters + answers, 2 * skeleton(plan.model).num_parameters()
    return Estimate(
        memory.trainable, placement.hardware.is_gpu, plan.config.processes, memory.peak, disk, 2 * checkpoint, download
    )


def sharding_that_fits(plan: Plan, this_machine: bool) -> tuple[int, float] | None:
    """Return the fewest ranks over which the sharded cell fits each one's GPU, and the memory of one of them."""
    placement = place(plan, this_machine=this_machine)
    for ranks in (each for each in SHARDED_RANKS if each >= plan.config.processes):
        train = replace(plan.config.train, sharding="fsdp")
        sharded = replace(plan, config=replace(plan.config, processes=ranks, cells_per_gpu=1, train=train))
        if (peak := plan_memory(sharded, placement).peak) <= USABLE * placement.hardware.memory:
            return ranks, peak
    return None


def fits_with(plan: Plan, cells_per_gpu: int) -> bool:
    """Return whether the cell could share this machine's GPU among so many, without giving up speed for memory."""
    shared = replace(plan, config=replace(plan.config, cells_per_gpu=cells_per_gpu))
    return plan_memory(shared, place(shared)).is_roomy
