"""Dynamic loss scaling, which keeps fp16's gradients from underflowing.

torch's `GradScaler` skips an update that overflows, so an fp16 cell would train on fewer samples than the cell that it
is compared with. Here the pass is repeated at a lower scale, and no update is lost.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Parameter

from ablate.internals.of_torch import divide_in_place
from ablate.system.errors import NotFiniteError

FIRST, LOWEST, HIGHEST = 2.0**16, 2.0**-12, 2.0**24  # powers of two, so that scaling itself rounds nothing
BACKOFF, UPDATES_PER_DOUBLING = 4, 50
KEY = "loss_scale"


class LossScaler:
    """The factor on the loss. It does nothing in any dtype but fp16."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._scale = FIRST if dtype == torch.float16 else None

    def scaled(self, loss: Tensor) -> Tensor:
        return loss * self._scale if self._scale else loss

    def unscale(self, parameters: Sequence[Parameter], norm: Callable[[], Tensor]) -> bool:
        """Divide the gradients by the scale. If they have overflowed, lower it instead and return False."""
        if not self._scale:
            return True
        divide_in_place([each.grad for each in parameters if each.grad is not None], self._scale)
        if norm().isfinite():
            return True
        if self._scale <= LOWEST:
            raise NotFiniteError("At every loss scale, the gradient in fp16")
        self._scale /= BACKOFF
        return False

    def after_update(self, version: int) -> dict[str, float]:
        """Return the update's metrics, and try a higher scale now and then."""
        if not (used := self._scale):
            return {}
        if version % UPDATES_PER_DOUBLING == 0:
            self._scale = min(2 * used, HIGHEST)
        return {KEY: used}

    def state_dict(self) -> dict[str, Tensor]:
        return {KEY: torch.tensor(self._scale)} if self._scale else {}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Take the scale from a trainer's state, and return the rest. A cell may resume in another dtype."""
        if self._scale and KEY in tensors:
            self._scale = tensors[KEY].item()
        return {key: tensor for key, tensor in tensors.items() if key != KEY}
