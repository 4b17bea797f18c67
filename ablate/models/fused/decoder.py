"""The forward pass of Llama, Qwen2 and Qwen3 on a flat run of N tokens, with the model's own weights.

Scoring and decoding both use it. It knows no batch or padding: the caller's `attend` says which tokens see which.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import rms_norm
from torch.utils.checkpoint import checkpoint

from ablate.models.fused.cpu import empty_rows
from ablate.models.fused.elementwise import GATE, HeadNorm, Norm, Rotary
from ablate.models.fused.projection import Projection

# From a layer's index, queries [N, heads, width], and keys and values [N, 2, key heads, width] to [N, heads, width].
Attend = Callable[[int, Tensor, Tensor], Tensor]


def is_supported(model: Any) -> bool:
    """Return whether the fast path can compute this model."""
    config = model.config
    return (
        type(model).__name__ in ("LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
        and config.hidden_act == "silu"
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")  # others follow the length
    )


class Decoder:
    """The layers of a model, with one version of its adapter. `projection` is `adapted` or `merged`."""

    def __init__(self, model: Any, projection: Callable[..., Projection]) -> None:
        self._body, self._config, self.device = model.model, model.config, model.device
        self._layers = [
            (
                Norm(layer.input_layernorm),
                projection(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                projection(layer.self_attn.o_proj),
                Norm(layer.post_attention_layernorm),
                projection(layer.mlp.gate_proj, layer.mlp.up_proj),
                projection(layer.mlp.down_proj),
            )
            for layer in self._body.layers
        ]
        attentions = [layer.self_attn for layer in self._body.layers]
        self._head_norms = [HeadNorm(each) if hasattr(each, "q_norm") else None for each in attentions]

    def differentiated_parameters(self) -> list[Parameter]:
        """Return the only weights to which the backward pass can give a gradient."""
        parts = [*(part for layer in self._layers for part in layer), *filter(None, self._head_norms)]
        by_autograd = [self._body.embed_tokens.weight, self._body.norm.weight]
        return [*by_autograd, *(each for part in parts for each in part.differentiated_parameters())]

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend, recompute: bool = False) -> Tensor:
        """Return the last hidden states [N, hidden] of N tokens. `recompute` is gradient checkpointing."""
        hidden = self._body.embed_tokens(tokens)
        hidden = empty_rows(hidden, hidden.shape[1]).copy_(hidden).requires_grad_(torch.is_grad_enabled())
        cos, sin = (each[0, :, None] for each in self._body.rotary_emb(hidden, positions[None]))
        width, queries, keys = sin.shape[2], self._config.num_attention_heads, self._config.num_key_value_heads
        rotary = Rotary(cos, sin, self._config)

        def layer(index: int, hidden: Tensor) -> Tensor:
            input_norm, qkv_proj, o_proj, mlp_norm, gate_up_proj, down_proj = self._layers[index]
            heads = qkv_proj(hidden, input_norm).unflatten(1, (-1, width))
            if head_norm := self._head_norms[index]:
                heads = head_norm(heads)
            q, kv = rotary(heads).split_with_sizes([queries, 2 * keys], dim=1)
            hidden = o_proj.added_to(hidden, attend(index, q, kv.unflatten(1, (2, keys))).flatten(1))
            return down_proj.added_to(hidden, gate_up_proj(hidden, mlp_norm), GATE)

        for index in range(len(self._layers)):
            # The reentrant kind builds no graph on the way forward. A graph's small nodes would fragment the heap.
            hidden = checkpoint(layer, index, hidden, use_reentrant=True) if recompute else layer(index, hidden)
        return rms_norm(hidden, hidden.shape[1:], self._body.norm.weight, self._config.rms_norm_eps)
