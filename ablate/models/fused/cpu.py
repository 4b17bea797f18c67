"""Tuning for CPUs: which library multiplies matrices, how outputs lie in memory, and what malloc keeps.

torch multiplies fp32 with MKL, whose best kernels run on Intel's CPUs alone. It hands a product to oneDNN only when it
may round the factors to bf16. oneDNN uses that permission only on a CPU with AMX, which no AMD has. As neither library
promises this, we check that nothing is rounded.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ablate.internals.of_torch import onednn_has_bf16

NARROW = 256  # a model with a smaller hidden size gains nothing from oneDNN, nor from a second thread
FEW_ROWS = 256  # up to so many are multiplied column by column
ROW_MULTIPLE = 16
KEPT_KERNELS = 128  # one for each shape, and enough for a pass. The usual 1,024 grow to 0.6 GB
PACKED_BYTES = 1.5e9  # the weights of a larger model are not copied

_CACHE_SIZES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")  # oneDNN's, and that of torch's wrapper
_CPU_INFO = Path("/proc/cpuinfo")
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def fastest_matmul(states: Tensor) -> AbstractContextManager[None]:
    """Return the context in which a layer multiplies these states [N, width] fastest. Attention is slower in it."""
    matters = states.is_cpu and states.dtype == torch.float32 and states.shape[1] >= NARROW
    return by_onednn() if matters and prefers_onednn() else nullcontext()


@cache
def prefers_onednn() -> bool:
    """Return whether this CPU multiplies through oneDNN. No timing decides it, so a resumed cell rounds as before."""
    words = set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()
    if not {"AuthenticAMD", "avx512f"} <= words or "amx_bf16" in words:
        return False
    for variable in _CACHE_SIZES:  # they are read at the first product
        os.environ.setdefault(variable, str(KEPT_KERNELS))
    with by_onednn():
        return keeps_every_bit()


def packs_weights(model: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether generation copies the model's weights into oneDNN's layout. Else each product repacks them."""
    if device.type != "cpu" or model.config.hidden_size < NARROW:
        return False
    if model.num_parameters() * dtype.itemsize > PACKED_BYTES:
        return False
    return prefers_onednn() and (dtype == torch.float32 or (dtype == torch.bfloat16 and onednn_has_bf16()))


@contextmanager
def by_onednn() -> Iterator[None]:
    """Send fp32 matrix products to oneDNN within the block."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = "none"  # so that an inherited value is still inherited
        if products.fp32_precision != before:
            products.fp32_precision = before


def keeps_every_bit() -> bool:
    """Return whether multiplying by the identity, from either side, gives back numbers that need all of fp32."""
    identity = torch.eye(NARROW)
    factors = [torch.full((rows, NARROW), 1 + torch.finfo(torch.float32).eps) for rows in (1, 32, 512)]
    return all((each @ identity).equal(each) and (identity @ each.T).equal(each.T) for each in factors)


def empty_rows(like: Tensor, width: int) -> Tensor:
    """Return an empty tensor [N, width] with as many rows as `like`, in the layout that multiplies fastest."""
    # A CPU multiplies a few rows up to twice as fast if they lie column by column. Only the engine runs in inference
    # mode: the trainer's passes must round alike, with a gradient or without.
    by_column = (rows := like.shape[0]) <= FEW_ROWS and like.is_cpu and torch.is_inference_mode_enabled()
    return like.new_empty_strided((rows, width), (1, rows) if by_column else (width, 1))


def row_multiple(device: torch.device, width: int) -> int:
    """Return the number of rows whose multiples are fastest. Column by column, 32 take a third less time than 29."""
    return ROW_MULTIPLE if device.type == "cpu" and width >= NARROW else 1


def idle_rows(count: int, multiple: int) -> int:
    """Return how many rows to add to a pass of `count`."""
    return -count % multiple if 1 < count < FEW_ROWS else 0


def return_freed_memory(model: Any) -> None:
    """Give freed memory back between passes. One's holes seldom fit the next one's tensors, most so when sharded."""
    is_large = model.config.get_text_config().hidden_size >= NARROW  # a small model would only pay for the faults
    if _GLIBC and is_large and model.device.type == "cpu":
        _GLIBC.malloc_trim(0)
