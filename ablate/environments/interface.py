"""What the loop of turns asks of a game or of a set of tools. Each method serves many episodes at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ablate.environments.calls import Call, call_all
from ablate.environments.loading import EnvironmentCode
from ablate.environments.randomness import Randomness
from ablate.system.errors import AblateError
from ablate.tasks.conversations import ChatMessage
from ablate.tasks.problems import Problem
from ablate.tasks.seeded import reset_seed


@dataclass(frozen=True)
class Session:
    """One episode's own instance of the environment. None is used twice, so nothing leaks between episodes."""

    problem: Problem
    instance: Any
    randomness: Randomness


@dataclass(frozen=True)
class Feedback:
    """What an environment makes of one reply."""

    messages: tuple[ChatMessage, ...] = ()
    ending: str | None = None  # None if the episode goes on
    reward: float = 0.0
    is_success: bool | None = None  # None leaves that to the return
    is_valid: bool = True
    bad_calls: int = 0
    tool_errors: int = 0


class Adapter(Protocol):
    """One of the two interfaces that environments are written for."""

    def reset(self, sessions: Sequence[Session]) -> list[str]:
        """Start the episodes, and return the text that each adds to its prompt."""
        ...

    def respond(self, sessions: Sequence[Session], replies: Sequence[ChatMessage]) -> list[Feedback]:
        """Pass each episode's reply to its game, or run its tool calls."""
        ...

    def last_rewards(self, sessions: Sequence[Session]) -> list[float | None]:
        """Return the reward that each finished episode gets on top of its turns'. None is an unknown one."""
        ...


def new_sessions(code: EnvironmentCode, problems: Sequence[Problem]) -> list[Session]:
    """Make an instance for each episode. Those of one problem start from the same random state."""
    create = code.constructor()
    calls = [Call(create, Randomness(reset_seed(problem))) for problem in problems]
    sessions = [
        Session(problem, result.or_raise(f"Your environment {code.name}"), call.randomness)
        for problem, call, result in zip(problems, calls, call_all(calls), strict=True)
    ]
    if code.factory and len({id(session.instance) for session in sessions}) < len(sessions):
        raise AblateError(
            f"env.factory: {code.factory.name} returned the same instance twice, but episodes are played side by "
            "side. Make a new one in each call."
        )
    return sessions


def as_reward(value: Any, source: str) -> float:
    """Return a reward as a float, or raise if it is no finite number."""
    try:
        if not isinstance(value, str) and math.isfinite(value):
            return float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):  # torch raises the third
        pass
    raise AblateError(f"{source} gave the reward {repr(value)[:80]}. Return a finite number.")


def as_text(value: Any) -> str:
    """Return a value as text that can be tokenised and stored, which a lone surrogate cannot."""
    return str(value).encode(errors="replace").decode()
