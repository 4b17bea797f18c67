"""The values in a JSON or JSONL text, and the line of each object. Both are a series of JSON values."""

import json
import re
from typing import Any

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.values import HALF_CHARACTER, Numeral

_SPACE = re.compile(r"\s*")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}]')
# Valid JSON that does not say what was meant: \frac is a form feed and "rac".
_LATEX_AS_ESCAPE = re.compile(r"\\(?<!\\\\)(?:frac|boxed|binom|begin|beta|bar|times|text|theta|tan|right|neq)\b")

Object = dict[str, Any]


class Document:
    """`json` does not tell where an object stood, so an error finds it by counting braces."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._closed: list[Object] = []
        self.values = self._parse()
        if escape := _LATEX_AS_ESCAPE.search(text):
            cause = f"JSON reads {escape[0][:2]} in {escape[0]} as a control character. Double the backslash"
            raise AblateError(f"{self._line(escape.start())}: {cause}.")
        if half := HALF_CHARACTER.search(text):
            raise AblateError(f"{self._line(half.start())}: {half[0]} is half of a character. Remove it.")

    def place(self, wanted: Object) -> str | None:
        opened, closed = [], iter(self._closed)
        for match in _STRING_OR_BRACE.finditer(self._text):
            if match[0] == "{":
                opened.append(match.start())
            elif match[0] == "}":
                start = opened.pop()
                if next(closed) is wanted:
                    return self._line(start)
        return None

    def _parse(self) -> list[Any]:
        decoder = json.JSONDecoder(object_pairs_hook=self._object, parse_float=Numeral, parse_constant=_constant)
        values, end = [], 0
        while (start := _skip_space(self._text, end)) < len(self._text):
            try:
                value, end = decoder.raw_decode(self._text, start)
            except json.JSONDecodeError as error:
                # An unfinished line of JSONL is noticed only at the start of the next.
                before = len(self._text[: error.pos].rstrip())
                at = before if self._text[error.pos : error.pos + 1] in "{" and before > start else error.pos
                cause = re.sub(r"( starting)? at$", "", error.msg)
                fix = (
                    "Double each backslash" if "escape" in cause else "Correct it, or save the file again if it is cut"
                )
                raise AblateError(f"{self._line(at)}: this is not valid JSON ({cause}). {fix}.") from None
            except (ValueError, RecursionError) as error:
                raise AblateError(f"{self._line(start)}: this cannot be read ({first_line(error)}).") from None
            values.append(value)
        return values

    def _object(self, pairs: list[tuple[str, Any]]) -> Object:
        self._closed.append(fields := dict(pairs))
        if len(fields) < len(pairs):
            keys = [key for key, _ in pairs]
            twice = next(key for key in keys if keys.count(key) > 1)
            raise AblateError(f"{self.place(fields)}: the key {twice!r} appears twice. Remove one.")
        return fields

    def _line(self, position: int) -> str:
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        return f"{self._name}, line {line}" + (f", character {column}" if column > 80 else "")


def _constant(text: str) -> Numeral | None:
    return None if text == "NaN" else Numeral(text)


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position
