"""The fast way to decode: rows of different lengths in one pass, beside the prefill of new prompts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from ablate.models.fused.cpu import return_freed_memory
from ablate.models.fused.decoder import Decoder
from ablate.models.fused.kv_cache import KVCache
from ablate.models.fused.projection import adapted, merged, merged_in_place
from ablate.models.tokenizer import Tokens

SHORTEST_SHARED_PREFIX = 16  # fewer tokens are not worth a pass of their own


class Decoding:
    """The model and the KV cache for one call to generate. No sequence may grow beyond `longest` tokens."""

    def __init__(self, model: Any, prompts: Sequence[Tokens], longest: int) -> None:
        self._model, self._decoder, self.cache = model, Decoder(model, merged), KVCache(model, longest)
        # Prefix caching: the system message and worked examples go through the model once. A last token never does.
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        prefix = [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, columns)]
        if len(prompts) > 1 and len(prefix) >= SHORTEST_SHARED_PREFIX:
            ids = torch.tensor(prefix, device=model.device)
            self._decoder(ids, torch.arange(len(ids), device=ids.device), self.cache.attend_to_prefix)

    def next_logits(self, tokens: list[int], positions: list[int], new: Sequence[tuple[Tokens, int]]) -> Tensor:
        """Return the logits [rows, vocabulary] that follow each row's last token, and then those of new rows.

        `new` gives prompts, each with the number of rows that start from it.
        """
        attend = self.cache.attention(positions, [(len(prompt), count) for prompt, count in new])
        last, skipped, device = list(range(len(tokens))), self.cache.prefix_length, self._model.device
        for prompt, count in new:
            tokens, positions = [*tokens, *prompt[skipped:]], [*positions, *range(skipped, len(prompt))]
            last += [len(tokens) - 1] * count
        hidden = self._decoder(torch.tensor(tokens, device=device), torch.tensor(positions, device=device), attend)
        return adapted(self._model.get_output_embeddings())(hidden[last] if new else hidden).float()


@contextmanager
def decoding(model: Any, prompts: Sequence[Tokens], longest: int) -> Iterator[Decoding]:
    """Yield a `Decoding`, with the adapter merged into the weights wherever that is faster."""
    return_freed_memory(model)
    with torch.inference_mode(), merged_in_place(model.model.layers.modules()):
        yield Decoding(model, prompts, longest)
