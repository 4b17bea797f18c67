"""The parts of a model that training leaves alone. A cell's hash names them, so this does without transformers."""

from functools import cache

import yaml

from ablate.models.source import ModelSource, base_of, read_settings, small_files
from ablate.system.errors import AblateError
from ablate.system.paths import CONF
from ablate.system.rate_limits import RateLimitError


def frozen_parts_if_known(source: ModelSource, finetune: str) -> list[str]:
    """Return nothing for a model that cannot be fetched, whose finished cells must still be found."""
    try:
        return frozen_parts(source, finetune)
    except RateLimitError:  # each later step would wait it out again
        raise
    except AblateError:  # which the checks before any training raise again
        return []


@cache
def frozen_parts(source: ModelSource, finetune: str) -> list[str]:
    """Return the kinds of part that `layers.py` leaves out of this model. A dense text model has none."""
    if source.path in _shipped_models():  # all are dense text models, and planning them needs no download
        return []
    if base := base_of(source):
        return frozen_parts(base, finetune)
    whole = read_settings(small_files(source) / "config.json")
    text = whole.get("text_config") or whole
    has_part = {
        "towers": text is not whole,
        "experts": finetune == "lora" and any(value for key, value in text.items() if key.endswith("_experts")),
        "layer embeddings": finetune == "lora" and text.get("hidden_size_per_layer_input"),
    }
    return [part for part, has_it in has_part.items() if has_it]


@cache
def _shipped_models() -> set[str]:
    presets = [yaml.safe_load(file.read_bytes()) for file in CONF.glob("model/*.yaml")]
    return {preset.get("model", preset)["path"] for preset in presets}
