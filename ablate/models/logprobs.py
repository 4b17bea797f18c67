"""The log-probabilities of completions under a model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.models.fused.decoder import Decoder
from ablate.models.fused.head import EagerLogprobs, chunked_logprobs
from ablate.models.fused.packing import SharedPrompt, packed_states
from ablate.models.tokenizer import Tokens
from ablate.system.errors import AblateError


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
    decoder: Decoder | None = None,
    shared: SharedPrompt | None = None,
) -> Scores:
    """With a `decoder` of the model it takes the fast paths."""
    device, head = model.device, model.get_output_embeddings()
    origins = list(range(len(prompts)))
    if decoder:
        places: dict[tuple[Tokens, Tokens], int] = {}  # samples that are alike go through the model once
        origins = [places.setdefault(pair, len(places)) for pair in zip(prompts, completions, strict=True)]
        prompts, completions = zip(*places, strict=True)
        hidden = packed_states(decoder, prompts, completions, device, shared)
    else:
        hidden = _padded_states(model, prompts, completions)
    tokens = torch.tensor([token for completion in completions for token in completion], device=device)
    if decoder and hidden.is_cpu and hidden.dtype == torch.float32 and not with_entropy:
        logprobs, entropy = EagerLogprobs.apply(hidden, head.weight, tokens, temperature), None
    else:
        logprobs, entropy = chunked_logprobs(model, hidden, tokens, temperature, with_entropy)

    lengths = torch.tensor([len(completion) for completion in completions], device=device)
    mask = torch.arange(max(map(len, completions)), device=device) < lengths[:, None]
    rows = torch.tensor(origins, device=device)

    def laid_out(values: Tensor) -> Tensor:
        return values.new_zeros(mask.shape).masked_scatter(mask, values).index_select(0, rows)

    return Scores(laid_out(logprobs), None if entropy is None else laid_out(entropy), mask[rows])


def _padded_states(model: PreTrainedModel, prompts: Sequence[Tokens], completions: Sequence[Tokens]) -> Tensor:
    """As `packed_states`, by transformers' own forward pass."""
    rows = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    width = max(map(len, rows))
    # Padding goes on the right, where causal attention keeps it from every real token without a mask.
    tokens = torch.tensor([row + (0,) * (width - len(row)) for row in rows], device=model.device)
    hidden: Tensor = model.base_model(input_ids=tokens, use_cache=False).last_hidden_state.flatten(0, 1)
    # Each token is predicted from the position before it.
    spans = [range(len(prompt) - 1, len(row) - 1) for prompt, row in zip(prompts, rows, strict=True)]
    return hidden[[row * width + position for row, span in enumerate(spans) for position in span]]


@torch.no_grad()
def check_head(model: PreTrainedModel, decoder: Decoder | None = None) -> None:
    """`score` applies the head itself. Refuse a model that does more to its logits than `score` knows of."""
    tokens = tuple(range(1, 9))
    ids, is_exact = torch.tensor(tokens, device=model.device), model.dtype == torch.float32
    own = model(input_ids=ids[None], use_cache=False).logits[0, :-1].float().log_softmax(dim=1).gather(1, ids[1:, None])

    def distance(decoder: Decoder | None) -> float:
        ours = score(model, [tokens[:1]], [tokens[1:]], temperature=1.0, decoder=decoder).logprobs
        return float((ours[0] - own[:, 0]).abs().max())

    if distance(None) > (1e-3 if is_exact else 0.25):
        raise AblateError(
            f"{type(model).__name__} changes its logits in a way that ablate does not know, so its gradients would be "
            "wrong. Use another architecture, such as Qwen2 or Llama."
        )
    # Not in bf16, where two sound passes over such unlikely tokens differ by whole nats.
    if decoder and is_exact and distance(decoder) > 0.05:
        raise AblateError(f"The fast paths differ from transformers' {type(model).__name__}. Set fast_paths=false.")
