"""Master weights: a weight in 16 bits that is trained has a copy in fp32, which gets its gradients and its updates."""

import torch
from torch import Tensor
from torch.nn import Parameter


def add_master(own: Parameter) -> Parameter:
    """Return a new master of a model's weight."""
    master = vars(own)["master"] = Parameter(own.detach().float())
    own.register_post_accumulate_grad_hook(_move_gradient)
    return master


def gradient_of(weight: Tensor) -> Tensor:
    """Return the fp32 tensor in which a weight's gradient adds up."""
    master: Tensor = getattr(weight, "master", weight)
    if master.grad is None:
        master.grad = torch.zeros_like(master)
    return master.grad


def _move_gradient(own: Tensor) -> None:
    """Add what autograd has left of a micro-batch to the master's gradient, and free it."""
    if own.grad is not None:
        gradient_of(own).add_(own.grad)
        own.grad = None
