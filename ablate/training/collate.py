"""From a micro-batch of samples to the tensors that a loss reads."""

from collections.abc import Sequence
from typing import Any

import torch

from ablate.models.logprobs import TokenScores
from ablate.models.transfer import to_device
from ablate.objectives.batch import Batch
from ablate.rollouts.episodes import Episode, TokenValues
from ablate.training.samples import Sample, Update
from ablate.training.scorers import OLD_LOGPROBS, REFERENCE_LOGPROBS


def collate_batch(samples: Sequence[Sample], scores: TokenScores, update: Update) -> Batch:
    """Return some of an update's samples, with the policy's scores of them, as a loss reads them."""
    width, rewards = scores.mask.shape[1], [sample.reward.parts for sample in samples if sample.reward]
    by_token = {
        "old": [sample.scores.get(OLD_LOGPROBS) for sample in samples],
        "ref": [sample.scores.get(REFERENCE_LOGPROBS) for sample in samples],
        "sampler": [sample.sampler_logprobs for sample in samples],
        "advantages": [sample.token_advantages for sample in samples],
        "weights": [sample.token_weights for sample in samples],
    }
    values: dict[str, list[Any]] = {"advantages": [[sample.advantage] for sample in samples]}
    for name, rows in by_token.items():
        pairs = zip(samples, rows, strict=True)
        if known := [padded(sample.masked(row), width) for sample, row in pairs if row is not None]:
            values[name] = known
    if any(sample.loss_mask for sample in samples):
        values["mask"] = [loss_mask(sample, width) for sample in samples]
    part_names = list(rewards[0]) if rewards else []
    values |= {f"reward {name}": [parts[name] for parts in rewards] for name in part_names}
    values["groups"] = [sample.group for sample in samples]
    values["completion_ids"] = [padded(sample.completion, width) for sample in samples]  # fp32 holds them exactly
    on_host = [torch.tensor(rows, dtype=scores.logprobs.dtype) for rows in values.values()]
    tensors = dict(zip(values, to_device(on_host, scores.logprobs.device), strict=True))

    logprobs, entropy, mask = scores.logprobs, scores.entropy, scores.mask
    if "mask" in tensors:
        mask = tensors["mask"].bool()
        logprobs = logprobs.where(mask, 0.0)
        entropy = None if entropy is None else entropy.where(mask, 0.0)
    return Batch(
        logprobs=logprobs,
        old_logprobs=tensors.get("old", logprobs.detach()),
        ref_logprobs=tensors.get("ref"),
        sampler_logprobs=tensors.get("sampler"),
        entropy=entropy,
        mask=mask,
        advantages=tensors["advantages"],
        groups=tensors["groups"].long(),
        rewards={name: tensors[f"reward {name}"] for name in part_names},
        step=update.step,
        denominators=update.denominators,
        token_weights=tensors.get("weights"),
        completion_ids=tensors["completion_ids"].long(),
    )


def padded(row: TokenValues, width: int) -> TokenValues:
    return row + (0.0,) * (width - len(row))


def loss_mask(episode: Episode, width: int) -> TokenValues:
    """Return 1 at each token that the policy sampled, and 0 at the others, up to `width`."""
    return padded(episode.masked([1.0] * len(episode.completion)), width)
