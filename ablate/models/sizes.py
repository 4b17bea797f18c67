"""How large a model is, from its config alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.nn import Linear
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D


@dataclass(frozen=True)
class Sizes:
    """The dimensions of a model. They count numbers, not bytes."""

    layers: int
    hidden: int
    inner: int  # the width of the MLP
    key_width: int  # of a layer's keys for one token, and of its values
    vocabulary: int

    @classmethod
    def of(cls, config: Any) -> "Sizes":
        text = config.get_text_config()
        heads, hidden = text.num_attention_heads, text.hidden_size
        key_heads = getattr(text, "num_key_value_heads", None) or heads
        key_width = key_heads * (getattr(text, "head_dim", None) or hidden // heads)
        inner = getattr(text, "intermediate_size", None) or 4 * hidden
        return cls(text.num_hidden_layers, hidden, inner, key_width, text.vocab_size)

    @property
    def cache_per_token(self) -> int:
        return 2 * self.layers * self.key_width

    def activations_per_token(self, recomputed: bool) -> int:
        """Return what the backward pass needs kept. With checkpointing that is each layer's input and one layer."""
        layer = 2 * self.inner + 8 * self.hidden + 3 * self.key_width
        return self.layers * self.hidden + layer if recomputed else self.layers * layer

    def checkpointing_threshold(self, itemsize: int, memory: float) -> float:
        """Return the token count above which gradient checkpointing starts: a third of `memory` in activations."""
        return memory / 3 / (self.activations_per_token(recomputed=False) * itemsize)


def adaptable_layers(model: PreTrainedModel, targets: Sequence[str] | None = None) -> dict[str, Linear | Conv1D]:
    """Return all linear layers but the head, or those of them that `targets` names."""
    head = model.get_output_embeddings()
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Linear | Conv1D) and layer is not head
        if not targets or any(f".{name}".endswith(f".{target}") for target in targets)
    }
