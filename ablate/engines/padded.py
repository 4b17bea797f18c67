"""The plain way to generate, for any architecture: transformers' own forward pass and cache, in padded batches."""

import inspect
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from ablate.engines.interface import Completion, Request, Sampling
from ablate.engines.sampling import check_finite, sample_tokens, uniform_draws
from ablate.engines.stopping import Stopper
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import Tokens


class PaddedBatches:
    """Static batching: a batch is generated to its end before the next begins."""

    def __init__(self, model: PreTrainedModel, end_tokens: Tokens, batch_tokens: int, stopper: Stopper) -> None:
        self._model, self._stopper = model, stopper
        self._end_tokens = torch.tensor(end_tokens, device=model.device)
        self._batch_tokens = batch_tokens
        self._state_tokens = Sizes.of(model.config).state_tokens(model.dtype.itemsize)
        # transformers renamed this argument within the versions that we support.
        self._cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def drop_cache(self) -> None:
        """Do nothing, since no cache outlives its batch: a continued prompt is computed again."""

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_finished: Callable[[int], None] | None
    ) -> list[list[Completion]]:
        self._model.eval()
        groups: list[list[Completion]] = [[] for _ in requests]
        for batch in self._batches(requests, sampling):
            completions = iter(self._generate_batch([requests[index] for index in batch], sampling))
            for index in batch:
                groups[index] = [next(completions) for _ in requests[index].seeds]
            if on_finished:
                on_finished(sum(len(groups[index]) for index in batch))
        return groups

    def _batches(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[int]]:
        """Yield batches of whole groups with prompts of like length, as many as the budget holds and at least one."""
        batch: list[int] = []
        rows = limit = 0
        for index in sorted(range(len(requests)), key=lambda index: len(requests[index].prompt)):
            request = requests[index]
            row_tokens = len(request.prompt) + max(limit, request.limit(sampling)) + self._state_tokens
            if batch and (rows + len(request.seeds)) * row_tokens > self._batch_tokens:
                yield batch
                batch, rows, limit = [], 0, 0
            batch.append(index)
            rows += len(request.seeds)
            limit = max(limit, request.limit(sampling))
        if batch:
            yield batch

    @torch.no_grad()
    def _generate_batch(self, requests: Sequence[Request], sampling: Sampling) -> list[Completion]:
        device, limit = self._model.device, max(request.limit(sampling) for request in requests)
        limits = torch.tensor([request.limit(sampling) for request in requests for _ in request.seeds], device=device)
        seeds = [seed for request in requests for seed in request.seeds]
        draws = torch.from_numpy(np.stack([uniform_draws(seed, limit) for seed in seeds])).to(device)
        tokens = torch.zeros(len(seeds), limit, dtype=torch.long, device=device)
        logprobs = torch.zeros(len(seeds), limit, device=device)
        lengths = torch.zeros(len(seeds), dtype=torch.long, device=device)

        # Prefill each prompt once, then copy its cache for every sample of its group.
        cache = DynamicCache(config=self._model.config)
        prompts, mask = _left_padded([request.prompt for request in requests], device)
        logits = self._next_logits(prompts, mask, cache)
        owners = torch.tensor([row for row, request in enumerate(requests) for _ in request.seeds], device=device)
        cache.reorder_cache(owners)  # type: ignore[arg-type]
        logits, mask = logits[owners], mask[owners]

        stops = [request.stop for request in requests for _ in request.seeds]
        sampled: list[list[int]] = [[] for _ in seeds]  # a copy on the host, kept only for stop rules
        stopped = [False] * len(seeds)
        live = torch.arange(len(seeds), device=device)
        for position in range(limit):
            chosen, logprobs[live, position] = sample_tokens(
                logits, draws[live, position], sampling.temperature, sampling.top_p
            )
            tokens[live, position] = chosen
            lengths[live] += 1
            has_ended = torch.isin(chosen, self._end_tokens)
            if any(stops):
                rows, newest = torch.stack([live, chosen]).tolist()
                for row, token in zip(rows, newest, strict=True):
                    sampled[row].append(token)
                    stopped[row] = self._stopper.is_met(stops[row], sampled[row])
                has_ended |= torch.tensor([stopped[row] for row in rows], device=device)
            going = (~has_ended & (position + 1 < limits[live])).nonzero()[:, 0]
            if len(going) == 0:
                break
            if len(going) < len(live):
                cache.reorder_cache(going)  # type: ignore[arg-type]
                live, chosen, mask = live[going], chosen[going], mask[going]
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits = self._next_logits(chosen[:, None], mask, cache)

        ends = self._end_tokens.tolist()
        check_finite(logprobs.sum(dim=1).tolist())
        completions = []
        for own, own_logprobs, length, is_stopped in zip(
            tokens.tolist(), logprobs.tolist(), lengths.tolist(), stopped, strict=True
        ):
            truncated = not is_stopped and own[length - 1] not in ends
            completions.append(Completion(tuple(own[:length]), tuple(own_logprobs[:length]), truncated))
        return completions

    def _next_logits(self, tokens: Tensor, mask: Tensor, cache: DynamicCache) -> Tensor:
        """Feed the new `tokens` [B, T]; `mask` [B, cached + T] covers the cache too. Returns [B, vocabulary]."""
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        output = self._model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            use_cache=True,
            logits_to_keep=1,
            **{self._cache_argument: cache},
        )
        logits: Tensor = output.logits[:, -1].float()
        return logits


def _left_padded(prompts: Sequence[Tokens], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return token ids and their mask. The mask comes from lengths, since the pad token may be a real token too."""
    width = max(map(len, prompts))
    tokens = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
    return tokens, mask
