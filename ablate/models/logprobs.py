"""The log-probabilities of completions under a model, by transformers' own forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.models.tokenizer import Tokens
from ablate.models.transfer import indices, to_device
from ablate.system.errors import AblateError

VOCABULARY_CHUNK = 2048

Head = Callable[[Tensor], Tensor]  # from hidden states [N, hidden] to scores [N], in place of log-probabilities


@dataclass(frozen=True)
class TokenScores:
    """Per-token values [B, T], where T is the longest completion. They are fp32, and 0 beyond a completion's end."""

    logprobs: Tensor
    entropy: Tensor | None
    mask: Tensor

    @classmethod
    def padded(cls, logprobs: Tensor, entropy: Tensor | None, completions: Sequence[Tokens]) -> "TokenScores":
        """Lay out flat values [all tokens] with a row for each completion."""
        lengths = torch.tensor([len(completion) for completion in completions])
        filled = torch.arange(max(map(len, completions))) < lengths[:, None]
        # By index, since the backward pass of a boolean mask waits for the GPU.
        index, flags = to_device([filled.flatten().nonzero()[:, 0], filled.long()], logprobs.device)
        mask = flags.bool()

        def in_rows(values: Tensor) -> Tensor:
            return values.new_zeros(mask.numel()).index_copy(0, index, values).view(mask.shape)

        return cls(in_rows(logprobs), None if entropy is None else in_rows(entropy), mask)


def score(
    model: PreTrainedModel,
    prompts: Sequence[Tokens],
    completions: Sequence[Tokens],
    temperature: float,
    with_entropy: bool = False,
    recompute: bool = False,
    head: Head | None = None,
) -> TokenScores:
    """Score each completion after its prompt, in one padded batch. `recompute` is gradient checkpointing."""
    if model.training != recompute:
        model.train(recompute)  # dropout is off, so this only switches checkpointing
    rows = [prompt + completion for prompt, completion in zip(prompts, completions, strict=True)]
    width = max(map(len, rows))
    # Padding goes on the right, where causal attention keeps it from every real token without a mask.
    flat = [token for row in rows for token in row + (0,) * (width - len(row))]
    # Each token is predicted from the position before it.
    spans = [range(len(prompt) - 1, len(row) - 1) for prompt, row in zip(prompts, rows, strict=True)]
    predicting = [row * width + position for row, span in enumerate(spans) for position in span]
    tokens, ids, index = indices([[token for each in completions for token in each], flat, predicting], model.device)
    hidden = model.base_model(input_ids=ids.view(-1, width), use_cache=False).last_hidden_state.flatten(0, 1)[index]
    if head:
        return TokenScores.padded(head(hidden), None, completions)
    return TokenScores.padded(*chunked_logprobs(model, hidden, tokens, temperature, with_entropy), completions)


def allow_checkpointing(model: PreTrainedModel) -> None:
    """Prepare the model for `score` with `recompute`."""
    if model.supports_gradient_checkpointing:
        # transformers renamed this method within the versions that we support.
        enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
        enable({"use_reentrant": False})


def chunked_logprobs(
    model: Any, hidden: Tensor, tokens: Tensor, temperature: float, with_entropy: bool
) -> tuple[Tensor, Tensor | None]:
    """Return the log-probabilities of N tokens from their hidden states [N, hidden], and the entropies if asked for.

    This is TRL's function. It goes through the vocabulary in chunks, so the full logits never exist.
    """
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


def check_head(model: PreTrainedModel) -> None:
    """Refuse a model that does more to its logits than `score`, which applies the head itself, knows of."""
    if distance_from_forward(model, score) > (1e-3 if model.dtype == torch.float32 else 0.25):
        raise AblateError(
            f"{type(model).__name__} changes its logits in a way that ablate does not know, so its gradients would be "
            "wrong. Use another architecture, such as Qwen2 or Llama."
        )


@torch.no_grad()
def distance_from_forward(model: PreTrainedModel, scorer: Callable[..., TokenScores]) -> float:
    """Return how far, at most, a scorer's log-probabilities of a few tokens are from those of `model.forward`."""
    tokens = tuple(range(1, 9))
    ids = torch.tensor(tokens, device=model.device)
    own = model(input_ids=ids[None], use_cache=False).logits[0, :-1].float().log_softmax(dim=1).gather(1, ids[1:, None])
    return float((scorer(model, [tokens[:1]], [tokens[1:]], 1.0).logprobs[0] - own[:, 0]).abs().max())
