"""The fast way to generate, for the models that models/fused/ supports."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.sampling import check_finite, sample_tokens, uniform_draws
from ablate.engines.stopping import Stopper
from ablate.models.fused.decoding import Decoding
from ablate.models.tokenizer import Tokens
from ablate.models.transfer import to_device
from ablate.tasks.stops import Stop

MAX_ROWS = 512  # bounds the logits
PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}  # of new prompts in one pass


@dataclass
class _Row:
    prompt: Tokens
    draws: Any
    stop: Stop | None
    limit: int
    has_ended: bool = False
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class ContinuousBatches:
    """Continuous batching: a finished row's slot goes to a waiting group, whose prompt is prefilled once."""

    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int, stopper: Stopper) -> None:
        self._model, self._end_tokens, self._batch_tokens = model, set(end_tokens), batch_tokens
        self._stopper = stopper

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> list[list[Completion]]:
        ends = self._end_tokens
        groups = [_rows_of(request, request.limit(sampling)) for request in requests]
        waiting = deque(sorted(groups, key=lambda group: len(group[0].prompt)))
        longest = max(len(request.prompt) + request.limit(sampling) for request in requests)
        slots = max(min(self._batch_tokens // longest, MAX_ROWS, sum(map(len, groups))), *map(len, groups))
        with torch.inference_mode():
            state = Decoding(self._model, [request.prompt for request in requests], longest)
            rows: list[_Row] = []  # in the order of their slots
            while rows or waiting:
                new = self._admit(waiting, slots - len(rows), state.cache.prefix_length)
                state.cache.slots = slots if new or waiting else len(rows)
                _advance(state, rows, new, sampling)
                for row in rows:
                    row.has_ended = row.tokens[-1] in ends or self._stopper.is_met(row.stop, row.tokens)
                going = [not row.has_ended and len(row.tokens) < row.limit for row in rows]
                if not all(going):
                    rows = [rows[slot] for slot in state.keep(going)]
                    if on_finished:
                        on_finished(going.count(False))
        return [
            [Completion(tuple(row.tokens), tuple(row.logprobs), truncated=not row.has_ended) for row in group]
            for group in groups
        ]

    def _admit(self, waiting: deque[list[_Row]], free: int, prefix_length: int) -> list[list[_Row]]:
        """Take as many whole groups off the queue as the free slots and one prefill can hold."""
        new, room = [], PREFILL_TOKENS[self._model.device.type]
        while waiting and len(waiting[0]) <= free and room > 0:
            new.append(group := waiting.popleft())
            free, room = free - len(group), room - (len(group[0].prompt) - prefix_length)
        return new


def _rows_of(request: Request, limit: int) -> list[_Row]:
    return [_Row(request.prompt, uniform_draws(seed, limit), request.stop, limit) for seed in request.seeds]


def _advance(state: Decoding, rows: list[_Row], new: list[list[_Row]], sampling: Sampling) -> None:
    """Add the new groups to `rows`, and give every row its next token."""
    logits = state.next_logits([(group[0].prompt, len(group)) for group in new])
    rows += [row for group in new for row in group]
    draws = torch.tensor([row.draws.item(len(row.tokens)) for row in rows], dtype=torch.float64)
    chosen, chosen_logprobs = sample_tokens(
        logits, to_device([draws], logits.device)[0], sampling.temperature, sampling.top_p
    )
    state.append(chosen)
    tokens, logprobs = torch.stack([chosen, chosen_logprobs]).tolist()  # the one wait. fp32 holds any token exactly
    check_finite(logprobs)
    for row, token, logprob in zip(rows, tokens, logprobs, strict=True):
        row.tokens.append(int(token))
        row.logprobs.append(logprob)
