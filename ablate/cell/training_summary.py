"""What a cell's training rewards and changes, in the lines that `check` and the cell's start print."""

from collections.abc import Iterator

from ablate.cell.plan import Plan
from ablate.models.layers import adaptable_layers, kinds_of
from ablate.models.loading import skeleton
from ablate.objectives.parts import active_parts, reads_correctness
from ablate.tasks.stops import describe_stop

_FORMATS = {"boxed": "a closed \\boxed{}", "tags": "<think> and <answer> tags"}
_KL_SUMS = {"reward": "summed over the completion", "return": "summed from each token on"}
_REPLACED_BY = {
    "sign": "the advantage starts from +1 if right and −1 if wrong, in place of their sum",
    "normalised_parts": "each becomes its z-score in the group, so the sizes of correct and format do not count",
    "one": "they can only select samples, which are then weighted alike",
}


def training_summary(plan: Plan) -> list[str]:
    """Return a line for each term of the reward, for any stop rule, and for the weights that are trained."""
    lines = [f"Reward: {term}" for term in _reward_terms(plan)] if plan.config.objective.source == "rollouts" else []
    if plan.stop:
        lines.append(f"Rollouts are {describe_stop(plan.stop)}")
    if plan.adapter_rank:
        lora = plan.config.model.lora
        layers = adaptable_layers(skeleton(plan.model), lora.targets)
        lines.append(f"LoRA: rank {lora.rank}, α {lora.alpha:g}, so α / rank = {lora.alpha / lora.rank:g}")
        lines.append(f"Adapted: {len(layers)} layers of the kinds {', '.join(kinds_of(layers))}")
    else:
        lines.append("Full fine-tuning")
    if frozen := plan.identity.get("model.frozen"):
        lines.append(f"Frozen: the {' and the '.join(frozen)}")
    return lines


def _reward_terms(plan: Plan) -> Iterator[str]:
    config, reward, parts = plan.config, plan.config.reward, active_parts(plan.config.objective)
    is_read_anyway = ", though the objective reads it" if reads_correctness(parts) and not reward.correct else ""
    yield f"correct, weight {reward.correct:g}{is_read_anyway}, by {_judge(plan)}"
    yield f"format, weight {reward.format:g}, for {_FORMATS[config.prompt.format]} in a reply that is not cut off"
    for function, weight in plan.reward_functions:
        yield f"{function.name}, weight {weight:g}"
    if effect := _REPLACED_BY.get(parts.get("weight", "")):
        yield f"of the terms above, {effect} (objective.weight={parts['weight']})"
    if share := parts.get("overlong_share"):
        limit = config.train.max_new_tokens
        yield f"overlong penalty, from 0 at {(1 - share) * limit:g} tokens to −1 at {limit}"
    if parts.get("kl_coef") and config.objective.kl_in != "loss":
        yield f"KL to the untrained model, weight −{parts['kl_coef']:g}, {_KL_SUMS[config.objective.kl_in]}"


def _judge(plan: Plan) -> str:
    judge = f"your verifier {plan.verifier.name}" if plan.verifier else "the built-in grader"
    control = plan.config.reward.control
    return judge if control == "none" else f"the placebo {control}, in place of {judge}"
