"""Waiting out a server's rate limit, as when all jobs of a sweep start at once."""

import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ablate.system.errors import AblateError
from ablate.system.progress import warn

WAITS = (15, 60, 240)  # seconds, where the server names none
LONGEST_WAIT = 360  # Hugging Face counts requests over five minutes

T = TypeVar("T")


class RateLimitError(AblateError):
    """A server still refuses requests as too many, after several waits."""


def patiently(fetch: Callable[[], T], server: str, fix: str) -> T:
    """Return what `fetch` does, and call it again after a wait whenever HTTP 429 is behind its error."""
    waits = iter(WAITS)
    while True:
        try:
            return fetch()
        except Exception as error:
            if (response := _too_many_requests(error)) is None:
                raise
            usual = next(waits, None)
            if usual is None or (seconds := _asked_wait(response.headers) or usual) > LONGEST_WAIT:
                raise RateLimitError(
                    f"{server}'s rate limit is reached (HTTP 429). Try again later, or {fix}."
                ) from error
        warn(f"{server}'s rate limit is reached. Trying again in {seconds} seconds.")
        time.sleep(seconds)


def patiently_from_the_hub(fetch: Callable[[], T]) -> T:
    fix = "log in with `hf auth login`, or run `python -m ablate download` once and then set HF_HUB_OFFLINE=1"
    return patiently(fetch, "Hugging Face", fix)


def _too_many_requests(error: BaseException | None) -> Any:
    """Return the response with that status. Libraries wrap it in errors of their own, such as "cannot be reached"."""
    while error:
        if getattr(response := getattr(error, "response", None), "status_code", None) == 429:
            return response
        error = error.__cause__ or error.__context__
    return None


def _asked_wait(headers: Any) -> int | None:
    asked = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
        r"\bt=(\d+)", headers.get("RateLimit", "")
    )
    return max(int(asked[1]), 1) if asked else None
