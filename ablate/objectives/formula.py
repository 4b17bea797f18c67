"""An objective's formula in words and symbols, line by line from its parts."""

from ablate.objectives.parts import ObjectiveConfig, active_parts

_SELECTIONS = {
    "all": "every sampled completion",
    "best": "the best completion of each group",
    "best_correct": "the best right completion of each group that has one",
    "correct": "every right completion",
    "mixed": "the groups with both right and wrong completions",
}
_WEIGHTS = {"reward": "the reward", "sign": "1 if right, else −1"}
_BASELINES = {
    "group_mean": "r − mean(r of the group)",
    "others_mean": "r − mean(r of the group's others)",
    "batch_mean": "r − mean(r of the step's tokens)",
    "none": "r",
}
_SCALES = {"group_std": "std(r of the group)", "batch_std": "std(r of the step's tokens)"}
_NEGATIVES = {"keep": "{}", "zero": "max({}, 0)", "only": "min({}, 0)"}
_KL_IN = {"reward": "Σₜ", "return": "Σ from this token on"}
_SURROGATES = {
    "clipped_ratio": "min(ρA, clip(ρ, {low:g}, {high:g})·A)",
    "sequence_ratio": "min(sA, clip(s, {low:g}, {high:g})·A)",
    "capped_weight": "stop_gradient(min(ρ, {cap:g}))·A·log π",
    "ratio": "ρA",
    "log_prob": "A·log π",
}
_ESTIMATORS = {"k3": "exp(d) − d − 1", "k2": "d² / 2"}
_AGGREGATIONS = {
    "sequence_mean": "(1/N) Σᵢ (1/|oᵢ|) Σₜ xᵢₜ",
    "token_mean": "Σᵢ Σₜ xᵢₜ / Σᵢ |oᵢ|",
    "sequence_sum": "(1/N) Σᵢ Σₜ xᵢₜ",
    "constant": "Σᵢ Σₜ xᵢₜ / (N × the token limit)",
}


def formula(config: ObjectiveConfig) -> list[str]:
    """Return the lines that `explain` prints for an objective."""
    if config.source == "none":
        return ["trains nothing"]
    options = active_parts(config).get("options")
    given = [f"options: {', '.join(f'{name}={value}' for name, value in options.items())}"] if options else []
    return [*_loss(config), *_advantage(config), f"on {_samples(config)}", *given]


def _loss(config: ObjectiveConfig) -> list[str]:
    if config.loss_function:
        return [f"minimise {config.loss_function}"]
    bounds = {"low": 1 - config.clip_low, "high": 1 + config.clip_high, "cap": config.ratio_cap}
    gain = config.surrogate_function or _SURROGATES[config.surrogate].format(**bounds)
    lines = [f"⟨x⟩ = {_AGGREGATIONS[config.aggregation]}"]
    if not config.surrogate_function and config.surrogate != "log_prob":
        lines.append("s = exp(meanₜ log(π / π_old))" if config.surrogate == "sequence_ratio" else "ρ = π / π_old")
    if cap := active_parts(config).get("importance_cap"):
        gain = f"min(π_old / π_sampler, {cap:g})·{gain}"
    if config.kl_coef and config.kl_in == "loss":
        gain += f" − {config.kl_coef:g}·KL"
        lines.append(f"KL = {_ESTIMATORS[config.kl_estimator]}, with d = log π_ref − log π")
    return [f"maximise ⟨ {gain} ⟩", *lines]


def _advantage(config: ObjectiveConfig) -> list[str]:
    if config.source == "rollouts" and config.advantage_function:
        return [f"A = {config.advantage_function}"]
    if config.source == "solutions" or config.weight == "one":
        return ["A = 1"]
    advantage, reward = _BASELINES[config.baseline], _WEIGHTS[config.weight]
    if config.scale != "none":
        numerator = advantage if config.baseline == "none" else f"({advantage})"
        advantage = f"{numerator} / ({_SCALES[config.scale]} + {config.std_epsilon:g})"
    if config.overlong_share:
        reward += (
            f", less a penalty that grows from 0 to 1 over the last {config.overlong_share:.0%} of the token limit"
        )
    if config.kl_coef and config.kl_in != "loss":
        reward += f", less {config.kl_coef:g}·{_KL_IN[config.kl_in]} log(π_old / π_ref)"
    return [f"A = {_NEGATIVES[config.negatives].format(advantage)}", f"r = {reward}"]


def _samples(config: ObjectiveConfig) -> str:
    if config.source == "solutions":
        return "the data set's solutions"
    rounds = active_parts(config).get("max_rounds", 1)
    return _SELECTIONS[config.selection] + (f", refilled in up to {rounds} rounds" if rounds > 1 else "")
