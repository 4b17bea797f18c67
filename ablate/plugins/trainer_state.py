"""The `trainer_state` that a user's reward is given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ablate.config.metric_names import MACHINE_METRICS
from ablate.config.schema import Config

# The last two are how `vars`, `copy` and `pickle` take all fields at once.
_TELL_THE_RUNS_LENGTH = {"max_steps", "num_train_epochs", "__dict__", "__reduce_ex__"}


@dataclass
class TrainerState:
    """The fields of transformers' `TrainerState`. Those that no hash covers, such as `save_steps`, are constant."""

    global_step: int = 0  # the steps that are finished, or with `train.schedule_unit=update` the updates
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

    # How often the run's length was read in this process. A reward that reads it may differ in a longer run.
    length_reads: ClassVar[int] = 0

    def __getattribute__(self, name: str) -> Any:
        if name in _TELL_THE_RUNS_LENGTH:
            TrainerState.length_reads += 1
        return super().__getattribute__(name)


def trainer_state(
    config: Config, problems: int, step: int, history: Sequence[Mapping[str, Any]] = (), steps: int | None = None
) -> TrainerState:
    """Return what a user's function is told at `step`. Timings are left out, so that a resumed run is told the same."""
    train, steps = config.train, steps or config.train.steps or step
    hidden = MACHINE_METRICS if config.reward.control == "none" else (*MACHINE_METRICS, "accuracy", "return")
    steps_per_epoch = math.ceil(train.problems_per_epoch(problems) / train.prompts_per_step)
    return TrainerState(
        global_step=(step - 1) * train.schedule_units_per_step,
        max_steps=steps * train.schedule_units_per_step,
        epoch=(step - 1) / steps_per_epoch,
        num_train_epochs=math.ceil(steps / steps_per_epoch),
        train_batch_size=train.prompts_per_step * train.group_size,
        num_input_tokens_seen=sum(row["tokens"] for row in history),
        log_history=[
            {name: value for name, value in row.items() if value is not None and name not in hidden} for row in history
        ],
    )
