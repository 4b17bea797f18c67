"""Moving small tensors between the host and a GPU. Each ordinary transfer would wait for all queued kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor


def to_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Return CPU tensors of one dtype on the device, after one transfer that the host does not wait for."""
    if device.type == "cpu" or not tensors:
        return list(tensors)
    flat = torch.cat([each.flatten() for each in tensors]).pin_memory().to(device, non_blocking=True)
    parts = flat.split_with_sizes([each.numel() for each in tensors])
    return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]


def indices(lists: Sequence[Sequence[int]], device: torch.device) -> list[Tensor]:
    """Return each list of integers as a tensor on the device, after one transfer."""
    return to_device([torch.tensor(each, dtype=torch.long) for each in lists], device)


def to_floats(scalars: Sequence[Tensor]) -> list[float]:
    """Return the values of scalar tensors, after one transfer. A user's metric may be on the CPU already."""
    moved = iter(torch.stack(on_gpu).tolist() if (on_gpu := [s.reshape(()) for s in scalars if s.is_cuda]) else ())
    return [next(moved) if each.is_cuda else each.item() for each in scalars]
