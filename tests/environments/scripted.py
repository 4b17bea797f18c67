"""Real chat templates on a tokenizer of bytes, and a policy whose replies are written out beforehand."""

import json
from functools import cache
from itertools import count
from pathlib import Path

import trl

from ablate.config.environment import EnvConfig
from ablate.config.schema import PromptConfig, RewardConfig
from ablate.engines.interface import Completion
from ablate.environments.loading import load_environment
from ablate.models.tiny import byte_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.environments import Task
from ablate.rollouts.multi_turn import MultiTurn
from ablate.rollouts.rewards import Rewarder
from ablate.tasks import seeded
from ablate.tasks.formats import FORMATS
from ablate.tasks.prompts import prompt_for
from tests.support import save_random_model

HERE = Path(__file__).parent
SEEDS = seeded.problems("train", 3)


def template(name):
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")


def pretrained_with(name, end="<|im_end|>", others=("<|im_start|>",)):
    pretrained = byte_tokenizer()
    pretrained.add_special_tokens({"eos_token": end, "additional_special_tokens": list(others)})
    pretrained.chat_template = template(name)
    return pretrained


@cache
def chat_tokenizer(name=None, **tokens):
    """Without a template's name, it writes plain text, like the tiny model."""
    pretrained = pretrained_with(name, **tokens) if name else byte_tokenizer()
    return ChatTokenizer(pretrained, (pretrained.eos_token_id,), max_positions=4096)


def save_chat_model(folder, name="qwen2_5"):
    """Save a model with random weights, whose template can call tools."""
    pretrained = pretrained_with(name)
    changes = {"vocab_size": len(pretrained), "eos_token_id": pretrained.eos_token_id, "max_position_embeddings": 4096}
    save_random_model("qwen2", folder, **changes)
    pretrained.save_pretrained(folder)
    return folder


def own(name):
    """Return the setting for a class or a function in own_code.py."""
    return f"{HERE / 'own_code.py'}:{name}"


def environment(factory=None, template=None, limit=1000, tools=(), **settings):
    config = EnvConfig(factory=factory and own(factory), tools=[own(name) for name in tools], **settings)
    return MultiTurn(load_environment(config), chat_tokenizer(template), PromptConfig(), limit)


def call(name, **arguments):
    """Return a tool call as Qwen writes it."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Script:
    """Stands in for an engine. Each episode has its list of replies, as text or as tokens."""

    def __init__(self, tokenizer, episodes):
        self._tokenizer, self._waiting = tokenizer, list(map(list, episodes))
        self._going_on = []  # each episode's tokens so far, with the replies that it has left
        self.rounds = []

    def __call__(self, requests):
        self.rounds.append(requests)
        earlier, self._going_on = self._going_on, []
        return [[self._complete(request, earlier) for _ in request.seeds] for request in requests]

    def _complete(self, request, earlier):
        if self._waiting:
            replies = self._waiting.pop(0)
        else:
            index = next(
                i for i, (tokens, left) in enumerate(earlier) if left and request.prompt[: len(tokens)] == tokens
            )
            _, replies = earlier.pop(index)
        reply, *left = replies
        whole = self._tokenizer.encode_solution(reply) if isinstance(reply, str) else reply
        tokens = whole[: request.max_new_tokens]
        self._going_on.append((request.prompt + tokens, left))
        return Completion(tokens, (-1.0,) * len(tokens), truncated=len(tokens) < len(whole))


def tasks_of(problems, size):
    numbers = count()
    return [
        Task(
            problem=problem,
            prompt=prompt_for(problem, PromptConfig()),
            group=group,
            sampling_seeds=tuple(next(numbers) for _ in range(size)),
            judging_seeds=tuple(range(size)),
        )
        for group, problem in enumerate(problems)
    ]


def play(env, episodes, problems=SEEDS[:1], control="none", functions=(), format=0.0):
    """Return the rewarded groups. The episodes are shared out evenly among the problems."""
    size = len(episodes) // len(problems)
    weights = RewardConfig(format=format, correct=1.0, control=control)
    rewarder = Rewarder(weights, FORMATS["boxed"], functions)
    generate = Script(env.tokenizer, episodes)
    return env.run(tasks_of(problems, size), generate, lambda replies: rewarder(replies, TrainerState(), size))


def play_one(env, *replies, **settings):
    ((episode,),) = play(env, [replies], **settings)
    return episode


def pieces(episode, tokenizer):
    """Return the text of an episode's trained tokens, and that of its other tokens after the prompt."""
    pairs = list(zip(episode.completion, episode.loss_mask, strict=True))
    decode = tokenizer.pretrained.decode
    return tuple(decode([token for token, is_trained in pairs if is_trained == wanted]) for wanted in (True, False))
