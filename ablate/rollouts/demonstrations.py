"""Episodes with several turns for SFT. Only the assistant's tokens are trained on, as the policy would sample them."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from ablate.engines.interface import Completion
from ablate.environments.calls import Call, call_all
from ablate.environments.randomness import Randomness
from ablate.models.turns import TurnFormat
from ablate.plugins.code import UserCode
from ablate.rollouts.environments import Generate, RewardReplies, Task
from ablate.rollouts.episodes import Episode, Group
from ablate.rollouts.multi_turn import MultiTurn, Play
from ablate.rollouts.transcript import Transcript
from ablate.system.errors import AblateError
from ablate.system.seeds import derive_seed
from ablate.tasks.conversations import ERROR, FINISHED, TOKEN_LIMIT, ChatMessage, Conversation, Turn


@dataclass(frozen=True)
class ExpertEpisodes:
    """A user's function plays in the policy's place."""

    environment: MultiTurn
    expert: UserCode

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        return [[episode] for episode in self.environment.world.from_main(lambda: self.episodes(tasks))]

    def episode(self, task: Task) -> Episode:
        return self.episodes([replace(task, sampling_seeds=(0,), judging_seeds=(0,))])[0]

    def episodes(self, tasks: Sequence[Task]) -> list[Episode]:
        plays = going_on = self.environment.start(tasks)
        # The expert's random numbers are its own, and tell it nothing of the game's.
        draws = {play.task.group: Randomness(derive_seed(play.task.sampling_seeds[0], "expert")) for play in plays}
        while going_on:
            results = call_all([Call(self._move(play), draws[play.task.group]) for play in going_on])
            replies = [result.or_raise(f"Your expert {self.expert.name}") for result in results]
            going_on = self.environment.advance(going_on, list(map(self._completion, going_on, replies)))
        episodes, _ = self.environment.finish(plays)
        for play in plays:
            if play.ending == TOKEN_LIMIT:
                raise self._too_long(play)
            if play.ending == ERROR:
                raise AblateError(
                    f"The game failed as {self.expert.name} played problem {play.problem.id}: "
                    f"{play.messages[-1]['content']}. Correct one of the two."
                )
        return [replace(episode, sampler_logprobs=None) for episode in episodes]

    def _move(self, play: Play) -> Callable[[], Any]:
        messages = deepcopy([*play.prompt.messages(), *play.messages])
        return partial(self._function, messages, **({"environment": play.session.instance} if self._peeks else {}))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self.expert.function

    @cached_property
    def _peeks(self) -> bool:
        return self.expert.accepts("environment")

    def _completion(self, play: Play, reply: Any) -> Completion:
        if not isinstance(reply, str | Mapping):
            raise AblateError(
                f"Your expert {self.expert.name} returned {repr(reply)[:80]}. Return the reply's text, or a message "
                "with tool_calls."
            )
        fields = {"content": reply} if isinstance(reply, str) else reply
        tokens = self.environment.format.reply({"role": "assistant", "content": "", **fields})
        if len(play.transcript.completion) + len(tokens) > play.room:
            raise self._too_long(play)
        return Completion(tokens, logprobs=(), truncated=False)

    def _too_long(self, play: Play) -> AblateError:
        return AblateError(
            f"As {self.expert.name} played problem {play.problem.id}, the episode outgrew the {play.room} tokens that "
            "the model has room for. Let it end sooner, or set env.max_turns."
        )


@dataclass(frozen=True)
class WholeChats:
    """The chats of a user's file, with all their replies, tool calls and tool output."""

    format: TurnFormat  # with the environment's tools, which serve for a chat that lists none

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        return [[self.episode(task)] for task in tasks]

    def episode(self, task: Task) -> Episode:
        messages, tools = task.problem.later_messages, task.problem.tools
        format = TurnFormat(replace(self.format.tokenizer, tools=tools)) if tools else self.format
        transcript, turns = Transcript(format.tokenizer.encode_prompt(task.prompt)), []
        observation = task.prompt.user
        for is_reply, run in groupby(messages, lambda message: message["role"] == "assistant"):
            own: list[ChatMessage] = list(run)
            if is_reply:
                (reply,) = own
                transcript.add_reply(format.reply(reply))
                turns.append(Turn(observation, tool_calls=len(reply.get("tool_calls", ()))))
            else:
                transcript.add_insert(format.insert(own).following)
                observation = "\n".join(message["content"] for message in own)
        return Episode(
            problem=task.problem,
            group=task.group,
            prompt=transcript.prompt,
            completion=transcript.completion,
            text=messages[-1]["content"],
            loss_mask=transcript.loss_mask,
            conversation=Conversation(tuple(task.prompt.messages()), messages, tuple(turns), FINISHED),
        )
