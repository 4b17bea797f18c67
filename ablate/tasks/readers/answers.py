"""The gold answer in an answer cell or a worked solution."""

import re
from typing import NamedTuple

from ablate.tasks import gsm8k
from ablate.tasks.boxes import last_box
from ablate.tasks.readers.table import CellError, Table, quoted

_FINAL_MARK = re.compile(r"(?<!#)####(?!#)\s*([^\n#]+)\Z")
_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+"
# One number with one comma, perhaps with a unit or a currency: neither (1,5) nor 1,2,3.
_COMMA_NUMBER = re.compile(r"[^\d,(\[{=]*(\d+(?:[.\s]\d{3})*,\d+)(?:[eE][-+]?\d+)?[^\d,)\]}]*")
_ONLY_A_BOX = re.compile(r"[$\s]*(?:\\[(\[])?\s*\\(?:boxed|fbox)\s*\{\s*\}\s*(?:\\[)\]])?[$\s.]*")
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}[.,:]?(?!\S)|[\u3040-\u9fff]{2}")
_CALCULATION = re.compile(r"(?:^|: )[\d\s.+\-*/×÷()^$]+=")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_NOTATIONS = {
    re.compile(r"\([$€£]?(?:\d+|\d[\d,]*\.\d+)\)|[$€£]?\d[\d,.]*-"): "a negative in accounting. Write -5, or else 5",
    re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d"): "a fraction that Excel made a date. Type it again as Text",
    re.compile(r"-?\d\.\d{5}E\+[1-9]\d"): "a long number that Excel rounded. Type it again as Text",
}


class Worked(NamedTuple):
    gold: str
    reasoning: str


def from_answer(text: str) -> Worked:
    if marked := _marked(text):
        return marked
    return Worked("", text) if len(text) > 200 and len(_WORD.findall(text)) > 20 else Worked(text, "")


def from_solution(text: str) -> Worked:
    if marked := _marked(text):
        return marked
    is_bare = len(text) <= 80 and "\n" not in text and len(_WORD.findall(text)) <= 1 and not _CALCULATION.search(text)
    return Worked(text, "") if is_bare else Worked("", text)


def _marked(text: str) -> Worked | None:
    if "####" in text and (mark := _FINAL_MARK.search(text)):
        gold = last_box(mark[1]) or mark[1].strip()
        # With several words it is a Markdown heading.
        if len(_WORD.findall(gold)) <= 2:
            if re.fullmatch(rf"-?{_THOUSANDS}(?:\.\d+)?", gold):
                gold = gold.replace(",", "")
            return Worked(gold, gsm8k.parse("", "", text).reasoning)
    if "box" in text and (box := last_box(text)):
        return Worked(box, "" if _ONLY_A_BOX.fullmatch("".join(text.rsplit(box, 1))) else text)
    return None


def refuse_spreadsheet_notation(gold: str) -> None:
    for pattern, cause in _SPREADSHEET_NOTATIONS.items():
        if pattern.fullmatch(gold):
            raise CellError(f"{quoted(gold)} looks like {cause}.")


def has_decimal_point(gold: str) -> bool:
    return re.fullmatch(r"-?\d+\.(?!\d{3}$)\d+", gold) is not None


def refuse_decimal_comma(gold: str, table: Table) -> None:
    if "," not in gold or not (match := _COMMA_NUMBER.fullmatch(gold)):
        return
    number = match[1]
    is_thousands = re.fullmatch(_THOUSANDS, number)
    if is_thousands and not table.has_semicolons:
        return
    decimal = re.sub(r"[.\s]", "", number).replace(",", ".")
    other = f"{number.replace(',', '')} for thousands" if is_thousands else f"{number.replace(',', ', ')} for a list"
    raise CellError(f"the comma in {quoted(gold)} is ambiguous. Write {decimal} for a decimal, or {other}.")
