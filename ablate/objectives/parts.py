"""An objective is data: one choice from each of a few short lists. The defaults are the paper's GRPO."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

CHOICES = {
    "source": ("rollouts", "solutions", "none"),
    "selection": ("all", "best", "best_correct", "correct", "mixed", "varied"),
    "ties": ("random", "first"),
    "weight": ("reward", "normalised_parts", "sign", "one"),
    "baseline": ("group_mean", "others_mean", "batch_mean", "none"),
    "scale": ("group_std", "batch_std", "mean_reward", "none"),
    "batch_unit": ("token", "sequence"),
    "negatives": ("keep", "zero", "only"),
    "surrogate": (
        "clipped_ratio",
        "sequence_ratio",
        "capped_weight",
        "soft_gate",
        "masked_weight",
        "ratio",
        "log_prob",
    ),
    "tokens": ("all", "top_entropy", "clip_cov"),
    "importance_level": ("token", "sequence"),
    "importance_mode": ("truncate", "mask"),
    "kl_in": ("loss", "reward", "return"),
    "kl_estimator": ("k3", "k2", "k3_ratio"),
    "aggregation": ("sequence_mean", "token_mean", "prompt_mean", "sequence_sum", "constant"),
}
NEEDS = ("entropy", "logprobs", "reference")
FUNCTIONS = ("advantage_function", "token_weight_function", "surrogate_function", "loss_function")
# These stay out of a cell's identity while they have their defaults, so that adding one moves no hash.
OPTIONAL = (
    *("importance_cap", "importance_level", "importance_mode", "max_rounds", "overlong_share", "kl_in", "batch_unit"),
    *("mask_truncated", "dual_clip", "tokens", "entropy_coef", *FUNCTIONS, "options", "needs"),
)


@dataclass
class ObjectiveConfig:
    """The keys under `objective`, each of which chooses one part of the loss."""

    name: str = "custom"  # a label: nothing branches on it
    source: str = "rollouts"  # what is trained on: the policy's samples, the data set's solutions, or nothing
    selection: str = "all"  # which samples of a group are trained on and counted in the denominators
    ties: str = "random"  # which of several best samples is selected
    max_rounds: int = 1  # of rollouts in a step, on new prompts, to refill the groups that `mixed` drops
    mask_truncated: bool = False  # a completion that was cut off has a reward, but none of its tokens is trained on
    weight: str = "reward"  # what the advantage starts from; "one" gives plain likelihood
    overlong_share: float = 0.0  # over this last share of the token limit, a penalty grows from 0 to 1
    baseline: str = "group_mean"
    scale: str = "group_std"
    batch_unit: str = "token"  # what `batch_mean` and `batch_std` count once
    std_correction: int = 1  # Bessel's
    std_epsilon: float = 1e-4
    negatives: str = "keep"
    surrogate: str = "clipped_ratio"
    clip_low: float = 0.2  # ε: the ratio is clipped to [1 − clip_low, 1 + clip_high]
    clip_high: float = 0.2
    dual_clip: float | None = None  # c: where A < 0, a clipped surrogate is at least c·A; null has no such bound
    ratio_cap: float = 5.0  # of `capped_weight` and `masked_weight`
    probability_margin: float = 0.2  # δ of `masked_weight`
    tau_positive: float = 1.0  # τ of `soft_gate` where A > 0
    tau_negative: float = 1.05
    tokens: str = "all"  # which of the step's tokens keep their surrogate
    top_entropy_share: float = 0.2
    clip_cov_share: float = 2e-4
    clip_cov_low: float = 1.0  # the covariances among which `clip_cov` draws
    clip_cov_high: float = 5.0
    importance_cap: float | None = None  # C: weigh each token by min(π_old / π_sampler, C); null does not
    importance_level: str = "token"  # or one weight for the whole completion
    importance_mode: str = "truncate"  # or a weight of 0 above the cap
    entropy_coef: float = 0.0
    kl_coef: float = 0.005  # β
    kl_in: str = "loss"  # or summed in the reward, or summed from each token on in its return
    kl_estimator: str = "k3"
    aggregation: str = "sequence_mean"
    # A user's own, each as file.py:name or module:name.
    advantage_function: str | None = None
    token_weight_function: str | None = None
    surrogate_function: str | None = None
    loss_function: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # keyword arguments for them
    needs: list[str] = field(default_factory=list)  # what they read of NEEDS


def idle_parts(config: ObjectiveConfig) -> set[str]:
    """Return the fields that the other choices leave without effect."""
    trains, samples = config.source != "none", config.source == "rollouts"
    our_advantage, our_loss = samples and not config.advantage_function, trains and not config.loss_function
    rewarded, our_surrogate = our_advantage and config.weight != "one", our_loss and not config.surrogate_function
    has_kl = our_loss if config.kl_in == "loss" else rewarded
    surrogate, tokens = our_surrogate and config.surrogate, samples and our_loss and config.tokens
    reads_rollout = samples and (config.advantage_function or config.token_weight_function)
    applies = {
        ("selection", "mask_truncated", "advantage_function", "token_weight_function"): samples,
        ("ties",): samples and config.selection in ("best", "best_correct"),
        ("max_rounds",): samples and config.selection == "mixed",
        ("weight",): our_advantage,
        ("overlong_share", "baseline", "scale", "negatives"): rewarded,
        ("batch_unit",): rewarded and (config.baseline == "batch_mean" or config.scale == "batch_std"),
        ("std_correction",): rewarded and (config.scale.endswith("std") or config.weight == "normalised_parts"),
        ("std_epsilon",): rewarded and (config.scale != "none" or config.weight == "normalised_parts"),
        ("loss_function",): trains,
        ("surrogate_function", "entropy_coef", "aggregation"): our_loss,
        ("importance_cap", "tokens"): samples and our_loss,
        ("importance_level", "importance_mode"): samples and our_loss and config.importance_cap,
        ("top_entropy_share",): tokens == "top_entropy",
        ("clip_cov_share", "clip_cov_low", "clip_cov_high"): tokens == "clip_cov",
        ("surrogate",): our_surrogate,
        ("clip_low", "clip_high", "dual_clip"): surrogate in ("clipped_ratio", "sequence_ratio"),
        ("ratio_cap",): surrogate in ("capped_weight", "masked_weight"),
        ("probability_margin",): surrogate == "masked_weight",
        ("tau_positive", "tau_negative"): surrogate == "soft_gate",
        ("kl_coef",): has_kl,
        ("kl_in",): trains and config.kl_coef > 0,
        ("kl_estimator",): has_kl and config.kl_coef > 0 and config.kl_in == "loss",
        ("options", "needs"): reads_rollout or (trains and not our_surrogate),
    }
    return {name for names, active in applies.items() if not active for name in names}


def reads_correctness(parts: Mapping[str, Any]) -> bool:
    """Return whether these active parts use which samples are correct, whatever the reward for that is."""
    return parts.get("selection") in ("best_correct", "correct", "mixed") or parts.get("weight") == "sign"


def active_parts(config: ObjectiveConfig) -> dict[str, Any]:
    """Return the fields that have an effect, with their values."""
    left_out = {"name", *idle_parts(config)}
    return {name: value for name, value in vars(config).items() if name not in left_out}
