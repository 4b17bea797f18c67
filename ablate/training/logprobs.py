"""The log-probabilities of completions, computed in chunks so that the full logits never exist."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel
from trl.kernels import ChunkedLogProbFunction

from ablate.errors import AblateError
from ablate.models.codec import Tokens

VOCABULARY_CHUNK = 2048


@dataclass(frozen=True)
class Scores:
    """All [B, T], where T is the longest completion. The values are fp32, and 0 beyond each completion's end."""

    logprobs: Tensor
    entropy: Tensor | None
    mask: Tensor


def score(
    model: PreTrainedModel,
    prompts: Sequence[Tokens],
    completions: Sequence[Tokens],
    temperature: float,
    with_entropy: bool = False,
) -> Scores:
    rows = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    width = max(map(len, rows))
    # Padding goes on the right, where causal attention keeps it from every real token without a mask.
    tokens = torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=model.device)
    hidden = model.base_model(input_ids=tokens, use_cache=False).last_hidden_state

    starts = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
    lengths = torch.tensor([len(completion) for completion in completions], device=model.device)
    mask = torch.arange(max(map(len, completions)), device=model.device) < lengths[:, None]
    row, offset = mask.nonzero(as_tuple=True)
    position = starts[row] + offset

    head, config = model.get_output_embeddings(), model.config.get_text_config()
    logprobs, entropy, *_ = ChunkedLogProbFunction.apply(
        hidden[row, position - 1],  # each token is predicted from the position before it
        head.weight,
        head.bias,
        tokens[row, position],
        temperature,
        min(VOCABULARY_CHUNK, len(head.weight)),
        getattr(config, "final_logit_softcapping", None),
        getattr(config, "logit_scale", None) or 1.0,
        ("entropy",) if with_entropy else (),
    )

    def laid_out(values: Tensor) -> Tensor:
        return values.new_zeros(mask.shape).masked_scatter(mask, values)

    return Scores(laid_out(logprobs), laid_out(entropy) if with_entropy else None, mask)


@torch.no_grad()
def check_head(model: PreTrainedModel) -> None:
    """`score` applies the head itself. Refuse a model that does more to its logits than `score` knows of."""
    tokens = tuple(range(1, 9))
    ids = torch.tensor(tokens, device=model.device)
    own = model(input_ids=ids[None], use_cache=False).logits[0, :-1].float().log_softmax(dim=1).gather(1, ids[1:, None])
    ours = score(model, [tokens[:1]], [tokens[1:]], temperature=1.0).logprobs
    if (ours[0] - own[:, 0]).abs().max() > (1e-3 if model.dtype == torch.float32 else 0.25):
        raise AblateError(
            f"{type(model).__name__} changes its logits in a way that ablate does not know, so its gradients would be "
            "wrong. Use another architecture, such as Qwen2 or Llama."
        )
