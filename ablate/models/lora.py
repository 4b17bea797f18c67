"""LoRA: an adapter is trainable, and the reference policy is the model without it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import peft
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ablate.config.schema import LoraConfig
from ablate.models.layers import adaptable_layers, kinds_of
from ablate.models.source import ADAPTER_CONFIG
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write, write_checksum
from ablate.system.seeds import derive_seed


class Lora:
    """A new LoRA adapter, which is put into `model` in place. Its weights are fp32, whatever the model's are."""

    weights_file = "adapter_model.safetensors"

    def __init__(self, model: PreTrainedModel, config: LoraConfig | Path, seed: int) -> None:
        """`config` may be the folder of a saved adapter, whose layers and rank the new one then has."""
        settings = _saved_settings(config) if isinstance(config, Path) else _new_settings(model, config)
        self._targets = _target_names(model, settings.target_modules)
        with torch.random.fork_rng(devices=[]):  # PEFT draws the first weights from the CPU's global generator
            torch.default_generator.manual_seed(derive_seed(seed, "lora"))
            self.model, self.peft = model, peft.get_peft_model(model, settings)
        self.named_parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}

    def reference(self) -> AbstractContextManager[None]:
        return self.peft.disable_adapter()

    def refresh(self) -> None:
        """Do nothing, since the model holds these very tensors."""

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Write an adapter that PEFT alone can load, base model and all, with a checksum of its weights."""
        settings: Any = self.peft.peft_config["default"]
        settings.base_model_name_or_path, settings.revision = base_model, revision
        settings.target_modules = self._targets
        no_card = patch.object(self.peft, "create_or_update_model_card")  # it is slow to write, with every field blank
        with no_card, atomic_write(folder) as draft:
            self.peft.save_pretrained(str(draft), save_embedding_layers=False)
            write_checksum(draft / self.weights_file)

    def as_saved(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return weights that are named as in `named_parameters` under the names that a saved adapter has for them."""
        named = {f"base_model.model.{name}": tensor for name, tensor in weights.items()}
        return dict(peft.get_peft_model_state_dict(self.peft, named, save_embedding_layers=False))

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take the weights of a saved adapter."""
        peft.set_peft_model_state_dict(self.peft, dict(tensors))

    def merged(self) -> PreTrainedModel:
        return cast(PreTrainedModel, self.peft.merge_and_unload(safe_merge=True))


def _new_settings(model: PreTrainedModel, config: LoraConfig) -> peft.LoraConfig:
    """Name each layer in full. From a name such as up_proj, PEFT would also adapt towers and fused experts."""
    return peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=config.rank,
        lora_alpha=config.alpha,  # type: ignore[arg-type]
        lora_dropout=0.0,
        target_modules=list(adaptable_layers(model, config.targets)),
    )


def _saved_settings(folder: Path) -> peft.LoraConfig:
    try:
        settings: Any = peft.LoraConfig.from_pretrained(str(folder))
    except ValueError as error:
        raise AblateError(f"The {ADAPTER_CONFIG} of {folder} is damaged: {first_line(error)}. Restore it.") from error
    settings.inference_mode = False
    return cast(peft.LoraConfig, settings)


def _target_names(model: PreTrainedModel, layers: Any) -> list[str]:
    """Return the layers' kinds, such as q_proj, or their full names where the kinds would mislead PEFT.

    Other weights may go by the same kinds. And the text part of a checkpoint has other names in its whole model, on
    which PEFT would load the adapter without its weights. With full names it refuses.
    """
    if model.config.model_type.endswith("_text"):
        return sorted(layers)
    kinds = kinds_of(layers)
    names = [name for name, _ in (*model.named_modules(), *model.named_parameters())]
    return sorted(kinds if all(name in layers for name in names if name.rpartition(".")[2] in kinds) else layers)
