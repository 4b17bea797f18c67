"""Full fine-tuning: every weight for text is trained, and the reference policy is a copy of the untrained model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from ablate.models.layers import text_parameters
from ablate.models.loading import load_model, load_tokenizer
from ablate.models.masters import add_master
from ablate.models.source import ModelSource
from ablate.system import signals
from ablate.system.files import atomic_write, write_checksum


class Full:
    """All the weights. Those in 16 bits get fp32 master weights, since they would round most updates away."""

    weights_file = "model.safetensors"

    def __init__(self, model: PreTrainedModel, source: ModelSource, trains: bool = True) -> None:
        """Without `trains` there are no master weights, as where a sharded copy of the model holds them."""
        self.model, self._source = model.requires_grad_(False), source
        self._own = text_parameters(model)
        for weight in self._own.values():
            weight.requires_grad = True
        self.named_parameters = dict(self._own)
        for name, own in self._own.items() if trains else ():
            own.data = own.data.clone()  # it may be mapped from the model's file
            if own.dtype != torch.float32:
                self.named_parameters[name] = add_master(own)

    @contextmanager
    def reference(self) -> Iterator[None]:
        policy = {name: each.data for name, each in self._own.items()}
        try:
            self._point_at(self._frozen)
            yield
        finally:
            self._point_at(policy)

    @torch.no_grad()
    def refresh(self) -> None:
        for name, own in self._own.items():
            if own is not self.named_parameters[name]:
                own.copy_(self.named_parameters[name])

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Write the master weights as a model that transformers alone loads, with its tokenizer."""
        config = deepcopy(self.model.config)
        config.dtype = torch.float32
        with atomic_write(folder) as draft:
            config.save_pretrained(draft)
            load_tokenizer(self._source).save_for_generation(draft)
            save_file(self.as_saved(self.named_parameters), draft / self.weights_file, {"format": "pt"})
            write_checksum(draft / self.weights_file)

    def as_saved(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        stored = self.model.state_dict()
        buffers = {name: each for name, each in self.model.named_buffers() if name in stored}
        frozen = {name: weight for name, weight in self.model.named_parameters() if name not in self._own}
        return {name: tensor.detach() for name, tensor in {**buffers, **frozen, **weights}.items()}

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for name, master in self.named_parameters.items():
            master.copy_(tensors[name])
        self.refresh()

    def merged(self) -> PreTrainedModel:
        return self.model

    @cached_property
    def _frozen(self) -> dict[str, Tensor]:
        """The untrained weights. They are loaded only for an objective that reads π_ref."""
        untrained = load_model(self._source, self.model.dtype).to(self.model.device)
        return {name: each.data for name, each in text_parameters(untrained).items()}

    def _point_at(self, tensors: Mapping[str, Tensor]) -> None:
        with signals.deferred():
            for name, own in self._own.items():
                own.data = tensors[name]
