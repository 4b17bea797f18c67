"""The private names of torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

COMPILER_MODULE = "torch._dynamo"  # which the first optimiser of a process imports


def abort_process_group(group: Any) -> None:
    """End a process group without waiting for its other ranks."""
    torch.distributed.distributed_c10d._abort_process_group(group)


def divide_in_place(tensors: Sequence[Tensor], divisor: float) -> None:
    """Divide all the tensors, in a few kernels."""
    torch._foreach_div_(list(tensors), divisor)


def subtract_in_place(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    """Subtract from each tensor its counterpart, in a few kernels."""
    torch._foreach_sub_(list(tensors), list(others))


def fsdp_collectives() -> tuple[Any, Any]:
    """Return the all-gather and the reduce-scatter that FSDP uses unless it is given others."""
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives  # FSDP is slow to import

    return _fsdp_collectives.DefaultAllGather(), _fsdp_collectives.DefaultReduceScatter()
