"""A user's reward function or verifier, called as TRL's GRPOTrainer would call it."""

import asyncio
import inspect
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ablate.plugins.code import CORRECT_IT, UserCode, described, load_code
from ablate.system.errors import AblateError

if TYPE_CHECKING:
    from ablate.tasks.prompts import Reply


@dataclass(frozen=True)
class UserFunction(UserCode):
    """A reward function or a verifier."""

    conversational: bool | None  # None is where the problem is a chat

    def __call__(self, replies: Sequence["Reply"], step: int = 1) -> list[float | None]:
        """Return a value for each reply, or None where the function says that it does not apply."""
        arguments = self._accepted(self._arguments(replies, step))
        try:
            values = self.function(**arguments)
            values = asyncio.run(values) if inspect.iscoroutine(values) else values
        except Exception as error:
            raise AblateError(f"Your function {self.name} raised {described(error)}. {self._hint(error)}") from error
        try:
            numbers = [None if value is None or math.isnan(value) else float(value) for value in values]
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) != len(replies) or any(number in (math.inf, -math.inf) for number in numbers):
            raise AblateError(
                f"Your function {self.name} returned {repr(values)[:80]} for {len(replies)} "
                "completions. Return a list with a finite number, or None, for each."
            )
        return numbers

    def _arguments(self, replies: Sequence["Reply"], step: int) -> dict[str, Any]:
        problems = [reply.problem for reply in replies]
        as_chat = bool(problems[0].chat) if self.conversational is None else self.conversational
        columns = {name: [problem.columns[name] for problem in problems] for name in problems[0].columns}
        return {
            **{name: [problem.gold for problem in problems] for name in ("gold", "answer", "solution")},
            "question": [problem.question for problem in problems],
            **deepcopy(columns),
            "prompts": [reply.prompt.messages() if as_chat else reply.problem.question for reply in replies],
            "completions": [[{"role": "assistant", "content": r.text}] if as_chat else r.text for r in replies],
            "completion_ids": [list(reply.tokens) for reply in replies],
            "trainer_state": SimpleNamespace(global_step=step - 1),
            "log_extra": lambda *_, **__: None,
            "log_metric": lambda *_, **__: None,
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
    def _hint(error: Exception) -> str:
        if "string indices" in str(error):
            return "If it expects completions as messages, set reward.conversational=true."
        if "'list'" in str(error):
            return "If it expects completions as strings, set reward.conversational=false."
        return CORRECT_IT


def load_function(spec: str, key: str, conversational: bool | None) -> UserFunction:
    code = load_code(spec, key)
    return UserFunction(code.name, code.sha256, code.place, code.is_installed, code.files, conversational)
