"""The parts of a translation that TRL and verl have in common."""

from typing import Any

from omegaconf import MISSING

from ablate.porting.original import Original, Settings

# Neither library adds a reward, an instruction or a stop string of its own. Both drop an epoch's last few problems,
# and start a warm-up at a rate of 0.
NOTHING_ADDED: Settings = {
    "objective": "grpo",
    "prompt": "verbatim",
    "reward.correct": 0.0,
    "reward.format": 0.0,
    "train.stop": [],
    "train.drop_last": True,
    "train.warmup_from_zero": True,
}


def model_at(path: str | None, revision: str | None = None) -> Settings:
    return {"model.path": path, "model.revision": revision} if path else {"model": MISSING}


def lora(original: Original, rank: int, alpha: float, targets_name: str) -> Settings:
    """Return the settings of an adapter. `targets_name` is the setting that holds PEFT's `target_modules`."""
    targets = original[targets_name]
    if targets is None:
        original.notes.append("LoRA's targets are PEFT's default for Llama, Qwen, Gemma and Mistral.")
        targets = ["q_proj", "v_proj"]
    elif targets in ("all-linear", ["all-linear"]):
        targets = None
    elif isinstance(targets, str):
        original.refuse(targets_name, "It is a pattern, and ablate takes a list. Dropping it adapts all linear layers")
        targets = None
    return {
        "model.finetune": "lora",
        "model.lora.rank": rank,
        "model.lora.alpha": alpha,
        "model.lora.targets": targets and sorted(targets),
    }


def template_variables(variables: dict[str, Any]) -> Settings:
    return {f"prompt.chat_template_kwargs.{name}": value for name, value in variables.items()}


def as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
