"""Try a user's rewards and verifiers on made-up replies, so that a fault shows before any generation."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic

import numpy as np
import torch

from ablate.cell.episodes import made_up_reply
from ablate.cell.plan import Plan
from ablate.environments.loading import EnvironmentCode
from ablate.models.tokenizer import ChatTokenizer
from ablate.plugins.trainer_state import trainer_state
from ablate.rollouts.multi_turn import MultiTurn
from ablate.system.errors import AblateError
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply, prompt_for

# A function that draws from a global generator is tried more often, since its noise may be rare.
CALLS, CALLS_IF_IT_DRAWS = 8, 64
MAX_SECONDS = 5.0  # after which a slow function, such as a paid judge, is not tried further


def unrepeatable_functions(plan: Plan, tokenizer: ChatTokenizer) -> list[str]:
    """Call each function that the cell still needs, and return the names of those that do not repeat their values."""
    return list(dict.fromkeys(name for name, call in _trials(plan, tokenizer) if not _repeats(call)))


def check_placebo(plan: Plan, tokenizer: ChatTokenizer) -> None:
    """Refuse `reward.control` beside a reward function that pays for the right answer, since it would go on to."""
    first = plan.problems[0]
    second = next((problem for problem in plan.problems if problem.gold != first.gold), None)
    if plan.config.reward.control == "none" or not second:
        return
    state = trainer_state(plan.config, len(plan.problems), step=1)
    for function, weight in plan.reward_functions:
        for write in (partial(FORMATS[plan.config.prompt.format].write, ""), "#### {}".format, str):
            # Each answer is given to both problems, so that neither a text nor a problem is preferred as such.
            pairs = [(first, first), (first, second), (second, second), (second, first)]
            replies = [_reply(plan, tokenizer, problem, write(answered.gold)) for problem, answered in pairs]
            values = [weight * (value or 0.0) for value in function(replies, state)]
            if values[0] > values[1] and values[2] > values[3]:
                raise AblateError(
                    f"reward.control does not reach your reward function {function.name}, which pays for the right "
                    "answer, so this would be no placebo. Give that function as reward.verifier instead."
                )


def _reply(plan: Plan, tokenizer: ChatTokenizer, problem: Problem, text: str) -> Reply:
    prompt = prompt_for(problem, plan.config.prompt)
    if plan.environment:
        return made_up_reply(_environment(plan, tokenizer, plan.environment), problem, prompt, text)
    return Reply(problem, prompt, text, tokenizer.encode_solution(text))


def _environment(plan: Plan, tokenizer: ChatTokenizer, code: EnvironmentCode) -> MultiTurn:
    return MultiTurn(code, tokenizer, plan.config.prompt, plan.config.train.max_new_tokens)


def _trials(plan: Plan, tokenizer: ChatTokenizer) -> Iterator[tuple[str, Callable[[], object]]]:
    def replies(problem: Problem, prompt: Prompt, code: EnvironmentCode | None) -> list[Reply]:
        opening = tokenizer.opening(tokenizer.encode_prompt(prompt))
        text = FORMATS[plan.config.prompt.format].write(problem.reasoning, problem.gold or "0", opening)
        if code:
            return [made_up_reply(_environment(plan, tokenizer, code), problem, prompt, text, seed) for seed in (0, 1)]
        return [Reply(problem, prompt, text, tokenizer.encode_solution(text), False, opening, seed) for seed in (0, 1)]

    stages = {repr((stage.config.data, stage.config.reward, stage.training_functions)): stage for stage in plan.stages}
    for stage in stages.values() if plan.needs_training() else ():
        first, state = stage.problems[0], trainer_state(stage.config, len(stage.problems), step=1)
        for function in stage.training_functions:
            made_up = replies(first, prompt_for(first, plan.config.prompt), plan.environment)
            yield function.name, partial(function, made_up, state)
    for each in (*plan.missing_evaluations(), *plan.step_evaluations):
        if each.verifier:
            yield (
                each.verifier.name,
                partial(each.verifier, replies(each.problems[0], each.prompts[0], each.environment)),
            )


def _repeats(call: Callable[[], object]) -> bool:
    started, generators = monotonic(), _global_generators()
    first = repr(call())  # as text, NaN equals itself
    for _ in range(1, CALLS if generators == _global_generators() else CALLS_IF_IT_DRAWS):
        if repr(call()) != first:
            return False
        if monotonic() - started > MAX_SECONDS:
            break
    return True


def _global_generators() -> object:
    state = np.random.get_state()
    return random.getstate(), repr(state[2:]), bytes(state[1]), torch.get_rng_state().tolist()  # type: ignore[index]
