"""Write an answer as reasoning-gym's scorers expect it: as plain text or as Python, without LaTeX or Markdown."""

import re
from decimal import Decimal

from ablate.grading.notation import normalised, unwrapped

_FENCE = re.compile(r"```(?:[a-z]*\n)?|`")
_ENVIRONMENT = re.compile(r"(?:\\left[(\[])?\\begin\{\w+\}(?:\{[lcr| ]+\})?|\\end\{\w+\}(?:\\right[)\]])?|\\hline")
_SYMBOLS = {
    **{"times": "×", "cdot": "×", "div": "/", "to": "→", "rightarrow": "→", "implies": "→", "leftrightarrow": "↔"},
    **{"iff": "↔", "land": "∧", "wedge": "∧", "lor": "∨", "vee": "∨", "neg": "¬", "lnot": "¬"},
}
_BRACED = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_TO_TEXT = [
    (r" ?\\times ?10\^\{?([-+]?\d+)\}?", r"e\1"),
    (r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    *[(rf"\\frac{_BRACED}{_BRACED}", r"((\1)/(\2))"), (rf"\\sqrt{_BRACED}", r"sqrt(\1)")] * 2,  # twice, for nesting
    (r"\^\\circ", "°"),
    (rf"\^{_BRACED}", r"^(\1)"),
    (r"(?<=\w)_\{\d+\}$", ""),  # the base of a numeral
    (r"\\([#_&{}])", r"\1"),
    (r"(^|, ?)[a-z](?:_\d)? ?= ?", r"\1"),  # the x of `x = 3`
]
_TO_PYTHON = [
    (r"×", "*"),
    (r"\^", "**"),
    (r"\bln\b", "log"),
    (r"\b(sin|cos|tan|log|exp) +(\w+)", r"\1(\2)"),
    (r"\b(sin|cos|tan|log|exp) +\(", r"\1("),
    (r"(?<=[\d)]) *(?=[A-Za-z(])|(?<=\b[A-Za-z]) *(?=\()|(?<=\b[A-Za-z]) +(?=[A-Za-z])", "*"),
    (r"\be\b", "E"),
]
_DECIMAL = r"\d+\.\d+|0(?![\w.])|[1-9]\d*(?![\w.])"
_TOKEN = re.compile(rf"(?P<number>{_DECIMAL})|\w+|[^\s,'\"]")

Tokens = list[list[Decimal | str]]


def without_fences(answer: str) -> str:
    return _FENCE.sub("", answer).strip()


def as_text(answer: str) -> str:
    """Return the answer without its markup. A matrix becomes a line of numbers for each row."""
    answer = re.sub(r"\\texttt\b", r"\\text", without_fences(answer))
    if _ENVIRONMENT.search(answer):
        answer = _ENVIRONMENT.sub("", answer).replace("\n", " ").replace("&", " ").replace("\\\\", "\n")
    lines = map(_line_as_text, re.split(r"\n|\\\\(?![a-z]{3})", answer))
    return "\n".join(filter(None, lines))


def as_python(text: str) -> str:
    """Return a formula in plain text with Python's operators, and with every product written out."""
    for pattern, replacement in _TO_PYTHON:
        text = re.sub(pattern, replacement, text)
    return text


def tokens(text: str) -> Tokens:
    """Return each line's numbers, words and signs. Commas, quotes and the brackets of a flat list do not count."""
    text = re.sub(r"^\[([^\[\]]*)\]$", r"\1", text.replace("×", "*"))
    return [
        [Decimal(token[0]) if token["number"] else token[0] for token in _TOKEN.finditer(line)]
        for line in text.split("\n")
    ]


def _line_as_text(line: str) -> str:
    line = unwrapped(normalised(line))
    for pattern, replacement in _TO_TEXT:
        line = re.sub(pattern, replacement, line)
    line = re.sub(r"\\([a-z]+)", lambda command: f" {_SYMBOLS.get(command[1], command[1])} ", line)
    return " ".join(line.split())
