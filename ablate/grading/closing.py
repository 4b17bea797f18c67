"""Find the value that a completion closes with, where it marks and announces none.

The closing formula is taken whole, as a box's content would be. Only a number that stands alone is read as a number.
"""

import re
from typing import NamedTuple

from ablate.grading.notation import CJK, FACTORIALS, NUMBER, is_prose, join_thousands
from ablate.tasks.boxes import MARKUP, OR_ELSE, UNIT, repeats_unit

WINDOW = 1000  # characters read after an announcement, or around the last digit

_MATHS = re.compile(r"\$\$?([^$]+)\$\$?|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_INTRODUCES_A_VALUE = re.compile(r"(?:^|\n|\b(?:is|are|be|equals|to|get|gives)|[:=是为得])\s*-?$")
_NEXT_STEP = re.compile(
    r"\\(?:(?:Long)?[rR]ightarrow|implies|iff|Leftrightarrow|therefore)(?![a-z])|=>|⇒"
    r"|\\text\{ ?(?:so|thus|hence|then)\b[^{}]*\}"
)
_ENVIRONMENT = re.compile(r"\\(?:begin|end)\{(?:align|equation|gather)[a-z*]*\}")
_SYMBOL = re.compile(r"\\(?:[dt]?frac|sqrt|pi|infty)|[√π^]")
_OPERANDS = re.compile(r"(?:[\d(√π][\w.√π()^]{0,20} [-+×x*/·] ){1,9}$")

# Maths in plain text. After a number, h, l and s are units. Before a word, "a" is the article.
_VARIABLE = r"(?:(?!a [a-z]{2})[a-gijkm-rt-z]|[xyz]{2,3}|\\?pi)(?![A-Za-z'])"
_FACTOR = rf"(?:\$?\d+(?:\.\d+)?(?:%|{_VARIABLE})?|{_VARIABLE})(?:\^\d+|[²³])?"
_TERM = rf"(?:(?:\d{{0,9}}\(){{1,3}}-?)?{_FACTOR}\){{0,3}}"
_PLAIN = re.compile(
    rf"(?<![\w.\\^{{/'])-?{_TERM}(?:(?: ?(?:[-+*/×·=≈≤≥≠]|[<>]=?) ?-?|(?<=\))(?=\()){_TERM}){{0,40}}", re.ASCII
)

# The 2 of cm^2 or CO2 is not a number. It is rewritten as a superscript, which \d does not match.
_POWER_OF_A_UNIT = re.compile(
    r"(?<![A-Za-z\\])((?:[cdmk]?m|m/s|ft|in|units?|feet|inches|meters)\}?\$?\^|[cdk]m|CO)([23](?!\d)|\{[23]\})"
)
_LAST_NUMBER = re.compile(
    rf"{FACTORIALS}|"
    rf"[(\[]{NUMBER}(?:, ?{NUMBER})+[)\]]|(?:(?:\bnot |n't |不是|\bnegative |\bbetween \S+ and |±|根号|\d+分之"
    rf"|\b[a-z] ?[<>≤≥≠]=? ?)\\?\$?)?(?:\d+ (?=\d+/\d)|\d+ / )?{NUMBER}"
    r"(?:\.\d{3})*(?:(?:,|\{,\})\d+(?:\.\d+)?)*"  # the 74 of 2,74 is no number of its own
    r"(?::\d+)?(?: ?\\?%| (?:thousand|million|billion)\b|[万亿])?"
)
_NAME = r"\b(?P<name>[a-z])(?:_?\{?\d ?)? ?= ?"
_VALUE = r"(?P<value>-?(?:\d[\d./]*(?: [-+*/×] \d[\d.]*| \d+/\d+)*%?|\d*\\[a-z]+[\w{\\]*(?: \{[\w\\]+)?))"
# The value before the last one, if only "or", "and" or a comma stands between them.
_EARLIER = re.compile(
    rf"(?:{_NAME})?(?<![\w{{^/.]){_VALUE} ?(?:{UNIT} ?(?P<hedge>{OR_ELSE})|(?P<joint>,? ?and |和|, ?))"
    r"(?:\\ ?|(?P=name)(?:_?\{?\d ?)? ?= ?)?$",
    re.ASCII,
)


class _Found(NamedTuple):
    """An answer, and where its value stands in the text. That is after the last equals sign, if it has one."""

    answer: str
    start: int
    end: int


def closing_answer(text: str) -> str | None:
    """Return the closing value with all that changes it: its formula, a denial, a hedge, or the rest of its list."""
    text = _POWER_OF_A_UNIT.sub(lambda unit: unit[1].rstrip("^") + ("²" if "2" in unit[2] else "³"), text)
    if formula := _formula_without_digits(text[-WINDOW:]):
        return formula
    if not (digit := re.search(r"\d", text[::-1])):
        return None
    end = len(text) - digit.start()
    text = join_thousands(text[max(end - WINDOW, 0) : end + WINDOW])
    end = len(text) - next(re.finditer(r"\d", text[::-1])).start()
    if not (found := _delimited_formula(text, end) or _plain_formula(text, end) or _symbols(text, end)):
        text = re.sub(r"-\\?\$(?=\d)", "-", text)
        *_, number = _LAST_NUMBER.finditer(text)
        found = _Found(number[0], *number.span())
    return _with_earlier_values(text, found)


def _formula_without_digits(text: str) -> str | None:
    """Return the formula of "So the ratio is $\\pi$", but not that of "There are 18 values of $x$"."""
    *_, last = None, *_MATHS.finditer(text)
    if not last or re.search(r"\d", last[0]) or text[last.end() :].strip(" \n.。!"):
        return None
    formula = last[last.lastindex or 0].strip()
    if not _INTRODUCES_A_VALUE.search(text[: last.start()][-20:]) or is_prose(formula):
        return None
    if re.search(r"\d", text) and not re.search(r"\\(?:[dt]?frac|sqrt|pi|infty)|[-+]", formula):
        return None  # a name, as in "With 18, the largest is $B$"
    return f"-{formula}" if text.endswith("-", 0, last.start()) else formula


def _delimited_formula(text: str, position: int) -> _Found | None:
    """Return the last step of the formula between dollar signs or LaTeX's brackets that holds `position`."""
    match = next((each for each in _MATHS.finditer(text) if each.start() < position < each.end()), None)
    if not match:
        return None
    formula = match[match.lastindex or 0]
    if _ENVIRONMENT.search(formula):  # the last line of a derivation
        lines = _ENVIRONMENT.sub("", formula).replace("&", "").split("\\\\")
        formula = next((line for line in reversed(lines) if line.strip()), "")
    formula = _NEXT_STEP.split(formula)[-1].strip().rstrip(".,")
    # In `2x = 36, x = 18` the first equation is working, and in `k = -5, k = 3` it is a solution.
    while working := re.match(r"(?![A-Za-z](?:_\{?\w\}?)? ?=)[^=,]+=[^=,]+,(?:\s|\\q?quad|\\ )*(?=.*=)", formula):
        formula = formula[working.end() :]
    sides = [side.strip() for side in formula.split("=")]
    if len(sides) > 1 and re.fullmatch(r"[A-Za-z]?", sides[-1]):  # `18 = x`
        formula = sides[-2]
    elif any(map(is_prose, sides[:-1])) and not re.search(OR_ELSE, formula):  # a lone dollar sign began it
        formula = sides[-1]
    value = formula.rpartition("=")[2].strip()
    if not value or is_prose(value):
        return None
    sign = "-" if re.search(r"(?:^|[\s(])-$", text[: match.start()][-2:]) else ""
    start = match.start() if formula.count("=") > 1 else text.rfind(value, 0, match.end())
    return _Found(sign + formula.lstrip("= "), start, match.end())


def _plain_formula(text: str, position: int) -> _Found | None:
    """Return the expression or relation with a variable that holds `position`, such as 70 + y or 3x + 5y = 7."""
    match = next((each for each in _PLAIN.finditer(text) if each.start() < position <= each.end()), None)
    if not match or re.match(r"[\w^{\\√π(]|[-+*/] ?[\w\\√π(]| [-+*/] [\d\\√π(]", text[match.end() :], re.ASCII):
        return None
    formula = match[0] if match[0].count("(") == match[0].count(")") else match[0].strip("()")
    *left, value = re.split(r"(?<![<>])=", formula)
    is_equation = len(left) == 1 and re.search(r"[a-z].*[-+]|[-+].*[a-z]", left[0])
    if not (is_equation or re.search("[a-z≈]", value)) or re.search(r"[\w)√π}] ?[-+*/] ?$", text[: match.start()][-4:]):
        return None
    return _Found(formula, match.end() - len(value.lstrip()), match.end())


def _symbols(text: str, position: int) -> _Found | None:
    """Return the word at `position` with the operands before it, if it has a root, a power, a fraction or π."""
    breaks = rf"[\s={CJK}。]"
    start = position - len(re.split(breaks, text[:position])[-1])
    end = position + len(re.split(breaks, text[position:])[0])
    if not _SYMBOL.search(text, start, end):
        return None
    if operands := _OPERANDS.search(text, max(start - 80, 0), start):
        start = operands.start()
    return _Found(text[start:end].rstrip(".,"), start, end)


def _with_earlier_values(text: str, found: _Found) -> str:
    """Return the answer after the values that are listed before it, as in "17 or 18" and "x = 2 and x = 9"."""
    answer, before, is_list = found.answer, MARKUP.sub(" ", text[: found.start][-200:]), False
    while (other := _EARLIER.search(before[-80:])) and repeats_unit(other, text[found.end :]):
        rest = before[: -len(other[0])]
        if joint := other["joint"]:
            is_list = is_list or joint.strip() != "," or bool(other["name"] and other[0].rstrip().endswith("="))
            # A comma alone may end a clause: "After day 2, 18 are left".
            if not is_list or re.search(r"(?:\b(?:of|between|from|by|to)|[-+*/=]) ?$", rest):
                break
        value = other["value"].replace(" {", "}{")
        value += "}" * (value.count("{") - value.count("}"))  # they were removed as markup
        answer, before, is_list = f"{value}{' or ' if other['hedge'] else ', '}{answer}", rest, True
    return answer
