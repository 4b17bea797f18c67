"""Parse an answer's structure: a single value, or a list, set, tuple, interval or union of answers."""

import re
from dataclasses import dataclass, replace
from itertools import accumulate

_TOKEN = r"\\[{}]|[(\[{)\]}]"
_CONJUNCTION = r"(?<![A-Za-z\\])(?:and|or)(?![A-Za-z])|或者?|[和且]"
# In order of precedence, from the lowest.
_SEPARATORS = {
    "blanks": r";",
    "either": r",?[ ~]*(?:(?<![A-Za-z\\])or(?![A-Za-z])|或者?)",
    "list": rf",?[ ~]*(?:{_CONJUNCTION})|,",
    "union": r"\\cup(?![a-z])",
}
_SEPARATOR_AS_TEXT = re.compile(rf"\\text\{{([ ~,]*(?:{_CONJUNCTION})?[ ~]*)\}}")
_VARIABLE = r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?:_(?:\w|\{[^{}]*\}))?"
_NAME = re.compile(rf"({_VARIABLE}(?: ?\([a-z]\))?|\([a-z](?:, ?[a-z])+\)) ?(?:=|\\in(?![a-z]))(?!.*=) ?")
_COMPARISON = r"(<|>|\\le(?![a-z])|\\ge(?![a-z]))"
_MATRIX = re.compile(
    r"(?P<factor>[^&=]*?)(?:\\cdot|\\times|\*)?[ ~]*\\begin\{(?:[pbB]|small)?matrix\}(?P<rows>(?:(?!\\begin).)*)"
    r"\\end\{(?:[pbB]|small)?matrix\}(?: ?/ ?(?P<divisor>\d+))?"
)
_ABSOLUTE = re.compile(
    rf"(?:\||\\l?vert) ?(?P<slope>[1-9]\d*)? ?(?P<name>{_VARIABLE}) ?(?P<shift>[-+] ?[\d.]+)? ?(?:\||\\r?vert)"
)


@dataclass(frozen=True)
class Shape:
    """An answer as a tree, whose leaves are single values."""

    form: str  # value; a key of _SEPARATORS; set; or the brackets of a tuple or an interval, such as "[)"
    text: str
    parts: tuple["Shape", ...] = ()
    name: str | None = None  # the x of `x = 3`, `x \in [1, 2]` or `1 < x < 2`


def shape(text: str) -> Shape:
    """Parse a normalised answer into its parts."""
    text = _SEPARATOR_AS_TEXT.sub(r" \1 ", text).strip(" ~")
    if system := re.fullmatch(r"\\begin\{cases\}([^&]*)\\end\{cases\}", text):
        text = ", ".join(row.strip(" ~,.") for row in system[1].split("\\\\") if row.strip())
    for form, separator in _SEPARATORS.items():
        if len(pieces := _split(text, separator)) > 1 and all(pieces):
            if form == "union" and _NAME.match(text):
                break
            return _compound(form, text, pieces)
    if named := _NAME.match(text):
        return replace(shape(text[named.end() :]), name=re.sub("[ {}]", "", named[1]), text=text)
    if signs := re.search(r"\\pm|\\mp", text):
        return _compound("list", text, [text.replace(signs[0], sign, 1) for sign in "+-"])
    return _parse_brackets(text) or _interval(text) or Shape("value", text)


def _compound(form: str, text: str, pieces: list[str]) -> Shape:
    if all(re.match(rf"\({number}\) ?[^ (]", piece) for number, piece in enumerate(pieces, 1)):
        form, pieces = "blanks", [piece[3:] for piece in pieces]
    parts = [shape(piece) for piece in pieces]
    if form != "blanks":  # "1, 2 or 3" and "1 \pm 2, 5" are three answers each
        parts = [inner for part in parts for inner in (part.parts if part.form == "list" else [part])]
    are_intervals = all(part.form[0] in "([" and re.search(f"{_COMPARISON}|infty", part.text) for part in parts)
    return Shape("union" if form == "either" and are_intervals else form, text, tuple(parts))


