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


def formula(parts: ObjectiveConfig) -> list[str]:
    if parts.source == "none":
        return ["trains nothing"]
    options = active_parts(parts).get("options")
    given = [f"options: {', '.join(f'{name}={value}' for name, value in options.items())}"] if options else []
    return [*_loss(parts), *_advantage(parts), f"on {_samples(parts)}", *given]


def _loss(parts: ObjectiveConfig) -> list[str]:
    if parts.loss_function:
        return [f"minimise {parts.loss_function}"]
    bounds = {"low": 1 - parts.clip_low, "high": 1 + parts.clip_high, "cap": parts.ratio_cap}
    gain = parts.surrogate_function or _SURROGATES[parts.surrogate].format(**bounds)
    lines = [f"⟨x⟩ = {_AGGREGATIONS[parts.aggregation]}"]
    if not parts.surrogate_function and parts.surrogate != "log_prob":
        lines.append("s = exp(meanₜ log(π / π_old))" if parts.surrogate == "sequence_ratio" else "ρ = π / π_old")
    if cap := active_parts(parts).get("importance_cap"):
        gain = f"min(π_old / π_sampler, {cap:g})·{gain}"
    if parts.kl_coef and parts.kl_in == "loss":
        gain += f" − {parts.kl_coef:g}·KL"
        lines.append(f"KL = {_ESTIMATORS[parts.kl_estimator]}, with d = log π_ref − log π")
    return [f"maximise ⟨ {gain} ⟩", *lines]


def _advantage(parts: ObjectiveConfig) -> list[str]:
    if parts.source == "rollouts" and parts.advantage_function:
        return [f"A = {parts.advantage_function}"]
    if parts.source == "solutions" or parts.weight == "one":
        return ["A = 1"]
    advantage, reward = _BASELINES[parts.baseline], _WEIGHTS[parts.weight]
    if parts.scale != "none":
        numerator = advantage if parts.baseline == "none" else f"({advantage})"
        advantage = f"{numerator} / ({_SCALES[parts.scale]} + {parts.std_epsilon:g})"
    if parts.overlong_share:
        reward += f", less a penalty that grows from 0 to 1 over the last {parts.overlong_share:.0%} of the token limit"
    if parts.kl_coef and parts.kl_in != "loss":
        reward += f", less {parts.kl_coef:g}·{_KL_IN[parts.kl_in]} log(π_old / π_ref)"
    return [f"A = {_NEGATIVES[parts.negatives].format(advantage)}", f"r = {reward}"]


def _samples(parts: ObjectiveConfig) -> str:
    if parts.source == "solutions":
        return "the data set's solutions"
    rounds = active_parts(parts).get("max_rounds", 1)
    return _SELECTIONS[parts.selection] + (f", refilled in up to {rounds} rounds" if rounds > 1 else "")
