"""Checks that need a model's config and tokenizer, or this machine. They cover all cells before any starts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ablate.cell.episodes import check_episodes, check_training_episodes, evaluation_environment
from ablate.cell.placement import place
from ablate.cell.plan import Plan
from ablate.cell.trials import check_placebo, unrepeatable_functions
from ablate.config.annealing import extremes
from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import Config
from ablate.config.stages import in_stage
from ablate.models.device import choose_device
from ablate.models.dry_run import check_head_ahead
from ablate.models.frozen_parts import frozen_parts
from ablate.models.layers import adaptable_layers, kinds_of
from ablate.models.loading import skeleton, tokenizer_for
from ablate.models.source import check_access
from ablate.models.teacher_source import teacher_kind
from ablate.models.template_check import check_templates
from ablate.models.tokenizer import ChatTokenizer
from ablate.models.weight_checks import check_weights
from ablate.plugins.objective import build_objective, objects_among
from ablate.plugins.objects import UserObject
from ablate.plugins.probe import probe, probe_sampler
from ablate.plugins.sampler import UserSampler
from ablate.rollouts.multi_turn import MultiTurn
from ablate.sweep.costs.estimates import check_fit
from ablate.sweep.teacher_checks import check_teacher
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.system.torchrun import launched_ranks
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, prompt_for
from ablate.tracking.client import choose_mode

_SHORTEN = "Shorten prompt.system, prompt.template or the problem, or use a model with a longer context."


def check(plans: Sequence[Plan], this_machine: bool = True) -> None:
    """Raise if any cell could not run. Without `this_machine` they run elsewhere, perhaps with a GPU."""
    seen: set[str] = set()

    def is_new(*settings: object) -> bool:
        size = len(seen)
        seen.add(repr(settings))
        return len(seen) > size

    def warn_once(message: str) -> None:
        if is_new(message):
            warn(message)

    for plan in plans:
        config = plan.config
        if plan.folder.result() and plan.needs_training():  # in this order, as another process may be finishing it
            raise AblateError(
                f"{plan.weights()} is missing, and the cell's results belong to it. "
                "Restore it, or move the cell's folder away to train again."
            )
        if is_new(plan.engine_needs):
            placement = place(plan, this_machine=this_machine)
            if this_machine:
                choose_device(config.device, 0 if launched_ranks() else config.processes - 1)
                placement.check(plan.trains)
            if placement.why_not_vllm:
                warn_once(f"these cells generate with the native engine, since {placement.why_not_vllm}.")
            if config.engine.name == "auto" and (others := plan.peers.engines_used - {placement.engine}):
                warn_once(
                    f"this sweep has begun with engine={min(others)} and goes on with engine={placement.engine}, which "
                    "draws other random numbers. To keep to one engine, set it, or choose another output_dir."
                )
        if is_new(config.wandb.mode):
            choose_mode(config.wandb.mode)
        tokenizer = tokenizer_for(plan.model, plan.config.prompt)
        check_access(plan.model)
        check_weights(plan.model)
        if unused := tokenizer.unused_kwargs():
            raise AblateError(
                f"No chat template of {config.model.name} reads prompt.chat_template_kwargs.{unused[0]}, so it would "
                "have no effect. Correct its name, or remove it for this model."
            )
        for number, stage in enumerate(plan.stages if plan.needs_training() else (), 1):
            with in_stage(number if plan.later_stages else None):
                _check_stage(stage, tokenizer, is_new)
        evaluations = (*plan.missing_evaluations(), *plan.step_evaluations)
        for evaluation in evaluations:
            if is_new(plan.model, config.prompt, evaluation.key):
                check_templates(evaluation.problems, tokenizer, evaluation.benchmark)
                environment = evaluation_environment(plan, evaluation, tokenizer, World())
                if isinstance(environment, MultiTurn):
                    check_episodes(environment, evaluation.problems)
                _check_prompts(
                    plan,
                    tokenizer,
                    evaluation.benchmark,
                    evaluation.problems,
                    evaluation.prompts,
                    evaluation.max_new_tokens,
                    "eval",
                )
        if this_machine and is_new(plan.engine_needs, config.train, config.eval, config.data, config.prompt):
            check_fit(plan)
        if is_new(config.data, config.prompt, plan.training_functions, [evaluation.key for evaluation in evaluations]):
            for name in unrepeatable_functions(plan, tokenizer):
                warn_once(
                    f"your function {name} does not repeat its values for the same completions, so neither will a "
                    "run of the same command. If it draws random numbers, seed them from its argument `seeds`. "
                    "This is recorded in provenance.json."
                )


def _check_stage(stage: Plan, tokenizer: ChatTokenizer, is_new: Callable[..., bool]) -> None:
    """Raise if a stage could not train. Most stages of a sweep share their prompts, and tokenising them is slow."""
    config = stage.config
    for own in extremes(config) if stage.objective_functions else ():
        _check_objective_functions(stage, own)
    if stage.reward_functions and is_new(config.data, config.prompt, config.reward, config.env):
        check_placebo(stage, tokenizer)
    training = (
        config.data,
        config.env,
        config.prompt,
        config.objective.source,
        config.train.max_new_tokens,
        config.model,
    )
    if is_new(stage.model, training):
        _check_training(stage, tokenizer)
    if teacher_kind(config) and is_new(stage.model, training, teacher_kind(config), config.teacher):
        _check_teacher(stage, tokenizer)
    if stage.sampler and is_new(stage.sampler, config.data, config.train, config.objective.source):
        probe_sampler(UserSampler(stage.sampler, stage.problems), config, _reward_names(stage))


def _check_teacher(stage: Plan, tokenizer: ChatTokenizer) -> None:
    """Raise if the teacher does not fit the policy, or cannot hold a prompt with its completion."""
    prompts, room = check_teacher(stage, tokenizer)
    new = stage.config.train.max_new_tokens
    for index in _suspects(replace(tokenizer, max_positions=room), prompts, [new] * len(prompts)):
        if room and (length := len(tokenizer.encode_prompt(prompts[index]))) + new > room:
            raise AblateError(
                f"The teacher's prompt for problem {stage.problems[index].id} is too long: its {length} tokens and "
                f"train.max_new_tokens={new} exceed the {room} that the teacher holds. Lower train.max_new_tokens."
            )


def _reward_names(stage: Plan) -> list[str]:
    names = [*REWARD_PARTS, *(function.name for function, _ in stage.reward_functions)]
    return names if stage.config.objective.source == "rollouts" else []


def _check_objective_functions(plan: Plan, config: Config) -> None:
    objects = {key: UserObject(code) for key, code in objects_among(plan.objective_functions).items()}
    probe(
        build_objective(config.objective, plan.objective_functions, objects),
        " with ".join(code.name for code in plan.objective_functions.values()),
        _reward_names(plan),
        config.train.group_size,
        config.train.max_new_tokens,
        objects.values(),
    )


def _check_training(plan: Plan, tokenizer: ChatTokenizer) -> None:
    config = plan.config
    if frozen_parts(plan.model, config.model.finetune) != plan.identity.get("model.frozen", []):
        raise AblateError(f"The config of {plan.model.path} could not be fetched at first. Run the command again.")
    check_head_ahead(plan.model)
    if plan.adapter_rank and config.model.lora.targets:
        _check_targets(plan, config.model.lora.targets)
    check_templates(plan.problems, tokenizer, config.data.path or config.data.name)
    check_training_episodes(plan, tokenizer)
    if plan.expert or config.data.turns == "all":
        return
    prompts = [prompt_for(problem, config.prompt) for problem in plan.problems]
    if config.objective.source == "rollouts":
        _check_prompts(plan, tokenizer, config.data.name, plan.problems, prompts, config.train.max_new_tokens, "train")
        return
    opening = tokenizer.opening(tokenizer.encode_prompt(prompts[0]))
    solutions = [
        FORMATS[config.prompt.format].write(problem.reasoning, problem.gold, opening) for problem in plan.problems
    ]
    if empty := [problem.id for problem in plan.problems if not (problem.gold or problem.reasoning)]:
        raise AblateError(
            f"{config.objective.name} trains on solutions, but {len(empty)} problems have neither a solution nor an "
            f"answer, such as problem {empty[0]}. Fill them in, or set data.solution_column."
        )
    for index in _suspects(tokenizer, prompts, [len(solution.encode()) + 2 for solution in solutions]):
        length = len(tokenizer.encode_prompt(prompts[index])) + len(tokenizer.encode_solution(solutions[index]))
        if tokenizer.max_positions and length > tokenizer.max_positions:
            raise AblateError(
                f"Problem {plan.problems[index].id} is too long for {config.model.name}: with its solution it has "
                f"{length} tokens, and the model holds {tokenizer.max_positions}. {_SHORTEN}"
            )


def _check_prompts(
    plan: Plan,
    tokenizer: ChatTokenizer,
    name: str,
    problems: Sequence[Problem],
    prompts: Sequence[Prompt],
    new: int,
    section: str,
) -> None:
    lengths = {
        index: len(tokenizer.encode_prompt(prompts[index]))
        for index in _suspects(tokenizer, prompts, [new] * len(prompts))
    }
    longest, key = max(lengths, key=lengths.__getitem__), f"{section}.max_new_tokens"
    if tokenizer.max_positions and new > (room := tokenizer.max_positions - lengths[longest]):
        raise AblateError(
            f"The prompt of problem {problems[longest].id} of {name} is too long for {plan.config.model.name}: its "
            f"{lengths[longest]} tokens and {key}={new} exceed the {tokenizer.max_positions} that the model holds. "
            + (f"Set {key} to {room} or less." if room > 0 else _SHORTEN)
        )


def _suspects(tokenizer: ChatTokenizer, prompts: Sequence[Prompt], following: Sequence[int]) -> list[int]:
    """Return the prompts worth tokenising: one of each form, and those that might not fit at a token a byte.

    Where a token may have no embedding, that is all of them.
    """
    suspects = []
    overheads: dict[tuple[str, ...], int] = {}  # by the roles of the messages: a bound on the template's own tokens
    for index, prompt in enumerate(prompts):
        messages = prompt.messages()
        roles = tuple(message["role"] for message in messages)
        is_new = roles not in overheads
        if is_new:
            overheads[roles] = len(tokenizer.encode_prompt(prompt))
        most = overheads[roles] + sum(len(message["content"].encode()) for message in messages) + following[index]
        if is_new or tokenizer.has_unembedded_tokens or (tokenizer.max_positions and most > tokenizer.max_positions):
            suspects.append(index)
    return suspects


def _check_targets(plan: Plan, targets: Sequence[str]) -> None:
    """Refuse a misspelt LoRA target. PEFT passes over it in silence, as long as another one matches."""
    model = skeleton(plan.model)
    for target in targets:
        if not adaptable_layers(model, [target]):
            names = ", ".join(kinds_of(adaptable_layers(model)))
            raise AblateError(f"model.lora.targets names {target}, which cannot be adapted here. Choose from: {names}.")
