"""A cell's adapter merged into its model, as a folder that transformers loads without PEFT or ablate."""

import shutil
from pathlib import Path
from typing import Any

import torch

from ablate.cell.adapters import read_adapter
from ablate.cell.model_card import model_card
from ablate.models import tiny
from ablate.models.full import Full
from ablate.models.loading import load_model, load_tokenizer, local_folder
from ablate.models.lora import Lora
from ablate.models.source import ModelSource, resolve
from ablate.models.trainable import Trainable
from ablate.store.folder import CellFolder
from ablate.store.model_revisions import first_release_revisions
from ablate.system.errors import AblateError
from ablate.system.files import atomic_write
from ablate.system.secrets import holds_placeholder


def export(folder: CellFolder, adapter: Path, out: Path, dtype: str, step: int | None) -> None:
    """Merge one of the cell's adapters into its model, and save that in `out` with its tokenizer and a card."""
    config, steps = folder.config(), folder.last_step()
    prompt = config["prompt"]
    _refuse_hidden_template_kwargs(prompt)
    source = _same_model(folder)
    tokenizer = load_tokenizer(source).configured(
        prompt.get("chat_template", True), prompt.get("chat_template_kwargs", {})
    )
    # In fp32 whatever is saved: in bf16 much of a small update would be rounded away twice.
    untrained, is_full = load_model(source, torch.float32), config["model"].get("finetune") == "full"
    trainable: Trainable = Full(untrained, source) if is_full else Lora(untrained, adapter, seed=0)
    trainable.load(read_adapter(folder, adapter, step or steps, trainable))
    model: Any = trainable.merged().to(getattr(torch, dtype))
    with atomic_write(out) as draft:
        model.save_pretrained(draft)
        tokenizer.save_for_generation(draft)
        if model.config.get_text_config() is not model.config:  # its towers for images and sound need these
            for file in local_folder(source, weights=False).glob("*processor_config.json"):
                shutil.copyfile(file, draft / file.name)
        card = model_card(folder, source, dtype, step, has_template=tokenizer.has_template)
        (draft / "README.md").write_text(card, encoding="utf-8")


def _refuse_hidden_template_kwargs(prompt: dict[str, Any]) -> None:
    """Raise if the exported chat template would hold the placeholder of a secret in place of its value."""
    for name, value in prompt.get("chat_template_kwargs", {}).items():
        if prompt.get("chat_template", True) and holds_placeholder(value):
            raise AblateError(
                f"prompt.chat_template_kwargs.{name} was hidden as a secret when the cell was stored, so the exported "
                "chat template would not be the one that it was trained with. Load the cell's weights with PEFT or "
                "transformers, and pass that value to apply_chat_template."
            )


def _same_model(folder: CellFolder) -> ModelSource:
    """Return the model that the cell was trained on, or raise. On other weights its adapter would be quietly worse."""
    provenance = folder.provenance()
    trained_on = ModelSource(**provenance["model"])
    if trained_on.kind == "folder" and not Path(trained_on.path).is_dir():
        raise AblateError(f"The cell's model, {trained_on.path}, is not there. Put it back, or link to it from there.")
    source = resolve(trained_on.path, trained_on.revision)
    is_same = source.revision == trained_on.revision
    if source.kind == "folder" and not is_same:
        is_same = trained_on.revision in first_release_revisions(source)
    if trained_on.kind == "tiny":
        here = tiny.build_hash()
        is_same &= all(here.startswith(run.get("tiny_weights", "")) for run in provenance["runs"] if run["trains"])
    if not is_same:
        raise AblateError(
            f"{trained_on.path} here is not the model that the cell was trained on: its files differ. "
            "Restore them, or export on the machine that trained it."
        )
    return source
