"""Word problems of one or two steps, which a very small pretrained model can sometimes solve."""

from collections.abc import Iterator
from functools import cache
from itertools import count, islice

from ablate.seeds import derive_seed
from ablate.tasks.problems import Problem

SPLITS = {"test": (0, 300), "train": (300, 3_300)}

_PLACES = ("box", "shop", "basket", "shelf", "van", "crate")
_THINGS = ("apples", "pens", "books", "eggs", "cups", "stamps", "plums", "coins")
_CHANGES = {
    "+": ("{} more are added.", "Then {} more arrive.", "It gets {} more."),
    "-": ("{} are taken out.", "Then {} are sold.", "It loses {} of them."),
}
_FORMS = ("+", "-", "+-", "-+", "++", "--")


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
    total = 5 + roll("start", 36)
    sentences, steps, name = [f"A {place} has {total} {things}."], [], str(total)
    for number, sign in enumerate(_FORMS[roll("form", len(_FORMS))]):
        change, before = 2 + roll(f"change {number}", 14), total
        if (total := total + change if sign == "+" else total - change) < 2:
            return None
        sentences.append(_CHANGES[sign][roll(f"words {number}", len(_CHANGES[sign]))].format(change))
        steps.append(f"{before} {sign} {change} = {total}")
        name += f"{sign}{change}"
    return Problem(name, " ".join([*sentences, f"How many {things} does it have now?"]), str(total), "\n".join(steps))
