"""Where ours multiplies through oneDNN, so do the peers. It is a switch of torch's, which their users could set too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ablate.cell.plan import Plan
from ablate.models.fused.cpu import NARROW, by_onednn, prefers_onednn
from ablate.models.loading import hidden_size


@contextmanager
def same_products(plan: Plan) -> Iterator[None]:
    if torch.cuda.is_available() or hidden_size(plan.model) < NARROW or not prefers_onednn():
        yield
        return
    with by_onednn(), patch("torch.nn.functional.scaled_dot_product_attention", _attention):
        yield


def _attention(*arguments: Any, **keywords: Any) -> Tensor:
    """Without the switch, forward and backward, since it would be several times slower."""
    _switch("ieee")
    output = scaled_dot_product_attention(*arguments, **keywords)
    _switch("bf16")
    if output.grad_fn:
        output.grad_fn.register_prehook(lambda *_: _switch("ieee"))
        output.grad_fn.register_hook(lambda *_: _switch("bf16"))
    return output


def _switch(precision: str) -> None:
    torch.backends.mkldnn.matmul.fp32_precision = precision  # type: ignore[attr-defined]
