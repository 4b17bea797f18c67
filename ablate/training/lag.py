"""The weights of earlier steps, from which `train.rollout_lag` samples. They wait in the host's memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from ablate.system import signals

PREFIX = "lag-"  # of these tensors in a checkpoint


class LaggedWeights:
    """Copies of the trainable weights as each of the last steps began, by policy version."""

    def __init__(self, parameters: Mapping[str, Tensor], updates: int) -> None:
        self._parameters, self._updates = parameters, updates  # the lag, counted in optimiser updates
        self._copies: dict[int, dict[str, Tensor]] = {}

    def sampling_version(self, version: int) -> int:
        """Return the version that samples for a step that begins at `version`. The first steps use version 0."""
        return max(version - self._updates, 0)

    def remember(self, version: int) -> None:
        """Keep the present weights, and drop those that no step will sample from any more."""
        if self._updates:
            present = {name: each.detach().to("cpu", copy=True) for name, each in self._parameters.items()}
            self._copies = self._needed(version) | {version: present}

    @contextmanager
    def swapped_in(self, version: int) -> Iterator[None]:
        """Give the parameters the values of the sampling version for the block. `version` must be remembered."""
        try:
            self._take(self.sampling_version(version))
            yield
        finally:
            self._take(version)

    def state_dict(self, version: int) -> dict[str, Tensor]:
        needed = self._needed(version).items()
        return {f"{PREFIX}{number}/{name}": each for number, copy in needed for name, each in copy.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Take the copies from a trainer's state, and return the rest."""
        self._copies = {}
        for key in [key for key in tensors if key.startswith(PREFIX)]:
            number, _, name = key.removeprefix(PREFIX).partition("/")
            self._copies.setdefault(int(number), {})[name] = tensors[key]
        return {key: tensor for key, tensor in tensors.items() if not key.startswith(PREFIX)}

    def _needed(self, version: int) -> dict[int, dict[str, Tensor]]:
        return {number: copy for number, copy in self._copies.items() if version - self._updates <= number < version}

    @torch.no_grad()
    def _take(self, version: int) -> None:
        with signals.deferred():
            for name, parameter in self._parameters.items():
                parameter.copy_(self._copies[version][name])
