"""From hidden states [N, hidden] to the log-probabilities of N tokens, in chunks: the full logits never exist."""

from typing import Any

import torch
from torch import Tensor

VOCABULARY_CHUNK = 2048
TOKEN_CHUNK = 128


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
        logprobs, slopes = [], []
        for states, chosen in zip(hidden.split(TOKEN_CHUNK), tokens[:, None].split(TOKEN_CHUNK), strict=True):
            logits = states / temperature @ weight.T
            every = torch.log_softmax(logits, dim=1, out=logits)
            logprobs.append(own := every.gather(1, chosen))
            if ctx.needs_input_grad[0]:
                slopes.append(every.exp_().scatter_(1, chosen, own.expm1()) @ weight / -temperature)
            del logits, every  # before the next chunk makes its own
        if slopes:
            ctx.save_for_backward(torch.cat(slopes))
        return torch.cat(logprobs)[:, 0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return gradients[0][:, None] * ctx.saved_tensors[0], None, None, None
