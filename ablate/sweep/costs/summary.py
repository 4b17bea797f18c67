"""The costs of a sweep, in words."""

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from ablate.cell.plan import Plan
from ablate.models.device import USUAL_GPU, Hardware, capacity
from ablate.models.loading import skeleton
from ablate.models.source import has_weights
from ablate.sweep.costs.estimates import Estimate, fits_with, how_to_fit
from ablate.sweep.costs.trial import Trials
from ablate.system.progress import duration, say, warn

MOST_CELLS_PER_GPU = 4


def describe_cost(cost: Estimate) -> str:
    trainable = f"{cost.trainable / 1e6:.1f}M" if cost.trainable >= 1e5 else f"{cost.trainable:,}"
    memory = f"{_size(cost.memory)} of {'GPU memory' if cost.on_gpu else 'memory'}"
    memory += f" for each of {cost.ranks} ranks" if cost.ranks > 1 else ""
    memory += f", {_size(cost.host_memory)} of the host's" if cost.on_gpu else ""
    return f"{f'{trainable} trainable, ' if cost.trainable else ''}about {memory} and {_size(cost.disk)} of disk"


def say_totals(plans: Sequence[Plan], costs: Sequence[Estimate], this_machine: bool) -> None:
    """Print the disk space and the downloads of the pending cells, and warn of what this machine lacks."""
    disk = sum({plan.folder: cost.disk for plan, cost in zip(plans, costs, strict=True)}.values())
    more = max(cost.disk_in_training for cost in costs)
    say(f"\nDisk: about {_size(disk)} in the end, and up to {_size(more)} more for each cell while it trains.")
    lacking = {p.config.model.name: c.download for p, c in zip(plans, costs, strict=True) if not has_weights(p.model)}
    teachers = {teacher for plan in plans for teacher in plan.teachers if not has_weights(teacher)}
    lacking |= {teacher.path: 2 * skeleton(teacher).num_parameters() for teacher in teachers}
    if lacking:
        names, size = ", ".join(lacking), _size(sum(lacking.values()))
        say(f"Still to fetch: {names}, about {size}. `python -m ablate download` does that ahead.")
    for shortage in _shortages(plans, costs, disk + more, this_machine):
        warn(shortage)
    if this_machine and all(cost.on_gpu for cost in costs) and (count := _cells_that_fit(plans)):
        say(f"{count} of these cells fit on a GPU at once, and one leaves it partly idle. Try cells_per_gpu={count}.")


def _cells_that_fit(plans: Sequence[Plan]) -> int | None:
    """Return how many cells could share each GPU, if that is more than do. Each needs a core to drive it."""
    cores, gpus = capacity()
    waiting = math.ceil(sum(plan.config.processes for plan in plans) / gpus)
    counts = range(min(MOST_CELLS_PER_GPU, waiting, cores // gpus), max(p.config.cells_per_gpu for p in plans), -1)
    return next((count for count in counts if all(fits_with(plan, count) for plan in plans)), None)


def say_hours(plans: Sequence[Plan]) -> None:
    """Time each kind of cell, and print how long all of them will take."""
    trials = Trials()
    seconds = [trials.seconds_left(plan) for plan in plans]
    cells = len({plan.folder for plan in plans})
    say(
        f"Time: about {sum(seconds) / 3600:.3g} hours for {cells} cells, one after another. The longest takes "
        f"{duration(max(seconds))}. Training changes the length of completions, and the time with it."
    )


def _shortages(plans: Sequence[Plan], costs: Sequence[Estimate], disk: float, this_machine: bool) -> Iterator[str]:
    output = Path(plans[0].config.output_dir).expanduser().absolute()
    free = shutil.disk_usage(next(each for each in (output, *output.parents) if each.exists())).free
    if disk > free:
        yield f"{output} has {_size(free)} free, which is too little. Choose another output_dir, or free some space."
    plan, cost = max(zip(plans, costs, strict=True), key=lambda pair: pair[1].host_memory)
    if this_machine and cost.host_memory > (size := Hardware.of(torch.device("cpu")).memory):
        fix = "Lower train.micro_batch_tokens and engine.batch_tokens, or set train.gradient_checkpointing=true."
        fix = "Use a machine with more, or model.finetune=lora." if cost.on_gpu else fix
        needs = f"{plan.folder.path.name} needs about {_size(cost.host_memory)} of memory"
        yield f"{needs}, and there are {_size(size)}. {fix}"
    if not this_machine:
        yield from shortage_on_the_usual_gpu(plans, costs)


def shortage_on_the_usual_gpu(plans: Sequence[Plan], costs: Sequence[Estimate]) -> Iterator[str]:
    """Yield a warning if the largest cell exceeds the usual GPU of a cluster. The real one may be larger."""
    plan, cost = max(zip(plans, costs, strict=True), key=lambda pair: pair[1].memory)
    size = USUAL_GPU.share(plan.config.cells_per_gpu)
    if cost.on_gpu and cost.memory > size:
        needs = f"{plan.folder.path.name} needs about {_size(cost.memory)} of GPU memory"
        yield f"{needs}, and this estimate assumes GPUs of {_size(size)}. {how_to_fit(plan, this_machine=False)}"


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
