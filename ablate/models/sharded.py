"""A copy of a model whose weights are split over the ranks by torch's FSDP2. Each rank holds a run of their rows."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn import Module, Parameter
from transformers import PreTrainedModel

from ablate.internals.of_torch import fsdp_collectives
from ablate.internals.of_transformers import whole_layers
from ablate.models import logprobs as padded
from ablate.models.logprobs import TokenScores
from ablate.models.tokenizer import Tokens
from ablate.system.distributed import World

FILLER: Sequence[Tokens] = [(0,)]  # as prompts and as completions, for a pass that a rank takes only to keep in step

T = TypeVar("T")


class ShardedModel:
    """Shards `model` in place. All ranks must score in step, since each layer is gathered as they pass through it."""

    def __init__(self, model: PreTrainedModel, device: torch.device, world: World) -> None:
        self._world, self._root = world, _Root(model)
        mesh = DeviceMesh.from_group(world.tensor_group(device), device.type)
        # Trainable weights in 16 bits are kept in fp32, as master weights, and cast as they are gathered.
        has_masters = any(each.requires_grad and each.dtype != torch.float32 for each in model.parameters())
        precision = MixedPrecisionPolicy(model.dtype if has_masters else None, torch.float32, cast_forward_inputs=False)
        for module in (*reversed(whole_layers(model)), self._root):  # inner ones first, one at a time to spare memory
            for each in module.parameters():
                if each.requires_grad and not isinstance(each, DTensor):
                    each.data = each.data.float()
            # By default the root would stay gathered after a pass without gradients, and miss the next update.
            unit: Any = fully_shard(module, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
            unit.set_gradient_divide_factor(1.0)  # a sum, since every loss has the denominators of the whole update
            unit.set_force_sum_reduction_for_comms(True)
            all_gather, reduce_scatter = fsdp_collectives()
            unit.set_custom_all_gather(_Guarded(all_gather, world))
            unit.set_custom_reduce_scatter(_Guarded(reduce_scatter, world))
        self._sharded = cast(dict[str, DTensor], dict(model.named_parameters()))
        with torch.no_grad():
            self.score(FILLER, FILLER, 1.0)  # FSDP settles what is trainable, and where it lies, at its first pass
            # Plain tensors in the same memory, so that an optimiser and a checkpoint need know nothing of FSDP.
            self.shards = {
                name: Parameter(each.to_local()) for name, each in self._sharded.items() if each.requires_grad
            }

    def score(self, *arguments: Any) -> TokenScores:
        """Call `logprobs.score` on this model."""
        return TokenScores(*self._root(lambda model: padded.score(model, *arguments)))

    def zero_gradients(self) -> None:
        """Give each shard the gradient to which backward passes add, summed over the ranks."""
        for name, shard in self.shards.items():
            self._sharded[name].grad = gradient = torch.zeros_like(self._sharded[name])
            shard.grad = cast(DTensor, gradient).to_local()

    def drop_gradients(self) -> None:
        for name, shard in self.shards.items():
            self._sharded[name].grad = shard.grad = None

    def gather(self, name: str, dtype: torch.dtype) -> Tensor:
        """Return a whole weight, on every rank."""
        shard = cast(DTensor, self._sharded[name].detach().to(dtype))
        with self._world.collective():
            return shard.full_tensor().clone()  # the result would otherwise be waited for only as it is read


def own_rows(tensor: Tensor, world: World) -> Tensor:
    """Return this rank's shard of a whole tensor, as FSDP cuts it. It may be empty. Every rank holds a scalar whole."""
    if tensor.dim() == 0:
        return tensor
    rows = -(-len(tensor) // world.size)
    return tensor[world.rank * rows : (world.rank + 1) * rows].clone()


def sharing_weights(owner: T, model: PreTrainedModel) -> T:
    """Return a deep copy of `owner`, which is or holds `model`. Its parameters are new, but in the same memory."""
    return deepcopy(owner, {id(each): Parameter(each.data, each.requires_grad) for each in model.parameters()})


class _Root(Module):
    """Makes the head part of the pass that FSDP sees. Scoring reads its weight without calling it."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, score: Callable[[PreTrainedModel], TokenScores]) -> tuple[Tensor, Tensor | None, Tensor]:
        scores = score(self.model)
        entropy = None if scores.entropy is None else scores.entropy.clone()
        return scores.logprobs.clone(), entropy, scores.mask  # FSDP warns of views, whose hooks could be lost


class _Guarded:
    """One of FSDP's collectives, which no rank enters unless all are alive and none has failed."""

    def __init__(self, collective: Any, world: World) -> None:
        self._collective, self._world, self.allocate = collective, world, collective.allocate

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with self._world.collective():
            return self._collective(*arguments, **keywords)
