"""An objective's formula in words and symbols, line by line from its parts."""

from ablate.objectives.parts import ObjectiveConfig, active_parts

_SELECTIONS = {
    "all": "every sampled completion",
    "best": "the best completion of each group",
    "best_correct": "the best right completion of each group that has one",
    "correct": "every right completion",
    "mixed": "the groups with both right and wrong completions",
    "varied": "the groups whose rewards are not all equal",
}
_WEIGHTS = {
    "reward": "the reward",
    "normalised_parts": "the sum of the reward's parts, each as (part − its group's mean) / its group's std",
    "sign": "1 if right, else −1",
}
_BASELINES = {
    "group_mean": "r − mean(r of the group)",
    "others_mean": "r − mean(r of the group's others)",
    "batch_mean": "r − mean(r of the step's {unit}s)",
    "critic": "GAE",
    "none": "r",
}
_SCALES = {
    "group_std": "std(r of the group)",
    "batch_std": "std(r of the step's {unit}s)",
    "mean_reward": "|mean(r of the group)|",
}
_TEACHERS = {"model": "a teacher model", "self": "the policy that has read the solution"}
_NEGATIVES = {"keep": "{}", "zero": "max({}, 0)", "only": "min({}, 0)"}
_KL_IN = {"reward": "Σₜ", "return": "Σ from this token on"}
_SURROGATES = {
    "clipped_ratio": "min(ρA, clip(ρ, {low:g}, {high:g})·A)",
    "sequence_ratio": "min(sA, clip(s, {low:g}, {high:g})·A)",
    "capped_weight": "stop_gradient(min(ρ, {cap:g}))·A·log π",
    "masked_weight": "m·stop_gradient(min(ρ, {cap:g}))·A·log π",
    "soft_gate": "A·(4/τ)·sigmoid(τ(ρ − 1))",
    "ratio": "ρA",
    "log_prob": "A·log π",
}
_ESTIMATORS = {
    "k3": "exp(d) − d − 1",
    "k2": "d² / 2",
    "k1": "−d",
    "k3_ratio": "(π / π_old)·(exp(d) − d − 1)",
    "k3_capped": "min(exp(d) − d − 1, 10)",
}
_AGGREGATIONS = {
    "sequence_mean": "(1/N) Σᵢ (1/|oᵢ|) Σₜ xᵢₜ",
    "token_mean": "Σᵢ Σₜ xᵢₜ / Σᵢ |oᵢ|",
    "prompt_mean": "(1/P) Σₚ (Σᵢ Σₜ xᵢₜ / Σᵢ |oᵢ|), with i in the group of prompt p",
    "sequence_sum": "(1/N) Σᵢ Σₜ xᵢₜ",
    "constant": "Σᵢ Σₜ xᵢₜ / (N × the token limit)",
    "step_token_mean": "M Σᵢ Σₜ xᵢₜ / Σⱼ |oⱼ|, with j in all M minibatches of the step",
}
_IN_WORDS = {
    "weight": {"reward": "reward", "normalised_parts": "the reward's normalised parts", "sign": "+1 if right, else −1"},
    "baseline": {
        "group_mean": " minus the mean of the same problem's samples",
        "others_mean": " minus the mean of the same problem's other samples",
        "batch_mean": " minus the step's mean",
        "critic": " minus a learned critic's value at each token",
    },
    "scale": {
        "group_std": ", over their standard deviation",
        "batch_std": ", over the step's standard deviation",
        "mean_reward": ", over their mean",
    },
    "negatives": {"zero": ", with negative weights set to 0", "only": ", with positive weights set to 0"},
}
_USES = {
    "turn_credit": {
        "same_observation": "a comparison of turns that began from the same observation",
        "return": "each turn's own return",
    },
    "surrogate": {
        "clipped_ratio": "PPO's clipped ratio",
        "sequence_ratio": "one clipped ratio for each completion",
        "capped_weight": "the ratio as a capped weight",
        "masked_weight": "a bound on the change of each token's probability",
        "soft_gate": "a smooth gate in place of a clip",
        "ratio": "the ratio without a clip",
        "log_prob": "the plain log-probability",
    },
    "tokens": {"top_entropy": "only the tokens of highest entropy", "clip_cov": "a mask on tokens of high covariance"},
    "aggregation": {
        "token_mean": "a mean over all tokens",
        "step_token_mean": "a mean over all tokens of the step",
        "prompt_mean": "a mean over each problem's tokens",
        "sequence_sum": "a sum over each completion's tokens",
        "constant": "a constant divisor in place of the length",
    },
}
_USES_IF_SET = {
    "dual_clip": "a second clip",
    "overlong_share": "a penalty near the token limit",
    "importance_cap": "importance weights for the sampler",
    "entropy_coef": "an entropy bonus",
    "kl_coef": "a KL penalty",
    "token_weight_function": "the experimenter's own token weights",
    "surrogate_function": "the experimenter's own surrogate",
    "loss_function": "the experimenter's own loss",
}


