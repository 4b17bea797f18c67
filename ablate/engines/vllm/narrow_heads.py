"""Most of vLLM's attention kernels take no head under 32 numbers. A model with narrower ones goes to it widened.

Zeros between a head's numbers change no dot product. They also leave each number at the rotary frequency that it had,
so the widened model computes the same function.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers import LlamaConfig, PreTrainedModel

NARROWEST = 32
_KEPT = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "max_position_embeddings", "rms_norm_eps", "rope_parameters", "hidden_act"),
)


def widening(config: Any) -> int:
    """Return the factor by which the heads are widened. It is 1 for a model that goes to vLLM as it is."""
    if config.model_type != "qwen2" or config.use_sliding_window or config.rope_parameters["rope_type"] != "default":
        return 1
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return 1 if NARROWEST % width else int(NARROWEST // width)


def widened(tensors: Mapping[str, Tensor], factor: int) -> dict[str, Tensor]:
    """Return the weights of a model, or of its adapter, for heads that are `factor` times as wide."""
    found = dict(tensors)
    for name, tensor in tensors.items() if factor > 1 else ():
        if re.search(r"[qkv]_proj\.(lora_B\.)?(weight|bias)$", name):
            found[name] = tensor.new_zeros(factor * len(tensor), *tensor.shape[1:])
            found[name][::factor] = (
                tensor * math.sqrt(factor) if "q_proj" in name else tensor
            )  # attention divides by it
        elif re.search(r"o_proj\.(lora_A\.)?weight$", name):
            found[name] = tensor.new_zeros(len(tensor), factor * tensor.shape[1])
            found[name][:, ::factor] = tensor
    return found


def save_widened(model: PreTrainedModel, folder: Path) -> None:
    """Save the widened model as a Llama, since vLLM's Qwen2 has no head width. It must have no adapter yet."""
    config = model.config
    kept = {key: getattr(config, key) for key in _KEPT}
    own: dict[str, Any] = {"architectures": ["LlamaForCausalLM"], "head_dim": NARROWEST, "attention_bias": True}
    LlamaConfig(**kept, **own, tie_word_embeddings=False).save_pretrained(folder)
    tensors = widened({name: each.cpu().clone() for name, each in model.state_dict().items()}, widening(config))
    for name in [name for name in tensors if name.endswith("o_proj.weight")]:
        tensors[name.replace("weight", "bias")] = tensors[name].new_zeros(config.hidden_size)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
