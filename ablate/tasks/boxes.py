"""Find LaTeX boxes by matching braces, in time linear in the text."""

import re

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
