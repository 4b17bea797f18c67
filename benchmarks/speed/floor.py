"""The time that a step would take if it were nothing but its matrix products, at this machine's best rate."""

from collections.abc import Mapping
from typing import Any

import torch

from ablate.config.schema import Config
from ablate.models.device import Hardware, choose_device
from ablate.models.fused.cpu import fastest_matmul
from ablate.models.layers import adaptable_layers
from ablate.models.loading import skeleton
from ablate.models.source import resolve
from benchmarks.speed.timing import now


def least_operations(config: Config, run: Mapping[str, Any]) -> float:
    """Generation, the reference, the passes forward and back, and the weights' gradient. Not attention."""
    model = skeleton(resolve(config.model.path, config.model.revision))
    shapes = [layer.weight.shape for layer in adaptable_layers(model).values()]
    body, head = sum(shape.numel() for shape in shapes), model.get_output_embeddings().weight.numel()
    adapter = sum(config.model.lora.rank * sum(shape) for shape in shapes)
    passes = 4 if config.objective.kl_coef else 3
    if config.model.finetune == "full":
        passes, adapter = passes + 1, 0
    return 2.0 * (
        (run["tokens"] + run["prompt_tokens"]) * (passes * body + 2 * adapter) + run["tokens"] * passes * head
    )


def operations_per_second(config: Config) -> float:
    device = choose_device(config.device)
    size = 8192 if device.type == "cuda" else 1536
    left, right, out = torch.randn(3, size, size, device=device, dtype=Hardware.of(device).dtype(config.model.dtype))
    times = []
    for _ in range(30):
        started = now()
        with fastest_matmul(left):
            torch.mm(left, right, out=out)
        times.append(now() - started)
    del left, right, out
    torch.cuda.empty_cache()  # it would count as the next side's memory
    return 2 * size**3 / min(times)
