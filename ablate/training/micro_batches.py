"""Cutting samples into the pieces that go through the model at once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ablate.models.tokenizer import Tokens
from ablate.rollouts.samples import Sample

MICRO_BATCH_TOKENS = {"cpu": 400, "cuda": 8192}  # a CPU gains little from more, once they no longer fit its cache


@dataclass(frozen=True)
class MicroBatch:
    shared_prompt: Tokens | None = None  # which is computed once for this micro-batch and its neighbours
    samples: list[Sample] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # of those among all samples


def tokens(samples: Sequence[Sample], packed: bool) -> int:
    """That one pass over the samples holds. Packed, only attention is padded, and it holds far less of a token."""
    longest = max(len(sample.prompt) + len(sample.completion) for sample in samples)
    if not packed:
        return len(samples) * longest
    distinct = {(sample.prompt, sample.completion) for sample in samples}
    prompts = {prompt for prompt, _ in distinct}
    return max(sum(map(len, prompts)) + sum(len(each) for _, each in distinct), len(distinct) * longest // 3)


def split(samples: Sequence[Sample], budget: int, packed: bool) -> list[MicroBatch]:
    """Each is within the budget, or else one sample.

    Padded, samples of like length go together. Packed, whole groups do, and a group that exceeds the budget gets
    micro-batches of its own around its prompt. Not so if the prompt alone does: its activations are never recomputed.
    """
    places = sorted(range(len(samples)), key=lambda place: -len(samples[place].prompt) - len(samples[place].completion))
    groups: dict[Tokens | int, list[int]] = defaultdict(list)
    for place in places:
        groups[samples[place].prompt if packed else place].append(place)
    whole: list[MicroBatch] = []
    parted: list[MicroBatch] = []

    def put(run: list[int], into: list[MicroBatch], prompt: Tokens | None) -> None:
        new = [samples[place] for place in run]
        if not into or into[-1].shared_prompt != prompt or tokens(into[-1].samples + new, packed) > budget:
            into.append(MicroBatch(prompt))
        into[-1].samples.extend(new)
        into[-1].places.extend(run)

    for group in groups.values():
        if len(group) == 1 or tokens([samples[place] for place in group], packed) <= budget:
            put(group, whole, None)
            continue
        prompt = samples[group[0]].prompt
        for place in group:
            put([place], parted, prompt if len(prompt) < budget else None)
    return whole + parted
