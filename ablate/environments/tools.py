"""Tools and classes with the interface of TRL's `tools` and `environment_factory`."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from transformers.utils import get_json_schema

from ablate.environments.calls import Call, Result, call_all
from ablate.environments.interface import Feedback, Session, as_reward, as_text, new_sessions
from ablate.environments.loading import EnvironmentCode
from ablate.plugins.guard import guarded
from ablate.system.errors import AblateError
from ablate.system.secrets import scrubbed
from ablate.tasks.conversations import FINISHED, ChatMessage
from ablate.tasks.problems import Message, Problem
from ablate.tasks.seeded import SEEDED, reset_seed


@dataclass(frozen=True)
class Tools:
    """The model calls tools until it replies without a call. An exception goes back to it as an error."""

    code: EnvironmentCode

    def reset(self, sessions: Sequence[Session]) -> list[str]:
        if not self.code.factory:
            return [""] * len(sessions)
        calls = [Call(self._bound_reset(session), session.randomness) for session in sessions]
        who = f"The reset of your environment {self.code.name}"
        starts = [result.or_raise(who) for result in call_all(calls)]
        if wrong := [start for start in starts if not isinstance(start, str | list | None)]:
            raise AblateError(f"{who} returned {repr(wrong[0])[:80]}. Return text to add to the prompt, or None.")
        return [_content(start or "") for start in starts]

    def respond(self, sessions: Sequence[Session], replies: Sequence[ChatMessage]) -> list[Feedback]:
        """Run each reply's calls in their order. The first calls of all episodes run together, and so on."""
        asked = [[call.get("function", call) for call in reply.get("tool_calls") or ()] for reply in replies]
        pairs = zip(sessions, asked, strict=True)
        tools = [self.code.tools_of(session.instance) if calls else {} for session, calls in pairs]
        results: list[list[Result]] = [[] for _ in sessions]
        for place in range(max(map(len, asked), default=0)):
            calling = [index for index, calls in enumerate(asked) if place < len(calls)]
            calls = [Call(partial(_run, tools[i], asked[i][place]), sessions[i].randomness) for i in calling]
            for index, result in zip(calling, call_all(calls, self.code.config.timeout), strict=True):
                results[index].append(result)
        return list(map(_feedback, tools, asked, results))

    def last_rewards(self, sessions: Sequence[Session]) -> list[float | None]:
        if not self.code.gives_rewards:
            return [0.0] * len(sessions)
        who = f"The get_reward of your environment {self.code.name}"
        results = call_all([Call(session.instance.get_reward, session.randomness) for session in sessions])
        rewards: list[float | None] = []
        for value in (result.or_raise(who) for result in results):
            is_unknown = value is None or (isinstance(value, float) and math.isnan(value))
            rewards.append(None if is_unknown else as_reward(value, who))
        return rewards

    def _bound_reset(self, session: Session) -> Callable[[], Any]:
        """Return `reset` with those of the row's columns that it takes."""
        reset, row = session.instance.reset, _row(session.problem)
        parameters = inspect.signature(reset).parameters
        if "seed" in parameters:
            row.setdefault("seed", reset_seed(session.problem))
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            row = {name: value for name, value in row.items() if name in parameters}
        return partial(reset, **row)


def tool_schemas(code: EnvironmentCode) -> tuple[dict[str, Any], ...]:
    """Return each tool's description for the chat template, from its type hints and its docstring."""
    if code.is_game:
        return ()
    (session,) = new_sessions(code, [Problem("0", "", "")])
    fix = "Give each argument a type hint, and describe it under `Args:` in the docstring. A private name is no tool."
    if callable(getattr(session.instance, "step", None)):
        fix += " If this is a game, its reset must take `seed`, and return (text, info)."
    schemas = []
    for name, tool in code.tools_of(session.instance).items():
        with guarded(f"Describing your tool {name}", lambda error: fix):
            schemas.append(get_json_schema(tool))
    return tuple(schemas)


def _row(problem: Problem) -> dict[str, Any]:
    """Return a problem as a row of TRL's data set. Without data, that is an empty message."""
    if problem.kind == SEEDED:
        return {"prompt": [{"role": "user", "content": ""}]}
    prompt = [dict(vars(message)) for message in problem.chat or [Message("user", problem.question)]]
    return {"question": problem.question, "answer": problem.gold, **deepcopy(dict(problem.columns)), "prompt": prompt}


def _run(tools: Mapping[str, Callable[..., Any]], call: Mapping[str, Any]) -> Any:
    """Run a call. Its errors have TRL's words, since the model reads them."""
    if call["name"] not in tools:
        raise ValueError(f"Tool {call['name']} not found.")
    return tools[call["name"]](**deepcopy(call["arguments"]))


def _feedback(
    tools: Mapping[str, Callable[..., Any]], calls: Sequence[Mapping[str, Any]], results: Sequence[Result]
) -> Feedback:
    messages, failed = [], []
    for call, result in zip(calls, results, strict=True):
        output = result.value if result.error is None else {"error": scrubbed(str(result.error))}
        messages.append({"role": "tool", "name": call["name"], "content": _content(output)})
        if result.error is not None:
            failed.append(call)
    bad_calls = sum(not _fits(tools.get(call["name"]), call["arguments"]) for call in failed)
    return Feedback(
        messages=tuple(messages),
        ending=None if calls else FINISHED,
        bad_calls=bad_calls,
        tool_errors=len(failed) - bad_calls,
    )


def _fits(tool: Callable[..., Any] | None, arguments: Any) -> bool:
    """Return whether the tool exists and takes these arguments. If not, the failure is the model's own."""
    if tool is None:
        return False
    try:
        inspect.signature(tool).bind(**arguments)
    except TypeError:
        return False
    return True


def _content(output: Any) -> str:
    """Return a tool's output as text. TRL also lets it be a list of blocks, each with a type."""
    if not (isinstance(output, list) and output and all(isinstance(part, dict) for part in output)):
        return as_text(output)
    types = [part.get("type") for part in output]
    if "image" in types:
        raise AblateError("Your environment returned an image, but only text is supported. Return text.")
    if all(kind == "text" and "text" in part for kind, part in zip(types, output, strict=True)):
        return as_text("".join(str(part["text"]) for part in output))
    return as_text(output)
