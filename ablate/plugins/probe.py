"""Try a user's parts on made-up numbers, for the faults that would give a wrong result that looks right."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ablate.config.schema import Config
from ablate.objectives.batch import Batch, Denominators, Rollout
from ablate.objectives.objective import Objective
from ablate.objectives.unscored import gathered
from ablate.plugins.objects import UserObject
from ablate.plugins.sampler import UserSampler
from ablate.system.errors import AblateError

LENGTHS = (7, 1, 4, 7, 2, 5)
ADVANTAGES = (1.3, -0.6, 0.0, -1.1, 0.4, 0.0)
DRIFTS = {"at the first update of a step": 0.0, "at a later update": 0.3}  # of log π from log π_old
LATE_STEP = 1000  # a term may fade in
STEPS = (1, 2, 3, LATE_STEP)
_DIVIDE = "Sum over batch.mask and divide by batch.denominators, as ablate.objectives.aggregation does."
_STEP_WIDE = (
    "What needs the whole step, such as a quantile, a covariance or a random mask, belongs in "
    "objective.token_weight_function, which sees every token at once."
)


def probe(
    objective: Objective,
    name: str,
    reward_parts: Sequence[str],
    group_size: int,
    token_limit: int,
    objects: Collection[UserObject] = (),
) -> None:
    """Raise if the user's functions, called `name`, are not repeatable, finite and independent of the batching."""
    by_token = objective.config.kl_in == "return" or not objective.rollout_needs.isdisjoint({"teacher", "values"})
    if objective.advantage_function or objective.token_weight_function:
        rollouts = partial(_rollouts, objective, reward_parts, group_size, token_limit)
        by_token = _probe_repeats(objective, objects, rollouts, name).shape[2] > 1
    if objective.surrogate_function or objective.loss_function:
        for when, drift in DRIFTS.items():
            batch = _batch(objective, reward_parts, drift, token_limit)
            batch = replace(batch, advantages=batch.advantages * batch.mask) if by_token else batch
            _probe_loss(objective, batch, f"of {name} {when}")


def probe_sampler(sampler: UserSampler, config: Config, reward_parts: Sequence[str]) -> None:
    """Raise if a user's sampler would draw other problems in a run that is resumed after each step."""
    train, objective = config.train, Objective(config.objective)

    def draws(resumes: bool) -> Iterator[list[str]]:
        sampler.restore(b"")
        for rollout in _rollouts(objective, reward_parts, train.group_size, train.max_new_tokens):
            ids = [problem.id for problem in sampler.draw(config, rollout.step)]
            yield ids
            if reward_parts:
                groups = torch.arange(len(ids))[:, None] % len(rollout.rewards)
                shown = gathered(rollout, groups, torch.arange(train.group_size)[None])
                sampler.observe(config, replace(shown, problem_ids=tuple(ids)))
            if resumes:
                sampler.restore(sampler.snapshot())

    if list(draws(resumes=False)) != list(draws(resumes=True)):
        raise AblateError(
            f"Your sampler {sampler.code.name} does not draw the same problems twice, so a run could not be resumed. "
            "Let state_dict and load_state_dict hold all that it remembers, and draw any random numbers with the "
            "argument `generator` of next."
        )


def _probe_repeats(
    objective: Objective, objects: Collection[UserObject], rollouts: Callable[[], Iterator[Rollout]], name: str
) -> Tensor:
    """Raise unless a few steps give the same again in a run that is resumed after each. Return some advantages."""

    def steps(resumes: bool) -> Iterator[dict[str, Tensor]]:
        for part in objects:
            part.restore(b"")
        for rollout in rollouts():
            found = {"advantage": objective.advantages(rollout).clone()}
            if weights := objective.token_weight_function:
                found["token weight"] = weights(replace(rollout, advantages=found["advantage"].clone())).clone()
            yield found
            for part in objects if resumes else ():
                part.restore(part.snapshot())

    unbroken = list(steps(resumes=False))
    for expected, found in zip(unbroken, steps(resumes=True), strict=True):
        for what in expected:
            if not expected[what].equal(found[what]):
                raise AblateError(
                    f"The {what} of {name} is not the same twice, so a run could not be resumed. Remove its state, or "
                    "keep all of it in the state_dict of a class. Draw random numbers with generator=rollout.generator."
                )
    return unbroken[0]["advantage"]


def _probe_loss(objective: Objective, batch: Batch, where: str) -> None:
    rows, width = list(range(len(LENGTHS))), max(LENGTHS)
    whole = _summed(objective, batch, [(rows, width)])
    trials = {
        "is not the same twice": ([(rows, width)], f"Remove its randomness and its state. {_STEP_WIDE}"),
        "depends on padding": ([(rows, width + 5)], f"{_DIVIDE} {_STEP_WIDE}"),
        "depends on the micro-batch size": ([([row], LENGTHS[row]) for row in rows], f"{_DIVIDE} {_STEP_WIDE}"),
    }
    for fault, (pieces, fix) in trials.items():
        other = _summed(objective, batch, pieces)
        for what in whole | other:
            both = [each.get(what, torch.zeros(())) for each in (whole, other)]
            if not all(each.isfinite().all() for each in both):
                raise AblateError(
                    f"The {what} {where} is NaN or infinite. Guard its divisions and logarithms: an advantage may be "
                    "0, a completion one token, and every tensor is 0 where batch.mask is false."
                )
            if (both[0] - both[1]).norm() > 1e-4 * both[0].norm() + 1e-6:
                raise AblateError(f"The {what} {where} {fault}. {fix}")


