"""Find the answer that a text marks with boxes or answer tags, in time linear in the text.

The grader reads completions this way, and the readers read a file's solutions.
"""

import re
from itertools import pairwise

MAX_JOINED = 1000  # characters of boxes that are joined into one answer

OR = r"(?:\bor\b|或者?是?|还是)"
OR_ELSE = rf",? ?\(?{OR}(?: (?:maybe|perhaps|possibly))? ?"
MARKUP = re.compile(r"(?:[\s$]|\\[()\[\], ]|\\text\{|\\quad|\})+")
# "17 days or 18 days" is a hedge, and "2 days or 48 hours" is not.
UNIT = r"(?P<unit>[a-z]+|[\u3400-\u9fff]{1,2}?)??"
_BETWEEN_BOXES = re.compile(rf"(?:(?P<hedge>{UNIT} ?{OR_ELSE}|/)|,? ?and|[,;和]) ?(?:[A-Za-z](?:_\{{?\d ?)? ?= ?)?")
_BOX_OR_BRACE = re.compile(r"(\\(?:boxed|fbox)\s{0,9}\{)|\\[{}\\]|[{}]")
_NOT_SPACE = re.compile(r"\S")


def boxes(text: str) -> list[tuple[int, int, int]]:
    """Return the (start, content start, content end) of each box that is closed, not empty and not inside another."""
    opened: list[re.Match[str]] = []
    found: list[tuple[int, int, int]] = []
    for match in _BOX_OR_BRACE.finditer(text):
        if match[1] or match[0] == "{":
            opened.append(match)
        elif match[0] == "}" and opened:
            opening = opened.pop()
            if opening[1] and _NOT_SPACE.search(text, opening.end(), match.start()):
                while found and found[-1][0] > opening.start():
                    found.pop()
                found.append((opening.start(), opening.end(), match.start()))
    return found


def last_box(text: str) -> str | None:
    found = boxes(text)
    return text[found[-1][1] : found[-1][2]].strip() if found else None


def tagged(text: str) -> str | None:
    """Return the content of the last pair of answer tags."""
    _, opened, content = text.rpartition("</answer>")[0].rpartition("<answer>")
    return content.strip() if opened else None


def marked(text: str) -> str | None:
    """Return the answer that is in a box or else in answer tags."""
    return boxed(text) or tagged(text)


def boxed(text: str) -> str | None:
    """Return the last box's content. Boxes side by side, or joined by "or", "and" or a comma, are one answer."""
    text = tagged(text) or text  # where there are answer tags, a box outside them belongs to the reasoning
    if not (found := boxes(text)):
        return None
    # Stripping LaTeX's space, `\\ `, would leave its backslash.
    contents = [re.sub(r"(?<!\\)\\$", "", text[start:end].strip()).strip() for _, start, end in found]
    answer = contents.pop()
    for (later, _, later_end), (_, _, end) in pairwise(reversed(found)):
        joint = later - end < 40 and _joint(text[end + 1 : later], text[later_end : later_end + 40])
        if not joint or len(answer) > MAX_JOINED or contents[-1] == answer:
            break
        answer = f"{contents.pop()}{joint}{answer}"
    return answer or None


def repeats_unit(match: re.Match[str], after: str) -> bool:
    """Return whether `after` opens with the unit of the first alternative, if that has one."""
    return MARKUP.sub("", after).startswith(match["unit"] or "")


def _joint(between: str, after: str) -> str | None:
    """Return the separator that joins two boxes into one answer, or None if the text between them does not."""
    if not between.strip(" "):
        return ", "
    match = _BETWEEN_BOXES.fullmatch(MARKUP.sub(" ", between.replace("，", ",").replace("、", ",")).strip())
    if not match or not repeats_unit(match, after):
        return None
    return " or " if match["hedge"] else ", "
