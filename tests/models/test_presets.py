"""The config files of Qwen3 and Gemma 3, on small random models of their architectures with the real chat templates."""

from importlib.resources import files

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ablate.models.tiny import byte_tokenizer
from ablate.system.files import read_jsonl
from benchmarks.full_size import ALTERNATING

QWEN3 = "qwen3", "qwen3", "<|im_end|>", {}, "<|im_start|>assistant\n  | <think>\n  | \n  | </think>"
GEMMA3 = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 16}
PRESETS = {
    "qwen3_06": QWEN3,
    "qwen3_17": QWEN3,
    "gemma1b": ("gemma3_text", "gemma3", "<end_of_turn>", GEMMA3, "<bos><start_of_turn>user\n  | Work through"),
}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16, "initializer_range": 0.2}
SHORT = ("data=toy", "train.steps=2", "train.prompts_per_step=1", "train.group_size=2", "train.max_new_tokens=12")
SHORT += ("eval=toy_greedy", "eval.limit=2", "eval.max_new_tokens=4", "model.lora.rank=2", ALTERNATING)


@pytest.mark.parametrize(
    ("name", "finetune"), [("qwen3_06", "lora"), ("qwen3_17", "full"), ("gemma1b", "lora"), ("gemma1b", "full")]
)
def test_it_is_prompted_by_its_template_and_trains(ablate, command, tmp_path, name, finetune):
    architecture, template, end, own, prompted = PRESETS[name]
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = files("trl").joinpath(f"chat_templates/{template}.jinja").read_text()
    tokenizer.add_special_tokens({"bos_token": "<bos>", "eos_token": end})
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0}
    config = AutoConfig.for_model(architecture, **SIZES, **own, **tokens, num_attention_heads=4, num_key_value_heads=1)
    torch.manual_seed(0)
    for each in (AutoModelForCausalLM.from_config(config), tokenizer):
        each.save_pretrained(tmp_path / "small")
    cell = f"model={name}", "model.path=small", f"model.finetune={finetune}", *SHORT
    assert prompted in command("check", *cell).out
    steps = read_jsonl(ablate(*cell).cell / "metrics.jsonl")
    assert [(row["grad_norm"] > 0, row["logprob_gap"] < 1e-4) for row in steps] == [(True, True)] * 2
