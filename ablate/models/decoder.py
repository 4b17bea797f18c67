"""The forward pass of Llama and Qwen2 on a flat run of N tokens, with the model's own weights.

The fast paths stand on it. It knows no batch and no padding: the caller's `attend` says which tokens see which.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")
Project = Callable[[Tensor], Tensor]
# From a layer's number, queries [N, heads, width], keys and values [N, key heads, width] to [N, heads, width].
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]

FEW_ROWS = 48
SMALL_LAYER = 2**19  # weights. Beside a larger one the adapter costs little, and a copy much memory
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")


def is_known(model: Any) -> bool:
    config = model.config
    return (
        type(model).__name__ in ("LlamaForCausalLM", "Qwen2ForCausalLM")
        and config.hidden_act == "silu"
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")  # others follow the length
    )


class Decoder:
    def __init__(self, model: Any, projection: Callable[[Any], Project], recompute: bool = False) -> None:
        """`projection` is one of `adapted`, `frozen` and `merged`. `recompute` is gradient checkpointing."""
        self._recompute = recompute
        self._body, self._epsilon = model.model, model.config.rms_norm_eps
        self._projections = [
            [projection(getattr(layer.self_attn, name, None) or getattr(layer.mlp, name)) for name in _PROJECTIONS]
            for layer in self._body.layers
        ]

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """[N] → the last hidden states [N, hidden]."""
        hidden = self._body.embed_tokens(tokens)
        cos, sin = (each[0, :, None] for each in self._body.rotary_emb(hidden, positions[None]))
        half = sin.shape[2] // 2
        signed_sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=2)

        def rotated(heads: Tensor) -> Tensor:
            return torch.addcmul(heads * cos, heads.roll(half, dims=2), signed_sin)

        def layer(number: int, hidden: Tensor) -> Tensor:
            query, key, value, output, gate, up, down = self._projections[number]
            norms = self._body.layers[number]
            q, k, v = (
                each.contiguous().view(len(tokens), -1, 2 * half)
                for each in self._normed_into(hidden, norms.input_layernorm, query, key, value)
            )
            hidden = hidden + output(attend(number, rotated(q), rotated(k), v).flatten(1))
            gated, raised = self._normed_into(hidden, norms.post_attention_layernorm, gate, up)
            return hidden + _unkept(lambda: _unkept(lambda: functional.silu(gated), raised.mul), down)

        # The reentrant kind builds no graph on the way forward. A graph's small nodes would fragment the heap.
        hidden.requires_grad_(self._recompute)
        for number in range(len(self._projections)):
            hidden = checkpoint(layer, number, hidden, use_reentrant=True) if self._recompute else layer(number, hidden)
        return self._normed(hidden, self._body.norm)

    def _normed(self, hidden: Tensor, norm: Any) -> Tensor:
        normed = functional.rms_norm(hidden, norm.weight.shape, norm.weight, self._epsilon)
        return normed.T.contiguous().T if _is_decoding(normed) else normed  # once, for all that `_linear` gets it

    def _normed_into(self, hidden: Tensor, norm: Any, *projections: Project) -> list[Tensor]:
        return _unkept(lambda: self._normed(hidden, norm), lambda normed: [each(normed) for each in projections])


def _unkept(make: Callable[[], Tensor], use: Callable[[Tensor], T]) -> T:
    """`use(make())`, for which the backward pass makes the cheap value again. That saves a third of the activations."""
    value = make()
    if not torch.is_grad_enabled():
        return use(value)
    address = value.data_ptr()
    with saved_tensors_hooks(
        lambda saved: None if saved.data_ptr() == address else saved.detach(),
        lambda saved: make() if saved is None else saved,
    ):
        return use(value)


def frozen(layer: Any) -> Project:
    """Without the adapter: the reference policy."""
    return partial(_linear, weight=layer.weight, bias=layer.bias)


def adapted(layer: Any) -> Project:
    """x Wᵀ + s·(x Aᵀ) Bᵀ. Beside bf16 weights the adapter multiplies in bf16, and its gradient adds up in fp32."""
    base = frozen(layer)
    if not hasattr(layer, "lora_A"):
        return base
    a, b = (each["default"].weight.to(layer.weight.dtype) for each in (layer.lora_A, layer.lora_B))
    scale = layer.scaling["default"]
    return lambda x: base(x).addmm_(_linear(x, a, None), b.T, alpha=scale)


def merged(layer: Any) -> Project:
    """x (W + s·B A)ᵀ from a copy, for a small layer. Only in fp32: bf16 would round most of the adapter away."""
    if not hasattr(layer, "lora_A") or layer.weight.dtype != torch.float32 or layer.weight.numel() > SMALL_LAYER:
        return adapted(layer)
    a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    return partial(_linear, weight=layer.weight.addmm(b, a, alpha=layer.scaling["default"]), bias=layer.bias)


def _is_decoding(x: Tensor) -> bool:
    """Only the engine runs in inference mode. The trainer's passes must round alike, with a gradient or without."""
    return len(x) <= FEW_ROWS and x.is_cpu and torch.is_inference_mode_enabled()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not _is_decoding(x):
        return functional.linear(x, weight, bias)
    # With few rows a CPU takes W xᵀ over twice as fast as x Wᵀ, and as fast as with weights prepacked for oneDNN.
    columns = x.T.contiguous()
    return (weight @ columns if bias is None else torch.addmm(bias[:, None], weight, columns)).T
