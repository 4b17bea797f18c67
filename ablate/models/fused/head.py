"""The output head of the fast path on a CPU, which goes through the vocabulary once for a token and its gradient."""

from typing import Any

import torch
from torch import Tensor

from ablate.models.fused.cpu import fastest_matmul
from ablate.models.logprobs import VOCABULARY_CHUNK
from ablate.models.masters import gradient_of


class EagerLogprobs(torch.autograd.Function):
    """The log-probabilities of tokens from their hidden states, for a plain fp32 head on a CPU.

    TRL's function computes the logits twice. But a token's log-probability depends on its own hidden state alone, so
    its gradient, (W[token] − Σ p·W) / temperature, can be taken in the forward pass, and only scaled in the backward.
    A head that is trained needs the logits once more, for its own gradient.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        states, with_gradient = hidden / temperature, ctx.needs_input_grad[0]
        # Over the vocabulary so far: the top logit, Σ exp(logit − top), and Σ exp(logit − top)·W.
        top, total, mean = states.new_full((len(states), 1), -torch.inf), torch.zeros(1), torch.zeros_like(states)
        own, rows = states.new_zeros(len(states)), torch.arange(len(states))
        with fastest_matmul(states):
            for start in range(0, len(weight), VOCABULARY_CHUNK):
                logits = states @ (chunk := weight[start : start + VOCABULARY_CHUNK]).T
                own = logits[rows, (tokens - start).clamp(0, len(chunk) - 1)].where(tokens >= start, own)
                before, top = top, top.maximum(logits.amax(dim=1, keepdim=True))
                rescale, weights = (before - top).exp(), logits.sub_(top).exp_()
                total = total * rescale + weights.sum(dim=1, keepdim=True)
                if with_gradient:
                    mean.mul_(rescale).addmm_(weights, chunk)
        if with_gradient:
            for_the_head = (states, weight, tokens, top + total.log()) if weight.requires_grad else ()
            ctx.save_for_backward((weight[tokens] - mean / total) / temperature, *for_the_head)
        return own - top[:, 0] - total[:, 0].log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        slopes, *for_the_head = ctx.saved_tensors
        if for_the_head:
            _add_head_gradient(gradients[0], *for_the_head)
        return gradients[0][:, None] * slopes, None, None, None


def _add_head_gradient(upstream: Tensor, states: Tensor, weight: Tensor, tokens: Tensor, log_totals: Tensor) -> None:
    """Add Σ upstream·(onehot − p)ᵀ states straight into the head's `.grad`."""
    gradient, weighted = gradient_of(weight), upstream[:, None] * states
    gradient.index_add_(0, tokens, weighted)
    with fastest_matmul(states):
        for rows, chunk in zip(gradient.split(VOCABULARY_CHUNK), weight.split(VOCABULARY_CHUNK), strict=True):
            rows.addmm_((states @ chunk.T).sub_(log_totals).exp_().T, weighted, alpha=-1)