def _summed(objective: Objective, batch: Batch, pieces: Sequence[tuple[list[int], int]]) -> dict[str, Tensor]:
    """Return the loss, gradient and metrics summed over micro-batches, each given by its rows and its width."""
    leaves = [each for each in (batch.logprobs, batch.entropy) if each is not None]
    totals: dict[str, Tensor] = {}
    for rows, width in pieces:
        loss = objective.loss(_piece(batch, rows, width))
        gradients = torch.stack(torch.autograd.grad(loss.value, leaves, materialize_grads=True))
        found = {"loss": loss.value.detach(), "gradient": gradients[:, batch.mask]}
        for what, share in (found | {f"metric {name}": each for name, each in loss.metrics.items()}).items():
            totals[what] = totals.get(what, 0.0) + share
    return totals


def _piece(batch: Batch, rows: list[int], width: int) -> Batch:
    def cut(tensor: Tensor) -> Tensor:
        return tensor[rows] if tensor.shape != batch.mask.shape else pad(tensor[rows], (0, width - max(LENGTHS)))

    tensors: dict[str, Any] = {name: cut(value) for name, value in vars(batch).items() if isinstance(value, Tensor)}
    return replace(batch, **tensors, rewards={name: cut(each) for name, each in batch.rewards.items()})


def _batch(objective: Objective, reward_parts: Sequence[str], drift: float, token_limit: int) -> Batch:
    random, mask = torch.Generator().manual_seed(0), torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]

    def noise(size: float) -> Tensor:
        return size * torch.randn(mask.shape, generator=random) * mask

    old = -noise(2.0).abs()
    old[0, 0] = 0.0  # a certain token
    advantages = torch.tensor(ADVANTAGES if reward_parts else [1.0] * len(LENGTHS))[:, None]
    return Batch(
        logprobs=(old + noise(drift)).clamp(max=0).requires_grad_(),
        old_logprobs=old,
        ref_logprobs=(old + noise(drift)).clamp(max=0) if objective.needs_reference else None,
        sampler_logprobs=(old + noise(drift)).clamp(max=0) if reward_parts else None,
        entropy=noise(1.0).abs().requires_grad_() if objective.needs_entropy else None,
        mask=mask,
        advantages=advantages,
        groups=torch.arange(len(LENGTHS)) // 3,
        rewards={name: (advantages[:, 0] > 0).float() for name in reward_parts},
        step=LATE_STEP if drift else 1,
        denominators=Denominators(len(LENGTHS), sum(LENGTHS), token_limit, (sum(LENGTHS[:3]), sum(LENGTHS[3:]))),
        token_weights=noise(1.0).abs() if objective.token_weight_function else None,
        completion_ids=(50 * old.abs()).long(),
    )


def _rollouts(
    objective: Objective, reward_parts: Sequence[str], group_size: int, token_limit: int
) -> Iterator[Rollout]:
    """Yield a few made-up steps, of which every other one has other rewards."""
    for number, step in enumerate(STEPS):
        rollout = _rollout(objective, reward_parts, group_size, token_limit)
        yield replace(rollout, rewards=1 - rollout.rewards / 2 if number % 2 else rollout.rewards, step=step)


def _rollout(objective: Objective, reward_parts: Sequence[str], group_size: int, token_limit: int) -> Rollout:
    """Return three made-up groups: with no right answer, with one, and with only right ones."""
    correct = torch.arange(group_size) < torch.tensor([[0], [1], [group_size]])
    parts = {name: correct.double() * (name == "correct") for name in reward_parts}
    lengths = (torch.arange(3 * group_size).view(3, -1) % 7 + 1).clamp(max=token_limit)
    lengths[2] = lengths.max()
    mask = torch.arange(int(lengths.max())) < lengths[..., None]
    needs, random = objective.rollout_needs, torch.Generator().manual_seed(0)
    noise = torch.rand(mask.shape, generator=random, dtype=torch.float64) * mask
    return Rollout(
        rewards=correct.double(),
        reward_parts=parts,
        correct=correct,
        lengths=lengths,
        truncated=torch.zeros_like(correct),
        selected=torch.ones_like(correct),
        log_ratios=0.0 * mask.double() if "reference" in needs else None,
        token_limit=token_limit,
        step=1,
        entropy=noise if "entropy" in needs else None,
        old_logprobs=-noise if "logprobs" in needs else None,
        generator=random,
        problem_ids=("0", "1", "2"),
        completion_ids=(200 * noise).long(),
        sampler_logprobs=-noise,
        token_rewards=torch.zeros_like(noise),
        teacher_logprobs=-noise.square() if "teacher" in needs else None,
        values=noise / 2 if "values" in needs else None,
    )
