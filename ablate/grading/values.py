"""Compare two single values: numbers with their units, words, expressions or equations."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import cache
from string import ascii_lowercase
from types import ModuleType

from ablate.grading.limits import cpu_limit
from ablate.grading.notation import CJK, TEXT, unwrapped
from ablate.grading.units import Quantity, quantity

_DECIMAL = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_RATIONAL = re.compile(
    rf"([-+]?) ?(?:({_DECIMAL})(?: ?/ ?({_DECIMAL}))?|\\frac\{{(-?{_DECIMAL})\}} ?\{{({_DECIMAL})\}})"
)
_MIXED = re.compile(r"(?<![\d.^_/])(\d+)(?:[ ~]*\\frac\{(\d+)\} ?\{(\d+)\}|[ ~又]+(\d+)/(\d+))")
# What an answer may leave out of an equation: `x`, `a_n`, `f(x)`, `\frac{dy}{dx}`, `|PQ|`, `[ABC]`, `S_1:S_2`.
_NAME = re.compile(
    r"(?!\|[xyz]\|)(?:[A-Za-z \\{}'|:/\[\]△∠]|_\w|_\{(?:[^{}]|\{[^{}]*\})*\}|(?<=[A-Z|])\^2|\(-?[\w ,|\\]*\))++"
)
_RELATION = re.compile(r"[=<>]|\\(?:le|ge|ne)(?![a-z])")
_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d)?")
_WORDS = re.compile(rf"[{CJK}]|(?<![A-Za-z\\])(?:[A-Za-z][a-z]{{3,}}|[Yy]es|[Nn]ot?|[Oo]dd)(?![A-Za-z])")
_SPELT = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]


def same_value(gold: str, answer: str) -> bool:
    if _squeezed(gold) == _squeezed(answer):
        return True
    if (rounded := _rounded_side(answer)) and same_value(gold, rounded):
        return True
    expected, given = _sides(gold), _sides(answer)
    if len(expected) > 1 and len(given) > 1:
        if _same_name(expected[0], given[0]):
            return _same_quantity(expected[-1], given[-1])
        return same_relation(gold, answer)
    if len(expected) > 1 and not _NAME.fullmatch(expected[0]):
        return False  # the equation itself was asked for
    if len(given) > 1 and given[-1] == "0" and re.search("[a-z]", given[0]) and not _NAME.fullmatch(given[0]):
        return False  # `x - 3z = 0` does not say that the answer is 0
    return _same_quantity(expected[-1], given[-1])


def same_relation(gold: str, answer: str) -> bool:
    """Return whether two equations or inequalities are equivalent."""
    if len(_RELATION.findall(gold)) != 1 or len(_RELATION.findall(answer)) != 1:
        return False
    return bool(_algebra().same_relation(_latex(gold), _latex(answer)))


def _sides(text: str) -> list[str]:
    """Return an equation's sides, or a lone value. Of `\\frac{1}{3} \\approx 0.33` only the exact side counts."""
    exact, *approximations = text.split(r"\approx")
    if approximations and (not exact.strip(" ~") or (_NAME.fullmatch(exact) and not re.search(r"\\pi|\(\d", exact))):
        exact = approximations[0]
    return [side.strip(" ~") for side in re.split(r"=(?![^{]*\})", exact)]


def _rounded_side(text: str) -> str | None:
    """Return the 0.71 of `\\frac{5}{7} \\approx 0.71`, if the exact side does round to it."""
    exact, sign, rounded = text.rpartition(r"\approx")
    if not sign or not re.fullmatch(r"-?\d+\.?\d*", digits := quantity(rounded.strip(" ~"), among_words=True).value):
        return None
    value = _algebra().numeric_value(_latex(quantity(_sides(exact)[-1]).value))
    is_close = value is not None and abs(value - Fraction(digits)) < Fraction(1, 10 ** len(digits.partition(".")[2]))
    return rounded.strip(" ~") if is_close else None


def _same_name(one: str, other: str) -> bool:
    names = {re.sub(r"[ {}]", "", name).lower() for name in (one, other)}
    return len(names) == 1 or (all(re.fullmatch(r"y|[a-z]\(x\)", name) for name in names) and "y" in names)


def _same_quantity(gold: str, answer: str) -> bool:
    expected = quantity(gold)
    if _parse_rational(expected.value) is None and re.fullmatch(r"-?[\d.]+ [a-z]{4,}(?: [a-z]+)*", gold):
        expected = quantity(gold, among_words=True)
    given = quantity(answer, among_words=_parse_rational(expected.value) is not None)
    if expected.unit and given.unit and expected.unit != given.unit:
        return False
    if expected.scale and given.scale:
        return _same_unitless(_scaled(expected), _scaled(given))
    if _same_unitless(expected.value, given.value):
        return True
    return bool(expected.scale or given.scale) and _same_unitless(_scaled(expected), _scaled(given))


def _scaled(amount: Quantity) -> str:
    if amount.scale == r"\frac{1}{100}" and re.fullmatch(r"-?\d+\.?\d*", amount.value):
        return f"{Decimal(amount.value).scaleb(-2):f}"
    return rf"({amount.value}) \cdot {amount.scale}" if amount.scale else amount.value


