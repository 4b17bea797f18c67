"""The parts beside the policy that last from step to step: a sampler, users' objects, a critic and a teacher."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ablate.plugins.objects import UserObject
from ablate.training.checkpoints import Stateful
from ablate.training.critic import Critic
from ablate.training.samplers import Remembering, Sampler
from ablate.training.teachers import TeacherModel
from ablate.training.trainer import Trainer


@dataclass(frozen=True)
class CarriedParts:
    """Those of one stage. It shares with the stage before it each part that it does not change."""

    sampler: Sampler | None = None
    objects: Mapping[str, UserObject] = field(default_factory=dict)  # by their keys under `objective`
    critic: Critic | None = None
    teacher: TeacherModel | None = None

    @property
    def remembering(self) -> dict[str, Remembering]:
        """The parts whose state lives on rank 0, by their names in a checkpoint."""
        return {**self.objects, **({"sampler": self.sampler} if self.sampler else {})}

    def leave_for(self, following: "CarriedParts") -> None:
        """Free the models that the next step has no use for."""
        for model in (self.critic, self.teacher):
            if model and model not in (following.critic, following.teacher):
                model.release()


class Snapshots:
    """The states of the remembering parts as the last whole step left them. The parts may be in the middle of one."""

    def __init__(self) -> None:
        self.by_name: Mapping[str, bytes] = {}

    def state_dict(self) -> dict[str, Tensor]:
        stored = {name: bytearray(snapshot) for name, snapshot in self.by_name.items() if snapshot}
        return {name: torch.frombuffer(content, dtype=torch.uint8) for name, content in stored.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        self.by_name = {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


@dataclass(frozen=True)
class Unsharded:
    """A part that no rank holds a shard of. In a sharded checkpoint, rank 0 writes all its rows."""

    part: Stateful
    policy: Trainer

    def state_dict(self) -> Mapping[str, Tensor]:
        tensors = self.part.state_dict()
        if self.policy.world.is_main:
            return tensors
        return {name: tensor[:0] if tensor.dim() else tensor for name, tensor in tensors.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Take a checkpoint's tensors. Sharded ranks have each read some rows, and put them together again."""
        if self.policy.is_sharded:
            gather = self.policy.world.all_gather
            tensors = {name: torch.cat(gather(rows)) if rows.dim() else rows for name, rows in sorted(tensors.items())}
        self.part.load_state_dict(tensors)
