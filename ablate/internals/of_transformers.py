"""The private and undocumented names of transformers."""

from pathlib import Path
from unittest.mock import patch

from torch.nn import Module
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_checkpoint_conversion_mapping


def save_on_any_rank(model: PreTrainedModel, folder: Path) -> None:
    """Call `save_pretrained` of a model. On a rank above 0, transformers would write nothing in silence."""
    with patch.object(model, "should_save_on_this_rank", return_value=True):  # this raises if the name is gone
        model.save_pretrained(folder)


def prepare_loading() -> None:
    """Have transformers build its table of weights' names now, which would slow each process's first load."""
    get_checkpoint_conversion_mapping("llama")


def whole_layers(model: PreTrainedModel) -> list[Module]:
    """Return the modules that transformers keeps on one device, which are a model's layers."""
    return [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
