"""The weights of earlier steps, from which a lagging sampler draws. They wait in the host's memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from ablate.config.schema import TrainConfig
from ablate.system import signals
from ablate.training.trainer import Trainer


class LaggedWeights:
    """Copies of a trainer's weights as each of the last steps began, by policy version."""

    def __init__(self, trainer: Trainer, config: TrainConfig) -> None:
        self._trainer = trainer
        self._lag = config.rollout_lag * config.updates_per_step  # in optimiser updates
        self._copies: dict[int, dict[str, Tensor]] = {}

    @contextmanager
    def sampling_policy(self) -> Iterator[None]:
        """Give the trainer the weights from which this step samples, for the block. The first steps use version 0."""
        present = self._trainer.version
        if self._lag:
            parameters = self._trainer.named_parameters
            copy = {name: parameter.detach().to("cpu", copy=True) for name, parameter in parameters.items()}
            self._copies = self._still_needed() | {present: copy}
        lagged = max(present - self._lag, 0)
        if lagged == present:
            yield
            return
        try:
            self._swap_in(lagged)
            yield
        finally:
            self._swap_in(present)

    def state_dict(self) -> dict[str, Tensor]:
        copies = self._still_needed()
        return {f"{version}/{name}": tensor for version, copy in copies.items() for name, tensor in copy.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self._copies = {}
        for key, tensor in tensors.items():
            version, _, name = key.partition("/")
            self._copies.setdefault(int(version), {})[name] = tensor

    def _still_needed(self) -> dict[int, dict[str, Tensor]]:
        """Return the earlier copies from which the next step or a later one will sample."""
        present = self._trainer.version
        return {version: copy for version, copy in self._copies.items() if present - self._lag <= version < present}

    @torch.no_grad()
    def _swap_in(self, version: int) -> None:
        with signals.deferred():
            for name, parameter in self._trainer.named_parameters.items():
                parameter.copy_(self._copies[version][name])
            self._trainer.set_version(version)
