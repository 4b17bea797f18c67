"""Causal attention over rows of equal length, for the trainer and for an engine's prompts, and masks for others."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

MASK_ALIGNMENT = 16  # of a mask's rows. CUDA's attention would pad any other mask again in every layer


def causal_attention(queries: Tensor, kv: Tensor) -> Tensor:
    """Attend from queries [rows, tokens, heads, width], the last tokens of `kv`, to [rows × tokens, heads, width]."""
    q, k, v = (part.transpose(1, 2) for part in (queries, *kv.unbind(2)))
    if q.is_cuda and q.dtype == torch.float32:  # the fused kernel for fp32 takes no shared key heads
        k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], dim=1) for part in (k, v))
    shape = q.shape[2], k.shape[2]
    mask = causal_lower_right(*shape) if q.is_cuda or shape[0] == shape[1] else _mask(*shape)
    return fused_attention(q, k, v, mask).transpose(1, 2).flatten(0, 1)


def fused_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Call torch's attention. A CPU gets fp32, in which that kernel is several times as fast as in 16 bits."""
    q, k, v = (part.float() if part.is_cpu else part for part in (queries, keys, values))
    has_groups = queries.shape[1] != keys.shape[1]
    return scaled_dot_product_attention(q, k, v, mask, enable_gqa=has_groups).to(queries.dtype)


def position_mask(at: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    """Return the mask [rows, 1, queries, length] that hides later positions from queries `at` [rows, queries]."""
    is_later = torch.arange(length + -length % MASK_ALIGNMENT, device=at.device) > at[:, None, :, None]
    return torch.zeros_like(is_later, dtype=torch.float32 if at.is_cpu else dtype).masked_fill_(is_later, -torch.inf)[
        ..., :length
    ]


@lru_cache(maxsize=1)
@torch.inference_mode(False)  # the trainer may be given the engine's
def _mask(queries: int, keys: int) -> Tensor:
    """Return the causal mask written out, as a CPU needs it. All layers share one, since each keeps it."""
    return torch.full((queries, keys), -torch.inf).triu_(keys - queries + 1)
