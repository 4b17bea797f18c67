"""A model's passes over episodes, micro-batch by micro-batch. The policy, a critic and a teacher all take these."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import torch
from transformers import PreTrainedModel

from ablate.models import logprobs as padded
from ablate.models.fused import scoring as fused
from ablate.models.fused.decoder import Decoder
from ablate.models.logprobs import Head, TokenScores
from ablate.rollouts.episodes import Episode, EpisodeT, TokenValues, flattened
from ablate.system.distributed import World
from ablate.training.data_parallel import share_of
from ablate.training.micro_batches import MicroBatch, MicroBatcher

Passes = Iterator[tuple[MicroBatch[EpisodeT], TokenScores]]


def take_passes(
    micro_batches: Sequence[MicroBatch[EpisodeT]],
    model: PreTrainedModel,
    decoder: Decoder | None,
    batcher: MicroBatcher,
    temperature: float,
    with_entropy: bool = False,
    head: Head | None = None,
) -> Passes[EpisodeT]:
    """Score each micro-batch, on the fast path if there is a `decoder`.

    A shared prompt's backward pass follows those of all its micro-batches.
    """
    for prompt, run in groupby(micro_batches, lambda micro: micro.shared_prompt):
        shared = fused.SharedPrompt(decoder, prompt) if decoder and prompt else None
        score = partial(fused.score, shared=shared, decoder=decoder) if decoder else padded.score
        for micro in run:
            recompute = batcher.needs_checkpointing(micro) and torch.is_grad_enabled()
            yield micro, score(model, micro.prompts, micro.completions, temperature, with_entropy, recompute, head=head)
        if shared:
            shared.backward()


@torch.no_grad()
def scores_by_episode(
    episodes: Sequence[Episode],
    passes: Callable[[list[MicroBatch[Episode]]], Passes[Episode]],
    batcher: MicroBatcher,
    world: World,
) -> tuple[list[TokenValues], list[TokenValues]]:
    """Return each completion's scores, and its entropies if the passes give any. Each rank computes its share."""

    def compute(micro_batches: list[MicroBatch[Episode]]) -> list[tuple[TokenValues, TokenValues]]:
        rows = {}
        for micro, scores in passes(micro_batches):
            logprobs = scores.logprobs.tolist()
            entropies = [[]] * len(logprobs) if scores.entropy is None else scores.entropy.tolist()
            for row, (index, episode) in enumerate(zip(micro.indices, micro.samples, strict=True)):
                count = len(episode.completion)
                rows[index] = tuple(logprobs[row][:count]), tuple(entropies[row][:count])
        return [rows[index] for index in sorted(rows)]

    rows = flattened(world.all_gather(batcher.run(compute, share_of(episodes, world))))
    return [logprobs for logprobs, _ in rows], [entropies for _, entropies in rows]
