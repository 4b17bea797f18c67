"""Keep unscored samples away from a user's function, which knows only groups of one size."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ablate.objectives.batch import Rollout


def on_scored_samples(function: Callable[[Rollout], Tensor], rollout: Rollout) -> Tensor:
    """Return the function's values, [P, G, 1] or [P, G, T], from scored samples alone. The others get 0.

    It is called once for each number of scored samples that a group has, and gives those groups their values. The
    other groups are cut or repeated to that size, so that a statistic of the whole step still covers them all.
    A lone sample is repeated too, and so is a group of equal rewards.
    """
    scored = rollout.scored
    if scored.all():
        return function(rollout)
    counts, width = scored.sum(dim=1), rollout.mask.shape[2]
    groups = counts.nonzero()[:, 0]
    result = torch.zeros(*scored.shape, 1, dtype=torch.float64)
    for count in counts[groups].unique().tolist():
        places = _scored_places(scored[groups], size=max(count, 2))
        values = function(gathered(rollout, groups[:, None], places))
        if values.shape[2] > 1:
            values = pad(values, (0, width - values.shape[2]))
            result = result.expand(-1, -1, width).clone()
        own = counts[groups] == count
        result[groups[own, None], places[own, :count]] = values[own, :count]
    return result


def without_unscored(rollout: Rollout) -> Rollout:
    """Return the groups that have a scored sample, in which those are repeated in place of the others."""
    scored = rollout.scored
    if scored.all():
        return rollout
    groups = scored.any(dim=1).nonzero()[:, 0]
    return gathered(rollout, groups[:, None], _scored_places(scored[groups], size=scored.shape[1]))


def _scored_places(scored: Tensor, size: int) -> Tensor:
    """Return the places of each group's scored samples, cut or repeated to this size."""
    scored_first = scored.long().argsort(dim=1, descending=True, stable=True)
    return scored_first.gather(1, torch.arange(size) % scored.sum(dim=1, keepdim=True))


def gathered(rollout: Rollout, groups: Tensor, places: Tensor) -> Rollout:
    """Return the rollout of the samples at these indices."""
    width = int(rollout.mask[groups, places].nonzero()[:, 2].max()) + 1

    def gather(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: gather(part) for name, part in value.items()}
        if isinstance(value, tuple) and value:  # one for each group
            return tuple(value[group] for group in groups[:, 0].tolist())
        if not isinstance(value, Tensor):
            return value
        return value[groups, places, :width] if value.dim() == 3 else value[groups, places]

    return replace(rollout, **{name: gather(value) for name, value in vars(rollout).items()})
