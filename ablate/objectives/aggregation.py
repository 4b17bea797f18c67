"""⟨x⟩: from per-token values [B, T] to a micro-batch's share of one number."""

from collections.abc import Callable

from torch import Tensor

from ablate.objectives.batch import Batch


def sequence_mean(values: Tensor, batch: Batch) -> Tensor:
    """(1/N) Σᵢ (1/|oᵢ|) Σₜ xᵢₜ, the paper's. A token of a short completion weighs more."""
    lengths = batch.mask.sum(dim=1).clamp(min=1)
    return (_sums(values, batch) / lengths).sum() / batch.denominators.sequences


def token_mean(values: Tensor, batch: Batch) -> Tensor:
    """Σᵢ Σₜ xᵢₜ / Σᵢ |oᵢ|."""
    return _sums(values, batch).sum() / max(batch.denominators.tokens, 1)


def step_token_mean(values: Tensor, batch: Batch) -> Tensor:
    """M Σᵢ Σₜ xᵢₜ / Σⱼ |oⱼ|, where j runs over all M minibatches. A token weighs the same in each of them."""
    return _sums(values, batch).sum() / (batch.denominators.mean_tokens or max(batch.denominators.tokens, 1))


def prompt_mean(values: Tensor, batch: Batch) -> Tensor:
    """(1/P) Σₚ Σᵢ Σₜ xᵢₜ / Σᵢ |oᵢ|, where i runs over prompt p's group. Every prompt weighs the same."""
    counts = batch.denominators.group_tokens
    tokens = values.new_tensor(counts).clamp(min=1)[batch.groups]
    return (_sums(values, batch) / tokens).sum() / max(sum(map(bool, counts)), 1)


def sequence_sum(values: Tensor, batch: Batch) -> Tensor:
    """(1/N) Σᵢ Σₜ xᵢₜ: a completion counts as one action."""
    return _sums(values, batch).sum() / batch.denominators.sequences


def constant(values: Tensor, batch: Batch) -> Tensor:
    """Σᵢ Σₜ xᵢₜ / (N × the token limit). No length enters the divisor."""
    return _sums(values, batch).sum() / (batch.denominators.sequences * batch.denominators.token_limit)


def _sums(values: Tensor, batch: Batch) -> Tensor:
    return values.where(batch.mask, 0.0).sum(dim=1)


AGGREGATIONS: dict[str, Callable[[Tensor, Batch], Tensor]] = {
    "sequence_mean": sequence_mean,
    "token_mean": token_mean,
    "prompt_mean": prompt_mean,
    "sequence_sum": sequence_sum,
    "constant": constant,
    "step_token_mean": step_token_mean,
}
