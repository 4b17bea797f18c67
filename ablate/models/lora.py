"""What is trainable in a model, and so what the reference policy is: a LoRA adapter, and the model without it."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedModel

from ablate.config.schema import LoraConfig
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write
from ablate.system.seeds import derive_seed


class Lora:
    """A new LoRA adapter, which is put into `model` in place. Its weights are fp32, whatever the model's are."""

    def __init__(self, model: PreTrainedModel, config: LoraConfig, seed: int) -> None:
        settings = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=config.rank,
            lora_alpha=config.alpha,  # type: ignore[arg-type]
            lora_dropout=0.0,
            target_modules=config.targets or "all-linear",
        )
        with torch.random.fork_rng(devices=[]):  # PEFT draws the first weights from the CPU's global generator
            torch.default_generator.manual_seed(derive_seed(seed, "lora"))
            self.model, self.peft = model, peft.get_peft_model(model, settings)
        self.named_parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}

    def reference(self) -> AbstractContextManager[None]:
        """Return a context within which the model is the reference policy π_ref."""
        return self.peft.disable_adapter()

    def save_pretrained(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Write an adapter that PEFT alone can load, base model and all."""
        settings: Any = self.peft.peft_config["default"]
        settings.base_model_name_or_path, settings.revision = base_model, revision
        settings.target_modules = sorted(settings.target_modules)  # a set would be written in another order each time
        with atomic_write(folder) as draft:
            self.peft.save_pretrained(str(draft), save_embedding_layers=False)
            (draft / "README.md").unlink(missing_ok=True)  # a model card with every field blank

    def read_pretrained(self, folder: Path) -> dict[str, Tensor]:
        """Return the tensors of a saved adapter. PEFT would pass over missing ones in silence."""
        own = peft.get_peft_model_state_dict(self.peft, save_embedding_layers=False)
        with damage_explained(folder):
            tensors = load_file(folder / "adapter_model.safetensors")
            if {key: each.shape for key, each in tensors.items()} != {key: each.shape for key, each in own.items()}:
                raise ValueError("it has other layers than the cell's adapter")
        return tensors

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take the weights that `read_pretrained` returned."""
        peft.set_peft_model_state_dict(self.peft, dict(tensors))


@contextmanager
def damage_explained(folder: Path) -> Iterator[None]:
    """Turn a failure to read the adapter in `folder` into an error that a user can act on."""
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise AblateError(f"{folder} is damaged: {first_line(error)}. Delete the cell to train it again.") from error
