"""The names of the built-in metrics, which a user's reward or loss may not take."""

REWARD_PARTS = ("format", "correct")
# A user's metric may have one of these names, and is then logged with the prefix `logged_`.
LATER_METRICS = (
    "accuracy",
    "token_weight",
    "effective_sample_size",
    "unscored_rollouts",
    "reward_std",
    "clipped_low_share",
    "clipped_high_share",
    "max_ratio",
    "update_norm",
)
# Every line of metrics.jsonl has these. One that does not exist for the objective is null, never 0.
METRICS = (
    "step",
    "reward",
    *(f"reward_{part}" for part in REWARD_PARTS),
    "length",
    "truncated_share",
    "equal_reward_share",
    "selected_share",
    "advantage_share",
    "nan_rewards",
    "grader_timeouts",
    "grader_errors",
    "entropy",
    "kl",
    "clipped_share",
    "capped_share",
    "logprob_gap",
    "loss",
    "grad_norm",
    "learning_rate",
    "memory_retries",
    "tokens",
    "seconds",
    "tokens_per_second",
    *LATER_METRICS,
)
# These depend on the machine, and not on the experiment.
MACHINE_METRICS = ("seconds", "tokens_per_second", "memory_retries", "logprob_gap")
