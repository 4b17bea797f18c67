"""How to switch off each trick of the fast path on a CPU, so that what it gains can be timed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from ablate.engines import drafts, scheduler
from ablate.models.fused import cpu, decoding, elementwise, kv_cache, projection, scoring
from ablate.models.logprobs import chunked_logprobs
from ablate.training import micro_batches


class _Product(torch.autograd.Function):
    """The projection alone. Its products stay as they are, and autograd takes over the norm or the gate before it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, own: projection.Projection) -> Tensor:
        y, lora_hidden = own.forward(x)
        ctx.own = own
        ctx.save_for_backward(x, *lora_hidden)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        x, *lora_hidden = ctx.saved_tensors
        return ctx.own.backward(x, lora_hidden, gradients[0]), None


def _projected(x: Tensor, prepare: Any, own: projection.Projection) -> Any:
    if isinstance(prepare, elementwise.Norm):
        x = rms_norm(x, x.shape[1:], prepare._weight, prepare._epsilon)
    elif isinstance(prepare, elementwise.Gate):
        gate, value = x.chunk(2, dim=1)
        x = silu(gate) * value
    return _Product.apply(x, own)


@contextmanager
def _chunked_head() -> Iterator[None]:
    models, packed = [], scoring.score

    def score(model: Any, *arguments: Any, **keywords: Any) -> Any:
        models.append(model)
        return packed(model, *arguments, **keywords)

    def logprobs(hidden: Tensor, _: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        return chunked_logprobs(models[-1], hidden, tokens, temperature, False)[0]

    with patch.object(scoring, "score", score), patch.object(scoring.EagerLogprobs, "apply", logprobs):
        yield


Tricks = dict[str, Callable[[], AbstractContextManager[Any]]]

STEP_TRICKS: Tricks = {
    "recomputed norms and gates": partial(patch.object, projection._Projected, "apply", _projected),
    "the fused head": _chunked_head,
    "merged adapters in generation": partial(patch.object, decoding, "merged", projection.adapted),
    "transposed products": partial(patch.object, cpu, "FEW_ROWS", 0),
    "oneDNN": partial(patch.object, cpu, "prefers_onednn", lambda: False),
    "idle rows": partial(patch.object, cpu, "ROW_MULTIPLE", 1),
    "large micro-batches": partial(patch.object, micro_batches, "CPU_ACTIVATIONS", 0),
    "malloc_trim": partial(patch.object, cpu._GLIBC, "malloc_trim", lambda _: None),
}
EVALUATION_TRICKS: Tricks = {
    "the shared prefix": partial(patch.object, scheduler, "SHORTEST_SHARED_PREFIX", 10**9),
    "paged attention": partial(patch.dict, kv_cache.SMALL_CACHE, cpu=2**60),
    "guesses": partial(patch.object, drafts, "MOST_GUESSES", 0),
    "packed weights": partial(patch.object, cpu, "PACKED_BYTES", 0),
}
TRICKS = STEP_TRICKS | EVALUATION_TRICKS
