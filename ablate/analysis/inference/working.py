"""Whether a response shows how it came to its answer."""

import re

from ablate.tasks.boxes import boxes

BARE_CHARACTERS = 40  # which "Therefore, the final answer is" does not reach
_LONGEST_BARE_RESPONSE = 400  # characters, with its answer. A longer one is not searched
_CALCULATION = re.compile(
    r"(?:[\d)}] ?(?:[-+*/×÷−x·]|\\times|\\div|\\cdot) ?(?:\\left)?[(\d]|\\[dt]?frac\{)"
    r"[^=\n]{0,80}(?:=|≈|\\approx) ?\$?-?[\d\\]"
)


def shows_working(response: str) -> bool:
    """Return whether the response has at least two calculations. That suits a puzzle of arithmetic."""
    return len(_CALCULATION.findall(_besides_the_answer(response))) >= 2


def is_bare(response: str) -> bool:
    """Return whether the response is little but its answer: it has no calculation, and hardly any other text."""
    if len(response) > _LONGEST_BARE_RESPONSE:
        return False
    rest = _besides_the_answer(response)
    return len(re.sub(r"\s|</?think>", "", rest)) < BARE_CHARACTERS and not _CALCULATION.search(rest)


def _besides_the_answer(response: str) -> str:
    text = re.sub(r"<answer>[^<]*(?:</answer>)?", "\n", response)
    for start, _, end in reversed(boxes(text)):
        text = f"{text[:start]}\n{text[end + 1 :]}"
    return re.sub(r"[ \t]+", " ", text)
