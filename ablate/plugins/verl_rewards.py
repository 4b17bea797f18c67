"""A reward with verl's signature, which scores one completion at a time."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import TYPE_CHECKING, Any

from ablate.plugins.guard import awaited, guarded
from ablate.system.errors import AblateError

if TYPE_CHECKING:
    from ablate.tasks.prompts import Reply


def has_verl_signature(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters
    return "solution_str" in parameters and "completions" not in parameters


def verl_arguments(reply: "Reply") -> dict[str, Any]:
    """Return what verl passes to `compute_score`. The ground truth is the file's own value, if it has one."""
    columns = reply.problem.columns
    reward_model = columns.get("reward_model")
    holder = reward_model if isinstance(reward_model, Mapping) and "ground_truth" in reward_model else columns
    return {
        "data_source": columns.get("data_source"),
        "solution_str": reply.text,
        "ground_truth": deepcopy(holder.get("ground_truth", reply.problem.gold)),
        "extra_info": deepcopy(columns.get("extra_info")) or {},
    }


def verl_scores(
    function: Callable[..., Any],
    name: str,
    calls: Sequence[Mapping[str, Any]],
    log_metric: Callable[[str, float], None],
) -> list[Any]:
    """Return the score of each call. The other numbers in a returned dict are logged as metrics."""
    with guarded(f"Your function {name}"):
        results = [function(**arguments) for arguments in calls]
        if results and inspect.isawaitable(results[0]):
            results = awaited(_all_results(results))
    scores = []
    for result in results:
        fields = result if isinstance(result, Mapping) else {"score": result}
        score = fields.get("score", "")
        if score is not None and not hasattr(score, "__float__"):
            raise AblateError(
                f"Your function {name} returned {repr(result)[:80]} for a completion. Return a number, or a dict with "
                'the key "score".'
            )
        scores.append(score)
        for field, value in fields.items():
            if field != "score" and isinstance(value, Real):
                log_metric(field, float(value))
    return scores


async def _all_results(awaitables: Sequence[Awaitable[Any]]) -> list[Any]:
    return await asyncio.gather(*awaitables)
