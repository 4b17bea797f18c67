"""The planned activations of the plain path, against what autograd really saves."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ablate.config.schema import LoraConfig
from ablate.models.lora import Lora
from ablate.models.sizes import Sizes

TOKENS = 64
# The proportions of small real models, at a quarter of their width.
WIDTHS = {"hidden_size": 256, "intermediate_size": 896, "num_attention_heads": 4, "num_key_value_heads": 2}
MODELS = {
    "qwen3": {"head_dim": 128, "num_hidden_layers": 2},
    "gemma3_text": {"head_dim": 64, "num_hidden_layers": 2},
    "olmo3": {"num_hidden_layers": 2},
    "qwen3_5_text": {
        "head_dim": 128,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 4,
        "num_hidden_layers": 4,
        "layer_types": 3 * ["linear_attention"] + ["full_attention"],
    },
}


@pytest.mark.parametrize("model_type", MODELS)
def test_the_plan_is_near_what_autograd_saves(model_type):
    tokens = {"vocab_size": 8, "pad_token_id": None, "bos_token_id": None, "eos_token_id": 0}
    config = AutoConfig.for_model(model_type, **tokens, **WIDTHS, **MODELS[model_type])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    Lora(model, LoraConfig(rank=32), seed=0)
    weights, saved = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, {}

    def note(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.base_model(input_ids=torch.ones(1, TOKENS, dtype=torch.long), use_cache=False)
    planned = 2 * TOKENS * Sizes.of(config).activations_per_token(recomputed=False, is_fused=False)
    assert 0.7 < sum(storage.nbytes() for storage in saved.values()) / planned < 1.15
