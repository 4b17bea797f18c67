"""The fast way to score completions for training: no padding, and one pass over a prompt for all its completions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.models.fused.attention import causal_attention
from ablate.models.fused.decoder import Decoder
from ablate.models.fused.head import EagerLogprobs
from ablate.models.fused.projection import adapted, in_full
from ablate.models.logprobs import Head, TokenScores, chunked_logprobs, distance_from_forward
from ablate.models.tokenizer import Tokens
from ablate.models.transfer import indices
from ablate.system.errors import AblateError


class SharedPrompt:
    """The activations of a prompt whose completions take several micro-batches.

    Each micro-batch leaves its gradient here, and `backward` then takes their sum through the prompt once.
    """

    def __init__(self, decoder: Decoder, tokens: Tokens) -> None:
        self.tokens = tokens
        self._cuts: list[tuple[Tensor, Tensor]] = []
        self.kv: list[Tensor] = []  # for each layer

        def attend(_: int, queries: Tensor, kv: Tensor) -> Tensor:
            self.kv.append(self._detached(kv))
            return causal_attention(queries[None], kv[None])

        ids, positions = indices([tokens, range(len(tokens))], decoder.device)
        self.hidden = self._detached(decoder(ids, positions, attend))

    def backward(self) -> None:
        if cuts := [(tensor, leaf.grad) for tensor, leaf in self._cuts if leaf.grad is not None]:
            torch.autograd.backward([tensor for tensor, _ in cuts], [gradient for _, gradient in cuts])

    def _detached(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach().requires_grad_(tensor.requires_grad)
        self._cuts.append((tensor, leaf))
        return leaf


def for_training(model: Any) -> Decoder:
    """Return the decoder with the model's present adapter or, without one, with its own weights to train."""
    return Decoder(model, adapted if hasattr(model, "peft_config") else in_full)


def score(
    model: PreTrainedModel,
    prompts: Sequence[Tokens],
    completions: Sequence[Tokens],
    temperature: float,
    with_entropy: bool = False,
    recompute: bool = False,
    shared: SharedPrompt | None = None,
    decoder: Decoder | None = None,
    head: Head | None = None,
) -> TokenScores:
    """Return what `models.logprobs.score` does, from packed tokens. Equal samples go through the model once."""
    distinct: dict[tuple[Tokens, Tokens], int] = {}
    origins = [distinct.setdefault(pair, len(distinct)) for pair in zip(prompts, completions, strict=True)]
    prompts, completions = zip(*distinct, strict=True)
    hidden = _packed_states(decoder or for_training(model), prompts, completions, recompute, shared)
    tokens, rows = indices([[token for completion in completions for token in completion], origins], model.device)
    if head:
        logprobs, entropy = head(hidden), None
    elif hidden.is_cpu and hidden.dtype == torch.float32 and not with_entropy:
        logprobs, entropy = EagerLogprobs.apply(hidden, model.get_output_embeddings().weight, tokens, temperature), None
    else:
        logprobs, entropy = chunked_logprobs(model, hidden, tokens, temperature, with_entropy)
    scores = TokenScores.padded(logprobs, entropy, completions)
    entropy = None if scores.entropy is None else scores.entropy.index_select(0, rows)
    return TokenScores(scores.logprobs.index_select(0, rows), entropy, scores.mask[rows])


def check_model(model: PreTrainedModel) -> None:
    """Refuse a model whose log-probabilities, or whose gradients, the fast path would get wrong."""
    differentiated = {*for_training(model).differentiated_parameters(), model.get_output_embeddings().weight}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter not in differentiated:
            raise AblateError(f"{name} is trainable, and the fast path gives it no gradient. Set fast_paths=false.")
    # In bf16, two sound passes over such unlikely tokens differ by whole nats.
    if model.dtype == torch.float32 and distance_from_forward(model, score) > 0.05:
        raise AblateError(f"The fast path differs from transformers' {type(model).__name__}. Set fast_paths=false.")


def _packed_states(
    decoder: Decoder,
    prompts: Sequence[Tokens],
    completions: Sequence[Tokens],
    recompute: bool,
    shared: SharedPrompt | None,
) -> Tensor:
    """Return the hidden state from which each token of each completion is predicted: [all their tokens, hidden].

    The layers see one flat run of tokens. Attention alone sees a row for each sample, padded on the right, so that it
    is one causal call.
    """
    width = max(
        len(prompt) + max(len(completion) - 1, 0) for prompt, completion in zip(prompts, completions, strict=True)
    )
    prefix = len(shared.tokens) if shared else 0  # these count as the first tokens of the pack
    tokens: list[int] = []
    positions: list[int] = []
    outputs: list[int] = []  # where each packed token stands in attention's flattened rows

    def pack(run: Tokens, row: int, position: int) -> list[int]:
        tokens.extend(run)
        positions.extend(range(position, position + len(run)))
        outputs.extend(range(start := row * (width - prefix) + position - prefix, start + len(run)))
        return list(range(prefix + len(tokens) - len(run), prefix + len(tokens)))

    rows, predicting, packed_prompts = [], [], {shared.tokens: list(range(prefix))} if shared else {}
    for row, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        if prompt not in packed_prompts:
            packed_prompts[prompt] = pack(prompt, row, 0)
        own = packed_prompts[prompt] + pack(completion[:-1], row, len(prompt))  # the last token predicts nothing
        rows += own + [prefix] * (width - len(own))
        predicting += own[len(prompt) - 1 :][: len(completion)]
    input_ids, position_ids, kv_index, output_index, hidden_index = indices(
        [tokens, positions, rows, outputs, predicting], decoder.device
    )
    query_index = kv_index.view(-1, width)[:, prefix:].flatten() - prefix

    def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        kv = torch.cat([shared.kv[layer], kv]) if shared else kv
        in_rows = queries.index_select(0, query_index), kv.index_select(0, kv_index)
        attended = causal_attention(*(each.unflatten(0, (len(prompts), -1)) for each in in_rows))
        return attended.index_select(0, output_index)

    hidden = [shared.hidden] if shared else []
    if tokens:
        hidden.append(decoder(input_ids, position_ids, attend, recompute))
    return torch.cat(hidden).index_select(0, hidden_index)
