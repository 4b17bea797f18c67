"""Values that must not be stored or sent to W&B. A secret is known by where it came from, not by its name."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

HIDDEN = "hidden-"  # and then a hash
# In an error's text, shorter values would mostly match by chance.
SHORTEST_SECRET, SHORTEST_VARIABLE = 4, 8

_LOGIN = r"(?<=://)(?:[^/\s:@]*:\S*|[^/\s]+)(?=@)"  # also a token that stands in the user's place
_LOGIN_WITHOUT_SCHEME = r"(?<![^\s='\"])[\w.%+-]+:(?!//)[^\s@]+(?=@)"
_QUERY = r"(?P<address>\w://[^\s?#'\"]+(?:\?|#(?=[^\s'\"]*=)))(?P<query>[^\s'\"]+)"
_ENVIRONMENT_OVERRIDE = re.compile(r"^(\+*hydra(?:\.launcher\.setup|(?=.*env_set)[^=]*))=.*", re.DOTALL)

_known: set[str] = set()  # every Secret that this process has made or unpickled


class Secret(str):
    """Text that came from the environment, or is meant for it. It keeps its type when it is copied or pickled."""

    def __new__(cls, text: str) -> "Secret":
        _known.add(str(text))
        return super().__new__(cls, text)


def hidden(value: Any) -> Any:
    """Return JSON data as it may be stored. Each secret gives way to a short hash, so that two of them still differ."""
    if isinstance(value, Secret):
        return _fingerprint(value)
    if isinstance(value, str):
        return _without_credentials(value)
    if isinstance(value, Mapping):
        return {key: hidden(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(item) for item in value]
    return value


def holds_placeholder(value: Any) -> bool:
    """Return whether any text in stored JSON data has had a secret replaced by its hash."""
    return bool(re.search(f"{HIDDEN}[0-9a-f]{{8}}", repr(value)))


def redacted(words: Sequence[str]) -> str:
    """Return a shell command without the values that it puts into a job's environment, and without passwords."""
    return shlex.join(_without_credentials(_ENVIRONMENT_OVERRIDE.sub(r"\1=HIDDEN", word)) for word in words)


def scrubbed(text: str) -> str:
    """Return a message without the secrets and the environment's values that it may quote. Paths stay."""
    variables = {value.strip() for value in os.environ.values() if len(value.strip()) >= SHORTEST_VARIABLE}
    secrets = {value.strip() for value in _known if len(value.strip()) >= SHORTEST_SECRET}
    as_quoted = {form for value in variables | secrets for form in (value, repr(value)[1:-1])}
    for value in sorted(as_quoted, key=len, reverse=True):
        if value in text and not os.path.exists(value):  # noqa: PTH110  # Path.exists raises for a long name
            text = text.replace(value, _fingerprint(value))
    return _without_credentials(text)


def _without_credentials(text: str) -> str:
    """Hide the login and the query of each address, since either may hold a password or a token."""
    if "@" in text:
        text = re.sub(f"{_LOGIN}|{_LOGIN_WITHOUT_SCHEME}", lambda login: _fingerprint(login[0]), text)
    if "://" in text:
        text = re.sub(_QUERY, lambda found: found["address"] + _fingerprint(found["query"]), text)
    return text


def _fingerprint(text: str) -> str:
    if re.fullmatch(f"{HIDDEN}[0-9a-f]{{8}}", text):  # hiding twice changes nothing
        return str(text)
    return HIDDEN + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
