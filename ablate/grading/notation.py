"""Normalise the many ways of typing an answer to one plain form of LaTeX."""

import re
import unicodedata

CJK = r"\u3400-\u9fff"
# A hyphen straight after a word, a number or a bracket is a subtraction or a range, not a sign.
NUMBER = r"(?:(?<![0-9A-Za-z)])-)?(?:\d+(?:\.\d+)?|(?<![0-9A-Za-z.])\.\d+)(?:[eE][-+]?\d+(?![A-Za-z]))?(?:/\d+)?"
# A product or a quotient that ends in a factorial. After a lone number or a fraction, the sign is an exclamation mark.
FACTORIALS = (
    r"(?<![\d.])(?:\d+!?\)? ?(?:[*×·/]|\\times|\\cdot) ?\(?){0,9}"
    r"(?:\d+!\)? ?(?:[-+*×x·/]|\\times|\\cdot)?|\d+ ?(?:[*×·]|\\times|\\cdot)) ?\(?\d+!\)?"
)
TEXT = re.compile(r"\\text\{([^{}]*)\}")

_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u3000\u00a0\u2009\u202f\u2212\u2013\u2014\u3001\uffe5\uffe1", "    ---,¥£"
)
_COMMANDS = (
    "×times ·cdot ⋅cdot ÷div πpi ∞infty ≤le ⩽le ≥ge ⩾ge ≠ne ≈approx ±pm ∓mp ∪cup ∩cap ∈in ∅emptyset "
    "αalpha βbeta θtheta λlambda ωomega"
)
_SYMBOLS = str.maketrans(
    {pair[0]: f"\\{pair[1:]} " for pair in _COMMANDS.split()}
    | {char: "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", char).split("\u2044")) for char in "½⅓⅔¼¾⅕⅛"}
    | {char: f"({number})" for number, char in enumerate("①②③④⑤⑥⑦⑧⑨", 1)}
    | {"°": "^\\circ ", "℃": "^\\circ C", "℉": "^\\circ F", "。": "."}
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_BOLD = re.compile(r"(?<![\w)])\*\*|\*\*(?![\d(-])|^\*\*|\*\*$", re.ASCII | re.MULTILINE)
_GROUPED_DIGITS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_THOUSANDS_SEPARATOR = r"(?<=\d) ?(?:, ?\\!|,\\,|\{ ?, ?\}|\\,) ?(?=\d{3}(?!\d))"
_PROSE = re.compile(
    rf"(?:^|\s)(?!(?:and|pi|sqrt|sin|cos|tan|ln|log|[ap]m|[AP]M)\b)[A-Za-z][a-z]+|^[{CJK}]|[{CJK}]{{2}}.*\d"
)

