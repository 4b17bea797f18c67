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

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._lag = 0  # in steps, as the latest one had it
        self._copies: dict[int, dict[str, Tensor]] = {}

    @contextmanager
    def sampling_policy(self, train: TrainConfig) -> Iterator[None]:
        """Give the trainer the weights from which this step samples, for the block.

        A lag builds up: its first steps, in a run or in a later stage, sample from the oldest weights that were kept.
        """
        present, self._lag = self._trainer.version, train.rollout_lag
        self._copies = self._still_needed()
        lagged = min(self._copies, default=present)
        if self._lag:
            parameters = self._trainer.named_parameters
            self._copies[present] = {name: weight.detach().to("cpu", copy=True) for name, weight in parameters.items()}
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
        earlier = sorted(version for version in self._copies if version < self._trainer.version)
        return {version: self._copies[version] for version in earlier[max(len(earlier) - self._lag, 0) :]}

    @torch.no_grad()
    def _swap_in(self, version: int) -> None:
        with signals.deferred():
            for name, parameter in self._trainer.named_parameters.items():
                parameter.copy_(self._copies[version][name])
            self._trainer.set_version(version)
