"""What goes into the grader, and what comes out."""

from dataclasses import dataclass

# Raise this when a verdict can change. Stored verdicts record it, and so does each process that trains.
GRADER_VERSION = 4


@dataclass(frozen=True)
class Attempt:
    """A completion to grade, with its gold answer."""

    gold: str
    response: str
    truncated: bool = False  # cut off at the token limit
    kind: str = "math"
    other_golds: tuple[str, ...] = ()  # further answers that are accepted
    item: str = ""  # as a Python literal, what the scorer of a reasoning-gym task needs
    question: str = ""  # only to recognise an answer that repeats it


@dataclass(frozen=True)
class Grade:
    """Whether a completion is correct, and which answer was found in it."""

    correct: bool
    extracted: str | None = None
    rule: str | None = None  # box, stated, last_number, last_letter, verifier or environment
    failure: str | None = None  # timeout or error: the grader could not decide, and the answer earns nothing

    def fields(self) -> dict[str, object]:
        """Return the verdict's fields as they are stored in a file of answers."""
        return {**vars(self), "grader_version": GRADER_VERSION}
