"""An objective is data: one choice from each of a few short lists. The defaults are the paper's GRPO."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ablate.setting import (
    FILE_NAME,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Affects,
    Condition,
    Rule,
    Values,
    setting,
    settings_of,
    where,
    without,
)

NEEDS = ("entropy", "logprobs", "reference", "teacher")
FUNCTIONS = ("advantage_function", "token_weight_function", "surrogate_function", "loss_function")

IN_TRAINING = Condition("in training", lambda values: values.get("objective.source") in ("rollouts", "solutions"))
WITH_ROLLOUTS = Condition("with rollouts", lambda values: values.get("objective.source") == "rollouts")
_OUR_ADVANTAGE = without("objective.advantage_function", within=WITH_ROLLOUTS)
_OUR_LOSS = without("objective.loss_function", within=IN_TRAINING)
_OUR_LOSS_ON_ROLLOUTS = without("objective.loss_function", within=WITH_ROLLOUTS)
_OUR_SURROGATE = Condition(
    "in training, without a surrogate or a loss of your own",
    lambda values: not values.get("objective.surrogate_function"),
    within=_OUR_LOSS,
)
_REWARDED = Condition(
    "where `objective.weight` acts and is not `one` or `zero`",
    lambda values: values.get("objective.weight") not in ("one", "zero"),
    within=_OUR_ADVANTAGE,
)
_BY_TURN = where("objective.weight", "reward", within=_OUR_ADVANTAGE)
WITH_CRITIC = where("objective.baseline", "critic", within=_REWARDED)
_CLIPPED = where("objective.surrogate", "clipped_ratio", "sequence_ratio", within=_OUR_SURROGATE)
_GATED = where("objective.surrogate", "soft_gate", within=_OUR_SURROGATE)
_CLIP_COV = where("objective.tokens", "clip_cov", within=_OUR_LOSS_ON_ROLLOUTS)
_IMPORTANCE = Condition(
    "with `objective.importance_cap`",
    lambda values: values.get("objective.importance_cap"),
    within=_OUR_LOSS_ON_ROLLOUTS,
)


def has_own_function(values: Values) -> bool:
    """Return whether the objective calls any function of the user's."""
    on_rollouts = values.get("objective.advantage_function") or values.get("objective.token_weight_function")
    on_batches = values.get("objective.surrogate_function") or values.get("objective.loss_function")
    return bool((on_rollouts and WITH_ROLLOUTS.holds(values)) or (on_batches and IN_TRAINING.holds(values)))


def _kl_has_a_place(values: Values) -> bool:
    return (_OUR_LOSS if values.get("objective.kl_in") == "loss" else _REWARDED).holds(values)


def _reads_a_teacher(values: Values) -> bool:
    on_rollouts = values.get("objective.advantage_function") or values.get("objective.token_weight_function")
    return bool(
        values.get("objective.teacher_coef") or (on_rollouts and "teacher" in values.get("objective.needs", ()))
    )


WITH_TEACHER = Condition(
    "with `objective.teacher_coef` above 0, or `teacher` in `objective.needs`", _reads_a_teacher, within=WITH_ROLLOUTS
)
_OWN_FUNCTION = Condition("with a function of your own", has_own_function)


