"""What a step leaves in the logs: its metrics, and a few of its samples to read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import fsum
from statistics import fmean, mean, stdev
from typing import Any

from ablate.config.metric_names import METRICS
from ablate.rollouts.episodes import flattened
from ablate.training.episode_metrics import episode_metrics
from ablate.training.samples import Sample, Update

Groups = Sequence[Sequence[Sample]]

_NOT_AVERAGED: dict[str, Callable[[list[float]], float]] = {"memory_retries": sum, "max_ratio": max}


@dataclass(frozen=True)
class StepReport:
    """A step's line of metrics.jsonl, and its lines of samples.jsonl."""

    metrics: dict[str, Any]
    samples: list[dict[str, Any]]


def step_report(
    groups: Groups,
    updates: Sequence[Update],
    results: Sequence[Mapping[str, float]],
    loss_metrics: Sequence[str],
    learning_rate: float,
    seconds: float,
    logged_samples: int,
    of_other_parts: Mapping[str, Any],
) -> StepReport:
    """Return the report of a step. `results` holds the metrics of each of its updates.

    The metrics of a sampler, a critic or a teacher exist only in the steps that have one.
    """
    step, tokens = updates[0].step, sum(sample.length for sample in flattened(groups))
    metrics = {
        **dict.fromkeys(METRICS),
        "memory_retries": 0,
        **rollout_metrics(groups),
        **episode_metrics(flattened(groups)),
        **update_metrics(updates, results, loss_metrics),
        "step": step,
        "learning_rate": learning_rate,
        "tokens": tokens,
        "seconds": seconds,
        "tokens_per_second": tokens / seconds,
    }
    metrics = _beside(of_other_parts, metrics) | dict(of_other_parts)
    metrics |= _beside(metrics, logged_metrics(groups))
    return StepReport(metrics, sample_rows(groups, step, logged_samples))


def update_metrics(
    updates: Sequence[Update], results: Sequence[Mapping[str, float]], loss_metrics: Sequence[str]
) -> dict[str, float]:
    """Return the means over a step's updates. Those without samples are left out, or their zeros would dilute them.

    The `loss_metrics` are 0 in an update whose samples all skip the forward pass.
    """
    filled = [result for update, result in zip(updates, results, strict=True) if update.denominators.sequences]
    values = defaultdict(list)
    for result in filled or results:
        for name, value in {**dict.fromkeys(loss_metrics, 0.0), **result}.items():
            values[name].append(value)
    return {name: _NOT_AVERAGED.get(name, fmean)(values[name]) for name in values}


def rollout_metrics(groups: Groups) -> dict[str, float | None]:
    """Return the metrics of all rollouts, before any selection, so that they mean the same for every objective."""
    samples = flattened(groups)
    rewards = [sample.reward for sample in samples if sample.reward]
    if not rewards:
        return {}
    lengths = [sample.length for sample in samples]
    scored = [reward for reward in rewards if reward.is_scored]
    totals_by_group = [{s.reward.total for s in group if s.reward and s.is_scored} for group in groups]
    always_nan = set.intersection(*(set(reward.nans) for reward in rewards))
    totals = [reward.total for reward in scored]
    overall = {"reward": _mean(totals), "reward_std": stdev(totals) if len(totals) > 1 else None}
    parts = {
        f"reward_{part}": _mean([reward.parts[part] for reward in scored]) if part not in always_nan else None
        for part in rewards[0].parts
    }
    return {
        **overall,
        **_beside(overall, parts),
        "accuracy": _mean([reward.truly_correct for reward in rewards if reward.failure != "error"]),
        "length": fmean(lengths),
        "truncated_share": fmean(sample.truncated for sample in samples),
        "equal_reward_share": _mean([len(distinct) == 1 for distinct in totals_by_group if distinct]),
        "selected_share": fmean(sample.selected for sample in samples),
        "advantage_share": fmean(sample.selected and sample.largest_advantage > 0 for sample in samples),
        "unscored_rollouts": len(rewards) - len(scored),
        "nan_rewards": sum(bool(reward.nans) for reward in rewards),
        "grader_timeouts": sum(reward.failure == "timeout" for reward in rewards),
        "grader_errors": sum(reward.failure == "error" for reward in rewards),
        # −log π of a sampled token is an unbiased estimate of the entropy there. The trainer's exact figure would cover
        # only the samples that it runs, which differ between objectives.
        "entropy": -fsum(flattened(sample.sampler_logprobs or () for sample in samples)) / sum(lengths),
    }


def logged_metrics(groups: Groups) -> dict[str, float]:
    """Return the mean of each value that a user's function has passed to `log_metric`."""
    logs = [group[0].reward.metrics for group in groups if group[0].reward]
    names = dict.fromkeys(name for each in logs for name in each)
    return {name: mean(each[name] for each in logs if name in each) for name in names}


def sample_rows(groups: Groups, step: int, count: int) -> list[dict[str, Any]]:
    """Return the first sample of each group, then the second and so on. Rewards play no part, so the view is fair."""
    places = [(place, index) for index, group in enumerate(groups) for place in range(len(group))]
    chosen = sorted((index, place) for place, index in sorted(places)[:count])
    rows = []
    for index, place in chosen:
        sample = groups[index][place]
        row = {
            "step": step,
            "id": sample.problem.id,
            "question": sample.problem.question,
            "gold": sample.problem.gold,
            "response": sample.text,
            "tokens": sample.length,
            "truncated": sample.truncated,
            "reward": sample.reward.total if sample.reward and sample.is_scored else None,
            "advantage": sample.advantage,
            "selected": sample.selected,
            **(sample.conversation.fields() if sample.conversation else {}),
        }
        rows.append(row | _beside(row, sample.reward.extras if sample.reward else {}))
    return rows


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _beside(ours: Mapping[str, Any], logged: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a user's function has logged, under names that replace none of ours."""
    return {f"logged_{name}" if name in ours else name: value for name, value in logged.items()}
