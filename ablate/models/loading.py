"""Open a model's files with transformers."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from filelock import FileLock
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel
from transformers.utils import logging

from ablate.config.schema import PromptConfig
from ablate.internals.of_transformers import save_on_any_rank
from ablate.models import tiny
from ablate.models.source import ADAPTER_CONFIG, ModelSource, base_of, check_unchanged, download, holds_adapter
from ablate.models.tokenizer import ChatTokenizer
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write, remove
from ablate.system.paths import cache_dir
from ablate.system.progress import say

_QUANTISATION_KEYS = ("quantization_config", "compression_config", "quantization")  # the last is MLX's


def local_folder(source: ModelSource, weights: bool) -> Path:
    """Return the folder with the model's files, fetching or building them first if need be.

    An adapter's weights are a merged copy in the cache, so that the trainer, vLLM and PEFT all read one plain model.
    """
    logging.disable_progress_bar()  # transformers' and the Hub's bars would fill a log with control characters
    if source.kind == "tiny":
        return tiny.folder(weights)
    check_unchanged(source)
    if weights and holds_adapter(source):
        return _merged_folder(source)
    if base := base_of(source):
        return local_folder(base, weights=False)
    return download(source, weights) if source.kind == "hub" else Path(source.path)


def tokenizer_for(source: ModelSource, prompt: PromptConfig) -> ChatTokenizer:
    """Return the model's tokenizer, set up to build a cell's prompts."""
    return load_tokenizer(source).configured(prompt.chat_template, prompt.chat_template_kwargs)


@cache
def load_tokenizer(source: ModelSource) -> ChatTokenizer:
    folder = local_folder(source, weights=False)
    whole_config = _load_config(source, folder)
    config = whole_config.get_text_config()
    with load_errors_explained(source):
        tokenizer = AutoTokenizer.from_pretrained(
            _tokenizer_folder(source), config=whole_config, trust_remote_code=False
        )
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
    loaded = ChatTokenizer(
        pretrained=tokenizer,
        end_tokens=tuple(dict.fromkeys(end_tokens)),
        max_positions=getattr(config, "max_position_embeddings", None),
        embeddings=getattr(config, "vocab_size", None),
    )
    loaded.check_embedded(end_tokens[:1])  # it also pads
    return loaded


def load_model(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """Load the untrained model on the CPU. Dropout is off: it would make π differ from π_old without an update."""
    return _load_folder(source, local_folder(source, weights=True), dtype)


def from_pretrained(model_class: Any, source: ModelSource, folder: Path | None, **settings: Any) -> PreTrainedModel:
    """Call transformers' `from_pretrained`, and raise where it would fill a weight with random numbers and go on."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # its own report is a wide table
    try:
        with load_errors_explained(source):
            model, report = model_class.from_pretrained(
                folder,
                use_kernels=False,  # on a GPU, model.train() would download them from the Hub
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **settings,
            )
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise AblateError(
            f"{source.path} lacks weights, such as {missing[0]}, which would start from random numbers. "
            "Use a complete causal language model."
        )
    if mismatched := sorted(report["mismatched_keys"]):
        name, stored, expected = mismatched[0]
        raise AblateError(
            f"The weights of {source.path} do not fit its config.json: {name} has the shape {list(stored)}, and not "
            f"{list(expected)}. Save the model again with save_pretrained."
        )
    return cast(PreTrainedModel, model)


@cache
def model_config(source: ModelSource) -> Any:
    """Return the checkpoint's whole config, of which the loaded model may have only the part for text."""
    return _load_config(source, local_folder(source, weights=False))


def hidden_size(source: ModelSource) -> int:
    return int(model_config(source).get_text_config().hidden_size)


@cache
def skeleton(source: ModelSource) -> PreTrainedModel:
    """Return the model's layers and shapes, without weights."""
    config = _load_config(source, local_folder(source, weights=False))
    with load_errors_explained(source), torch.device("meta"):
        return cast(PreTrainedModel, AutoModelForCausalLM.from_config(config, trust_remote_code=False))


def _load_config(source: ModelSource, folder: Path) -> Any:
    with load_errors_explained(source):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    declared = (getattr(part, key, None) for part in (config, config.get_text_config()) for key in _QUANTISATION_KEYS)
    if quantisation := next(filter(None, declared), None):
        method = quantisation.get("quant_method") if isinstance(quantisation, dict) else None
        base = base_of(source)
        key = f"base_model_name_or_path in {Path(source.path) / ADAPTER_CONFIG}" if base else "model.path"
        raise AblateError(
            f"{(base or source).path} is a quantised checkpoint{f' ({method})' if method else ''}, and ablate trains "
            f"and samples in 16 or 32 bits. Set {key} to the model that it was made from, or to a dequantised copy."
        )
    return config


def _load_folder(source: ModelSource, folder: Path, dtype: torch.dtype) -> PreTrainedModel:
    config = _load_config(source, folder)
    text_config = config.get_text_config()
    for key, value in text_config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(text_config, key, 0.0)
    model = from_pretrained(
        AutoModelForCausalLM, source, folder, config=config, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    model.generation_config = GenerationConfig()  # it is never used, and save_pretrained refuses many real ones
    check_unchanged(source)  # also after reading, which takes a while
    return model


def _tokenizer_folder(source: ModelSource) -> Path:
    """Return the folder with the tokenizer. An adapter that was saved without one has its base model's."""
    base = base_of(source)
    if not base:
        return local_folder(source, weights=False)
    return Path(source.path) if (Path(source.path) / "tokenizer_config.json").is_file() else _tokenizer_folder(base)


def _merged_folder(source: ModelSource) -> Path:
    """Return the cached merge of an adapter and its base. It is in fp32, as 16 bits would round part of it away."""
    path = cache_dir() / "merged" / source.revision[:16]
    if path.is_dir():
        return path
    from ablate.models.adapters import merge_adapter  # PEFT is slow to import

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.is_dir():
            say(f"Merging the adapter in {source.path} into its base model. The result is kept in {path}.")
            for draft in path.parent.glob(f".{path.name}.*.part"):  # of a merge that was killed
                remove(draft)
            model = merge_adapter(_load_base(source), Path(source.path))
            check_unchanged(source)
            with atomic_write(path) as draft:
                save_on_any_rank(model, draft)
                load_tokenizer(source).pretrained.save_pretrained(draft)
                for file in local_folder(source, weights=False).glob("generation_config.json"):  # for its end tokens
                    shutil.copyfile(file, draft / file.name)
    return path


def _load_base(source: ModelSource) -> PreTrainedModel:
    if base := base_of(source):
        return load_model(base, torch.float32)
    with TemporaryDirectory() as links:  # transformers would attach an adapter that it finds beside the weights
        for file in Path(source.path).iterdir():
            if file.name != ADAPTER_CONFIG:
                (Path(links) / file.name).symlink_to(file)
        return _load_folder(source, Path(links), torch.float32)


@contextmanager
def load_errors_explained(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise AblateError(
            f"transformers cannot load {source.path}: {first_line(error)}. "
            "model.path must be a causal language model with a tokenizer and safetensors weights."
        ) from error
