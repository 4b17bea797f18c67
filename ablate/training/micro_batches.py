"""Cutting samples into the pieces that go through the model at once."""

import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from transformers import PreTrainedModel

from ablate.config.schema import Config
from ablate.models.device import Hardware, is_out_of_memory
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import Tokens
from ablate.rollouts.episodes import Episode, EpisodeT
from ablate.system.progress import warn

GPU_TOKENS = 8192
CPU_TOKENS = 400, 2048  # the fewest and the most. Matrix products reach a CPU's full speed at about 1,000 rows
CPU_ACTIVATIONS = 1.1e9  # bytes

T = TypeVar("T")


@dataclass(frozen=True)
class MicroBatch(Generic[EpisodeT]):
    """Samples that go through the model at once."""

    shared_prompt: Tokens | None = None  # it is computed once for this micro-batch and its neighbours
    samples: list[EpisodeT] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)  # of these among all samples

    @property
    def prompts(self) -> list[Tokens]:
        return [sample.prompt for sample in self.samples]

    @property
    def completions(self) -> list[Tokens]:
        return [sample.completion for sample in self.samples]


class MicroBatcher:
    """Keeps a rank's passes within its memory, by the size of micro-batches and by gradient checkpointing.

    Checkpointing changes no bit, so it may follow the machine. The size changes the gradient by rounding only.
    """

    def __init__(self, model: PreTrainedModel, config: Config, packed: bool, retries: bool = True) -> None:
        """A pass that runs out of memory is repeated only with `retries`: ranks that pass in step cannot."""
        sizes, self._packed = Sizes.of(model.config), packed
        self._budget = config.train.micro_batch_tokens or usual_budget(sizes, model.device, model.dtype)
        self._checkpointing = config.train.gradient_checkpointing  # None until a micro-batch needs it
        memory = Hardware.of(model.device).share(config.cells_per_gpu)
        self._threshold = sizes.checkpointing_threshold(model.dtype.itemsize, memory, is_fused=packed)
        self._may_retry, self._retries = retries, 0

    def run(self, compute: Callable[[list[MicroBatch[EpisodeT]]], T], samples: Sequence[EpisodeT]) -> T:
        """Call `compute` on the samples' micro-batches. Out of memory halves the budget for good, and tries again."""
        while True:
            micro_batches = split(samples, self._budget, self._packed)
            try:
                return compute(micro_batches)
            except RuntimeError as error:
                costs = [memory_cost(each.samples, self._packed) for each in micro_batches if len(each.samples) > 1]
                if not (self._may_retry and is_out_of_memory(error) and (costs or self._checkpointing is None)):
                    raise
            gc.collect()  # outside the handler, whose traceback holds the activations
            torch.cuda.empty_cache()
            self._budget, self._retries = max(costs, default=2) // 2, self._retries + 1
            if not costs:
                self._checkpointing = True
            change = f"micro_batch_tokens={self._budget}" if costs else "gradient_checkpointing=true"
            warn(f"out of memory. Trying again with train.{change}.")

    def needs_checkpointing(self, micro: MicroBatch[Any]) -> bool:
        """Return whether to recompute this micro-batch's activations. Once that has started, it goes on."""
        if self._checkpointing is None and memory_cost(micro.samples, self._packed) > self._threshold:
            self._checkpointing = True
        return bool(self._checkpointing)

    def take_retries(self) -> int:
        """Return how often memory has run out since the last call."""
        retries, self._retries = self._retries, 0
        return retries


def usual_budget(sizes: Sizes, device: torch.device, dtype: torch.dtype) -> int:
    """Return the tokens for `train.micro_batch_tokens=null`. Free memory has no say, since they decide the rounding."""
    fitting = int(CPU_ACTIVATIONS / (sizes.activations_per_token(recomputed=False) * dtype.itemsize))
    return min(max(fitting, CPU_TOKENS[0]), CPU_TOKENS[1]) if device.type == "cpu" else GPU_TOKENS


def memory_cost(samples: Sequence[Episode], packed: bool) -> int:
    """Return a micro-batch's memory cost in tokens. When packed, only attention pads, which costs about a third."""
    longest = max(len(sample.prompt) + len(sample.completion) for sample in samples)
    if not packed:
        return len(samples) * longest
    distinct = {(sample.prompt, sample.completion) for sample in samples}
    prompts = {prompt for prompt, _ in distinct}
    return max(sum(map(len, prompts)) + sum(len(each) for _, each in distinct), len(distinct) * longest // 3)


def split(samples: Sequence[EpisodeT], budget: int, packed: bool) -> list[MicroBatch[EpisodeT]]:
    """Cut samples into micro-batches, each of which is within the budget or else a single sample.

    When padded, samples of like length go together. When packed, whole groups do. A group that exceeds the budget gets
    micro-batches of its own that share its prompt, unless the prompt alone exceeds it: a shared prompt's activations
    cannot be checkpointed.
    """
    indices = sorted(
        range(len(samples)), key=lambda index: -len(samples[index].prompt) - len(samples[index].completion)
    )
    groups: dict[Tokens | int, list[int]] = defaultdict(list)
    for index in indices:
        groups[samples[index].prompt if packed else index].append(index)
    whole_groups: list[MicroBatch[EpisodeT]] = []
    split_groups: list[MicroBatch[EpisodeT]] = []

    def put(run: list[int], into: list[MicroBatch[EpisodeT]], prompt: Tokens | None) -> None:
        new = [samples[index] for index in run]
        if not into or into[-1].shared_prompt != prompt or memory_cost(into[-1].samples + new, packed) > budget:
            into.append(MicroBatch(prompt))
        into[-1].samples.extend(new)
        into[-1].indices.extend(run)

    for group in groups.values():
        if len(group) == 1 or memory_cost([samples[index] for index in group], packed) <= budget:
            put(group, whole_groups, None)
            continue
        prompt = samples[group[0]].prompt
        for index in group:
            put([index], split_groups, prompt if len(prompt) < budget else None)
    return whole_groups + split_groups
