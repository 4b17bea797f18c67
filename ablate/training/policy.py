"""The policy π: a frozen model with a LoRA adapter. The reference policy is the same model with the adapter off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig as PeftLoraConfig
from peft import PeftModel, get_peft_model, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import PreTrainedModel

from ablate.config.schema import LoraConfig
from ablate.models.device import total_memory
from ablate.models.fused.decoder import Decoder, is_known
from ablate.models.fused.packing import SharedPrompt
from ablate.models.fused.projection import adapted, frozen
from ablate.models.logprobs import Scores, check_head, score
from ablate.models.sizes import Sizes
from ablate.models.tokenizer import Tokens
from ablate.rollouts.samples import Sample
from ablate.system.errors import AblateError, first_line
from ablate.system.files import atomic_write
from ablate.system.seeds import derive_seed
from ablate.training.micro_batches import tokens


class Policy:
    """Puts a new adapter into `model`, in place. An engine that holds `model` therefore samples from the policy."""

    def __init__(
        self,
        model: PreTrainedModel,
        lora: LoraConfig,
        seed: int,
        gradient_checkpointing: bool | None,
        fast: bool = True,
    ) -> None:
        self.model, self.is_packed = model, fast and is_known(model)
        check_head(model, Decoder(model, frozen) if self.is_packed else None)
        self._recompute = gradient_checkpointing  # None until a micro-batch needs it
        self._most_kept = most_kept_tokens(Sizes.of(model.config), model.dtype, total_memory(model.device))
        settings = PeftLoraConfig(
            task_type="CAUSAL_LM",
            r=lora.rank,
            lora_alpha=lora.alpha,  # type: ignore[arg-type]
            lora_dropout=0.0,
            target_modules=lora.targets or "all-linear",
        )
        # PEFT draws the first weights from the global generator, on the CPU, and keeps them in fp32.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "lora"))
            self.peft = get_peft_model(model, settings)
        self.named_parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        self.parameters = list(self.named_parameters.values())
        if gradient_checkpointing is not False and not self.is_packed and model.supports_gradient_checkpointing:
            # transformers renamed this method within the versions that we support.
            enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
            enable({"use_reentrant": False})

    def score(
        self,
        samples: Sequence[Sample],
        temperature: float,
        with_entropy: bool = False,
        of_reference: bool = False,
        shared: SharedPrompt | None = None,
    ) -> Scores:
        prompts, completions = [sample.prompt for sample in samples], [sample.completion for sample in samples]
        scores = partial(score, self.model, prompts, completions, temperature, with_entropy)
        if tokens(samples, self.is_packed) > self._most_kept:
            self.start_recomputing()
        recompute = torch.is_grad_enabled() and bool(self._recompute)
        if self.is_packed:
            return scores(Decoder(self.model, frozen if of_reference else adapted, recompute), shared)
        if self.model.training != recompute:
            self.model.train(recompute)  # dropout is off, so this only switches checkpointing
        with self.peft.disable_adapter() if of_reference else nullcontext():
            return scores()

    def start_recomputing(self) -> bool:
        """False if it does so already, or the user has ruled it out."""
        if is_open := self._recompute is None:
            self._recompute = True
        return is_open

    def shared(self, prompt: Tokens, of_reference: bool = False) -> SharedPrompt:
        return SharedPrompt(Decoder(self.model, frozen if of_reference else adapted), prompt, self.model.device)

    def save(self, folder: Path, base_model: str, revision: str | None) -> None:
        """Write an adapter that PEFT alone can load, base model and all."""
        settings: Any = self.peft.peft_config["default"]
        settings.base_model_name_or_path, settings.revision = base_model, revision
        settings.target_modules = sorted(settings.target_modules)  # a set would be written in another order each time
        with atomic_write(folder) as draft:
            self.peft.save_pretrained(str(draft), save_embedding_layers=False)
            (draft / "README.md").unlink(missing_ok=True)  # a model card with every field blank


def most_kept_tokens(sizes: Sizes, dtype: torch.dtype, memory: float) -> float:
    """Whose activations take a third of the memory. Recomputing rounds alike, so it may follow the machine."""
    return memory / 3 / (sizes.activations_per_token(recomputed=False) * dtype.itemsize)


def adapter_loaded(model: PreTrainedModel, folder: Path) -> Callable[[Path], None]:
    """Put a saved adapter into `model`, in place. Returns a function that swaps in another one of the same shape."""
    with damage_explained(folder):
        peft = PeftModel.from_pretrained(model, folder, torch_device=str(model.device))

    def switch_to(other: Path) -> None:
        with damage_explained(other):
            set_peft_model_state_dict(peft, load_file(other / "adapter_model.safetensors"))

    return switch_to


@contextmanager
def damage_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise AblateError(f"{folder} is damaged: {first_line(error)}. Delete the cell to train it again.") from error
