"""Word problems of one addition or subtraction, which a very small pretrained model can sometimes solve."""

from collections.abc import Iterator
from functools import cache
from itertools import count, islice

from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem

SPLITS = {"test": (0, 300), "train": (300, 2_000)}  # of about 2,200 calculations

_PLACES = ("box", "shop", "basket", "shelf", "van", "crate")
_THINGS = ("apples", "pens", "books", "eggs", "cups", "stamps", "plums", "coins")
_CHANGES = {
    "+": ("{} more are added.", "Then {} more arrive.", "It gets {} more."),
    "-": ("{} are taken out.", "Then {} are sold.", "It loses {} of them."),
}


@cache
def problems(split: str) -> tuple[Problem, ...]:
    """The splits are stretches of one seeded stream, in which no calculation comes twice, however it is told."""
    return tuple(islice(_stories(), *SPLITS[split]))


def _stories() -> Iterator[Problem]:
    seen = set()
    for index in count():
        if (story := _story(index)) and story.id not in seen:
            seen.add(story.id)
            yield story


def _story(index: int) -> Problem | None:
    """None if the count would fall below 2."""

    def roll(purpose: str, sides: int) -> int:
        return derive_seed("stories", index, purpose) % sides

    place, things = _PLACES[roll("place", len(_PLACES))], _THINGS[roll("things", len(_THINGS))]
    start, sign, change = 5 + roll("start", 65), "+-"[roll("sign", 2)], 2 + roll("change", 18)
    if (total := start + change if sign == "+" else start - change) < 2:
        return None
    event = _CHANGES[sign][roll("words", len(_CHANGES[sign]))].format(change)
    question = f"A {place} has {start} {things}. {event} How many {things} does it have now?"
    return Problem(f"{start}{sign}{change}", question, str(total), f"{start} {sign} {change} = {total}")
