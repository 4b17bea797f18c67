"""What a cell will do with a model, found by running the same code on its layers without their weights."""

from copy import deepcopy
from functools import cache
from typing import Any

import torch

from ablate.models.fused.cpu import packs_weights
from ablate.models.fused.projection import is_worth_merging
from ablate.models.layers import adaptable_layers, text_parameters
from ablate.models.loading import skeleton
from ablate.models.logprobs import check_head
from ablate.models.source import ModelSource
from ablate.system.errors import AblateError

_WIDTH = 16  # of the hidden states and of the vocabulary in a trial of the head


@cache
def trainable_parameters(source: ModelSource, rank: int | None, targets: tuple[str, ...]) -> int:
    """Return the size of an adapter of this rank or, without a rank, of what full fine-tuning trains."""
    if rank is None:
        return sum(weight.numel() for weight in text_parameters(skeleton(source)).values())
    return sum(rank * sum(layer.weight.shape) for layer in adaptable_layers(skeleton(source), targets).values())


@cache
def copied_parameters(source: ModelSource, rank: int, device: torch.device, dtype: torch.dtype) -> int:
    """Return the most weights that the fast path copies to generate: to pack them, or to merge an adapter into them."""
    model: Any = skeleton(source)
    shapes = [layer.weight.shape for layer in adaptable_layers(model).values()]
    if packs_weights(model, device, dtype):
        return sum(shape.numel() for shape in (*shapes, model.get_output_embeddings().weight.shape))
    return sum(shape.numel() for shape in shapes if dtype == torch.float32 and is_worth_merging(shape, rank))


@cache
def check_head_ahead(source: ModelSource) -> None:
    """Refuse a model that `check_head` would refuse. Its own forward pass runs on a small head and made-up states."""
    model: Any = deepcopy(skeleton(source)).float()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        states, head = torch.randn(1, 8, _WIDTH), torch.nn.Linear(_WIDTH, _WIDTH)
    try:
        model.set_output_embeddings(head)
        setattr(model, model.base_model_prefix, _Body(states))
        check_head(model)
    except AblateError:
        raise
    except Exception:  # its forward pass needs more than a body and a head. The cell checks the real model anyway
        return


class _Body(torch.nn.Module):
    """Stands in for a model's layers, and for their output."""

    def __init__(self, states: torch.Tensor) -> None:
        super().__init__()
        self.output = _Output(states)

    def get_input_embeddings(self) -> None:
        """Exist, since transformers finds no head in a model whose body lacks this method."""

    def forward(self, *_: Any, **__: Any) -> "_Output":
        return self.output


class _Output(tuple[torch.Tensor]):
    def __new__(cls, states: torch.Tensor) -> "_Output":
        return super().__new__(cls, (states,))

    def __getattr__(self, name: str) -> torch.Tensor | None:
        return self[0] if name == "last_hidden_state" else None
