"""Text games with Gym's interface: `reset(seed=…)` and `step(text)`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ablate.environments.calls import Call, Result, call_all
from ablate.environments.interface import Feedback, Session, as_reward, as_text
from ablate.environments.loading import EnvironmentCode
from ablate.system.errors import AblateError, first_line
from ablate.system.secrets import scrubbed
from ablate.tasks.conversations import ERROR, FINISHED, TURN_LIMIT, ChatMessage
from ablate.tasks.seeded import reset_seed


@dataclass(frozen=True)
class Games:
    """A game gets each reply as text, and answers as the user."""

    code: EnvironmentCode

    def reset(self, sessions: Sequence[Session]) -> list[str]:
        calls = [
            Call(partial(session.instance.reset, seed=reset_seed(session.problem)), session.randomness)
            for session in sessions
        ]
        observations = []
        for result in call_all(calls):
            start = result.or_raise(f"The reset of your game {self.code.name}")
            has_shape = isinstance(start, tuple) and len(start) == 2 and isinstance(start[0], str)
            if not (has_shape and (observation := _observation(*start))):
                raise self._wrong_shape("reset", start, "(text, info), with some text")
            observations.append(observation)
        return observations

    def respond(self, sessions: Sequence[Session], replies: Sequence[ChatMessage]) -> list[Feedback]:
        calls = [
            Call(partial(session.instance.step, reply["content"]), session.randomness)
            for session, reply in zip(sessions, replies, strict=True)
        ]
        return [self._feedback(result) for result in call_all(calls, self.code.config.timeout)]

    def last_rewards(self, sessions: Sequence[Session]) -> list[float | None]:
        return [0.0] * len(sessions)

    def _feedback(self, result: Result) -> Feedback:
        if result.error is not None:
            text = as_text(f"{type(result.error).__name__}: {scrubbed(first_line(result.error))}")
            return Feedback(messages=({"role": "user", "content": text},), ending=ERROR, is_success=False)
        outcome = result.value
        if not (isinstance(outcome, tuple) and len(outcome) == 5 and isinstance(outcome[0], str | None)):
            raise self._wrong_shape("step", outcome, "(text, reward, terminated, truncated, info)")
        text, reward, is_terminated, is_truncated, info = outcome
        info = info if isinstance(info, Mapping) else {}
        text = _observation(text or "", info)
        ending = FINISHED if is_terminated else TURN_LIMIT if is_truncated else None
        return Feedback(
            messages=({"role": "user", "content": text},) if text or not ending else (),
            ending=ending,
            reward=as_reward(reward, f"The step of your game {self.code.name}"),
            is_success=bool(info["is_success"]) if "is_success" in info else None,
            is_valid=bool(info.get("is_action_valid", True)),
        )

    def _wrong_shape(self, method: str, returned: Any, expected: str) -> AblateError:
        return AblateError(
            f"The {method} of your game {self.code.name} returned {repr(returned)[:80]}. Return {expected}."
        )


def _observation(text: str, info: Any) -> str:
    """Return a game's text between the `prefix` and the `suffix` of its info, where GEM's games show their boards."""
    prefix, suffix = ((info.get(key) or "") if isinstance(info, Mapping) else "" for key in ("prefix", "suffix"))
    bare = text.removeprefix(str(prefix)).removesuffix(str(suffix))  # a wrapper may have added them already
    return as_text(f"{prefix}{bare}{suffix}")
