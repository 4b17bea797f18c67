"""A user's advantage, token weights, surrogate or loss as a part of an objective. Each call's result is checked."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from ablate.config.metric_names import LATER_METRICS, METRICS
from ablate.objectives.aggregation import token_mean
from ablate.objectives.batch import Batch, Loss, Rollout
from ablate.objectives.objective import Objective
from ablate.objectives.parts import ObjectiveConfig
from ablate.plugins.code import UserCode
from ablate.plugins.objects import UserObject, is_object
from ablate.system.errors import AblateError

_OF_A_WHOLE_STEP = ("advantage_function", "token_weight_function")
_TAKEN = set(METRICS) - {"kl", "clipped_share", "capped_share", *LATER_METRICS}


def objects_among(functions: Mapping[str, UserCode]) -> dict[str, UserCode]:
    """Return the user's parts that are objects, and so may have a state."""
    for key, code in functions.items():
        if key not in _OF_A_WHOLE_STEP and inspect.isclass(code.function):
            raise AblateError(
                f"objective.{key} names the class {code.name}, but it runs for each micro-batch, where a state would "
                "depend on their size. Write a function, and keep any state in an advantage or in token weights."
            )
    return {key: code for key, code in functions.items() if key in _OF_A_WHOLE_STEP and is_object(code)}


def build_objective(
    config: ObjectiveConfig, functions: Mapping[str, UserCode], objects: Mapping[str, UserObject] | None = None
) -> Objective:
    """Return the objective, with the user's functions by their config keys. Each gets the options that it takes.

    `objects` holds the run's own instances of those that are objects.
    """
    objects = objects or {}

    def accepts(key: str, option: str) -> bool:
        return objects[key].accepts(option, "__call__") if key in objects else functions[key].accepts(option)

    for option in config.options if functions else ():
        if not any(accepts(key, option) for key in functions):
            names = " or ".join(code.name for code in functions.values())
            raise AblateError(f"objective.options has {option}, which is no argument of {names}. Correct or drop it.")

    def bound(key: str, checked: Callable[..., Any]) -> Any:
        if not (code := functions.get(key)):
            return None
        options = {name: value for name, value in config.options.items() if accepts(key, name)}
        if key in objects:
            return lambda rollout: checked(code, objects[key].call_in_step(rollout.step, options, rollout), rollout)
        return lambda given: checked(code, code.run(given, **options), given)

    own = (
        bound("advantage_function", _advantage),
        bound("surrogate_function", _surrogate),
        bound("loss_function", _loss),
        bound("token_weight_function", _token_weights),
    )
    return Objective(config, *own)


def _advantage(code: UserCode, values: object, rollout: Rollout) -> Tensor:
    shapes = rollout.rewards.shape, rollout.mask.shape
    if not isinstance(values, Tensor) or values.shape not in shapes:
        _refuse(code, values, f"a tensor [P, G] or [P, G, T], here {list(shapes[0])} or {list(shapes[1])}")
    values = values[..., None] if values.dim() == 2 else values.where(rollout.mask, 0)
    if not values.isfinite().all():
        raise AblateError(
            f"Your function {code.name} gave an advantage that is NaN or infinite, for the rewards "
            f"{rollout.rewards[~values.isfinite().flatten(1).all(dim=1)][0].tolist()}. Guard its divisions."
        )
    return values.double()


def _token_weights(code: UserCode, weights: object, rollout: Rollout) -> Tensor:
    if not isinstance(weights, Tensor) or weights.shape != rollout.mask.shape:
        _refuse(code, weights, f"a tensor [P, G, T], here {list(rollout.mask.shape)}")
    if not (weights := weights.double().where(rollout.mask, 0.0)).isfinite().all():
        raise AblateError(
            f"Your function {code.name} gave a token weight that is NaN or infinite. Guard its divisions."
        )
    return weights


def _surrogate(code: UserCode, returned: Any, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    gain, metrics = _with_metrics(returned)
    if not isinstance(gain, Tensor) or gain.shape != batch.mask.shape or not gain.requires_grad:
        _refuse(code, gain, f"a tensor [B, T], here {list(batch.mask.shape)}, with a gradient through batch.logprobs")
    return gain, _shares(code, metrics, batch)


def _loss(code: UserCode, returned: Any, batch: Batch) -> Loss:
    value, metrics = _with_metrics(returned)
    if not isinstance(value, Tensor) or value.dim() or not value.requires_grad:
        _refuse(code, value, "a scalar tensor with a gradient through batch.logprobs, alone or with a dict of metrics")
    return Loss(value, _shares(code, metrics, batch))


def _with_metrics(returned: Any) -> tuple[Any, Mapping[str, Any]]:
    if isinstance(returned, Loss):
        return returned.value, returned.metrics
    has_metrics = isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)
    return returned if has_metrics else (returned, {})


def _shares(code: UserCode, metrics: Mapping[str, Any], batch: Batch) -> dict[str, Tensor]:
    """Return each metric as this micro-batch's share. One that is given for each token becomes its token mean."""
    shares = {}
    for name, metric in metrics.items():
        if not re.fullmatch(r"[A-Za-z]\w*", str(name)) or name in _TAKEN or name.startswith("reward_"):
            raise AblateError(
                f"Your function {code.name} has a metric {name!r}. That name is taken or no word: rename it."
            )
        if isinstance(metric, Tensor) and metric.shape == batch.mask.shape:
            metric = token_mean(metric.float(), batch)
        if not isinstance(metric, Tensor | int | float) or torch.as_tensor(metric).numel() != 1:
            _refuse(code, metric, f"one number, or a tensor [B, T], as the metric {name}")
        shares[f"logged_{name}" if name in LATER_METRICS else name] = (
            torch.as_tensor(metric).detach().float().reshape(())
        )
    return shares


def _refuse(code: UserCode, returned: object, wanted: str) -> NoReturn:
    shown = repr(returned)[:60]
    if isinstance(returned, Tensor):
        shown = f"a tensor {list(returned.shape)}{'' if returned.requires_grad else ' without a gradient'}"
    raise AblateError(f"Your function {code.name} returned {shown}. Return {wanted}.")