def _same_unitless(gold: str, answer: str) -> bool:
    if _squeezed(gold) == _squeezed(answer):
        return True
    gold, answer = (re.sub(r"^(\d\d?):00$", r"\1", text) for text in (gold, answer))  # a full hour
    if _CLOCK.fullmatch(gold) and _CLOCK.fullmatch(answer):  # as ratios, 4:30 would equal 2:15
        return gold.lstrip("0") == answer.lstrip("0")
    expected, given = _parse_rational(gold), _parse_rational(answer)
    if expected is not None and given is not None:
        return expected == given or _rounds_to(expected, answer) or _rounds_to(given, gold)
    if _are_words(gold, answer):  # as a product of variables, a word would equal its anagrams
        return _bare(gold).casefold() == _bare(answer).casefold()
    if _RELATION.search(gold) or _RELATION.search(answer):
        return same_relation(gold, answer)
    if re.search(r"\d[ ~]+\d", _MIXED.sub("", re.sub(r"[_^]\d", "", f"{gold}|{answer}"))):
        return False  # numbers side by side
    for rounded, exact in ((gold, answer), (answer, gold)):
        value = _algebra().numeric_value(_latex(exact)) if _is_precise(rounded) else None
        if value is not None and _rounds_to(value, rounded):
            return True
    return bool(_algebra().same_expression(_latex(gold), _latex(answer)))


def _are_words(gold: str, answer: str) -> bool:
    """Return whether either is a word. So is a gold of three letters or more, unless they run like `abc` or `XYZ`."""
    if any(TEXT.fullmatch(text) or _WORDS.search(unwrapped(_MIXED.sub("", text))) for text in (gold, answer)):
        return True
    return len(gold) > 2 and gold.isalpha() and gold.lower() not in ascii_lowercase and _bare(answer).isalpha()


def _bare(words: str) -> str:
    """Return words without spaces, punctuation, and the brackets, quotes or emphasis around them."""
    return re.sub(r"[\s(),.'\"]", "", unwrapped(words)).strip("[]{}<>*_`!“”‘’«»")


def _parse_rational(text: str) -> Fraction | None:
    text = unwrapped(text)
    if text.lower() in _SPELT:
        return Fraction(_SPELT.index(text.lower()))
    if re.fullmatch(r"[1-9]\d{0,2}(?: \d{3})+", text):
        text = text.replace(" ", "")
    if not (match := _RATIONAL.fullmatch(text)) or not (denominator := Fraction(match[3] or match[5] or 1)):
        return None
    return Fraction(match[2] or match[4]) / denominator * (-1 if match[1] == "-" else 1)


def _is_precise(text: str) -> bool:
    """Return whether `text` is a decimal with at least six significant digits, at least four after the point."""
    return bool(re.fullmatch(r"-?\d*\.\d{4,}", text)) and len(re.sub(r"\D", "", text).lstrip("0")) >= 6


def _rounds_to(value: Fraction, decimal: str) -> bool:
    if not _is_precise(decimal):
        return False
    written, last_place = Fraction(decimal), Fraction(1, 10 ** len(decimal.partition(".")[2]))
    is_cut_short = 0 <= (value - written) * (1 if written > 0 else -1) < last_place and value % last_place != 0
    # The second bound admits the noise of binary floats, as in 0.30000000000000004.
    return is_cut_short or abs(value - written) <= max(last_place / 2, abs(written) / 10**15)


def _latex(text: str) -> str:
    """Rewrite mixed numbers, degrees, repeating decimals and the like in forms that the parser knows."""

    def mixed(match: re.Match[str]) -> str:
        whole, top, bottom = (part for part in match.groups() if part)
        return rf"({whole}+\frac{{{top}}}{{{bottom}}})" if int(top) < int(bottom) else match[0]

    text = re.sub(r"^(-?\d+\.?\d*)[eE]\+?(-?\d+)$", r"\1\\times 10^{\2}", text)
    text = re.sub(r"([\d.]+) ?\^\\circ", r"(\\frac{\1\\pi}{180})", _MIXED.sub(mixed, text))
    text = re.sub(r"(\d*)\.(\d*)\\(?:overline|bar|dot) ?\{(\d+)\}(?!\\dot)", _repeating_as_fraction, text)
    text = re.sub(r"C_\{?(\d+)\}?\^(\d|\{\d+\})", r"\\binom{\1}{\2}", text)
    text = re.sub(r"(?:(?<![\d_^])(\d+)|(\))) ?(?=[(\[])", r"\1\2 \\cdot ", text)  # the parser would read 2(3) as 5
    return unwrapped(re.sub(r"\\(?:vec|overline) ?(?=\{[A-Za-z]+\})", "", text))


def _repeating_as_fraction(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    value = Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), 10 ** len(fixed) * (10 ** len(period) - 1))
    return rf"(\frac{{{value.numerator}}}{{{value.denominator}}})"


def _squeezed(text: str) -> str:
    """Remove all spaces except those between digits."""
    return re.sub(r"(?<!\d)[ ~]+|[ ~]+(?![\d ~])", "", text)


@cache
def _algebra() -> ModuleType:
    """Import sympy on first use, outside the answer's time limit. Most answers are plain numbers and never need it."""
    with cpu_limit(None):
        from ablate.grading import algebra

    return algebra
