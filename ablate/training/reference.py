"""The reference policy π_ref, which is the untrained model until a stage restarts it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ablate.rollouts.episodes import Episode, TokenValues
from ablate.system import signals
from ablate.training.trainer import Trainer


class Reference:
    """After a restart it is a copy of the trainable weights, so with LoRA too it is the policy of that moment.

    The copy waits in the host's memory, and changes places with the trainer's weights for each pass.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._weights: dict[str, Tensor] = {}

    def restart(self) -> None:
        """Make the present policy the reference."""
        parameters = self._trainer.named_parameters
        self._weights = {name: parameter.detach().to("cpu", copy=True) for name, parameter in parameters.items()}

    def logprobs(self, episodes: Sequence[Episode], temperature: float) -> list[TokenValues]:
        """Return log π_ref of each completion's tokens."""
        if not self._weights:
            return self._trainer.forward(episodes, temperature, reference=True)[0]
        with self._in_the_trainer():
            return self._trainer.forward(episodes, temperature)[0]

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._weights)

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self._weights = dict(tensors)

    @contextmanager
    def _in_the_trainer(self) -> Iterator[None]:
        own = self._weights
        try:
            self._change_places()
            yield
        finally:
            if self._weights is not own:  # a signal may have come before the first change
                self._change_places()

    @torch.no_grad()
    def _change_places(self) -> None:
        with signals.deferred():
            taken_out = {}
            for name, parameter in self._trainer.named_parameters.items():
                taken_out[name] = parameter.detach().to("cpu", copy=True)
                parameter.copy_(self._weights.pop(name))
            self._weights = taken_out
            self._trainer.set_version(self._trainer.version)
