"""What stops a model's answers. A cell's hash depends on it, so the model's files are read without transformers."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ablate.config.schema import Config
from ablate.models.source import ModelSource, read_settings, resolve, small_files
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
    folder = small_files(model)
    settings = read_settings(folder / "tokenizer_config.json")
    files = [*folder.glob("chat_template.jinja"), *folder.glob("additional_chat_templates/*.jinja")]
    template = "".join(file.read_text(encoding="utf-8") for file in files) or str(settings.get("chat_template") or "")
    if not template:
        return END_OF_ANSWER
    closers, end_token = turn_closers(template), settings.get("eos_token")
    if not closers or "eos_token" in template or end_token in closers:
        return None
    return None if _end_tokens(folder).intersection(closers) else closers


def _end_tokens(folder: Path) -> set[str]:
    """Return the text of each end token that the model's configs name by its id."""
    ids: list[int | None] = []
    for name in ("config.json", "generation_config.json"):
        named = read_settings(folder / name).get("eos_token_id")
        ids += named if isinstance(named, list) else [named]
    added = read_settings(folder / "tokenizer.json").get("added_tokens", [])
    return {token["content"] for token in added if token["id"] in ids}
