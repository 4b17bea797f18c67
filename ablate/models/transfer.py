"""Moving small tensors between the host and a GPU. Each ordinary transfer would wait for all queued kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Nested = TypeVar("Nested")


def to_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Return CPU tensors of one dtype on the device, after one transfer that the host does not wait for."""
    if device.type == "cpu" or not tensors:
        return list(tensors)
    flat = torch.cat([each.flatten() for each in tensors]).pin_memory().to(device, non_blocking=True)
    parts = flat.split_with_sizes([each.numel() for each in tensors])
    return [part.view(each.shape) for part, each in zip(parts, tensors, strict=True)]


def nested_to_device(nested: Nested, device: torch.device) -> Nested:
    """Return nested tuples with their CPU tensors on the device, after one transfer. These must hold 64-bit numbers."""
    if device.type == "cpu":
        return nested
    tensors: list[Tensor] = []
    _map_tensors(nested, tensors.append)
    moved = iter(to_device([tensor.view(torch.long) for tensor in tensors], device))
    return cast(Nested, _map_tensors(nested, lambda tensor: next(moved).view(tensor.dtype)))


def _map_tensors(nested: Any, function: Callable[[Tensor], Any]) -> Any:
    if not isinstance(nested, tuple):
        return function(nested) if isinstance(nested, Tensor) else nested
    parts = [_map_tensors(part, function) for part in nested]
    return tuple(parts) if type(nested) is tuple else type(nested)(*parts)


def indices(lists: Sequence[Sequence[int]], device: torch.device) -> list[Tensor]:
    """Return each list of integers as a tensor on the device, after one transfer."""
    return to_device([torch.tensor(each, dtype=torch.long) for each in lists], device)


def to_floats(scalars: Sequence[Tensor]) -> list[float]:
    """Return the values of scalar tensors, after one transfer. A user's metric may be on the CPU already."""
    moved = iter(torch.stack(on_gpu).tolist() if (on_gpu := [s.reshape(()) for s in scalars if s.is_cuda]) else ())
    return [next(moved) if each.is_cuda else each.item() for each in scalars]
