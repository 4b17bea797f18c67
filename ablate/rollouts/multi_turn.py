"""Episodes with several turns. All of them advance together, with one call of the engine for each round of turns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import fsum

from ablate.config.schema import PromptConfig
from ablate.engines.interface import Completion, Request
from ablate.environments.games import Games
from ablate.environments.interface import Adapter, Feedback, Session, new_sessions
from ablate.environments.loading import EnvironmentCode, close
from ablate.environments.randomness import generators_restored
from ablate.environments.tools import Tools, tool_schemas
from ablate.models.tokenizer import ChatTokenizer
from ablate.models.turns import TurnFormat
from ablate.rollouts.environments import Generate, RewardReplies, Task
from ablate.rollouts.episodes import Episode, Group, flattened, regrouped
from ablate.rollouts.transcript import Transcript
from ablate.system.distributed import World
from ablate.system.errors import AblateError
from ablate.system.seeds import derive_seed
from ablate.tasks.conversations import ERROR, FINISHED, TOKEN_LIMIT, TURN_LIMIT, ChatMessage, Conversation, Turn
from ablate.tasks.formats import FORMATS
from ablate.tasks.problems import Problem
from ablate.tasks.prompts import Prompt, Reply
from ablate.tasks.seeded import SEEDED
from ablate.tasks.stops import cut

TIE = 1e-9  # ten rewards of 0.1 reach a return of 1


@dataclass
class Play:
    """An episode in progress."""

    task: Task
    place: int  # in its group
    session: Session
    problem: Problem  # that of a seed has its first observation as its question
    prompt: Prompt
    transcript: Transcript
    room: int  # for all tokens that follow the prompt
    observation: str
    messages: list[ChatMessage] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    answer: str = ""  # the latest reply, unless that calls a tool
    ending: str | None = None
    is_success: bool | None = None


@dataclass(frozen=True)
class MultiTurn:
    """The policy plays a game, or calls tools. Rank 0 alone holds the user's instances, and all ranks generate."""

    code: EnvironmentCode
    tokenizer: ChatTokenizer
    prompt_config: PromptConfig
    token_limit: int  # of all that follows an episode's first prompt
    world: World = field(default_factory=World)

    @cached_property
    def format(self) -> TurnFormat:
        return TurnFormat(replace(self.tokenizer, tools=tool_schemas(self.code)))

    @cached_property
    def _adapter(self) -> Adapter:
        return Games(self.code) if self.code.is_game else Tools(self.code)

    def run(self, tasks: Sequence[Task], generate: Generate, reward: RewardReplies) -> list[Group]:
        episodes, replies = self._play(tasks, generate)
        rewarded = zip(self.world.from_main(lambda: episodes), reward(replies), strict=True)
        groups = [task.sampling_seeds for task in tasks]
        return regrouped((replace(episode, reward=earned) for episode, earned in rewarded), like=groups)

    def answer(self, tasks: Sequence[Task], generate: Generate) -> list[Reply]:
        """Return the episodes as the grader and a user's functions read them, on rank 0."""
        return self._play(tasks, generate)[1]

    def _play(self, tasks: Sequence[Task], generate: Generate) -> tuple[list[Episode], list[Reply]]:
        plays = going_on = self.start(tasks) if self.world.is_main else []
        while requests := self.world.from_main(lambda: self._requests(going_on)):  # noqa: B023
            completions = flattened(generate(requests))
            if self.world.is_main:
                going_on = self.advance(going_on, completions)
        generate([])  # the engine may now drop its KV cache
        return self.finish(plays)

    def start(self, tasks: Sequence[Task]) -> list[Play]:
        """Reset an instance for each episode, and check that those of a group start alike."""
        problems = [task.problem for task in tasks for _ in task.sampling_seeds]
        sessions = new_sessions(self.code, problems)
        starts = zip(sessions, self._adapter.reset(sessions), strict=True)
        plays = []
        for task, group in zip(tasks, regrouped(starts, like=[task.sampling_seeds for task in tasks]), strict=True):
            texts = {text for _, text in group}
            if len(texts) > 1:
                raise AblateError(
                    f"Your environment {self.code.name} starts problem {task.problem.id} in different ways, so a group "
                    "would compare different problems. Let reset draw from its argument `seed`, or from the global "
                    "generators of random, NumPy or torch, which ablate seeds."
                )
            problem, prompt = self._opening(task, texts.pop())
            tokens = self.format.tokenizer.encode_prompt(prompt)
            room = self._room(problem, len(tokens))
            for place, (session, _) in enumerate(group):
                play = Play(
                    task=task,
                    place=place,
                    session=session,
                    problem=problem,
                    prompt=prompt,
                    transcript=Transcript(tokens),
                    room=room,
                    observation=prompt.user,
                )
                plays.append(play)
        return plays

    def advance(self, plays: Sequence[Play], completions: Sequence[Completion]) -> list[Play]:
        """Give each episode its next reply, and let the environment respond. Return those that go on."""
        responding = []
        for play, completion in zip(plays, completions, strict=True):
            self._add_reply(play, completion)
            if not play.ending:
                responding.append(play)
        replies = [play.messages[-1] for play in responding]
        feedbacks = self._adapter.respond([play.session for play in responding], replies)
        for play, feedback in zip(responding, feedbacks, strict=True):
            self._add_feedback(play, feedback)
        return [play for play in plays if not play.ending]

    def finish(self, plays: Sequence[Play]) -> tuple[list[Episode], list[Reply]]:
        """Return each episode for training, and as it is judged."""
        episodes, replies = [], []
        for play, last_reward in zip(plays, self._adapter.last_rewards([play.session for play in plays]), strict=True):
            transcript, conversation = play.transcript, self._conversation(play, last_reward)
            episode = Episode(
                problem=play.problem,
                group=play.task.group,
                prompt=transcript.prompt,
                completion=transcript.completion,
                text=play.answer,
                truncated=play.ending == TOKEN_LIMIT,
                loss_mask=transcript.loss_mask,
                sampler_logprobs=transcript.logprobs,
                conversation=conversation,
            )
            reply = Reply(
                problem=play.problem,
                prompt=play.prompt,
                text=play.answer,
                tokens=transcript.completion,
                truncated=episode.truncated,
                opening=self.tokenizer.opening(transcript.before_reply) if play.answer else "",
                seed=play.task.judging_seeds[play.place],
                conversation=conversation,
                environment=play.session.instance,
                inserted=len(transcript.completion) - episode.length,
            )
            episodes.append(episode)
            replies.append(reply)
        self.close(plays)
        return episodes, replies

    def close(self, plays: Sequence[Play]) -> None:
        """Let each game free what it holds. In a class of TRL's, a method of that name would be a tool."""
        with generators_restored():
            for play in plays if self.code.is_game else ():
                close(play.session.instance, self.code.name)

    def _opening(self, task: Task, text: str) -> tuple[Problem, Prompt]:
        """Return the problem and its prompt with the text from `reset`. For a seed, that text is the question."""
        if task.problem.kind != SEEDED:
            return task.problem, replace(task.prompt, user=task.prompt.user + text)
        if not text:
            raise AblateError(
                f"With data=env the question comes from the reset of {self.code.name}, which returned none. Return "
                "it there, or choose other data."
            )
        user = self.prompt_config.template.replace("{question}", text)
        return replace(task.problem, question=text), replace(task.prompt, user=user)

    def _room(self, problem: Problem, prompt_tokens: int) -> int:
        """Return the most tokens that may follow a prompt. No episode outgrows the model's context."""
        context, most = self.tokenizer.max_positions, self.code.config.max_prompt_tokens
        too_long = f"The first prompt of problem {problem.id} has {prompt_tokens} tokens"
        if context and prompt_tokens >= context:
            raise AblateError(f"{too_long}, and the model holds {context}. Shorten it, or use another model.")
        if prompt_tokens > most:
            raise AblateError(f"{too_long}, which is more than env.max_prompt_tokens={most}. Raise that.")
        return min(self.token_limit, context - prompt_tokens) if context else self.token_limit

    def _requests(self, plays: Sequence[Play]) -> list[Request]:
        """Return the requests of the next round. In the first, a group's episodes share one."""
        requests = []
        for play in plays:
            seeds, turn, transcript = play.task.sampling_seeds, len(play.turns), play.transcript
            if not turn and play.place:
                continue
            left = play.room - len(transcript.completion)
            request = Request(
                prompt=transcript.prompt + transcript.completion,
                seeds=(derive_seed(seeds[play.place], "turn", turn),) if turn else seeds,
                stop=play.task.stop,
                max_new_tokens=min(left, self.code.config.max_turn_tokens or left),
                keeps_cache=True,
            )
            requests.append(request)
        return requests

    def _add_reply(self, play: Play, completion: Completion) -> None:
        """Record a reply, and end the episode if the environment is not to see it."""
        transcript, before = play.transcript, play.transcript.before_reply
        transcript.add_reply(completion.tokens, completion.logprobs)
        message = self.format.parse(completion.tokens, before)
        message["content"] = cut(message["content"], play.task.stop)
        calls = message.get("tool_calls") or ()
        play.answer = "" if calls else cut(self.tokenizer.decode(completion.tokens), play.task.stop)
        is_void = completion.truncated or not (calls or self._is_answer(play, message, completion))
        play.messages.append(message)
        play.turns.append(Turn(play.observation, is_void=is_void))
        has_no_room = len(transcript.completion) >= play.room
        if completion.truncated and (has_no_room or not self.code.is_game):
            play.ending = TOKEN_LIMIT
        elif calls and len(play.turns) == self.code.config.max_turns:
            play.ending = TURN_LIMIT

    def _is_answer(self, play: Play, message: ChatMessage, completion: Completion) -> bool:
        """Return whether a reply without a call is a move or an answer. The grader's must have `prompt.format`."""
        before = play.transcript.before_reply
        if not message["content"].strip() or self.format.is_malformed(completion.tokens, before):
            return False
        if self.code.gives_rewards or not play.problem.gold:
            return True
        return FORMATS[self.prompt_config.format].is_followed(self.tokenizer.opening(before) + play.answer)

    def _add_feedback(self, play: Play, feedback: Feedback) -> None:
        """Record the environment's response, and put it before the policy if the episode goes on."""
        turn, transcript = play.turns[-1], play.transcript
        play.turns[-1] = replace(
            turn,
            reward=feedback.reward,
            is_void=turn.is_void or not feedback.is_valid,
            tool_calls=len(play.messages[-1].get("tool_calls") or ()),
            bad_calls=feedback.bad_calls,
            tool_errors=feedback.tool_errors,
        )
        play.messages += feedback.messages
        play.ending, play.is_success = feedback.ending, feedback.is_success
        if not play.ending and len(play.turns) == self.code.config.max_turns:
            play.ending = TURN_LIMIT
        if play.ending:
            return
        insert = self.format.insert(feedback.messages)
        is_closed = transcript.completion[-1] in self.tokenizer.end_tokens
        tokens = insert.following if is_closed else insert.closing + insert.following
        if len(transcript.completion) + len(tokens) >= play.room:
            play.ending = TOKEN_LIMIT
            return
        transcript.add_insert(tokens)
        play.observation = "\n".join(message["content"] for message in feedback.messages)

    def _conversation(self, play: Play, last_reward: float | None) -> Conversation:
        turns = (*play.turns[:-1], replace(play.turns[-1], reward=play.turns[-1].reward + (last_reward or 0.0)))
        total = fsum(turn.reward for turn in turns)
        ending = ERROR if last_reward is None else play.ending or FINISHED
        is_broken_off = ending == ERROR or (ending == TOKEN_LIMIT and self.code.is_game)
        is_enough = not is_broken_off and total >= self.code.config.success_return - TIE
        return Conversation(
            prompt=tuple(play.prompt.messages()),
            messages=tuple(play.messages),
            turns=turns,
            ending=ending,
            total_return=total if self.code.gives_rewards else None,
            is_success=is_enough if play.is_success is None else play.is_success,
            is_broken_off=is_broken_off,
        )
