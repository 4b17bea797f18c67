"""What stops a model's answers. A cell's hash depends on it, so the model's files are read without transformers."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ablate.config.schema import Config
from ablate.models.source import ModelSource, download, has_weights, resolve
from ablate.system.errors import AblateError, first_line
from ablate.tasks.prompts import Prompt
from ablate.tasks.rendered import turn_closers
from ablate.tasks.stops import END_OF_ANSWER, StopSetting, shows_examples


def stop_in_effect(strings: Sequence[str] | None, prompts: Iterable[Prompt], config: Config) -> StopSetting:
    """Return what stops the answers to these prompts. `strings` is the value of `eval.stop` or `train.stop`."""
    if strings:  # Hydra's command line and YAML's single quotes have no escape for a line break
        return sorted({string.replace("\\n", "\n") for string in strings})
    if not any(map(shows_examples, prompts)):
        return None
    model = resolve(config.model.path, config.model.revision)
    default = _stop_after_examples(model) if config.prompt.chat_template else END_OF_ANSWER
    return [] if default and strings is not None else default


@cache
def _stop_after_examples(model: ModelSource) -> StopSetting:
    """Return what keeps the model from going on to an example of its own, or None if its end token does.

    A base model often comes with the chat template of its instruction-tuned sibling, but without that end token.
    """
    if model.kind == "tiny":
        return END_OF_ANSWER
    folder = _small_files(model)
    settings = _read(folder / "tokenizer_config.json")
    files = [*folder.glob("chat_template.jinja"), *folder.glob("additional_chat_templates/*.jinja")]
    template = "".join(file.read_text(encoding="utf-8") for file in files) or str(settings.get("chat_template") or "")
    if not template:
        return END_OF_ANSWER
    closers, end_token = turn_closers(template), settings.get("eos_token")
    if not closers or "eos_token" in template or end_token in closers:
        return None
    return None if _end_tokens(folder).intersection(closers) else closers


def _small_files(model: ModelSource) -> Path:
    if model.kind == "folder":
        return Path(model.path)
    from huggingface_hub import try_to_load_from_cache

    if has_weights(model):  # the small files came with them, so a finished sweep asks the Hub nothing
        return Path(str(try_to_load_from_cache(model.path, "config.json", revision=model.revision))).parent
    return download(model, weights=False)


def _end_tokens(folder: Path) -> set[str]:
    """Return the text of each end token that the model's configs name by its id."""
    ids: list[int | None] = []
    for name in ("config.json", "generation_config.json"):
        named = _read(folder / name).get("eos_token_id")
        ids += named if isinstance(named, list) else [named]
    added = _read(folder / "tokenizer.json").get("added_tokens", [])
    return {token["content"] for token in added if token["id"] in ids}


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError as error:
        raise AblateError(f"{file} is no valid JSON: {first_line(error)}. Save the model again.") from error
