"""The fast way to generate, for the models that models/fused/ supports."""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.prefixes import cached_tokens, match_prefixes
from ablate.engines.sampling import check_finite, sample_tokens, uniform_draws
from ablate.engines.slots import NO_SLOT, Row, Slots
from ablate.engines.stopping import Stopper
from ablate.models.fused.decoding import Decoding
from ablate.models.tokenizer import Tokens
from ablate.models.transfer import to_device

MAX_ROWS = 512  # bounds the logits
PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}  # of new prompts in one pass


class ContinuousBatches:
    """Continuous batching: a finished row's slot goes to a waiting group, whose prompt is prefilled once.

    A row that may be continued stays in its slot until the next call, unless the budget needs that slot for another.
    """

    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int, stopper: Stopper) -> None:
        self._model, self._end_tokens, self._batch_tokens = model, set(end_tokens), batch_tokens
        self._stopper = stopper
        self._kept: Slots | None = None

    def drop_cache(self) -> None:
        """Forget the keys and values that wait for the next call, and the weights that were merged for them."""
        self._kept = None

    @torch.inference_mode()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> list[list[Completion]]:
        groups = [_rows_of(request, request.limit(sampling)) for request in requests]
        slots = self._continued_slots(groups) or Slots(Decoding(self._model, self._batch_tokens))
        self._run(slots, groups, sampling, on_finished)
        self._kept = slots if slots.parked else None
        return [
            [Completion(tuple(row.tokens), tuple(row.logprobs), truncated=not row.has_ended) for row in group]
            for group in groups
        ]

    def _continued_slots(self, groups: list[list[Row]]) -> Slots | None:
        """Hand the kept slots to the rows that continue them. If none does, nothing of earlier calls remains."""
        slots, self._kept = self._kept, None
        if slots is None:
            return None
        prefixes = [cached_tokens(row.request.prompt, row.tokens) for row in slots.parked]
        heirs = []
        for index, slot in match_prefixes(prefixes, [group[0].request for group in groups]).items():
            (row,) = groups[index]
            row.slot, row.cached = slot, len(prefixes[slot])
            heirs.append(row)
        slots.hand_over(heirs)
        return slots if heirs else None

    def _run(
        self, slots: Slots, groups: list[list[Row]], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> None:
        """Generate all rows to their ends."""
        decoding, leaders = slots.decoding, [group[0] for group in groups]
        count, longest = sum(map(len, groups)), max(len(row.request.prompt) + row.limit for row in leaders)
        most_active = max(min(self._batch_tokens // longest, MAX_ROWS, count), *map(len, groups))
        parks_rows = bool(slots.parked) or any(row.request.keeps_cache for row in leaders)
        decoding.begin([row.request.prompt for row in leaders], longest, wanted_slots=count if parks_rows else 0)
        uncached = [group for group in groups if not group[0].cached]
        waiting = deque(sorted(uncached, key=lambda group: len(group[0].request.prompt)))
        while slots.active or waiting or slots.resumable:
            needed_slots = most_active if waiting or slots.resumable else len(slots.active)
            resumed, new = self._admit(slots, waiting, most_active - len(slots.active))
            resumed, new_rows = slots.resume(resumed), [row for group in new for row in group]
            length = max(len(row.request.prompt) + len(row.tokens) for row in slots.active + new_rows)
            for row in slots.start(new_rows, capacity=decoding.cache.reserve(needed_slots, length)):
                if not row.tokens:  # evicted before its turn, so its prompt is computed again
                    row.slot, row.cached = NO_SLOT, 0
                    waiting.append([row])
            logits = decoding.next_logits(
                resumed=[(row.request.prompt, row.cached) for row in resumed],
                new=[(group[0].request.prompt, len(group)) for group in new],
            )
            _sample(decoding, logits, slots.active, sampling)
            for row in slots.active:
                row.has_ended = row.tokens[-1] in self._end_tokens or self._stopper.is_met(row.request.stop, row.tokens)
            finished = slots.retire()
            if finished and on_finished:
                on_finished(finished)

    def _admit(self, slots: Slots, waiting: deque[list[Row]], free: int) -> tuple[list[Row], list[list[Row]]]:
        """Choose as many cached rows, and then whole groups off the queue, as `free` slots and one prefill can hold."""
        resumable, room = deque(slots.resumable), PREFILL_TOKENS[self._model.device.type]
        resumed, new = [], []
        while resumable and free > 0 and room > 0:
            resumed.append(row := resumable.popleft())
            free, room = free - 1, room - (len(row.request.prompt) - row.cached)
        while waiting and len(waiting[0]) <= free and room > 0:
            new.append(group := waiting.popleft())
            free, room = free - len(group), room - (len(group[0].request.prompt) - len(slots.decoding.shared_prefix))
        return resumed, new


def _rows_of(request: Request, limit: int) -> list[Row]:
    return [Row(request, limit, uniform_draws(seed, limit)) for seed in request.seeds]


def _sample(decoding: Decoding, logits: Tensor, rows: list[Row], sampling: Sampling) -> None:
    """Give every row its next token."""
    draws = torch.tensor([row.draws.item(len(row.tokens)) for row in rows], dtype=torch.float64)
    chosen, chosen_logprobs = sample_tokens(
        logits, to_device([draws], logits.device)[0], sampling.temperature, sampling.top_p
    )
    decoding.append(chosen)
    tokens, logprobs = torch.stack([chosen, chosen_logprobs]).tolist()  # the one wait. fp32 holds any token exactly
    check_finite(logprobs)
    for row, token, logprob in zip(rows, tokens, logprobs, strict=True):
        row.tokens.append(int(token))
        row.logprobs.append(logprob)