def formula(config: ObjectiveConfig) -> list[str]:
    """Return the lines that `explain` prints for an objective."""
    if config.source == "none":
        return ["trains nothing"]
    options = active_parts(config).get("options")
    given = [f"options: {', '.join(f'{name}={value}' for name, value in options.items())}"] if options else []
    return [*_loss(config), *_advantage(config), f"on {_samples(config)}", *given]


def in_words(config: ObjectiveConfig) -> str:
    """Return what an objective does in one or two sentences without symbols, for the report."""
    if config.source == "none":
        return "The untrained model."
    if config.source == "solutions" and not (config.loss_function or config.surrogate_function):
        return "Supervised fine-tuning: it imitates the data set's own solutions."
    active = active_parts(config)
    if config.advantage_function:
        weight = ", weighted by the experimenter's own advantage"
    elif config.weight == "zero":
        weight = ", without their rewards"
    elif "baseline" not in active:
        weight = ", all with the same weight"
    else:
        words = [_IN_WORDS[part].get(active[part], "") for part in ("weight", "baseline", "scale", "negatives")]
        weight = f", weighted by {''.join(words)}"
    uses = [words[active[part]] for part, words in _USES.items() if active.get(part) in words]
    uses += [words for part, words in _USES_IF_SET.items() if active.get(part)]
    if active.get("teacher_coef"):
        uses.insert(0, f"each token's log-probability under {_TEACHERS[config.teacher_source]}")
    if "clip_high" in active and config.clip_high != config.clip_low:
        uses.insert(1, "unequal bounds for the clip")
    listed = " and ".join(filter(None, [", ".join(uses[:-1]), *uses[-1:]]))
    return f"Learns from {_samples(config)}{weight}." + (f" It uses {listed}." if uses else "")


def _loss(config: ObjectiveConfig) -> list[str]:
    active, weights = active_parts(config), _token_weights(config)
    if config.loss_function:
        return [f"minimise {config.loss_function}", *weights]
    bounds = {"low": 1 - config.clip_low, "high": 1 + config.clip_high, "cap": config.ratio_cap}
    gain = config.surrogate_function or _SURROGATES[config.surrogate].format(**bounds)
    lines = [f"⟨x⟩ = {_AGGREGATIONS[config.aggregation]}"]
    if not config.surrogate_function and config.surrogate != "log_prob":
        lines.append("s = exp(meanₜ log(π / π_old))" if config.surrogate == "sequence_ratio" else "ρ = π / π_old")
    if floor := active.get("dual_clip"):
        lines.append(f"where A < 0, the min is at least {floor:g}·A")
    if margin := active.get("probability_margin"):
        lines.append(f"m = 0 where A > 0 and π − π_old > {margin:g}, or A ≤ 0 and π_old − π > {margin:g}, else 1")
    if "tau_positive" in active:
        lines.append(f"τ = {config.tau_positive:g} where A > 0, else {config.tau_negative:g}")
    if weights:
        gain, lines = f"u·{gain}", [*lines, *weights]
    if cap := active.get("importance_cap"):
        ratio = "π_old / π_sampler" if config.importance_level == "token" else "Πₜ π_old / π_sampler"
        gain = f"min({ratio}, {cap:g})·{gain}" if config.importance_mode == "truncate" else f"w·{gain}"
        lines += [f"w = {ratio}, or 0 where that is above {cap:g}"] if config.importance_mode == "mask" else []
    if config.entropy_coef:
        gain += f" + {config.entropy_coef:g}·entropy"
    if config.kl_coef and config.kl_in == "loss":
        gain += f" − {config.kl_coef:g}·KL"
        lines.append(f"KL = {_ESTIMATORS[config.kl_estimator]}, with d = log π_ref − log π")
        if config.kl_estimator == "k1":
            lines.append("this KL's gradient is ∇log π, whose mean on policy is 0, so it does not pull towards π_ref")
    return [f"maximise ⟨ {gain} ⟩", *lines]


