"""Checks that need a model's config and tokenizer, or this machine. They cover all cells before any starts."""

from collections.abc import Sequence

import torch

from ablate.cell.plan import Plan
from ablate.config.metric_names import REWARD_PARTS
from ablate.engines.choice import choose_engine
from ablate.evaluation.spec import Evaluation
from ablate.models.device import choose_device, choose_dtype
from ablate.models.loading import load_tokenizer, skeleton
from ablate.models.sizes import adaptable_layers
from ablate.models.source import check_access
from ablate.models.tokenizer import ChatTokenizer
from ablate.plugins.objective import build_objective
from ablate.plugins.probe import probe
from ablate.plugins.rewards import UserFunction
from ablate.system.errors import AblateError
from ablate.system.torchrun import launched_ranks
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply, prompt_for
from ablate.tracking.client import choose_mode

_SHORTEN = "Shorten prompt.system, prompt.template or the problem, or use a model with a longer context."


def check(plans: Sequence[Plan], this_machine: bool = True) -> None:
    """Raise if any cell could not run. Without `this_machine` they run elsewhere, perhaps with a GPU."""
    checked = set()
    for plan in plans:
        config = plan.config
        if plan.folder.result() and plan.needs_training():  # in this order, as another process may be finishing it
            raise AblateError(
                f"{plan.folder.adapter} is missing, and the cell's results belong to it. "
                "Restore it, or move the cell's folder away to train again."
            )
        if this_machine:
            device = choose_device(config.device, 0 if launched_ranks() else config.processes - 1)
            choose_engine(config, device, choose_dtype(config.model.dtype, device))
        elif config.engine.name == "vllm":
            choose_engine(config, torch.device("cpu"), torch.float32)  # that it is installed
        choose_mode(config.wandb.mode)
        if plan.objective_functions and plan.needs_training():
            _check_objective_functions(plan)
        tokenizer = load_tokenizer(plan.model)
        check_access(plan.model)
        # Most cells of a sweep share their prompts, and tokenising them is slow.
        training = (config.data, config.prompt, config.objective.source, config.train.max_new_tokens, config.model.lora)
        if plan.needs_training() and (key := repr((plan.model, training, plan.reward_functions))) not in checked:
            checked.add(key)
            _check_training(plan, tokenizer)
        for evaluation in (*plan.missing_evaluations(), *plan.step_evaluations):
            if (key := repr((plan.model, evaluation.key))) not in checked:
                checked.add(key)
                _check_evaluation(plan, tokenizer, evaluation)


def _check_objective_functions(plan: Plan) -> None:
    config = plan.config
    rewards = [*REWARD_PARTS, *(function.name for function, _ in plan.reward_functions)]
    probe(
        build_objective(config.objective, plan.objective_functions),
        " with ".join(code.name for code in plan.objective_functions.values()),
        rewards if config.objective.source == "rollouts" else [],
        config.train.group_size,
        config.train.max_new_tokens,
    )


def _check_training(plan: Plan, tokenizer: ChatTokenizer) -> None:
    config = plan.config
    if config.model.lora.targets:
        _check_targets(plan, config.model.lora.targets)
    prompts = [prompt_for(problem, config.prompt) for problem in plan.problems]
    for function, _ in plan.reward_functions:
        _try(function, plan, tokenizer, plan.problems[0], prompts[0])
    if config.objective.source == "rollouts":
        _check_prompts(plan, tokenizer, config.data.name, plan.problems, prompts, config.train.max_new_tokens, "train")
        return
    solutions = [FORMATS[config.prompt.format].write(problem.reasoning, problem.gold) for problem in plan.problems]
    for index in _suspects(tokenizer, prompts, [len(solution.encode()) + 2 for solution in solutions]):
        length = len(tokenizer.encode_prompt(prompts[index])) + len(tokenizer.encode_solution(solutions[index]))
        if tokenizer.max_positions and length > tokenizer.max_positions:
            raise AblateError(
                f"Problem {plan.problems[index].id} is too long for {config.model.name}: with its solution it has "
                f"{length} tokens, and the model holds {tokenizer.max_positions}. {_SHORTEN}"
            )


def _check_evaluation(plan: Plan, tokenizer: ChatTokenizer, evaluation: Evaluation) -> None:
    problems, prompts = evaluation.problems, evaluation.prompts
    _check_prompts(plan, tokenizer, evaluation.benchmark, problems, prompts, evaluation.max_new_tokens, "eval")
    if evaluation.verifier:
        _try(evaluation.verifier, plan, tokenizer, problems[0], prompts[0])


def _try(function: UserFunction, plan: Plan, tokenizer: ChatTokenizer, problem: Problem, prompt: Prompt) -> None:
    """Call a user's function on the first problem's own solution, so that a fault shows before any generation."""
    text = FORMATS[plan.config.prompt.format].write(problem.reasoning, problem.gold)
    function([Reply(problem, prompt, text, tokenizer.encode_solution(text))] * 2)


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
    """Return the prompts worth tokenising: one of each form, and those that might not fit at a token a byte."""
    suspects = []
    overheads: dict[tuple[str, ...], int] = {}  # by the roles of the messages: a bound on the template's own tokens
    for index, prompt in enumerate(prompts):
        messages = prompt.messages()
        if is_new := (roles := tuple(message["role"] for message in messages)) not in overheads:
            overheads[roles] = len(tokenizer.encode_prompt(prompt))
        most = overheads[roles] + sum(len(message["content"].encode()) for message in messages) + following[index]
        if is_new or (tokenizer.max_positions and most > tokenizer.max_positions):
            suspects.append(index)
    return suspects


def _check_targets(plan: Plan, targets: Sequence[str]) -> None:
    """Refuse a misspelt LoRA target. PEFT passes over it in silence, as long as another one matches."""
    model = skeleton(plan.model)
    for target in targets:
        if not adaptable_layers(model, [target]):
            names = ", ".join(dict.fromkeys(layer.rpartition(".")[2] for layer in adaptable_layers(model)))
            raise AblateError(f"model.lora.targets names {target}, which cannot be adapted here. Choose from: {names}.")
