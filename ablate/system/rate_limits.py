"""Servers' rate limits, which a sweep may reach when all its jobs start at once.

The Hub's client waits them out whenever it downloads a file. `retry_on_rate_limit` is for the other requests: those to
GitHub, and those for the Hub's metadata.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ablate.system.errors import AblateError
from ablate.system.progress import warn

WAITS = (15, 60, 240)  # seconds, where the server names none
LONGEST_WAIT = 360  # Hugging Face counts requests over five minutes

T = TypeVar("T")


class RateLimitError(AblateError):
    """A server still refuses requests as too many, after several waits."""


@dataclass(frozen=True)
class Service:
    """A server's name, and what a user can do about its rate limit."""

    name: str
    fix: str


HUB = Service(
    name="Hugging Face",
    fix="log in with `hf auth login`, or run `python -m ablate download` once and then set HF_HUB_OFFLINE=1",
)


@contextmanager
def rate_limit_explained(service: Service) -> Iterator[None]:
    """Raise a RateLimitError for any error with HTTP 429 behind it. Libraries call some of those "unreachable"."""
    try:
        yield
    except AblateError:
        raise
    except Exception as error:
        if _too_many_requests(error) is None:
            raise
        raise RateLimitError(
            f"{service.name}'s rate limit is reached (HTTP 429). Try again later, or {service.fix}."
        ) from error


def retry_on_rate_limit(fetch: Callable[[], T], service: Service) -> T:
    """Return what `fetch` does, and call it again after a wait whenever HTTP 429 is behind its error."""
    with rate_limit_explained(service):
        for usual_wait in WAITS:
            try:
                return fetch()
            except Exception as error:
                response = _too_many_requests(error)
                if response is None:
                    raise
                seconds = _asked_wait(response.headers) or usual_wait
                if seconds > LONGEST_WAIT:
                    raise
            warn(f"{service.name}'s rate limit is reached. Trying again in {seconds} seconds.")
            time.sleep(seconds)
        return fetch()


def _too_many_requests(error: BaseException | None) -> Any:
    """Return the response with status 429 that has led to this error, or None."""
    while error:
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) == 429:
            return response
        error = error.__cause__ or error.__context__
    return None


def _asked_wait(headers: Mapping[str, str]) -> int | None:
    retry_after = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
    asked = retry_after or re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    return max(int(asked[1]), 1) if asked else None
