"""A user's object, which may remember things from step to step: an advantage, token weights or a sampler."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from ablate.plugins import states
from ablate.plugins.code import UserCode, fix_for, takes
from ablate.plugins.guard import guarded
from ablate.system.errors import AblateError


def is_object(code: UserCode) -> bool:
    """Return whether the code is a class, or an instance with a state, and so no plain function."""
    return inspect.isclass(code.function) or hasattr(code.function, "state_dict")


class UserObject:
    """One run's own instance of a user's class, or its own copy of a user's instance. It is made at its first use.

    The constructor and each method get those options that they name. Where a stage or an annealing changes one of the
    constructor's, a new instance takes over the state.
    """

    def __init__(self, code: UserCode, **for_the_constructor: Any) -> None:
        if hasattr(code.function, "state_dict") != hasattr(code.function, "load_state_dict"):
            raise AblateError(f"Your {code.name} needs both state_dict() and load_state_dict(state), or neither.")
        self.code, self._given = code, for_the_constructor
        self._instance: Any = None
        self._options: Mapping[str, Any] = {}  # with which the instance was made
        self._stored = b""  # the state for the next instance. It is empty at the start
        self._began: tuple[int, bytes] | None = None  # the latest step, and the state with which it began

    def accepts(self, option: str, *methods: str) -> bool:
        """Return whether the constructor or one of these methods takes an option."""
        made = self.code.function
        receivers = [inspect.getattr_static(made, method, None) for method in methods]
        return bool(self._for_the_constructor({option: None})) or any(
            takes(receiver, option) for receiver in receivers if inspect.isfunction(receiver)
        )

    def call(self, method: str, options: Mapping[str, Any], *arguments: Any, **offered: Any) -> Any:
        """Call a method with these arguments, and with those of `offered` and of the options that it takes."""
        if self._instance is None or self._for_the_constructor(options) != self._options:
            self._make(options)
        function: Callable[..., Any] | None = getattr(self._instance, method, None)
        if not function:
            raise AblateError(f"Your {self.code.name} has no method {method}. Add it: see docs/own-parts.md.")
        keywords = {name: value for name, value in {**options, **offered}.items() if takes(function, name)}
        with guarded(f"Your {self.code.name}.{method}", fix_for):
            return function(*arguments, **keywords)

    def call_in_step(self, step: int, options: Mapping[str, Any], *arguments: Any) -> Any:
        """Call the object itself. A further call in one step starts from the same state, so the step counts once."""
        began = self._began if self._began and self._began[0] == step else (step, self.snapshot())
        if began is self._began:
            self.restore(began[1])
        self._began = began
        return self.call("__call__", options, *arguments)

    def snapshot(self) -> bytes:
        """Return the present state, which later calls leave as it is."""
        if not hasattr(self._instance, "state_dict"):
            return self._stored
        with guarded(f"Your {self.code.name}.state_dict"):
            state = self._instance.state_dict()
        try:
            return states.encoded(state)
        except TypeError as error:
            raise AblateError(
                f"The state_dict of your {self.code.name} holds a {error}, which a checkpoint cannot store safely. "
                f"It may hold {states.KINDS}."
            ) from error

    def restore(self, snapshot: bytes) -> None:
        """Go on from a snapshot in a new instance, as a resumed run does. An empty one starts afresh."""
        self._instance, self._stored, self._began = None, snapshot, None

    def _make(self, options: Mapping[str, Any]) -> None:
        self._stored, self._options = self.snapshot(), self._for_the_constructor(options)
        made = self.code.function
        with guarded(f"Making your {self.code.name}"):
            keywords = deepcopy(self._for_the_constructor({**options, **self._given}))
            instance: Any = made(**keywords) if inspect.isclass(made) else deepcopy(made)
            if self._stored:
                instance.load_state_dict(states.decoded(self._stored))
        self._instance = instance

    def _for_the_constructor(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        made = self.code.function
        return {name: value for name, value in offered.items() if inspect.isclass(made) and takes(made, name)}
