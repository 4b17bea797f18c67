"""The record of an episode with several turns."""

from dataclasses import dataclass
from typing import Any

ChatMessage = dict[str, Any]  # in transformers' chat format, with a role, a content and perhaps tool calls

# Why an episode ended.
FINISHED = "finished"  # the model replied without a tool call, or the game was over
TURN_LIMIT = "turn_limit"  # `env.max_turns`, or the game's own limit
TOKEN_LIMIT = "token_limit"
ERROR = "error"  # the game raised an exception or ran out of time, or the environment gave no reward
ENDINGS = (FINISHED, TURN_LIMIT, TOKEN_LIMIT, ERROR)


@dataclass(frozen=True)
class Turn:
    """One reply of the model, and what came of it."""

    observation: str  # what it was given last: the user's message, the game's text or the tools' output
    reward: float = 0.0
    is_void: bool = False  # it has neither a tool call nor an answer, or was no valid move
    tool_calls: int = 0
    bad_calls: int = 0  # of a tool that does not exist, or with arguments that it does not take
    tool_errors: int = 0  # sound calls that raised an exception or ran out of time


@dataclass(frozen=True)
class Conversation:
    """All messages of an episode, and what the environment made of it."""

    prompt: tuple[ChatMessage, ...]
    messages: tuple[ChatMessage, ...]  # those after the prompt
    turns: tuple[Turn, ...]
    ending: str
    total_return: float | None = None  # the sum of the turns' rewards. None if the environment gives no rewards
    is_success: bool = False  # by the environment's own judgement
    is_broken_off: bool = False  # by an error, or in a game by the token limit. More rewards may have been due

    @property
    def has_void_turn(self) -> bool:
        return any(turn.is_void for turn in self.turns)

    def fields(self) -> dict[str, Any]:
        """Return what is stored with a sample or an answer."""
        return {
            "messages": [*self.prompt, *self.messages],
            "turns": len(self.turns),
            "ending": self.ending,
            **({} if self.total_return is None else {"return": self.total_return}),
            "void_turns": sum(turn.is_void for turn in self.turns),
            "tool_calls": sum(turn.tool_calls for turn in self.turns),
            "bad_calls": sum(turn.bad_calls for turn in self.turns),
            "tool_errors": sum(turn.tool_errors for turn in self.turns),
        }
