"""The paper's three models and Qwen3-0.6B at their true size and vocabulary, with random weights."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.initialization import no_init_weights

from ablate.system.files import atomic_write

_KEYS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_HEADS = ("num_attention_heads", "num_key_value_heads")
_QWEN = {"model_type": "qwen2", "max_position_embeddings": 32768, "rope_theta": 1e6}
_LLAMA_ROPE = {
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_LLAMA = {
    "model_type": "llama",
    "max_position_embeddings": 131072,
    "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **_LLAMA_ROPE},
}
ARCHITECTURES = {
    "qwen05": (_QWEN, (151936, 896, 4864, 24, 14, 2)),
    "qwen15": (_QWEN, (151936, 1536, 8960, 28, 12, 2)),
    "llama1b": (_LLAMA, (128256, 2048, 8192, 16, 32, 8)),
}
QWEN3 = {"qwen3_06": (_QWEN | {"model_type": "qwen3", "head_dim": 128}, (151936, 1024, 3072, 28, 16, 8))}


def config_of(name: str, end_token: int = 0, **changes: int) -> PreTrainedConfig:
    family, sizes = (ARCHITECTURES | QWEN3)[name]
    sized = dict(zip((*_KEYS, *_HEADS), sizes, strict=True)) | changes
    return AutoConfig.for_model(**family, **sized, tie_word_embeddings=True, eos_token_id=end_token, bos_token_id=None)


def saved(name: str, tokenizer: PreTrainedTokenizerBase, folder: Path, **changes: int) -> Path:
    """Save the model in bf16, as the real ones are stored, and return its folder. One that exists is used again."""
    if not folder.is_dir():
        torch.manual_seed(0)
        with atomic_write(folder) as draft:
            config = config_of(name, tokenizer.eos_token_id, **changes)
            with no_init_weights():  # drawing a billion normal numbers on one thread takes minutes
                model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            model.tie_weights()
            for weight in model.parameters():
                weight.data.uniform_(*((-0.035, 0.035) if weight.dim() == 2 else (0.5, 1.0)))
            model.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
    return folder
