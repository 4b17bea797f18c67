"""What a cell's training rewards and changes, in the lines that `check` and the cell's start print."""

from collections.abc import Iterator

from ablate.cell.plan import Plan
from ablate.config.annealing import annealings, extremes
from ablate.config.samplers import retirement_rate, retires_problems
from ablate.environments.loading import EnvironmentCode
from ablate.models.layers import adaptable_layers, kinds_of
from ablate.models.loading import skeleton
from ablate.models.teacher_source import teacher_kind
from ablate.objectives.parts import active_parts, has_critic, reads_correctness
from ablate.tasks.stops import describe_stop

MOST_SHOWN = 6  # stages
_FORMATS = {"boxed": "a closed \\boxed{}", "tags": "<think> and <answer> tags"}
_KL_SUMS = {"reward": "summed over the completion", "return": "summed from each token on"}
_REPLACED_BY = {
    "sign": "the advantage starts from +1 if right and −1 if wrong, in place of their sum",
    "normalised_parts": "each becomes its z-score in the group, so the sizes of correct and format do not count",
    "one": "they can only select samples, which are then weighted alike",
    "zero": "they are only logged, and do not enter the advantage",
}


def training_summary(plan: Plan) -> list[str]:
    """Return a line for each stage, each term of the reward and any stop rule, and for the weights that are trained."""
    lines, first_step, shown = [], 1, list[str]()
    for stage in plan.stages[:MOST_SHOWN]:
        last_step = first_step + (stage.config.train.steps or 0) - 1
        if plan.later_stages:
            lines.append(f"Steps {first_step} to {last_step}: {_stage_in_words(stage, first_step)}")
        if (own := list(_stage_lines(stage, first_step))) != shown:
            lines += [f"  {line}" for line in own] if plan.later_stages else own
        first_step, shown = last_step + 1, own
    if first_step <= plan.timeline.steps:
        lines.append(f"Steps {first_step} to {plan.timeline.steps}: {len(plan.stages) - MOST_SHOWN} more stages")
    if plan.environment:
        lines.append(_environment_in_words(plan.environment))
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


def _environment_in_words(environment: EnvironmentCode) -> str:
    kind = "a game with Gym's interface" if environment.is_game else "tools with TRL's interface"
    turns, tokens = environment.config.max_turns, environment.config.max_turn_tokens
    limits = [
        f"up to {turns} turns" if turns else "any number of turns",
        *([f"{tokens} tokens a turn"] if tokens else []),
    ]
    return f"Environment: {environment.name}, {kind}, {', '.join(limits)}"


def _stage_in_words(stage: Plan, first_step: int) -> str:
    """Say what a stage trains with. All of it may be inherited from an earlier stage, and so go unnoticed."""
    config, train = stage.config, stage.config.train
    clauses = [
        f"{config.objective.name} on {config.data.path or config.data.name}",
        f"{train.prompts_per_step} prompts a step",
        f"{train.optimizer} at a {train.schedule} rate of {train.learning_rate:g}",
    ]
    if first_step > 1:
        restart = stage.timeline.stage_at(first_step).restart_at(first_step)
        clauses.append(f"the optimiser {'restarts' if 'optimizer' in restart else 'carries on'}")
        if any(active_parts(own.objective).get("kl_coef") for own in extremes(config)):
            clauses.append(f"the KL's reference is {_reference_at(stage, first_step)}")
    return ", ".join(clauses)


def _reference_at(plan: Plan, step: int) -> str:
    restarts = [own.first_step for own in plan.timeline.stages if "reference" in own.restart and own.first_step <= step]
    return f"the policy after step {restarts[-1] - 1}" if restarts else "the untrained model"


def _stage_lines(stage: Plan, first_step: int) -> Iterator[str]:
    if stage.config.objective.source == "rollouts":
        yield from (f"Reward: {term}" for term in _reward_terms(stage))
    yield from _second_models(stage)
    yield from _sampler(stage)
    if stage.stop:
        yield f"Rollouts are {describe_stop(stage.stop)}"
    spans = stage.timeline.stage_at(first_step).spans
    for key, annealing in annealings(stage.config).items():
        if span := spans.get(f"anneal.{key}.steps"):
            ends = f"{annealing.start:g} at step {span.first_step} to {annealing.to:g} at step {span.last_step}"
            yield f"Annealed: {key}, {annealing.schedule} from {ends}"


def _second_models(stage: Plan) -> Iterator[str]:
    config = stage.config
    if kind := teacher_kind(config):
        teacher = config.teacher.path if kind == "model" else "the policy, with each problem's solution in its prompt"
        yield f"Teacher: {teacher}, weight {config.objective.teacher_coef:g}"
    if has_critic(config.objective):
        yield f"Critic: a second copy of the model, with AdamW at a rate of {config.train.critic_learning_rate:g}"


def _sampler(stage: Plan) -> Iterator[str]:
    config = stage.config
    if stage.sampler:
        yield f"Problems are chosen by your sampler {stage.sampler.name}"
    if config.data.sampler == "in_order":
        yield "Problems come in their source's order"
    if retires_problems(config):
        yield f"A problem is retired once {retirement_rate(config):.0%} of one of its groups is right"


def _reward_terms(plan: Plan) -> Iterator[str]:
    config, reward, parts = plan.config, plan.config.reward, active_parts(plan.config.objective)
    is_read_anyway = ", though the objective reads it" if reads_correctness(parts) and not reward.correct else ""
    yield f"correct, weight {reward.correct:g}{is_read_anyway}, by {_judge(plan)}"
    formatted = "an episode without a void turn" if plan.environment else f"{_FORMATS[config.prompt.format]} in a reply"
    yield f"format, weight {reward.format:g}, for {formatted} that is not cut off"
    for function, weight in plan.reward_functions:
        yield f"{function.name}, weight {weight:g}"
    if effect := _REPLACED_BY.get(parts.get("weight", "")):
        yield f"of the terms above, {effect} (objective.weight={parts['weight']})"
    if share := parts.get("overlong_share"):
        limit = config.train.max_new_tokens
        yield f"overlong penalty, from 0 at {(1 - share) * limit:g} tokens to −1 at {limit}"
    if parts.get("kl_coef") and config.objective.kl_in != "loss":
        yield f"KL to the reference policy, weight −{parts['kl_coef']:g}, {_KL_SUMS[config.objective.kl_in]}"


def _judge(plan: Plan) -> str:
    judge = f"your verifier {plan.verifier.name}" if plan.verifier else "the built-in grader"
    if plan.environment and plan.environment.gives_rewards:
        judge = f"the rewards of {plan.environment.name}"
    control = plan.config.reward.control
    return judge if control == "none" else f"the placebo {control}, in place of {judge}"
