"""Merge the PEFT adapter that a user gives as the model into its base."""

import warnings
from pathlib import Path
from typing import Any, cast

import peft
import torch
from safetensors import SafetensorError
from transformers import PreTrainedModel

from ablate.system.errors import AblateError, first_line

_FIX = "Merge it yourself with PEFT's merge_and_unload, and give the saved model as model.path."


def merge_adapter(base: PreTrainedModel, folder: Path) -> PreTrainedModel:
    """Return `base` with the folder's adapter merged in. A model on the meta device tries whether it fits."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            config: Any = peft.PeftConfig.from_pretrained(str(folder))
            if config.is_prompt_learning or config.is_adaption_prompt:
                raise AblateError(
                    f"The adapter in {folder} is a learned prompt ({config.peft_type.value}), which cannot be merged "
                    "into the weights. Use a LoRA adapter or a whole model."
                )
            wrapped: Any = peft.PeftModel(base, config)
            report = wrapped.load_adapter(str(folder), "default", torch_device="cpu")
            # PEFT would leave a missing weight as it was initialised, and drop one that it has no place for.
            if misfits := sorted([*report.missing_keys, *report.unexpected_keys]):
                raise AblateError(
                    f"The adapter in {folder} does not fit its base model: only one of them has {misfits[0]}. Check "
                    "base_model_name_or_path and target_modules in its adapter_config.json."
                )
            return cast(PreTrainedModel, wrapped.merge_and_unload(safe_merge=base.device.type != "meta"))
    except (KeyError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300] or first_line(error)  # torch names the misfit on its second line
        raise AblateError(f"PEFT cannot merge the adapter in {folder} into its base model: {cause}. {_FIX}") from error
