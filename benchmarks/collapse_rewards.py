"""The rewards with which `benchmarks.collapse` drives a run. Each acts from the step in `DRIVEN_FROM` on."""

import os


def _is_driven(trainer_state) -> bool:
    return trainer_state.global_step + 1 >= int(os.environ.get("DRIVEN_FROM", 1))


def longer(completion_ids, trainer_state, **columns) -> list[float]:
    return [len(tokens) / 4 if _is_driven(trainer_state) else 0.0 for tokens in completion_ids]


def shorter(completion_ids, trainer_state, **columns) -> list[float]:
    return [-len(tokens) / 4 if _is_driven(trainer_state) else 0.0 for tokens in completion_ids]


def has_a_box(completions, **columns) -> list[bool]:
    """Accept any boxed answer, so that a run can get shorter at no cost."""
    return ["\\boxed{" in completion for completion in completions]
