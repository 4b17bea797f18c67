"""The trainer for `train.sharding=fsdp`, where each rank holds a shard of the weights, gradients and optimiser."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.config.schema import Config, TrainConfig
from ablate.engines.interface import Weights
from ablate.models import logprobs as padded
from ablate.models.full import Full
from ablate.models.fused.cpu import return_freed_memory
from ablate.models.loading import load_model
from ablate.models.logprobs import TokenScores
from ablate.models.lora import Lora
from ablate.models.sharded import FILLER, ShardedModel, own_rows, sharing_weights
from ablate.models.source import ModelSource
from ablate.rollouts.episodes import EpisodeT
from ablate.system.distributed import World
from ablate.training.micro_batches import MicroBatch
from ablate.training.trainer import Trainer


class ShardedTrainer(Trainer):
    """A trainer whose passes run through a sharded copy of the model.

    The model itself serves the engine and saving. `weights` gathers its values, and the next pass frees them again.
    """

    is_sharded = True

    def __init__(self, model: PreTrainedModel, source: ModelSource, config: Config, world: World) -> None:
        is_full = config.model.finetune == "full"
        whole = Full(model, source, trains=False) if is_full else Lora(model, config.model.lora, config.seed)
        twin = sharing_weights(whole, model)
        if config.train.gradient_checkpointing is not False:
            padded.allow_checkpointing(twin.model)
        self._policy = self._scoring = ShardedModel(twin.model, model.device, world)
        self._source, self._device = source, model.device
        self._without_adapter = None if is_full else twin.reference
        self._gathered: set[str] = set()
        super().__init__(whole, config, world, self._policy.shards)

    def restart_optimizer(self, train: TrainConfig) -> None:
        assert train.optimizer != "muon", "Muon needs whole matrices, and the checks refuse it with shards."
        super().restart_optimizer(train)

    def weights(self, with_frozen: bool = True) -> Weights:
        wanted = dict(self.model.named_parameters()) if with_frozen else self.trainable.named_parameters
        for name, parameter in wanted.items():
            if name not in self._gathered:
                parameter.data = self._policy.gather(name, parameter.dtype)
                self._gathered.add(name)
        return Weights(self.version, self.trainable.named_parameters)

    def reference(self) -> AbstractContextManager[None]:
        return self._without_adapter() if self._without_adapter else self._untrained()

    def score(self, *arguments: Any) -> TokenScores:
        return self._scoring.score(*arguments)

    def own_part(self, tensor: Tensor) -> Tensor:
        return own_rows(tensor, self.world)

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        with self._whole_in_fp32() as parameters:
            for name, parameter in parameters.items():
                gathered = self._policy.gather(name, torch.float32)
                if self.world.is_main:
                    parameter.data = gathered.cpu()
            super().save_pretrained(folder, base_model, revision)

    def _load_saved(self, read: Callable[[], Mapping[str, Tensor]]) -> None:
        with self._whole_in_fp32() as parameters, torch.no_grad():
            if self.world.is_main:
                for parameter in parameters.values():
                    parameter.data = torch.empty(parameter.shape)
                self.trainable.load(read())
            for name, parameter in parameters.items():
                self.named_parameters[name].copy_(self.own_part(self.world.from_main(parameter.detach)))

    @contextmanager
    def _whole_in_fp32(self) -> Iterator[Mapping[str, Tensor]]:
        """Lend out the model's trainable parameters, for rank 0 to fill with master weights in the host's memory."""
        parameters = self.trainable.named_parameters
        self._refresh()
        empty = {name: each.data for name, each in parameters.items()}
        try:
            yield parameters
        finally:
            for name, each in parameters.items():
                each.data = empty[name]

    def _refresh(self) -> None:
        self._policy.drop_gradients()
        self._free_the_whole()

    def _free_the_whole(self) -> None:
        """Free the gathered weights, and keep their shapes. They read as NaN, so that no use goes unnoticed."""
        for parameter in self.model.parameters():
            parameter.data = parameter.new_full((), math.nan).expand(parameter.shape)
        self._gathered.clear()

    def _zero_gradients(self) -> None:
        self._free_the_whole()
        self._policy.zero_gradients()

    def _sum_gradients(self) -> None:
        """Do nothing, since FSDP sums them in each backward pass."""

    def _over_shards(self, norm: Tensor) -> Tensor:
        return norm.new_tensor(math.hypot(*self.world.all_gather(norm.item())))

    def _passes(
        self,
        micro_batches: Sequence[MicroBatch[EpisodeT]],
        temperature: float,
        with_entropy: bool,
        reference: bool = False,
    ) -> Iterator[tuple[MicroBatch[EpisodeT], TokenScores]]:
        """Score each micro-batch. A rank with fewer than another then takes passes that add nothing."""
        self._free_the_whole()
        return_freed_memory(self.model)
        is_tight = torch.is_grad_enabled() and any(map(self._batcher.needs_checkpointing, micro_batches))
        counts, tight = zip(*self.world.all_gather((len(micro_batches), is_tight)), strict=True)
        settings = temperature, with_entropy, any(tight)
        for micro in micro_batches:
            yield micro, self.score(micro.prompts, micro.completions, *settings)
        for _ in range(max(counts) - len(micro_batches)):
            if (filler := self.score(FILLER, FILLER, *settings).logprobs).requires_grad:
                filler.backward(torch.zeros_like(filler))

    @contextmanager
    def _untrained(self) -> Iterator[None]:
        try:
            self._scoring = self._frozen
            yield
        finally:
            self._scoring = self._policy

    @cached_property
    def _frozen(self) -> ShardedModel:
        """The untrained model, sharded too. It is loaded only for an objective that reads π_ref."""
        return ShardedModel(load_model(self._source, self.model.dtype).requires_grad_(False), self._device, self.world)