_REWRITES = [
    (r"(?<!\\)\\\\(?=[a-z]{3})", r"\\"),  # a backslash that was escaped twice
    (_THOUSANDS_SEPARATOR, ""),
    (r"(?<!\\)\\$", ""),  # what is left of the space `\ ` at the end
    (r"\\?\$|[£€¥₹]|(?<!\\)\\[()\[\]!]|\\(?:display|text)style|\\(?:left|right|[bB]igg?[lr]?)(?![a-z])\.?", ""),
    (r"\\(?:text)?color\{[a-z]+\}", ""),
    (r"\\mathbf\s*\{([a-z])\}", r" \1"),  # a vector, not a unit
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname)\s*\{", r"\\text{"),
    (r"\{\\(?:rm|bf)\b\s*", r"\\text{"),
    (r"\\(?:boxed|fbox|underline|boldsymbol)\s*(?=\{)", ""),
    (r"(?<!\\)\\[ ,;:]|\\q?quad|~", "~"),  # a space that was put there on purpose, as before a unit
    (r"\\text\{[\s~]*\}", "~"),
    (r"\\text\{([eid])\}", r" \1"),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\[dt]binom", r"\\binom"),
    (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
    (r" != ?", r" \\ne "),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\lt(?![a-z])", "<"),
    (r"\\gt(?![a-z])", ">"),
    (r"\\lbrace", r"\\{"),
    (r"\\rbrace", r"\\}"),
    (r"\\varnothing|\\\{\s*\\\}", r"\\emptyset "),
    (r"\\overrightarrow", r"\\vec"),
    (r"\\%", "%"),
    (r"\^\s*\{\s*\\circ\s*\}|\\degree", r"^\\circ "),
    (r"\*\*", "^"),
    (r"\^(-\d+)", r"^{\1}"),
    (r"(?<=\d) ?x ?(?=10\^)", r"\\times "),
    (r"(\d+)分之(\d+)", r"\\frac{\2}{\1}"),
    (r"^negative (?=\d)", "-"),
    (r"^(?:\\text\{)?(?:[Aa]ll real numbers|全体实数)\}?$", r"\\mathbb{R}"),
    (r"\\sqrt(?=\s*\()|(?<![A-Za-z\\])sqrt|根号", "√"),
    # Twice, for a root within a root.
    *[(r"√\s*(\d+(?:\.\d+)?|[a-z]|\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\})", r"\\sqrt{\1}")] * 2,
    (r"\\begin\{array\}\s*(?:\{[lcr| ]*\})?", r"\\begin{matrix}"),
    (r"\\end\{array\}", r"\\end{matrix}"),
    (r"[(\[]\s*(\\begin\{(?:small)?matrix\}.*?\\end\{(?:small)?matrix\})\s*[)\]]", r"\1"),
    (r"(?:\bnp\.|\bmath\.|(?<![A-Za-z\\]))((?:arc)?(?:sin|cos|tan)|ln|log|exp|pi)(?![A-Za-z])", r"\\\1 "),
    (r"(?<![A-Za-z\\])(?:infinity|inf)\b", r"\\infty "),
    (r"(?<![\w})])\+\s*(?=\\infty)", ""),
    (r"\\frac\s*\\pi\s*", r"\\frac{\\pi}"),
    (r"\\frac\s*(\w|\{[^{}]*\})\s*(\w)", r"\\frac{\1}{\2}"),
    (r"\\frac\s*(\w)\s*(?=\{)", r"\\frac{\1}"),
    (r"\\frac\{\{([^{}]*)\}\}", r"\\frac{\1}"),
    (r"([_^])\{(\w)\}(?!\w)", r"\1\2"),
    (r"\s+", " "),
]


def half_width(text: str) -> str:
    """Replace full-width characters and dashes with ASCII, and remove Markdown's bold marks."""
    return _BOLD.sub("", text.translate(_HALF_WIDTH))


def normalised(answer: str) -> str:
    answer = half_width(answer).translate(_SYMBOLS)
    answer = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}", answer)
    if re.search(r"(?<!\\)\\begin", answer):  # a space keeps each row break apart from what follows it
        answer = re.sub(r"\\\\(?:\[[\d.]+[a-z]{2}\])?", r"\\\\ ", answer.replace("\n", " "))
    for pattern, replacement in _REWRITES:
        answer = re.sub(pattern, replacement, answer)
    return answer.strip(" ~").rstrip(" ~.,;")


def without_spaces(text: str) -> str:
    """Remove the spaces that mean nothing. One between digits stays, since `1 1/2` is not `11/2`."""
    text = re.sub(r"([_^])\{(\w)\}(?!\d)", r"\1\2", text)  # `normalised` does this only before a space or a sign
    return re.sub(r"(?<![\d.]) | (?![\d.])", "", text)


def without_thousands_commas(text: str) -> str:
    return _GROUPED_DIGITS.sub(lambda match: match[0].replace(",", ""), text)


def join_thousands(text: str) -> str:
    """Remove the thousands separators of every kind from the numbers in running text."""
    return without_thousands_commas(re.sub(rf"{_THOUSANDS_SEPARATOR}|(?<=\d) (?=000\b)", "", text))


def is_prose(text: str) -> bool:
    return bool(_PROSE.search(re.sub(r"\\(?:text|mathrm|mbox) ?\{[^{}]*\}", "", text)))


def unwrapped(text: str) -> str:
    """Replace each `\\text{…}` with its content."""
    return TEXT.sub(r" \1 ", text).replace("~", " ").strip()
