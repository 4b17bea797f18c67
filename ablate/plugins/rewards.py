"""A user's reward function or verifier, called as TRL's GRPOTrainer or verl would call it."""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ablate.plugins.code import UserCode, load_code
from ablate.plugins.guard import CORRECT_IT, awaited, guarded
from ablate.plugins.trainer_state import TrainerState
from ablate.plugins.verl_rewards import has_verl_signature, verl_arguments, verl_scores
from ablate.system.errors import AblateError
from ablate.system.secrets import scrubbed

if TYPE_CHECKING:
    from ablate.tasks.problems import Problem
    from ablate.tasks.prompts import Reply


@dataclass
class Logs:
    """What functions pass to `log_metric` and to `log_extra`."""

    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    extras: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def log_metric(self, name: str, value: float) -> None:
        self.metrics[str(name)].append(float(value))

    def log_extra(self, column: str, values: Iterable[Any]) -> None:
        for value in values:
            is_number = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
            self.extras[str(column)].append(value if is_number else scrubbed(str(value)))


class TokenRewards(float):
    """A reward that was given token by token. As a number it is their sum."""

    by_token: tuple[float, ...]

    @classmethod
    def of(cls, values: Iterable[float]) -> "TokenRewards":
        by_token = tuple(map(float, values))
        total = cls(sum(by_token))
        total.by_token = by_token
        return total


@dataclass(frozen=True)
class UserFunction(UserCode):
    """A reward function or a verifier."""

    conversational: bool | None  # whether it is given messages. None until `for_problems` has settled it
    is_reward: bool = False  # it may then give a number for each token

    def for_problems(self, problems: Iterable["Problem"], has_turns: bool = False) -> "UserFunction":
        """Return the function with messages as its input for chats and for episodes, unless the config has chosen."""
        if self.conversational is not None:
            return self
        return replace(self, conversational=has_turns or any(problem.is_conversational for problem in problems))

    def __call__(
        self, replies: Sequence["Reply"], state: TrainerState | None = None, logs: Logs | None = None
    ) -> list[float | None]:
        """Return a value for each reply. It is None where the function does not apply, and may be NaN."""
        returned = self._returned(replies, state or TrainerState(), logs or Logs())
        with guarded(f"Your function {self.name}", self._hint):  # a generator runs only now
            is_series = isinstance(returned, Iterable) and not isinstance(returned, Mapping | Set | str | bytes)
            values = list(returned) if is_series and getattr(returned, "ndim", None) != 0 else []
        with suppress(TypeError, ValueError, RuntimeError, OverflowError):  # torch raises the third
            numbers = [self._number(value, reply) for value, reply in zip(values, replies, strict=True)]
            if not any(number is not None and math.isinf(number) for number in numbers):
                return numbers
        or_by_token = " A list with a number for each of its completion_ids will do too." if self.is_reward else ""
        raise AblateError(
            f"Your function {self.name} returned {repr(returned)[:80]} for {len(replies)} "
            f"completions. Return a list with a finite number, or None, for each.{or_by_token}"
        )

    def _number(self, value: Any, reply: "Reply") -> float | None:
        """Return what the function gave one reply as a number. Raises TypeError or ValueError if it is none."""
        if value is None:
            return None
        if isinstance(value, str | bytes):
            raise TypeError(value)
        is_row = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
        if self.is_reward and is_row and len(value) == len(reply.tokens):
            return TokenRewards.of(value)
        return float(value)

    def _returned(self, replies: Sequence["Reply"], state: TrainerState, logs: Logs) -> Any:
        function = self.function
        if has_verl_signature(function):
            calls = [self._accepted(verl_arguments(reply)) for reply in replies]
            return verl_scores(function, self.name, calls, logs.log_metric)
        arguments = self._accepted(self._arguments(replies, state, logs))
        with guarded(f"Your function {self.name}", self._hint):
            returned = function(**arguments)
            return awaited(returned) if inspect.isawaitable(returned) else returned

    def _arguments(self, replies: Sequence["Reply"], state: TrainerState, logs: Logs) -> dict[str, Any]:
        problems, as_chat = [reply.problem for reply in replies], self.conversational
        instances = [reply.environment for reply in replies]
        columns = {name: [problem.columns[name] for problem in problems] for name in problems[0].columns}
        return {
            **{name: [problem.gold for problem in problems] for name in ("gold", "answer", "solution")},
            "question": [problem.question for problem in problems],
            "seeds": [reply.seed % 2**32 for reply in replies],  # NumPy's legacy generator takes no more
            **deepcopy(columns),
            "prompts": [reply.prompt.messages() if as_chat else reply.prompt_text for reply in replies],
            "completions": [_messages(reply) if as_chat else reply.text for reply in replies],
            **({"environments": instances} if instances[0] is not None else {}),
            "completion_ids": [list(reply.tokens) for reply in replies],
            "trainer_state": state,
            "log_extra": logs.log_extra,
            "log_metric": logs.log_metric,
        }

    def _accepted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return those of the arguments that the function takes."""
        parameters = inspect.signature(self.function).parameters.values()
        for each in parameters:
            is_named = each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            if is_named and each.default is each.empty and each.name not in arguments:
                raise AblateError(
                    f"Your function {self.name} takes {each.name}, but the problems have no such column. "
                    f"It can take: {', '.join(arguments)}."
                )
        if any(each.kind == each.VAR_KEYWORD for each in parameters):
            return arguments
        return {each.name: arguments[each.name] for each in parameters if each.name in arguments}

    @staticmethod
    def _hint(error: BaseException) -> str:
        if "string indices" in str(error):
            return "If it expects completions as messages, set reward.conversational=true."
        if "'list'" in str(error):
            return "If it expects completions as strings, set reward.conversational=false."
        return CORRECT_IT


def _messages(reply: "Reply") -> list[dict[str, Any]]:
    """Return all that follows the prompt, with any tool calls and their output."""
    if reply.conversation:
        return deepcopy(list(reply.conversation.messages))
    return [{"role": "assistant", "content": reply.text}]


def load_function(spec: str, key: str, conversational: bool | None) -> UserFunction:
    code = load_code(spec, key)
    return UserFunction(
        code.name,
        code.sha256,
        code.place,
        code.is_installed,
        code.files,
        conversational,
        is_reward=key == "reward.functions",
    )