def _parse_brackets(text: str) -> Shape | None:
    if matrix := _MATRIX.fullmatch(text):
        return _matrix(matrix)
    if re.fullmatch(r"(?:\(\d\) ?){2,}", text):  # the numbers of the true statements
        return _compound("list", text, re.findall(r"\d", text))
    if text in (r"\mathbb{R}", "ℝ"):
        return shape(r"(-\infty, \infty)")
    # A capital may name a point.
    match = re.fullmatch(r"(?:[A-Z] ?(?=\(.*,))?(\\\{|[{(\[]|\\langle)(.+?)(\\\}|[})\]]|\\rangle)", text)
    if not match or not _is_balanced(match[2]):
        return None
    if "{" in match[1]:
        condition = re.fullmatch(r" ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?(?:\||\\mid|:)(.+)", match[2])
        inner = shape(condition[1] if condition else match[2])
        if condition:
            return inner if inner.form == "union" or inner.form[0] in "([" else None
        if inner.form == "list":
            return Shape("set", text, inner.parts)
        return inner if match[1] == "{" else Shape("set", text, (inner,))
    pieces = _split(match[2], "[,;]")
    brackets = "()" if "angle" in match[1] else match[1] + match[3]
    return Shape(brackets, text, tuple(map(shape, pieces))) if len(pieces) > 1 else None


def _matrix(match: re.Match[str]) -> Shape:
    """Return a matrix as a tuple of rows, with any factor multiplied in. A column is a plain tuple."""
    factor, divisor = re.sub(r"^-$", "-1", match["factor"].strip(" ~")), match["divisor"]

    def entry(text: str) -> Shape:
        return shape(rf"\frac{{({factor or 1}) \cdot ({text})}}{{{divisor or 1}}}" if factor or divisor else text)

    rows = [tuple(map(entry, row.split("&"))) for row in match["rows"].split("\\\\") if row.strip(" ~")]
    parts = [Shape("()", "", row) if len(row) > 1 else row[0] for row in rows]
    return Shape("()", match[0], tuple(parts)) if len(parts) != 1 else parts[0]


def _interval(text: str) -> Shape | None:
    """Return the interval that is meant by `1 < x \\le 2`, `x \\ge 1` or `1 \\le x`."""
    pieces = [piece.strip(" ~") for piece in re.split(_COMPARISON, text)]
    terms, signs = pieces[::2], pieces[1::2]
    if signs and all(sign in (">", r"\ge") for sign in signs):
        terms, signs = terms[::-1], signs[::-1]
    elif not signs or not all(sign in ("<", r"\le") for sign in signs):
        return None
    variables = [bool(re.fullmatch(rf"{_VARIABLE}|f\(.\)", term) or _ABSOLUTE.fullmatch(term)) for term in terms]
    if variables == [True, False]:
        terms, signs = [r"-\infty", *terms], ["<", *signs]
    elif len(terms) == 2 and variables[1]:
        terms, signs = [*terms, r"\infty"], [*signs, "<"]
    elif len(terms) != 3 or not variables[1]:
        return None
    brackets = ("[" if "e" in signs[0] else "(") + ("]" if "e" in signs[1] else ")")
    if absolute := _ABSOLUTE.fullmatch(terms[1]):
        return replace(_absolute_value(absolute, brackets, terms[0], terms[2]), text=text, name=absolute["name"])
    return Shape(brackets, text, (shape(terms[0]), shape(terms[2])), name=terms[1])


def _absolute_value(absolute: re.Match[str], brackets: str, low: str, high: str) -> Shape:
    """Return the interval, or the union of two, on which |slope · x + shift| lies between `low` and `high`."""

    def end(sign: str, bound: str) -> Shape:
        if bound == r"\infty":
            return shape(f"{sign}{bound}")
        return shape(rf"\frac{{{sign}({bound}) - (0{absolute['shift'] or ''})}}{{{absolute['slope'] or 1}}}")

    mirrored = brackets[::-1].translate(str.maketrans("()[]", ")(]["))
    if low.startswith("-") or (low, brackets[0]) == ("0", "["):
        return Shape(mirrored[0] + brackets[1], "", (end("-", high), end("", high)))
    left, right = (end("-", high), end("-", low)), (end("", low), end("", high))
    return Shape("union", "", (Shape(mirrored, "", left), Shape(brackets, "", right)))


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator outside all brackets. Brackets need not match, as in the interval [1, 2)."""
    pieces, start, depth = [], 0, 0
    masked = text.replace(r"\langle", "(      ").replace(r"\rangle", ")      ")  # padded, to keep the positions
    for match in re.finditer(rf"({_TOKEN})|{separator}", masked):
        if match[1]:
            depth += 1 if match[1][-1] in "([{" else -1
        elif depth == 0:
            pieces.append(text[start : match.start()])
            start = match.end()
    return [piece.strip(" ~") for piece in (*pieces, text[start:])]


def _is_balanced(text: str) -> bool:
    depths = [0, *accumulate(1 if token[-1] in "([{" else -1 for token in re.findall(_TOKEN, text))]
    return min(depths) == depths[-1] == 0
