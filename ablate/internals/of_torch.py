"""The private names of torch."""

from collections.abc import Sequence
from typing import Any, cast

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


def onednn_has_bf16() -> bool:
    """Return whether oneDNN multiplies bf16 on this CPU."""
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def packed_weight(weight: Tensor, rows: int) -> Tensor:
    """Return a copy of a linear layer's weight in the layout that oneDNN likes best for so many rows."""
    return cast(Tensor, torch.ops.mkldnn._reorder_linear_weight(weight, rows))


def packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return x Wᵀ + b, for any number of rows and a `packed_weight`."""
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], ""))
