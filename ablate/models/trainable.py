"""What is trainable in a model, and so what the reference policy is. `model.finetune` chooses its form."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from torch import Tensor
from torch.nn import Parameter
from transformers import PreTrainedModel

from ablate.config.schema import ModelConfig
from ablate.models.full import Full
from ablate.models.lora import Lora
from ablate.models.source import ModelSource


class Trainable(Protocol):
    """The weights that an optimiser updates, in fp32, within the model that computes with them."""

    model: PreTrainedModel
    named_parameters: dict[str, Parameter]
    weights_file: str  # within a saved folder

    def reference(self) -> AbstractContextManager[None]:
        """Return a context within which the model is the reference policy π_ref."""
        ...

    def refresh(self) -> None:
        """Make the model compute with the present values of `named_parameters`."""
        ...

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Write a folder that loads without ablate, with a checksum of its weights."""
        ...

    def as_saved(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the content of `weights_file` for weights that are named as in `named_parameters`."""
        ...

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take the content of a `weights_file`."""
        ...

    def merged(self) -> PreTrainedModel:
        """Return a plain model with these weights. This object is of no use afterwards."""
        ...


def make_trainable(model: PreTrainedModel, source: ModelSource, config: ModelConfig, seed: int) -> Trainable:
    return Full(model, source) if config.finetune == "full" else Lora(model, config.lora, seed)
