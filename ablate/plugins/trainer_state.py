"""The `trainer_state` that a user's reward is given."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainerState:
    """The fields of transformers' `TrainerState`. Those that no hash covers, such as `save_steps`, are constant."""

    global_step: int = 0  # the steps that are finished
    max_steps: int = 1
    epoch: float = 0.0
    num_train_epochs: int = 1
    train_batch_size: int | None = None  # completions in a step
    num_input_tokens_seen: int = 0  # of the completions so far
    log_history: list[dict[str, float]] = field(default_factory=list)
    logging_steps: int = 1
    eval_steps: int = 500
    save_steps: int = 500
    total_flos: float = 0.0
    best_metric: float | None = None
    best_global_step: int | None = None
    best_model_checkpoint: str | None = None
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True
    is_hyper_param_search: bool = False
    trial_name: str | None = None
    trial_params: dict[str, Any] | None = None
    stateful_callbacks: dict[str, Any] = field(default_factory=dict)
