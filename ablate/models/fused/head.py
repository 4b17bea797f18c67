"""The output head of the fast path on a CPU, which goes through the vocabulary once for a token and its gradient."""

from typing import Any

import torch
from torch import Tensor

from ablate.models.fused.cpu import fastest_matmul
from ablate.models.logprobs import VOCABULARY_CHUNK


class EagerLogprobs(torch.autograd.Function):
    """The log-probabilities of tokens from their hidden states, for a plain, frozen fp32 head on a CPU.

    TRL's function computes the logits twice. But a token's log-probability depends on its own hidden state alone, so
    its gradient, (W[token] − Σ p·W) / temperature, can be taken in the forward pass, and only scaled in the backward.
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
            ctx.save_for_backward((weight[tokens] - mean / total) / temperature)
        return own - top[:, 0] - total[:, 0].log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return gradients[0][:, None] * ctx.saved_tensors[0], None, None, None
