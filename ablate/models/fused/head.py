"""From hidden states [N, hidden] to the log-probabilities of N tokens, in chunks: the full logits never exist."""

from typing import Any

import torch
from torch import Tensor

from ablate.models.fused.cpu import fastest_products

VOCABULARY_CHUNK = 2048


def chunked_logprobs(
    model: Any, hidden: Tensor, tokens: Tensor, temperature: float, with_entropy: bool
) -> tuple[Tensor, Tensor | None]:
    """And the entropies, if asked for. It is TRL's, with fused kernels on a GPU."""
    from trl.kernels import ChunkedLogProbFunction  # slow to import

    head, config = model.get_output_embeddings(), model.config.get_text_config()
    logprobs, entropy, *_ = ChunkedLogProbFunction.apply(
        hidden,
        head.weight,
        head.bias,
        tokens,
        temperature,
        min(VOCABULARY_CHUNK * (1 if hidden.is_cpu else 8), len(head.weight)),
        getattr(config, "final_logit_softcapping", None),
        getattr(config, "logit_scale", None) or 1.0,
        ("entropy",) if with_entropy else (),
    )
    return logprobs, entropy


class EagerLogprobs(torch.autograd.Function):
    """For a plain, frozen fp32 head on a CPU, where TRL's computes the logits twice and goes over them a dozen times.

    A token's log-probability depends on its own hidden state alone. So its slope, (W[token] − Σ p·W) / temperature, is
    taken while the probabilities are at hand, and the backward pass only scales it.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        states, with_slope = hidden / temperature, ctx.needs_input_grad[0]
        # Over the vocabulary so far: the top logit, Σ exp(logit − top), and Σ exp(logit − top)·W.
        top, total, mean = states.new_full((len(states), 1), -torch.inf), torch.zeros(1), torch.zeros_like(states)
        own, rows = states.new_zeros(len(states)), torch.arange(len(states))
        with fastest_products(states):
            for start in range(0, len(weight), VOCABULARY_CHUNK):
                logits = states @ (chunk := weight[start : start + VOCABULARY_CHUNK]).T
                own = logits[rows, (tokens - start).clamp(0, len(chunk) - 1)].where(tokens >= start, own)
                before, top = top, top.maximum(logits.amax(dim=1, keepdim=True))
                fade, shares = (before - top).exp(), logits.sub_(top).exp_()
                total = total * fade + shares.sum(dim=1, keepdim=True)
                if with_slope:
                    mean.mul_(fade).addmm_(shares, chunk)
        if with_slope:
            ctx.save_for_backward((weight[tokens] - mean / total) / temperature)
        return own - top[:, 0] - total[:, 0].log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return gradients[0][:, None] * ctx.saved_tensors[0], None, None, None