@dataclass
class ObjectiveConfig:
    """Each of these keys chooses one part of the loss, and a sweep can cross them. The defaults are `grpo`'s.

    A is a sample's advantage, and ρ = π / π_old is a token's ratio. A function of your own is named as `file.py:name`
    or `module:name`.
    """

    name: str = setting(
        "custom",
        "The objective's name in folders and tables. Nothing branches on it.",
        affects=Affects.NOTHING,
        allowed=FILE_NAME,
    )
    source: str = setting(
        "rollouts",
        "What is trained on.",
        affects=Affects.CELL,
        choices={
            "rollouts": "the policy's own samples",
            "solutions": "the data set's solutions, as in SFT",
            "none": "nothing, so the untrained model is evaluated",
        },
    )
    selection: str = setting(
        "all",
        "Which samples of a group are trained on. The others leave the denominators too.",
        affects=Affects.CELL,
        choices={
            "all": "every sample",
            "best": "the best of each group",
            "best_correct": "the same, but a group with no right answer is dropped",
            "correct": "every right answer",
            "mixed": "the groups that have both right and wrong answers",
            "varied": "the groups whose rewards are not all equal",
        },
        active=WITH_ROLLOUTS,
    )
    ties: str = setting(
        "random",
        "Which of several best samples is selected.",
        affects=Affects.CELL,
        choices={"random": "a seeded draw", "first": "the first in its group"},
        active=where("objective.selection", "best", "best_correct", within=WITH_ROLLOUTS),
    )
    max_rounds: int = setting(
        1,
        "Above 1, this is DAPO's dynamic sampling: a step samples further rounds of prompts until it has "
        "`train.prompts_per_step` mixed groups, or has taken this many rounds. `dapo` and `cispo` allow 10.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=where("objective.selection", "mixed", within=WITH_ROLLOUTS),
        neutral=1,
    )
    retire_at: float | None = setting(
        None,
        "A problem is drawn no more once this share of one of its groups is right, as in `scalerl`. null retires none, "
        "unless `data.sampler=skip_solved`, which then does so at 0.9.",
        affects=Affects.CELL,
        allowed=SHARE,
        active=WITH_ROLLOUTS,
        neutral=None,
    )
    mask_truncated: bool = setting(
        False,
        "With true, a completion that was cut off has a reward and counts as a sequence, but none of its tokens is "
        "trained on or counted. This is TRL's `mask_truncated_completions`.",
        affects=Affects.CELL,
        active=WITH_ROLLOUTS,
        neutral=False,
    )
    mask_void: bool = setting(
        False,
        "The same for an episode with a void turn, which has neither a tool call nor an answer, as in SimpleTIR.",
        affects=Affects.CELL,
        active=WITH_ROLLOUTS,
        neutral=False,
    )
    weight: str = setting(
        "reward",
        "What the advantage starts from.",
        affects=Affects.CELL,
        choices={
            "reward": "the sample's reward",
            "normalised_parts": "the sum of the reward's parts, each normalised within its group, as in `gdpo`",
            "sign": "+1 if the sample is right, and −1 if it is wrong",
            "one": "1, which is plain likelihood",
            "zero": "0, so that only a teacher counts, as in `distill`",
        },
        active=_OUR_ADVANTAGE,
    )
    turn_credit: str = setting(
        "none",
        "How an episode's turns get advantages of their own, from R, the discounted return from that turn on.",
        affects=Affects.CELL,
        choices={
            "none": "all turns share the episode's",
            "same_observation": "each adds the z-score of its R among the group's turns that began from the same "
            "observation, as in `gigpo`",
            "return": "each starts from its R in place of the episode's reward",
        },
        active=_BY_TURN,
        neutral="none",
    )
    turn_discount: float = setting(
        1.0,
        "A reward is multiplied by this for each turn that it lies ahead.",
        affects=Affects.CELL,
        allowed=Rule("a share from 0 to 1", lambda share: 0 <= share <= 1),
        active=where("objective.turn_credit", "same_observation", "return", within=_BY_TURN),
    )
    turn_weight: float = setting(
        1.0,
        "The weight of a turn's z-score beside the episode's advantage, which is GiGPO's ω.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=where("objective.turn_credit", "same_observation", within=_BY_TURN),
    )
    overlong_share: float = setting(
        0.0,
        "Over this last share of `train.max_new_tokens`, a penalty grows from 0 to 1, as in DAPO.",
        affects=Affects.CELL,
        allowed=Rule("a share from 0 to 1", lambda share: 0 <= share <= 1),
        active=_REWARDED,
        neutral=0.0,
    )
    baseline: str = setting(
        "group_mean",
        "What is subtracted from the reward.",
        affects=Affects.CELL,
        choices={
            "group_mean": "the group's mean",
            "others_mean": "the group's mean without the sample itself",
            "batch_mean": "the mean over all that the step selects",
            "critic": "a learned critic's value at each token, by GAE, as in `ppo`",
            "none": "nothing",
        },
        active=_REWARDED,
    )
    gae_gamma: float = setting(
        1.0,
        "γ, the discount from one sampled token to the next.",
        affects=Affects.CELL,
        allowed=SHARE,
        active=WITH_CRITIC,
    )
    gae_lambda: float = setting(
        1.0,
        "λ of GAE. At 1 the advantage is the return less the value, and at 0 it rests on the next token's value alone.",
        affects=Affects.CELL,
        allowed=Rule("a number from 0 to 1", lambda weight: 0 <= weight <= 1),
        active=WITH_CRITIC,
    )
    value_clip: float | None = setting(
        0.5,
        "The critic's loss is clipped where a value has moved this far within a step, like verl's `cliprange_value`. "
        "null clips nothing.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=WITH_CRITIC,
    )
    scale: str = setting(
        "group_std",
        "What the advantage is divided by, like TRL's `scale_rewards`.",
        affects=Affects.CELL,
        choices={
            "group_std": "the group's standard deviation",
            "batch_std": "the standard deviation over all that the step selects. With a critic, the advantages are "
            "whitened over its tokens",
            "mean_reward": "the group's mean reward",
            "none": "nothing",
        },
        active=_REWARDED,
    )
    batch_unit: str = setting(
        "token",
        "What `batch_mean` and `batch_std` count once.",
        affects=Affects.CELL,
        choices={"token": "each token", "sequence": "each completion"},
        active=Condition(
            "with `objective.baseline=batch_mean` or `objective.scale=batch_std`, and without a critic",
            lambda values: (
                values.get("objective.baseline") == "batch_mean"
                or (values.get("objective.scale") == "batch_std" and values.get("objective.baseline") != "critic")
            ),
            within=_REWARDED,
        ),
        neutral="token",
    )
    std_correction: int = setting(
        1,
        "How a standard deviation is estimated.",
        affects=Affects.CELL,
        choices={0: "it divides by n", 1: "it divides by n − 1, which is Bessel's correction"},
        active=Condition(
            "where the advantage is divided by a standard deviation",
            lambda values: (
                values.get("objective.scale") in ("group_std", "batch_std")
                or values.get("objective.weight") == "normalised_parts"
            ),
            within=_REWARDED,
        ),
    )
    std_epsilon: float = setting(
        1e-4,
        "This is added to the advantage's divisor.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=Condition(
            "where the advantage has a divisor",
            lambda values: (
                values.get("objective.scale") != "none" or values.get("objective.weight") == "normalised_parts"
            ),
            within=_REWARDED,
        ),
    )
    negatives: str = setting(
        "keep",
        "What happens to negative advantages.",
        affects=Affects.CELL,
        choices={"keep": "they stay", "zero": "they become 0", "only": "they stay, and the positive ones become 0"},
        active=_REWARDED,
    )
    teacher_coef: float = setting(
        0.0,
        "This times log π_teacher − log π_sampler is added to each token's advantage, after all of the above. It is "
        "1 in `distill`.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=WITH_ROLLOUTS,
        neutral=0.0,
    )
    teacher_source: str = setting(
        "model",
        "Who the teacher is.",
        affects=Affects.CELL,
        choices={
            "model": "the frozen model at `teacher.path`",
            "self": "the policy as each step begins, with the data set's solution in its prompt",
        },
        active=WITH_TEACHER,
    )
    surrogate: str = setting(
        "clipped_ratio",
        "What is maximised for each token.",
        affects=Affects.CELL,
        choices={
            "clipped_ratio": "min(ρA, clip(ρ)·A), as in PPO",
            "sequence_ratio": "the same with one ratio for the whole completion, as in `gspo`",
            "capped_weight": "A·log π, weighted by a capped ρ that has no gradient, as in `cispo`",
            "soft_gate": "a smooth gate in place of the clip, as in `sapo`",
            "masked_weight": "`capped_weight`, but 0 once the token's probability has moved too far, as in `dppo`",
            "ratio": "ρA, with no clip",
            "log_prob": "A·log π",
        },
        active=_OUR_SURROGATE,
        shapes_ratio=True,
    )
    clip_low: float = setting(
        0.2,
        "ρ is clipped below at 1 − this. It is TRL's `epsilon`.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=_CLIPPED,
        shapes_ratio=True,
    )
    clip_high: float = setting(
        0.2,
        "ρ is clipped above at 1 + this. It is TRL's `epsilon_high`.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=_CLIPPED,
        shapes_ratio=True,
    )
    dual_clip: float | None = setting(
        None,
        "Where A < 0, the surrogate is at least this times A. null sets no such bound.",
        affects=Affects.CELL,
        allowed=Rule("more than 1, such as 3, or null", lambda bound: 1 < bound < math.inf),
        active=_CLIPPED,
        neutral=None,
        shapes_ratio=True,
    )
    ratio_cap: float = setting(
        5.0,
        "The cap on ρ as a weight.",
        affects=Affects.CELL,
        allowed=Rule("1 or more, such as 5", lambda cap: 1 <= cap < math.inf),
        active=where("objective.surrogate", "capped_weight", "masked_weight", within=_OUR_SURROGATE),
        shapes_ratio=True,
    )
    probability_margin: float = setting(
        0.2,
        "δ: a token is masked once π − π_old is over this, in the direction of A.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=where("objective.surrogate", "masked_weight", within=_OUR_SURROGATE),
        shapes_ratio=True,
    )
    tau_positive: float = setting(
        1.0,
        "τ of the gate A·(4/τ)·sigmoid(τ(ρ − 1)), where A > 0.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_GATED,
        shapes_ratio=True,
    )
    tau_negative: float = setting(
        1.05,
        "τ of the same gate, where A is not positive.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_GATED,
        shapes_ratio=True,
    )
    tokens: str = setting(
        "all",
        "Which of the step's tokens keep their surrogate. The others still count in the denominators and the KL.",
        affects=Affects.CELL,
        choices={
            "all": "every token",
            "top_entropy": "those with the highest entropy",
            "clip_cov": "all but a random few whose advantage and log-probability have a high covariance",
        },
        active=_OUR_LOSS_ON_ROLLOUTS,
        neutral="all",
    )
    top_entropy_share: float = setting(
        0.2,
        "The share of the step's tokens that is kept, like TRL's `top_entropy_quantile`.",
        affects=Affects.CELL,
        allowed=SHARE,
        active=where("objective.tokens", "top_entropy", within=_OUR_LOSS_ON_ROLLOUTS),
    )
    clip_cov_share: float = setting(
        2e-4, "The share of the step's tokens that is dropped.", affects=Affects.CELL, allowed=SHARE, active=_CLIP_COV
    )
    clip_cov_low: float = setting(
        1.0, "The dropped tokens are drawn among covariances above this.", affects=Affects.CELL, active=_CLIP_COV
    )
    clip_cov_high: float = setting(
        5.0, "The dropped tokens are drawn among covariances below this.", affects=Affects.CELL, active=_CLIP_COV
    )
    importance_cap: float | None = setting(
        None,
        "C: each token's surrogate is multiplied by the importance weight min(π_old / π_sampler, C), and the KL is "
        "not. That corrects for the gap between the engine and the trainer, and for stale rollouts. null has no such "
        "weights, like the paper.",
        affects=Affects.CELL,
        allowed=Rule("1 or more, such as 2, or null", lambda cap: 1 <= cap < math.inf),
        active=_OUR_LOSS_ON_ROLLOUTS,
        neutral=None,
    )
    importance_level: str = setting(
        "token",
        "What has an importance weight of its own.",
        affects=Affects.CELL,
        choices={"token": "each token", "sequence": "each completion, whose tokens get the product of their ratios"},
        active=_IMPORTANCE,
        neutral="token",
    )
    importance_mode: str = setting(
        "truncate",
        "What happens to an importance weight above the cap.",
        affects=Affects.CELL,
        choices={"truncate": "it becomes the cap", "mask": "it becomes 0"},
        active=_IMPORTANCE,
        neutral="truncate",
    )
    entropy_coef: float = setting(
        0.0,
        "Each token's entropy, times this, is added to its surrogate.",
        affects=Affects.CELL,
        allowed=Rule("a finite number", math.isfinite),
        active=_OUR_LOSS,
        neutral=0.0,
    )
    kl_coef: float = setting(
        0.005,
        "β, the weight of the KL from the untrained model, which is TRL's `beta`. At 0 the reference pass is skipped, "
        "and so are samples whose advantage is 0.",
        affects=Affects.CELL,
        allowed=NOT_NEGATIVE,
        active=Condition("where ablate computes the part that `objective.kl_in` names", _kl_has_a_place),
    )
    kl_in: str = setting(
        "loss",
        "Where the KL enters.",
        affects=Affects.CELL,
        choices={
            "loss": "in the loss, for each token",
            "reward": "in the reward, summed over the completion",
            "return": "in each token's return, summed from that token on",
        },
        active=Condition(
            "with `objective.kl_coef` above 0", lambda values: values.get("objective.kl_coef"), within=IN_TRAINING
        ),
        neutral="loss",
    )
    kl_estimator: str = setting(
        "k3",
        "How the KL is estimated, from d = log π_ref − log π.",
        affects=Affects.CELL,
        choices={
            "k3": "exp(d) − d − 1",
            "k2": "d²/2",
            "k1": "−d, as in verl. On policy its gradient has a mean of 0, so it does not pull towards π_ref. For a k1 "
            "that does, set `objective.kl_in=reward`",
            "k3_ratio": "ρ·k3, with the gradient through ρ",
            "k3_capped": "min(k3, 10), which is verl's `low_var_kl`",
        },
        active=Condition(
            "with a KL in the loss",
            lambda values: values.get("objective.kl_coef") and values.get("objective.kl_in") == "loss",
            within=_OUR_LOSS,
        ),
    )
    aggregation: str = setting(
        "sequence_mean",
        "How the tokens' values become one loss.",
        affects=Affects.CELL,
        choices={
            "sequence_mean": "the mean within each completion, averaged over the completions",
            "token_mean": "their sum over the number of tokens",
            "prompt_mean": "`token_mean` within each group, averaged over the groups",
            "sequence_sum": "their sum over the number of completions",
            "constant": "`sequence_sum` over `train.max_new_tokens`",
            "step_token_mean": "`token_mean` with the mean number of tokens of the step's minibatches, as in TRL",
        },
        active=_OUR_LOSS,
    )
    advantage_function: str | None = setting(
        None,
        "Your own function or class from a `Rollout` to its advantages. It replaces `weight`, `overlong_share`, "
        "`baseline`, `scale` and `negatives`.",
        affects=Affects.CONTENT,
        active=WITH_ROLLOUTS,
        neutral=None,
    )
    token_weight_function: str | None = setting(
        None,
        "Your own function or class from a `Rollout` with its advantages to a weight on each token's surrogate.",
        affects=Affects.CONTENT,
        active=WITH_ROLLOUTS,
        neutral=None,
    )
    surrogate_function: str | None = setting(
        None,
        "Your own function from a `Batch` to what is maximised for each token. It replaces `surrogate` and its bounds. "
        "The KL and the aggregation still apply.",
        affects=Affects.CONTENT,
        active=_OUR_LOSS,
        neutral=None,
    )
    loss_function: str | None = setting(
        None,
        "Your own function from a `Batch` to the loss. It replaces the surrogate, `tokens`, `importance_cap`, "
        "`entropy_coef`, the KL in the loss and `aggregation`.",
        affects=Affects.CONTENT,
        active=IN_TRAINING,
        neutral=None,
    )
    options: dict[str, Any] = setting(
        {},
        "Keyword arguments for your functions. They can be swept, as in `+objective.options.strength=0.1,0.5`.",
        affects=Affects.CELL,
        active=_OWN_FUNCTION,
        neutral={},
        may_hold_secret=True,
    )
    needs: list[str] = setting(
        [],
        "What else your functions read. Putting these on a `Rollout` costs a forward pass over the step.",
        affects=Affects.CELL,
        allowed=Rule(f"any of {', '.join(NEEDS)}", set(NEEDS).issuperset, advice=f"List any of: {', '.join(NEEDS)}"),
        active=_OWN_FUNCTION,
        neutral=[],
        hashed_as=lambda needs: sorted(set(needs)),
    )


PARTS = settings_of(ObjectiveConfig)


def reads_correctness(parts: Mapping[str, Any]) -> bool:
    """Return whether these active parts use which samples are correct, whatever the reward for that is."""
    selects = parts.get("selection") in ("best_correct", "correct", "mixed") or parts.get("retire_at") is not None
    return selects or parts.get("weight") == "sign"


def has_critic(config: ObjectiveConfig) -> bool:
    return active_parts(config).get("baseline") == "critic"


def active_parts(config: ObjectiveConfig) -> dict[str, Any]:
    """Return the fields that have an effect, with their values."""
    values = {f"objective.{name}": value for name, value in vars(config).items()}
    return {
        name: getattr(config, name)
        for name, part in PARTS.items()
        if part.affects is not Affects.NOTHING and part.is_active(values)
    }
