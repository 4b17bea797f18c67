"""Separate a value from its unit."""

import re
from dataclasses import dataclass

from ablate.grading.notation import CJK, NUMBER, unwrapped

# Answers are unequal if they have different units from this table. Each group's first spelling is its canonical name.
_SPELLINGS = """
    mm millimeter millimetre 毫米; cm centimeter centimetre 厘米; dm 分米; m meter metre 米
    km kilometer kilometre 千米 公里; in inch inches; ft foot feet; yd yard; mi mile
    mg milligram; g gram gm 克; kg kilogram 千克 公斤; lb pound; oz ounce; ton 吨
    ml milliliter millilitre 毫升; l liter litre 升; gal gallon; s sec second 秒; min minute 分钟; h hr hour 小时
    day 天; week 周; month; yr year 年; dollar usd; cent; yuan 元; am a.m; pm p.m; mph; km/h kph; m/s
"""
_UNITS = {name: row.split()[0] for row in re.split("[;\n]", _SPELLINGS) for name in row.split()}
# An answer may give these or leave them out: 35% answers 35, and also 0.35.
_SCALES = {
    r"%|(?<![a-z])per ?cent": r"\frac{1}{100}",
    r"\^\\circ(?:[ ~]*(?:[CF]|\\text\{[ ~]*[CF]\}))?|(?<![a-z])degrees?|度": r"\frac{\pi}{180}",
    rf"万[{CJK}]*": "10^{4}",
    rf"亿[{CJK}]*": "10^{8}",
}
_MAGNITUDES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_CHANGES_THE_VALUE = re.compile(
    rf"\b(?:{'|'.join(_MAGNITUDES)}|pi|squared|cubed|factorial|not|or|than|least|most|minus|negative|half)\b"
    r"|\b(?:third|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)th)s\b"
    r"|n't|(?<!\w)-|[+*!]|[或不非负半多]|以[上下]|[大小]于|至少",
    re.IGNORECASE,
)
_POWER = r"(?:\^\{?-?\d\}?)?"
_WORDS = rf"\\text\{{(?:[^{{}}\d^]|\^\{{?-?\d\}}?)*\}}{_POWER}"
_ABBREVIATION = (
    r"(?:[cmk]m|[mk]g|m[lL]|mph|km/h|m/s|(?<=[ ~])(?:ft|min)|(?:(?<=[ ~])|(?<=:\d\d))(?i:[ap]\.?m)|(?<=~)[mgshL])"
)
_UNIT = re.compile(
    rf"(?:(?:/ ?|\\mu[ ~]*)?{_WORDS}(?:[ ~/]*(?:\\cdot ?)?{_WORDS})*|\\frac\{{{_WORDS}\}}\{{{_WORDS}\}}"
    rf"|(?<![A-Za-z\\]){_ABBREVIATION}{_POWER}|\(?[{CJK}][{CJK}/]*\)?"
    r"|/(?:hour|day|week|month|year)|¢|(?<=[ ~])\\Omega)$"
)
_AMONG_WORDS = re.compile(
    rf"([^\d\\^/=<>]*?[ {CJK}])??({NUMBER})(?: +((?:[^\d\\^=<>]{{2,}}|[mgshL]){_POWER})|([mg]{_POWER}))?"
)


@dataclass(frozen=True)
class Quantity:
    """A value with its unit, and with the factor that a sign such as % or ° stands for."""

    value: str
    unit: str | None = None  # a unit from the table above, or the base of a numeral
    scale: str | None = None


def quantity(text: str, among_words: bool = False) -> Quantity:
    """Split off the unit. With `among_words`, "She has 18 eggs" is 18; otherwise words may be variables."""
    if numeral := re.fullmatch(r"(-?\d[\dA-F.]*)_\{?(\d+)\}?", text):
        return Quantity(numeral[1], f"base {numeral[2]}")
    if ordinal := re.fullmatch(r"(\d+)\^?\{?(?:\\text\{ ?)?(?:st|nd|rd|th)\}*", text):
        return Quantity(ordinal[1])
    plain = unwrapped(text)
    for word, factor in _MAGNITUDES.items():
        if large := re.fullmatch(rf"({NUMBER}) +{word}\b[a-z ]*", plain):
            return Quantity(rf"{large[1]}\times {factor}")
    for pattern, scale in _SCALES.items():
        scaled = re.fullmatch(rf"(.*?[^ ~]) *(?:{pattern})", plain)
        if scaled and not re.search(rf"\\(?:sin|cos|tan|cot|sec|csc|circ)|[%{CJK}]", scaled[1]):
            return Quantity(quantity(scaled[1], among_words).value, scale=scale)
    unit = _UNIT.search(text)
    if unit and unit.start() and not _CHANGES_THE_VALUE.search(re.sub(r"\^\{?-", "", unwrapped(unit[0]))):
        inner = quantity(text[: unit.start()].rstrip(" ~"), among_words)
        return Quantity(inner.value, _canonical(unit[0]), inner.scale)
    match = among_words and _AMONG_WORDS.fullmatch(plain)
    if match and not _CHANGES_THE_VALUE.search(f"{match[1] or ''} {match[3] or ''}"):
        return Quantity(match[2], _canonical(match[3] or match[4] or ""))
    return Quantity(text)


def changes_meaning(word: str) -> bool:
    """Return whether this word changes the meaning of the number before it, as "dozen" and "metres" do."""
    return word != "in" and bool(_canonical(word) or _CHANGES_THE_VALUE.search(word) or word.startswith("percent"))


def _canonical(unit: str) -> str | None:
    name = re.sub(r"[ (){}]", "", unwrapped(unit).lower()).rstrip(".")
    name = re.sub("^(?:cubic|立方)(.+)", r"\1^3", re.sub("^(?:square|平方)(.+)", r"\1^2", name))
    name, caret, power = name.partition("^")
    known = _UNITS.get(name) or _UNITS.get(name.removesuffix("s"))
    return known and known + caret + power
