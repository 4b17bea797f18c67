"""Mend the slips with which small models mark an answer, so that every rule of extraction sees the mark."""

import re

_TAG = re.compile(r"< ?(/?) ?answer ?>", re.IGNORECASE)
_BROKEN_CLOSING_TAG = re.compile(r"\s*(?:<answer>|<[/\\][a-z]{0,6}>?)\s*\Z")
# In a string that was not raw, the first two characters of these commands become one control character.
_LOST_BACKSLASH = [
    (re.compile(r"(?:(?<![\\A-Za-z])/?b|\x08)oxed(?= ?\{)"), r"\\boxed"),
    (re.compile(r"\x0crac(?=\{)"), r"\\frac"),
    (re.compile(r"\t(?=ext\{|imes\b)"), r"\\t"),
]


def repaired(response: str, truncated: bool) -> str:
    """Return the response with the backslash of its box, and with a last answer tag closed if one line follows it."""
    for pattern, command in _LOST_BACKSLASH:
        response = pattern.sub(command, response)
    response = _TAG.sub(r"<\1answer>", response)
    if truncated:  # "<answer>1" may have been cut from "<answer>18"
        return response
    head, tail = response[:-40], response[-40:]
    before, opened, answer = (head + _BROKEN_CLOSING_TAG.sub("", tail)).rpartition("<answer>")
    if not opened or "</answer>" in answer or len(answer.strip().splitlines()) != 1:
        return response
    return f"{before}<answer>{answer}</answer>"
