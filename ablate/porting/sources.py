"""Read the settings of a TRL or verl run from wherever its user has them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ablate.config.foreign.trl import PEFT_DEFAULTS, TRL
from ablate.config.foreign.verl import ROLLOUT, VERL
from ablate.porting.original import Original
from ablate.porting.saved_arguments import read_saved_arguments
from ablate.porting.trl_script import read_trl_script
from ablate.porting.verl_script import read_verl_script
from ablate.system.errors import AblateError, first_line

SAVED_ARGUMENTS = "training_args.bin"
_MAY_BE_LORA = "The saved arguments do not say if LoRA was used. If it was, import with use_peft=true and its settings."
_VERL_SECTIONS = ("actor_rollout_ref", "algorithm", "trainer", "data", "custom_reward_function")
# verl's own references from one setting to another, which the rules follow anyway.
_VERL_REFERENCES = {
    ROLLOUT + "response_length": "${oc.select:data.max_response_length,512}",
    "reward_manager.name": "${oc.select:reward_model.reward_manager,naive}",
}


def read_original(path: Path) -> Original:
    """Read a config, a script or saved training arguments, by the ending of the file's name."""
    file = path / SAVED_ARGUMENTS if path.is_dir() else path
    if not file.is_file():
        raise AblateError(f"{file} does not exist. Give a TRL or verl config, a script, or TRL's {SAVED_ARGUMENTS}.")
    if file.suffix.lower() == ".bin":
        return _of_saved_run(file)
    if file.suffix.lower() == ".py":
        original = Original(TRL)
        original.update(read_trl_script(file))
    elif file.suffix.lower() in (".yaml", ".yml", ".json"):
        original = _of_config(file)
    else:
        original = Original(VERL)
        original.update(read_verl_script(file, _text_of(file)))
    if not original.values:
        raise AblateError(f"{file} holds no settings of TRL's or verl's. Check the path.")
    return original


def of_trl_fields(arguments: Mapping[str, Any], adapter: Mapping[str, Any] | None) -> Original:
    """Return the run of a `GRPOConfig` and a `LoraConfig`, each given as all of its fields."""
    values = dict(arguments)
    # TRL has filled in both sizes of a rollout, and their ratio tells how many processes there were.
    completions, steps = values.pop("generation_batch_size", None), values.get("steps_per_generation")
    size = values.get("per_device_train_batch_size")
    if type(completions) is int and type(steps) is int and type(size) is int and steps * size:
        values["world_size"] = completions // (steps * size)
    if steps == values.get("gradient_accumulation_steps"):
        values["steps_per_generation"] = None
    original = Original(TRL, is_complete=True)
    original.update(values if adapter is None else values | PEFT_DEFAULTS | dict(adapter))
    return original


def _of_saved_run(file: Path) -> Original:
    adapter_file = file.with_name("adapter_config.json")
    original = of_trl_fields(read_saved_arguments(file), _mapping_in(adapter_file) if adapter_file.exists() else None)
    if not adapter_file.exists() and not file.with_name("config.json").exists():
        original.notes.append(_MAY_BE_LORA)
    return original


def _of_config(file: Path) -> Original:
    values = _mapping_in(file)
    if not any(str(name).partition(".")[0] in _VERL_SECTIONS for name in values):
        if values.get("generation_batch_size") and values.get("steps_per_generation") and "hub_strategy" in values:
            saved = of_trl_fields(values, adapter=None)  # as `GRPOConfig.to_json_string` writes it
            saved.notes.append(_MAY_BE_LORA)
            return saved
        original = Original(TRL)
        original.update(values)
        return original
    bases = values.pop("defaults", [])
    if not isinstance(bases, list) or any(base not in ("ppo_trainer", "_self_") for base in bases):
        raise AblateError(f"{file} builds on other files. Import the whole config, which verl prints with --cfg job.")
    original = Original(VERL)
    original.update(values)
    for name, usual in _VERL_REFERENCES.items():
        if str(original.values.get(name)) == usual:
            del original.values[name]
    return original


def _mapping_in(file: Path) -> dict[str, Any]:
    text = _text_of(file)
    try:
        values = json.loads(text) if file.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the rest of YAML's message quotes the line, perhaps with a token
        line = f" in line {mark.line + 1}" if mark else ""
        raise AblateError(f"{file} cannot be parsed{line}: {first_line(error)}. Correct it.") from error
    if not isinstance(values, dict):
        raise AblateError(f"{file} holds no settings by name. Give a TRL or verl config.")
    return values


def _text_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AblateError(f"{file} is not text in UTF-8. Save it again in that encoding.") from error
