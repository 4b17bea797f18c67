"""Word problems of one addition or subtraction, which a very small pretrained model can sometimes solve."""

from collections.abc import Iterator
from functools import cache, partial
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
    """Return a split's problems. Each split is a slice of one seeded stream that never repeats a calculation."""
    return tuple(islice(_stories(), *SPLITS[split]))


def _stories() -> Iterator[Problem]:
    seen = set()
    for index in count():
        roll = partial(derive_seed, "stories", index)
        start, sign, change = 5 + roll("start") % 65, "+-"[roll("sign") % 2], 2 + roll("change") % 18
        id, total = f"{start}{sign}{change}", start + change if sign == "+" else start - change
        if total >= 2 and id not in seen:
            seen.add(id)
            place, things = _PLACES[roll("place") % len(_PLACES)], _THINGS[roll("things") % len(_THINGS)]
            event = _CHANGES[sign][roll("words") % len(_CHANGES[sign])].format(change)
            question = f"A {place} has {start} {things}. {event} How many {things} does it have now?"
            yield Problem(id, question, str(total), f"{start} {sign} {change} = {total}")
