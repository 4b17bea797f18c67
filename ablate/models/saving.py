"""Saving with transformers, in a process that may be one of a cell's ranks."""

from pathlib import Path

from transformers import PreTrainedModel


def save_on_any_rank(model: PreTrainedModel, folder: Path) -> None:
    """Call `save_pretrained` of a model. On a rank above 0, transformers would write nothing in silence."""
    vars(model)["should_save_on_this_rank"] = lambda _: True
    try:
        model.save_pretrained(folder)
    finally:
        del vars(model)["should_save_on_this_rank"]
