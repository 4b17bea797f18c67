"""An objective is data: one choice from each of a few short lists. The defaults are the paper's GRPO."""

from dataclasses import dataclass

CHOICES = {
    "source": ("rollouts", "solutions", "none"),
    "selection": ("all", "best", "best_correct"),
    "ties": ("random", "first"),
    "weight": ("reward", "one"),
    "baseline": ("group_mean", "none"),
    "scale": ("group_std", "none"),
    "negatives": ("keep", "zero"),
    "surrogate": ("clipped_ratio", "log_prob"),
    "kl_estimator": ("k3", "k2"),
    "aggregation": ("sequence_mean", "token_mean", "constant"),
}


@dataclass
class Parts:
    name: str = "custom"  # a label: nothing branches on it
    source: str = "rollouts"  # what is trained on: the policy's samples, the data set's solutions, or nothing
    selection: str = "all"  # which samples of a group are trained on and counted in the denominators
    ties: str = "random"  # which of several best samples is selected
    weight: str = "reward"  # what the advantage starts from; "one" gives plain likelihood
    baseline: str = "group_mean"
    scale: str = "group_std"
    std_correction: int = 1  # Bessel's
    std_epsilon: float = 1e-4
    negatives: str = "keep"
    surrogate: str = "clipped_ratio"
    clip_low: float = 0.2  # ε: the ratio is clipped to [1 − clip_low, 1 + clip_high]
    clip_high: float = 0.2
    importance_cap: float | None = None  # C: weigh each token by min(π_old / π_sampler, C); null does not
    kl_coef: float = 0.005  # β
    kl_estimator: str = "k3"
    aggregation: str = "sequence_mean"


def idle_parts(parts: Parts) -> set[str]:
    """The fields that the other choices leave without effect."""
    rewarded = parts.source == "rollouts" and parts.weight == "reward"
    applies = {
        ("selection", "weight", "importance_cap"): parts.source == "rollouts",
        ("ties",): parts.source == "rollouts" and parts.selection != "all",
        ("baseline", "scale", "negatives"): rewarded,
        ("std_correction", "std_epsilon"): rewarded and parts.scale == "group_std",
        ("surrogate", "kl_coef", "aggregation"): parts.source != "none",
        ("clip_low", "clip_high"): parts.source != "none" and parts.surrogate == "clipped_ratio",
        ("kl_estimator",): parts.source != "none" and parts.kl_coef > 0,
    }
    return {name for names, active in applies.items() if not active for name in names}
