"""How much the native engine generates at once."""

import torch

from ablate.models.sizes import Sizes

CACHE_BYTES = {"cpu": 1.2e9, "cuda": 4e9}  # the same on every machine, since batches decide the rounding


def cache_tokens(wanted: int | None, sizes: Sizes, device: torch.device, dtype: torch.dtype) -> int:
    """`engine.batch_tokens`, or for null as many as the usual KV cache holds."""
    return wanted or int(CACHE_BYTES[device.type] / (sizes.cache_per_token * dtype.itemsize))
