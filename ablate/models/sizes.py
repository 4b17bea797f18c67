"""How large a model is, from its config alone."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

# Measured against what autograd saves in 16 bits, with LoRA. tests/models/test_sizes.py holds them to that.
PLAIN_PATH_FACTOR = 3  # transformers' own forward pass keeps fp32 copies of what the fast path shares or recomputes
LINEAR_ATTENTION_FACTOR = 40  # numbers for each value of a linear attention layer, without flash-linear-attention


@dataclass(frozen=True)
class Sizes:
    """The dimensions of a model. They count numbers, not bytes. Where layers differ, they are the layers' mean."""

    layers: int
    hidden: int
    inner: int  # the width of the MLP, or of all the experts that one token takes
    key_width: int  # of a layer's keys for one token, and of its values
    vocabulary: int
    recurrent_state: int = 0  # that linear attention keeps for a sequence, in fp32 and over all layers
    linear_values: int = 0  # the width of the values of linear attention, over all layers

    @classmethod
    def of(cls, config: Any) -> "Sizes":
        text = config.get_text_config()
        layers = list(text.per_layer_config) if text.is_heterogeneous else [text]
        return cls(
            layers=text.num_hidden_layers,
            hidden=text.hidden_size,
            inner=math.ceil(fmean(map(_inner, layers))),
            key_width=math.ceil(fmean(map(_key_width, layers))),
            vocabulary=text.vocab_size,
            recurrent_state=_linear_values(text) * getattr(text, "linear_key_head_dim", 0),
            linear_values=_linear_values(text),
        )

    @property
    def cache_per_token(self) -> int:
        return 2 * self.layers * self.key_width

    def state_tokens(self, itemsize: int) -> int:
        """Return the tokens of KV cache that take as much memory as one sequence's recurrent state."""
        return math.ceil(4 * self.recurrent_state / (itemsize * self.cache_per_token))

    def activations_per_token(self, recomputed: bool, is_fused: bool = True) -> int:
        """Return what the backward pass needs kept. With checkpointing that is each layer's input and one layer."""
        layer = 2 * self.inner + 8 * self.hidden + 3 * self.key_width
        if not is_fused:
            layer = PLAIN_PATH_FACTOR * layer + LINEAR_ATTENTION_FACTOR * self.linear_values // self.layers
        return self.layers * self.hidden + layer if recomputed else self.layers * layer

    def checkpointing_threshold(self, itemsize: int, memory: float, is_fused: bool) -> float:
        """Return the token count above which gradient checkpointing starts: a third of `memory` in activations."""
        return memory / 3 / (self.activations_per_token(recomputed=False, is_fused=is_fused) * itemsize)


def _key_width(layer: Any) -> int:
    heads = layer.num_attention_heads
    head_width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int((getattr(layer, "num_key_value_heads", None) or heads) * head_width)


def _inner(layer: Any) -> int:
    dense = getattr(layer, "intermediate_size", None) or 4 * layer.hidden_size
    experts = getattr(layer, "num_experts_per_tok", None) or getattr(layer, "top_k_experts", None) or 0
    return int(max(dense, experts * (getattr(layer, "moe_intermediate_size", None) or dense)))


def _linear_values(text: Any) -> int:
    layers = list(getattr(text, "layer_types", None) or ()).count("linear_attention")
    return layers * math.prod(getattr(text, key, 0) for key in ("linear_num_value_heads", "linear_value_head_dim"))