def _token_weights(config: ObjectiveConfig) -> list[str]:
    active = active_parts(config)
    rules = {
        "top_entropy": f"1 for the {100 * config.top_entropy_share:g}% of the step's tokens of highest entropy, else 0",
        "clip_cov": f"0 for a random {100 * config.clip_cov_share:g}% of the step's tokens, drawn from those with "
        f"{config.clip_cov_low:g} < (A − mean A)(log π_old − mean log π_old) < {config.clip_cov_high:g}, else 1",
    }
    factors = [each for each in (active.get("token_weight_function"), rules.get(active.get("tokens", "all"))) if each]
    return [f"u = {', times '.join(factors)}"] if factors else []


def _advantage(config: ObjectiveConfig) -> list[str]:
    first, *others = _reward_advantage(config)
    if not active_parts(config).get("teacher_coef"):
        return [first, *others]
    term = f"{config.teacher_coef:g}·(log π_teacher − log π_sampler)"
    line = f"A = {term}" if first == "A = 0" else f"{first} + {term}"
    return [line, *others, f"π_teacher is {_TEACHERS[config.teacher_source]}"]


def _reward_advantage(config: ObjectiveConfig) -> list[str]:
    if config.source == "rollouts" and config.advantage_function:
        return [f"A = {config.advantage_function}"]
    if config.source == "solutions" or config.weight == "one":
        return ["A = 1"]
    if config.weight == "zero":
        return ["A = 0"]
    advantage, reward = _BASELINES[config.baseline], _WEIGHTS[config.weight]
    if (config.baseline, config.scale) == ("critic", "batch_std"):
        advantage = f"(GAE − mean(GAE of the step's tokens)) / (their std + {config.std_epsilon:g})"
    elif config.scale != "none":
        numerator = f"({advantage})" if " " in advantage else advantage
        advantage = f"{numerator} / ({_SCALES[config.scale]} + {config.std_epsilon:g})"
    if config.overlong_share:
        reward += (
            f", less a penalty that grows from 0 to 1 over the last {config.overlong_share:.0%} of the token limit"
        )
    if config.kl_coef and config.kl_in != "loss":
        reward += f", less {config.kl_coef:g}·{_KL_IN[config.kl_in]} log(π_old / π_ref)"
    credit, by_turn = active_parts(config).get("turn_credit", "none"), []
    if credit != "none":
        by_turn.append(f"R = the return from the token's turn on, discounted by {config.turn_discount:g} a turn")
    if credit == "return":
        reward = f"R, of {reward}"
    elif credit == "same_observation":
        advantage += f" + {config.turn_weight:g}·B"
        score = "(R − mean R) / std R" if config.scale.endswith("std") else "R − mean R"
        by_turn.insert(0, f"B = {score}, over the group's turns that began from the same observation")
    advantage = _NEGATIVES[config.negatives].format(advantage.format(unit=config.batch_unit))
    return [f"A = {advantage}", f"r = {reward}", *by_turn, *(_critic(config) if config.baseline == "critic" else [])]


def _critic(config: ObjectiveConfig) -> list[str]:
    error = "(V − G)²"
    if config.value_clip:
        error = f"max({error}, (clip(V, V_old ± {config.value_clip:g}) − G)²)"
    return [
        f"GAEₜ = rₜ + γVₜ₊₁ − Vₜ + γλ·GAEₜ₊₁, with γ = {config.gae_gamma:g}, λ = {config.gae_lambda:g}",
        f"the critic V minimises the mean over tokens of ½·{error}, with G = V_old + GAE",
    ]


def _samples(config: ObjectiveConfig) -> str:
    if config.source == "solutions":
        return "the data set's solutions"
    rounds = active_parts(config).get("max_rounds", 1)
    refills = f", refilled in up to {rounds} rounds" if rounds > 1 else ""
    masked = ", without the tokens of those that were cut off" if config.mask_truncated else ""
    masked += ", without the tokens of those with a void turn" if config.mask_void else ""
    retired = f", of problems on which no group has reached {config.retire_at:.0%}" if config.retire_at else ""
    return _SELECTIONS[config.selection] + refills + masked + retired
