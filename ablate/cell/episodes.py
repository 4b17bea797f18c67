"""Where the episodes of a cell's stages and evaluations come from, and what is checked of that before any work."""

from collections.abc import Sequence
from dataclasses import replace

from ablate.cell.plan import Plan
from ablate.engines.interface import Completion
from ablate.environments.loading import EnvironmentCode
from ablate.environments.tools import tool_schemas
from ablate.evaluation.spec import Evaluation
from ablate.models.tokenizer import ChatTokenizer
from ablate.models.turns import TurnFormat
from ablate.rollouts.demonstrations import ExpertEpisodes, WholeChats
from ablate.rollouts.environments import SingleTurn, Solutions, Task
from ablate.rollouts.multi_turn import MultiTurn
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply, prompt_for

LONGEST_DEMONSTRATION = 32_768  # tokens, for a model that states no limit


def training_environment(
    plan: Plan, tokenizer: ChatTokenizer, world: World
) -> SingleTurn | MultiTurn | Solutions | ExpertEpisodes | WholeChats:
    """Return the source of a stage's episodes."""
    config, code = plan.config, plan.environment
    if config.objective.source == "rollouts":
        if code:
            return MultiTurn(code, tokenizer, config.prompt, config.train.max_new_tokens, world)
        return SingleTurn(tokenizer)
    if config.data.turns == "all":
        return WholeChats(TurnFormat(replace(tokenizer, tools=tool_schemas(code) if code else ())))
    if code and plan.expert:
        limit = tokenizer.max_positions or LONGEST_DEMONSTRATION
        return ExpertEpisodes(MultiTurn(code, tokenizer, config.prompt, limit, world), plan.expert)
    return Solutions(tokenizer, FORMATS[config.prompt.format])


def evaluation_environment(
    plan: Plan, evaluation: Evaluation, tokenizer: ChatTokenizer, world: World
) -> SingleTurn | MultiTurn:
    """Return the environment in which the policy answers an evaluation."""
    if not evaluation.environment:
        return SingleTurn(tokenizer)
    return MultiTurn(evaluation.environment, tokenizer, plan.config.prompt, evaluation.max_new_tokens, world)


def longest_episode(code: EnvironmentCode, token_limit: int, tokenizer: ChatTokenizer) -> int:
    """Return the most tokens that an episode can have. Its prompt is known only once it has been reset."""
    longest = code.config.max_prompt_tokens + token_limit
    return min(longest, tokenizer.max_positions or longest)


def made_up_reply(environment: MultiTurn, problem: Problem, prompt: Prompt, text: str, seed: int = 0) -> Reply:
    """Return an episode of one turn with this text, as a user's function would get it."""
    (play,) = environment.start([Task(problem, prompt, sampling_seeds=(0,), judging_seeds=(seed,))])
    environment.advance([play], [Completion(environment.tokenizer.encode_solution(text), (), truncated=False)])
    _, (reply,) = environment.finish([play])
    return reply


def check_episodes(environment: MultiTurn, problems: Sequence[Problem]) -> None:
    """Refuse a model that cannot call the tools, and start two episodes of the first and of the longest problem."""
    if not environment.code.is_game and environment.format.tokenizer.tools:
        environment.format.check_tools()
    tried = [problems[0], max(problems, key=lambda problem: len(problem.question))]
    prompts = [prompt_for(problem, environment.prompt_config) for problem in tried]
    if any(prompt.is_rendered for prompt in prompts):
        raise AblateError("These questions already hold a chat template, so no tools or turns can be added to them.")
    for problem, prompt in zip(tried, prompts, strict=True):
        plays = environment.start([Task(problem, prompt, sampling_seeds=(0, 1))])
        environment.close(plays)


def check_training_episodes(plan: Plan, tokenizer: ChatTokenizer) -> None:
    """Raise if a stage with several turns could not make its episodes."""
    source, context = training_environment(plan, tokenizer, World()), tokenizer.max_positions
    if isinstance(source, MultiTurn):
        check_episodes(source, plan.problems)
    elif isinstance(source, ExpertEpisodes):
        check_episodes(source.environment, plan.problems)
        source.episode(Task(plan.problems[0], prompt_for(plan.problems[0], plan.config.prompt)))
    elif isinstance(source, WholeChats):
        messages = [message for problem in plan.problems for message in problem.later_messages]
        has_calls = any("tool_calls" in message for message in messages)
        if has_calls or source.format.tokenizer.tools or any(problem.tools for problem in plan.problems):
            source.format.check_tools(reads_calls=False)
        for problem in plan.problems:
            episode = source.episode(Task(problem, prompt_for(problem, plan.config.prompt)))
            if context and (length := len(episode.prompt) + len(episode.completion)) > context:
                raise AblateError(
                    f"Chat {problem.id} is too long for {plan.config.model.name}: it has {length} tokens, and the "
                    f"model holds {context}. Shorten or remove it."
                )
