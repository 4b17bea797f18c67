"""Open a model's files with transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import cast

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.utils import logging

from ablate.config.schema import PromptConfig
from ablate.models import tiny
from ablate.models.source import ModelSource, check_unchanged, download
from ablate.models.tokenizer import ChatTokenizer
from ablate.system.errors import AblateError, first_line


def local_folder(source: ModelSource, weights: bool) -> Path:
    """Return the folder with the model's files, fetching or building them first if need be."""
    logging.disable_progress_bar()  # transformers' and the Hub's bars would fill a log with control characters
    if source.kind == "tiny":
        return tiny.folder(weights)
    check_unchanged(source)
    return download(source, weights) if source.kind == "hub" else Path(source.path)


def tokenizer_for(source: ModelSource, prompt: PromptConfig) -> ChatTokenizer:
    """Return the model's tokenizer, set up to build a cell's prompts."""
    return load_tokenizer(source).configured(prompt.chat_template, prompt.chat_template_kwargs)


@cache
def load_tokenizer(source: ModelSource) -> ChatTokenizer:
    folder = local_folder(source, weights=False)
    with _load_errors_explained(source):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # End tokens are all that we take from generation_config.json. Its top-k and the like would sample off-policy.
        holders = [tokenizer, config]
        if (folder / "generation_config.json").is_file():
            holders.append(GenerationConfig.from_pretrained(folder))
    ends = [getattr(holder, "eos_token_id", None) for holder in holders]
    end_tokens = [token for end in ends if end is not None for token in ([end] if isinstance(end, int) else end)]
    if not end_tokens:
        raise AblateError(f"{source.path} names no end token. Set eos_token_id in its generation_config.json.")
    if not tokenizer.encode("1 + 1", add_special_tokens=False):  # transformers makes up an empty one if files lack
        raise AblateError(f"{source.path} has no tokenizer. Save one beside the model with save_pretrained.")
    return ChatTokenizer(tokenizer, tuple(dict.fromkeys(end_tokens)), getattr(config, "max_position_embeddings", None))


def load_model(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """Load the untrained model on the CPU. Dropout is off: it would make π differ from π_old without an update."""
    folder = local_folder(source, weights=True)
    with _load_errors_explained(source):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        text_config = config.get_text_config()
        for key, value in text_config.to_dict().items():
            if "drop" in key and isinstance(value, float):
                setattr(text_config, key, 0.0)
        loaded = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,  # on a GPU, model.train() would download them from the Hub
            output_loading_info=True,
        )
    model, report = cast(tuple[PreTrainedModel, dict[str, set[str]]], loaded)
    if missing := sorted(report["missing_keys"]):  # transformers would fill these with random numbers and go on
        raise AblateError(f"{source.path} lacks weights, such as {missing[0]}. Use a complete causal language model.")
    model.generation_config = GenerationConfig()  # it is never used, and save_pretrained refuses many real ones
    check_unchanged(source)  # also after reading, which takes a while
    return model


@cache
def hidden_size(source: ModelSource) -> int:
    with _load_errors_explained(source):
        config = AutoConfig.from_pretrained(local_folder(source, weights=False), trust_remote_code=False)
    return int(config.get_text_config().hidden_size)


@cache
def skeleton(source: ModelSource) -> PreTrainedModel:
    """Return the model's layers and shapes, without weights."""
    with _load_errors_explained(source), torch.device("meta"):
        config = AutoConfig.from_pretrained(local_folder(source, weights=False), trust_remote_code=False)
        return cast(PreTrainedModel, AutoModelForCausalLM.from_config(config, trust_remote_code=False))


@contextmanager
def _load_errors_explained(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise AblateError(
            f"transformers cannot load {source.path}: {first_line(error)}. "
            "model.path must be a causal language model with a tokenizer and safetensors weights."
        ) from error
