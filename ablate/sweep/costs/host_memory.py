"""What a cell takes of its machine's own memory. Slurm's request follows from it."""

from ablate.cell.memory import MemoryPlan
from ablate.cell.placement import Placement
from ablate.cell.plan import Plan
from ablate.models.source import holds_adapter

LIBRARIES = 6e9  # of a process that uses CUDA, with what it compiles
GRADER = 1e9
BROADCAST_COPIES = 4  # of a checkpoint that rank 0 sends as it resumes: the tensors, and their pickle at three stages


def host_memory(plan: Plan, placement: Placement, memory: MemoryPlan) -> float:
    """Return the peak of all the cell's ranks together, in bytes."""
    config = plan.config
    if not placement.hardware.is_gpu:
        return config.processes * memory.peak
    held = memory.footprint
    policy = 4.0 * held.trainable / held.shards  # this rank's part of the trainable weights
    lagged = policy * (held.stored_copies + 1) if held.stored_copies else 0
    checkpoint = policy + held.optimizer_state / held.shards + held.critic_state  # it is copied from the GPU as a whole
    has_undo_copy = any(stage.config.train.updates_per_step > 1 for stage in plan.stages)
    is_broadcast = config.processes > 1 and held.shards == 1
    merged_in_fp32 = 4 * held.weights / placement.dtype.itemsize if holds_adapter(plan.model) else 0
    phases = {
        "loading": max(held.weights + merged_in_fp32, held.largest_second_model),
        "saving a checkpoint": lagged + checkpoint + (checkpoint if has_undo_copy else 0),
        "resuming": (checkpoint + lagged) * (BROADCAST_COPIES if is_broadcast else 1),
    }
    rank = LIBRARIES + max(phases.values())
    if placement.engine == "vllm":
        in_transit = 2 * placement.dtype.itemsize * held.trainable  # the new weights, and their file in TMPDIR
        rank += LIBRARIES + in_transit + (held.weights if memory.sleeps else 0)
    gathered_for_saving = 4.0 * held.trainable if held.shards > 1 else 0
    return config.processes * rank + gathered_for_saving + GRADER
