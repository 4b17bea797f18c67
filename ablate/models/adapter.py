"""The LoRA adapter that a model holds just now, for those who keep a copy of it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from peft.tuners.lora import LoraLayer
from torch.nn import Module, Parameter

Fingerprint = tuple[int, ...]


def adapter_weights(model: Module) -> dict[str, Parameter]:
    """Empty for a model without an adapter."""
    return {name: weight for name, weight in model.named_parameters() if ".lora_" in name}


def fingerprint(model: Module) -> Fingerprint:
    """It changes with the adapter's bits, so nobody has to announce an update, a restored checkpoint or a swap."""
    sums = [weight.detach().view(torch.int32).sum() for weight in adapter_weights(model).values()]
    return tuple(torch.stack(sums).tolist()) if sums else ()


@contextmanager
def adapter_off(model: Module) -> Iterator[bool]:
    """For those who hold no PeftModel. Yields whether there is an adapter."""
    scalings = [layer.scaling for layer in model.modules() if isinstance(layer, LoraLayer)]
    before = [dict(scaling) for scaling in scalings]
    try:
        for scaling in scalings:
            scaling.update(dict.fromkeys(scaling, 0.0))
        yield bool(scalings)
    finally:
        for scaling, values in zip(scalings, before, strict=True):
            scaling.update(values)
