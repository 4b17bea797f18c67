"""The fast way to generate, for the models that models/fused/ supports."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from transformers import PreTrainedModel

from ablate.engines.drafts import Lookup, share_out
from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.prefixes import cached_tokens, match_prefixes
from ablate.engines.sampling import check_finite, sample_tokens, uniform_draws
from ablate.engines.scheduler import MAX_ROWS, Row, Scheduler
from ablate.engines.stopping import Stopper
from ablate.models.fused import cpu
from ablate.models.fused.decoding import Decoding
from ablate.models.tokenizer import Tokens
from ablate.models.transfer import nested_to_device

PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}  # of new prompts in one pass
FREE_ROWS = {"cpu": 16, "cuda": 64}  # a pass of fewer takes hardly less time, since it reads all the weights


class ContinuousBatches:
    """Continuous batching: a finished row's pages go to a waiting group, whose prompt is prefilled and stored once."""

    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int, stopper: Stopper) -> None:
        self._model, self._end_tokens, self._batch_tokens = model, set(end_tokens), batch_tokens
        self._stopper = stopper
        self._guesses = model.config.hidden_size >= cpu.NARROW  # a narrow model's pass is as quick as the guessing
        self._kept: tuple[Decoding, list[Row]] | None = None

    def drop_cache(self) -> None:
        """Forget the keys and values that wait for the next call, and the weights that were merged for them."""
        self._kept = None

    @torch.inference_mode()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> list[list[Completion]]:
        groups = [_rows_of(request, request.limit(sampling)) for request in requests]
        decoding = self._continued(groups) or Decoding(self._model)
        scheduler = Scheduler(decoding.cache.pages, groups, PREFILL_TOKENS[self._model.device.type])
        self._reserve(decoding, *scheduler.pages_wanted())
        while not scheduler.is_done:
            self._take_pass(decoding, scheduler, sampling)
            finished = scheduler.retire()
            if finished and on_finished:
                on_finished(finished)
        self._kept = (decoding, scheduler.parked) if scheduler.parked else None
        return [
            [Completion(tuple(row.tokens), tuple(row.logprobs), truncated=not row.has_ended) for row in group]
            for group in groups
        ]

    def _continued(self, groups: list[list[Row]]) -> Decoding | None:
        """Hand the parked rows' pages to the rows that continue them. If none does, the whole cache is dropped."""
        if self._kept is None:
            return None
        (decoding, parked), self._kept = self._kept, None
        prefixes = [cached_tokens(row.request.prompt, row.tokens) for row in parked]
        matches = match_prefixes(prefixes, [group[0].request for group in groups])
        for group_index, parked_index in matches.items():
            groups[group_index][0].history = parked[parked_index].history
        for index in sorted(set(range(len(parked))) - set(matches.values())):
            decoding.cache.pages.release(parked[index].history)
        return decoding if matches else None

    def _reserve(self, decoding: Decoding, least: int, most: int) -> None:
        """Size the cache for a call. A kept one at least doubles if it grows, so that few turns have to copy it."""
        pages = decoding.cache.pages
        wanted = max(most, 2 * len(pages)) if most > len(pages) else most
        decoding.cache.grow(max(min(wanted, self._batch_tokens // pages.page_tokens), least))

    def _take_pass(self, decoding: Decoding, scheduler: Scheduler, sampling: Sampling) -> None:
        """Give every active row, and every row that can begin, at least one more token."""
        if self._guesses and scheduler.active:
            self._guess(scheduler.active, len(scheduler.prefix), decoding.row_multiple)
        decoded = scheduler.decode()
        indices = decoding.index(decoded, scheduler.admit())
        rows = scheduler.active
        draws = [draw for row in rows for draw in row.draws[len(row.tokens) : len(row.tokens) + 1 + len(row.guesses)]]
        indices, on_device = nested_to_device((indices, torch.from_numpy(np.array(draws))), self._model.device)
        sampled = sample_tokens(decoding.next_logits(indices), on_device, sampling.temperature, sampling.top_p)
        tokens, logprobs = torch.stack(sampled).tolist()  # the one wait. fp32 holds any token exactly
        first = 0
        for row in rows:
            self._accept(row, tokens, logprobs, first)
            first += 1 + len(row.guesses)
        check_finite(logprobs)

    def _guess(self, rows: list[Row], skipped: int, multiple: int) -> None:
        """Give the rows their guesses for the next pass. The first `skipped` tokens of a prompt are not looked up."""
        lookups = []
        for row in rows:
            row.lookup = row.lookup or Lookup((*row.request.prompt[skipped:], *row.tokens))
            lookups.append(row.lookup)
        counts = share_out(
            matched=[lookup.matched for lookup in lookups],
            room=[row.limit - len(row.tokens) - 1 for row in rows],
            free_rows=FREE_ROWS[self._model.device.type],
            multiple=multiple,
            most_rows=MAX_ROWS,
        )
        for row, lookup, count in zip(rows, lookups, counts, strict=True):
            row.guesses = lookup.guess(count)

    def _accept(self, row: Row, tokens: list[float], logprobs: list[float], first: int) -> None:
        """Append a row's sampled tokens, which begin at `first`, up to the first that it did not guess."""
        for index, guess in enumerate((*row.guesses, None), first):
            row.tokens.append(token := int(tokens[index]))
            row.logprobs.append(logprobs[index])
            row.has_ended = token in self._end_tokens or self._stopper.is_met(row.request.stop, row.tokens)
            if row.lookup:
                row.lookup.append(token)
            if row.has_ended or token != guess:
                break
        row.history.length = len(row.request.prompt) + len(row.tokens) - 1  # the keys of wrong guesses are overwritten


def _rows_of(request: Request, limit: int) -> list[Row]:
    return [Row(request, limit, cast(Sequence[float], uniform_draws(seed, limit).data)) for seed in request.seeds]
