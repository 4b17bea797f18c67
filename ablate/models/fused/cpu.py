"""Which library multiplies fp32 matrices on a CPU. torch's default is MKL, whose best kernels run on Intel's alone.

torch hands a product to oneDNN only when it is allowed to round the factors to bf16. oneDNN uses that permission only
on a CPU with AMX, and no AMD has it. As neither library promises this, we check that nothing is rounded.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

NARROW = 256  # a model with a smaller hidden size gains nothing from oneDNN, nor from a second thread
KEPT_KERNELS = 128  # one for each shape, and enough for a pass. The usual 1,024 grow to 0.6 GB

_CACHE_SIZES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")  # oneDNN's, and that of torch's wrapper
_CPU_INFO = Path("/proc/cpuinfo")


def fastest_products(states: Tensor) -> AbstractContextManager[None]:
    """For a layer's products with these states [N, width]. Attention is slower within it."""
    matters = states.is_cpu and states.dtype == torch.float32 and states.shape[1] >= NARROW
    return by_onednn() if matters and prefers_onednn() else nullcontext()


@cache
def prefers_onednn() -> bool:
    """It depends on the machine and on no timing, so that a resumed cell rounds as before."""
    words = set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()
    if not {"AuthenticAMD", "avx512f"} <= words or "amx_bf16" in words:
        return False
    for variable in _CACHE_SIZES:  # they are read at the first product
        os.environ.setdefault(variable, str(KEPT_KERNELS))
    with by_onednn():
        return keeps_every_bit()


@contextmanager
def by_onednn() -> Iterator[None]:
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = "none"  # so that an inherited value is still inherited
        if products.fp32_precision != before:
            products.fp32_precision = before


def keeps_every_bit() -> bool:
    """Whether multiplying by the identity, from either side, gives back numbers that need all of fp32."""
    identity = torch.eye(NARROW)
    factors = [torch.full((rows, NARROW), 1 + torch.finfo(torch.float32).eps) for rows in (1, 32, 512)]
    return all((each @ identity).equal(each) and (identity @ each.T).equal(each.T) for each in factors)
