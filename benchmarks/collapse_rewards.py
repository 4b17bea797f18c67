"""The rewards with which `benchmarks.collapse` drives a run. Each acts from the step in `DRIVEN_FROM` on."""

import os
from typing import Any


def _is_driven(trainer_state: Any) -> bool:
    return int(trainer_state.global_step) + 1 >= int(os.environ.get("DRIVEN_FROM", 1))


def longer(completion_ids: list[list[int]], trainer_state: Any, **columns: Any) -> list[float]:
    return [len(tokens) / 4 if _is_driven(trainer_state) else 0.0 for tokens in completion_ids]


def shorter(completion_ids: list[list[int]], trainer_state: Any, **columns: Any) -> list[float]:
    return [-len(tokens) / 4 if _is_driven(trainer_state) else 0.0 for tokens in completion_ids]


def has_a_box(completions: list[str], **columns: Any) -> list[bool]:
    """Accept any boxed answer, so that a run can get shorter at no cost."""
    return ["\\boxed{" in completion for completion in completions]
