"""The fast way to generate: no padding, one prefill for each prompt, and a finished row's slot goes to the next one."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.sampling import choose, draws_of
from ablate.models.allocator import return_freed_memory
from ablate.models.fused.decoder import Decoder
from ablate.models.fused.kv_cache import Cache
from ablate.models.fused.projection import frozen, merged, merged_in_place
from ablate.models.tokenizer import Tokens

MAX_ROWS = 512  # bounds the logits
PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}  # of new prompts in one pass
SHORTEST_OPENING = 16  # tokens that are worth a pass of their own, if all prompts start with them


@dataclass
class _Row:
    prompt: Tokens
    draws: Any
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class ContinuousBatches:
    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int) -> None:
        self._model, self._end_tokens, self._batch_tokens = model, set(end_tokens), batch_tokens

    @torch.inference_mode()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> list[list[Completion]]:
        limit, ends = sampling.max_new_tokens, self._end_tokens
        groups = [[_Row(request.prompt, draws_of(seed, limit)) for seed in request.seeds] for request in requests]
        waiting = deque(sorted(groups, key=lambda group: len(group[0].prompt)))
        longest = len(waiting[-1][0].prompt) + limit
        slots = max(min(self._batch_tokens // longest, MAX_ROWS, sum(map(len, groups))), *map(len, groups))
        return_freed_memory(self._model)
        with merged_in_place(self._model.model.layers.modules()):
            decoder, cache = Decoder(self._model, merged), Cache(self._model, longest)
            self._open(decoder, cache, [request.prompt for request in requests])
            rows: list[_Row] = []  # in the order of their slots
            while rows or waiting:
                new = self._admitted(waiting, slots - len(rows), cache.opened)
                cache.slots = slots if new or waiting else len(rows)
                self._advance(decoder, cache, rows, new, sampling.temperature)
                going = [row.tokens[-1] not in ends and len(row.tokens) < limit for row in rows]
                if not all(going):
                    rows = [rows[slot] for slot in cache.keep(going)]
                    if on_finished:
                        on_finished(going.count(False))
        return [
            [Completion(tuple(row.tokens), tuple(row.logprobs), row.tokens[-1] not in ends) for row in group]
            for group in groups
        ]

    def _open(self, decoder: Decoder, cache: Cache, prompts: Sequence[Tokens]) -> None:
        """The system message and worked examples go through the model once. Each prompt keeps its last token."""
        by_place = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        opening = [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, by_place)]
        if len(prompts) > 1 and len(opening) >= SHORTEST_OPENING:
            tokens = torch.tensor(opening, device=self._model.device)
            decoder(tokens, torch.arange(len(tokens), device=tokens.device), cache.attend_to_opening)

    def _admitted(self, waiting: deque[list[_Row]], free: int, opened: int) -> list[list[_Row]]:
        """Whole groups."""
        new, room = [], PREFILL_TOKENS[self._model.device.type]
        while waiting and len(waiting[0]) <= free and room > 0:
            new.append(group := waiting.popleft())
            free, room = free - len(group), room - (len(group[0].prompt) - opened)
        return new

    def _advance(
        self, decoder: Decoder, cache: Cache, rows: list[_Row], new: list[list[_Row]], temperature: float
    ) -> None:
        """One pass over each row's last token and each new group's prompt. The groups join `rows`; all get a token."""
        tokens = [row.tokens[-1] for row in rows]
        positions = [len(row.prompt) + len(row.tokens) - 1 for row in rows]
        attend = cache.attention(positions, [(len(group[0].prompt), len(group)) for group in new])
        last = list(range(len(rows)))
        for group in new:
            tokens += group[0].prompt[cache.opened :]
            positions += range(cache.opened, len(group[0].prompt))
            last += [len(tokens) - 1] * len(group)
            rows += group

        device = self._model.device
        hidden = decoder(torch.tensor(tokens, device=device), torch.tensor(positions, device=device), attend)
        logits = frozen(self._model.get_output_embeddings())(hidden[last] if new else hidden).float()
        draws = torch.tensor([row.draws.item(len(row.tokens)) for row in rows], dtype=torch.float64, device=device)
        chosen, logprobs = choose(logits, draws, temperature)
        for row, token, logprob in zip(rows, chosen.tolist(), logprobs.tolist(), strict=True):
            row.tokens.append(token)
            row.logprobs.append(logprob)
