"""The LoRA adapter that a model holds just now, for those who keep a copy of it."""

import torch
from torch.nn import Module, Parameter

Fingerprint = tuple[int, ...]


def adapter_weights(model: Module) -> dict[str, Parameter]:
    """Empty for a model without an adapter."""
    return {name: weight for name, weight in model.named_parameters() if ".lora_" in name}


def fingerprint(model: Module) -> Fingerprint:
    """It changes with the adapter's bits, so nobody has to announce an update, a restored checkpoint or a swap."""
    sums = [weight.detach().view(torch.int32).sum() for weight in adapter_weights(model).values()]
    return tuple(torch.stack(sums).tolist()) if sums else ()
