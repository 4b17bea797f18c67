"""A function in a user's file or module, with the source that it had when the sweep began."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from ablate.plugins import snapshot
from ablate.plugins.guard import CORRECT_IT, guarded
from ablate.system.errors import AblateError

_pinned: ContextVar[dict[str, "UserCode"] | None] = ContextVar("pinned", default=None)  # by what a setting names


@dataclass(frozen=True)
class UserCode:
    """A user's function together with its source, so that it can be hashed and sent to another process."""

    name: str
    sha256: str  # of `files`
    place: str  # a module's name, or a file's whole path
    is_installed: bool  # it is then imported as usual, and `files` only show whether it has changed
    files: snapshot.Files = field(repr=False, hash=False)

    @property
    def function(self) -> Callable[..., Any]:
        """The function itself, which each process looks up anew."""
        function = getattr(_module(self.place, {} if self.is_installed else self.files), self.name)
        if self.is_installed:
            _check_unchanged(self.place, self.name, self.sha256)
        return cast(Callable[..., Any], function)

    @property
    def fingerprint(self) -> str:
        return f"{self.name}@{self.sha256[:16]}"

    @property
    def sources(self) -> dict[str, bytes]:
        return {name: source for name, (_, source) in self.files.items()}

    def accepts(self, keyword: str) -> bool:
        return takes(self.function, keyword)

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        function = self.function
        with guarded(f"Your function {self.name}", fix_for):
            return function(*arguments, **keywords)


def fix_for(error: BaseException) -> str:
    """Return the advice for an error in a part of an objective, which may have read a field that is None."""
    needs = "If it reads the entropy, the logprobs of a rollout, π_ref or a teacher, list that in objective.needs. "
    return needs + CORRECT_IT if "NoneType" in str(error) else CORRECT_IT


def takes(function: Callable[..., Any], keyword: str) -> bool:
    """Return whether a function or a class can be called with this keyword."""
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())


@contextmanager
def code_pinned() -> Iterator[None]:
    """Load each of the user's functions once within the block, so that all its sweeps have one version of the code."""
    token = _pinned.set({})
    try:
        yield
    finally:
        _pinned.reset(token)


def load_code(spec: str, key: str, *, may_be_rows: bool = False) -> UserCode:
    """Load the function that `spec` names as `file.py:name` or `module:name`. `key` is the setting, for messages.

    With `may_be_rows`, it may also name a variable that holds a data set.
    """
    if (pinned := _pinned.get()) is None:
        return _load_code(spec, key, may_be_rows)
    if spec not in pinned:
        pinned[spec] = _load_code(spec, key, may_be_rows)
    return pinned[spec]


def _load_code(spec: str, key: str, may_be_rows: bool) -> UserCode:
    given, _, name = spec.rpartition(":")
    if not given or not name.isidentifier():
        raise AblateError(f"{key} has {spec}, which names no function. Write it as file.py:name or module:name.")
    if given == "__main__":
        raise AblateError(f"{key} has {spec}, which a cell's process cannot import. Move it to a file of its own.")
    path = Path(given).expanduser()
    if given.endswith(".py") and not path.is_file():
        raise AblateError(f"{key} names {given}, which does not exist. Paths start at {Path.cwd()}.")
    with guarded(f"{key}: loading {given}"):
        place = str(path.resolve()) if given.endswith(".py") else given
        root, first = (path.resolve().parent, [path.resolve().name]) if given.endswith(".py") else _found(given)
        files = snapshot.take(root, first) if root else {}
        module = _module(place, files)
    function: Any = getattr(module, name, None)
    if not (callable(function) or (may_be_rows and isinstance(function, Sized))):
        raise AblateError(f"{key}: {given} has no function {name}. Check the name after the colon.")
    files = files or _installed_source(place, function)
    return UserCode(name, _sha256(files), place, not root, files)


def _found(module: str) -> tuple[Path | None, list[str]]:
    """Return the folder and the files of a module, or None and no files if it is installed."""
    spec = find_spec(module.partition(".")[0])
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    root = Path(place).resolve().parent if place else None
    files = snapshot.files_of(module, root) if root and not snapshot.is_installed(root) else []
    return root if files else None, files


def _installed_source(place: str, function: Callable[..., Any]) -> snapshot.Files:
    """Return the file that defines a function, which the named module may only pass on or bind arguments to."""
    while isinstance(function, partial):
        function = function.func
    path = Path(getattr(inspect.getmodule(function), "__file__", None) or sys.modules[place].__file__ or "")
    return {path.name: (path.parent, snapshot.read_source(path))}


@cache
def _check_unchanged(place: str, name: str, sha256: str) -> None:
    """Raise if an installed function has changed. Once is enough, since no upgrade reaches an imported module."""
    if _sha256(_installed_source(place, getattr(sys.modules[place], name))) != sha256:
        raise AblateError(f"{place} has changed since the sweep began. Run its command again.")


def _sha256(files: snapshot.Files) -> str:
    """Hash the contents alone, so that a file may be moved or renamed."""
    return hashlib.sha256(b"\0".join(source for _, source in files.values())).hexdigest()


def _module(place: str, files: snapshot.Files) -> ModuleType:
    """Import a module, or run a file. A file runs once for each content, under a name of its own."""
    if not place.endswith(".py"):
        snapshot.serve(files)
        return importlib.import_module(place)
    name = snapshot.FILE_MODULE + hashlib.sha256((place + _sha256(files)).encode()).hexdigest()[:16]
    (_, (root, source)), *others = files.items()
    snapshot.serve(dict(others))
    snapshot.add_to_path(root)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = place
        try:
            exec(compile(source, place, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
