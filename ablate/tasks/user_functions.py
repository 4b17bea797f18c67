"""A user's reward function or verifier, called as TRL's GRPOTrainer would call it."""

import asyncio
import hashlib
import importlib
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from ablate.errors import AblateError, first_line
from ablate.tasks.prompts import Reply


@dataclass(frozen=True)
class UserFunction:
    name: str
    sha256: str  # of the file that holds it
    conversational: bool | None  # None is where the problem is a chat
    place: str  # a module's name, or a file's whole path
    source: bytes | None = field(repr=False)  # of the file, as it was when the sweep began

    @property
    def function(self) -> Callable[..., Any]:
        """Looked up anew in each process that a plan is sent to."""
        return cast(Callable[..., Any], getattr(_module(self.place, self.source), self.name))

    @property
    def fingerprint(self) -> str:
        return f"{self.name}@{self.sha256[:16]}"

    def __call__(self, replies: Sequence[Reply], step: int = 1) -> list[float | None]:
        """A value for each reply. None where the function says that it does not apply."""
        arguments = self._accepted(self._arguments(replies, step))
        try:
            values = self.function(**arguments)
            values = asyncio.run(values) if inspect.iscoroutine(values) else values
        except Exception as error:
            raise AblateError(f"Your function {self.name} raised {_described(error)}. {self._hint(error)}") from error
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

    def _arguments(self, replies: Sequence[Reply], step: int) -> dict[str, Any]:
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
        return "Correct it. ABLATE_TRACEBACK=1 shows the traceback."


def load_function(spec: str, key: str, conversational: bool | None) -> UserFunction:
    """`spec` is `file.py:name` or `module:name`, and `key` the setting that holds it."""
    place, _, name = spec.rpartition(":")
    if not place or not name.isidentifier():
        raise AblateError(f"{key} has {spec}, which names no function. Write it as file.py:name or module:name.")
    path = Path(place).expanduser()
    if place.endswith(".py") and not path.is_file():
        raise AblateError(f"{key} names {place}, which does not exist. Paths start at {Path.cwd()}.")
    found, source = (str(path.resolve()), _source(path)) if place.endswith(".py") else (place, None)
    try:
        module = _module(found, source)
    except Exception as error:
        raise AblateError(f"{key}: loading {place} raised {_described(error)}. Correct it.") from error
    if not callable(function := getattr(module, name, None)):
        raise AblateError(f"{key}: {place} has no function {name}. Check the name after the colon.")
    if not place.endswith(".py"):  # a package may only pass the function on
        path = Path(getattr(inspect.getmodule(function), "__file__", None) or module.__file__ or "")
    return UserFunction(name, hashlib.sha256(source or _source(path)).hexdigest(), conversational, found, source)


def _source(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def _module(place: str, source: bytes | None) -> ModuleType:
    """A file is run once for each content. Files beside it can be imported."""
    if source is None:
        return importlib.import_module(place)
    path = Path(place)
    name = f"ablate_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _described(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename != __file__ and not frame.filename.startswith("<")]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {first_line(error)}{where}"
