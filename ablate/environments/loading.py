"""Load the environment that a config names, and tell which of the two interfaces it has."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ablate.config.environment import EnvConfig
from ablate.plugins.code import UserCode, load_code
from ablate.plugins.guard import awaited, guarded
from ablate.system.errors import AblateError
from ablate.system.files import json_sha256
from ablate.tasks.problems import Problem

_NO_TOOLS = ("reset", "get_reward")
_ASKED = ("prompt", "question", "answer")


@dataclass(frozen=True)
class EnvironmentCode:
    """An environment's settings with the user's code. It can be hashed, and sent to another process."""

    config: EnvConfig
    factory: UserCode | None
    tools: tuple[UserCode, ...]
    expert: UserCode | None
    is_game: bool  # it has Gym's interface, and not TRL's
    gives_rewards: bool  # as a game, or with `get_reward`
    reset_arguments: tuple[str, ...] = ()  # those that have a name

    @property
    def name(self) -> str:
        return self.config.name or (self.factory.name.lower() if self.factory else "tools")

    @property
    def user_code(self) -> list[UserCode]:
        return [code for code in (self.factory, *self.tools, self.expert) if code]

    @property
    def fingerprints(self) -> dict[str, Any]:
        """The hashes of the code that makes an episode, by their keys."""
        factory = {"env.factory": self.factory.fingerprint} if self.factory else {}
        tools = {"env.tools": [tool.fingerprint for tool in self.tools]} if self.tools else {}
        return factory | tools

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides an episode, but for the number of turns."""
        config = self.config
        settings = [config.options, config.max_turn_tokens, config.timeout, config.success_return]
        return json_sha256([self.fingerprints, settings])[:16]

    def task_of(self, problem: Problem) -> tuple[str, ...]:
        """Return the values of the columns that `reset` names, by which rows with one question are different tasks."""
        names = [name for name in self.reset_arguments if name in problem.columns and name not in _ASKED]
        return tuple(f"{name}={problem.columns[name]}" for name in names)

    def constructor(self) -> Callable[[], Any]:
        """Return a function that makes a new instance, which is None if there are only tools."""
        if not self.factory:
            return lambda: None
        factory = self.factory.function
        return lambda: factory(**deepcopy(self.config.options))

    def tools_of(self, instance: Any) -> dict[str, Callable[..., Any]]:
        """Return what the model may call, in TRL's order: the free functions, then the instance's public methods."""
        tools = [code.function for code in self.tools]
        if self.factory and not self.is_game:
            methods = inspect.getmembers(type(instance), inspect.isfunction)  # on the class, so no property runs
            tools += [getattr(instance, name) for name, _ in methods if name not in _NO_TOOLS and name[0] != "_"]
        by_name = {getattr(tool, "__name__", ""): tool for tool in tools}
        if "" in by_name or len(by_name) < len(tools):
            raise AblateError("Each tool must be a function or a method with a name of its own. Check env.tools.")
        return by_name


def load_environment(config: EnvConfig) -> EnvironmentCode | None:
    """Load the code, and make one instance to see its shape. Return None if the task has a single turn."""
    if not config.is_set:
        return None
    factory = load_code(config.factory, "env.factory") if config.factory else None
    is_game, gives_rewards, reset_arguments = _shape(factory, config.options) if factory else (False, False, ())
    if is_game and config.tools:
        raise AblateError(
            f"{config.factory} is a game, which gets each reply as text and runs no env.tools. Drop them."
        )
    return EnvironmentCode(
        config=config,
        factory=factory,
        tools=tuple(load_code(spec, "env.tools") for spec in config.tools),
        expert=load_code(config.expert, "env.expert") if config.expert else None,
        is_game=is_game,
        gives_rewards=gives_rewards,
        reset_arguments=reset_arguments,
    )


def _shape(factory: UserCode, options: dict[str, Any]) -> tuple[bool, bool, tuple[str, ...]]:
    """Return whether the factory makes games, whether its instances give rewards, and the arguments of `reset`."""
    with guarded(f"Your environment {factory.name}"):
        instance = factory.function(**deepcopy(options))
    if not callable(getattr(instance, "reset", None)):
        raise AblateError(f"env.factory: {factory.name} has no method reset. Add one, which may do nothing.")
    parameters = inspect.signature(instance.reset).parameters
    arguments = tuple(name for name, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD)
    has_get_reward = inspect.isfunction(getattr(type(instance), "get_reward", None))  # a game's helper may be so named
    try:
        is_game = ("seed" in arguments or not has_get_reward) and _is_game(instance, factory.name)
    except AblateError:
        if not has_get_reward:
            raise
        is_game = False  # its reset needs a row
    if is_game:
        close(instance, factory.name)
    return is_game, is_game or has_get_reward, arguments


def _is_game(instance: Any, name: str) -> bool:
    """Return whether an instance has Gym's shape. One of TRL's may have a tool called `step` too."""
    if not callable(getattr(instance, "step", None)):
        return False
    signature = inspect.signature(instance.reset)
    try:
        signature.bind(seed=1)
    except TypeError:
        return False
    with guarded(f"The reset of your environment {name}"):
        try:
            start = instance.reset(seed=1)
            start = awaited(start) if inspect.isawaitable(start) else start
        except KeyError:
            if "seed" in signature.parameters:
                raise
            return False  # it has looked for a row's column among its keywords
    return isinstance(start, tuple)


def close(game: Any, name: str) -> None:
    """Let a game free what it holds, if it has Gym's `close`."""
    if callable(getattr(game, "close", None)):
        with guarded(f"The close of your environment {name}"):
            if inspect.isawaitable(closing := game.close()):
                awaited(closing)
