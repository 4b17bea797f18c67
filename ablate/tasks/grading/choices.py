"""Multiple choice: which letters a completion gives."""

import re

from ablate.tasks.grading.extraction import ANNOUNCEMENT, WINDOW, Extracted, boxed, statements, tagged
from ablate.tasks.grading.notation import CJK, half_width, normalised, unwrapped

_ANNOUNCEMENT = re.compile(
    rf"{ANNOUNCEMENT.pattern}|\b(?:correct|right|best) (?:option|choice|letter|statement)s?(?: (?:is|are)\b ?:?| ?:)"
    r"|\bI(?: would| will)? (?:choose|pick|select)\b|(?:故|应该?|答案|所以|因此|本题),? ?选择?(?!项) ?:?"
    r"|正确的?选项(?:[是为有] ?:?| ?:)",
    ANNOUNCEMENT.flags,
)
_WORD_FOR_OPTION = r"(?i:options?|choices?|letters?|both|选项|选)"
# Neither the article nor the pronoun, nor part of a word or a formula.
_LETTERS = r"(?!A (?!(?:is|and|or|because|since|as)\b)[a-z]|I(?: [a-z]|'))[A-K]{1,11}(?![A-Za-z0-9=_^'])"
_LABEL = rf"(?:{_WORD_FOR_OPTION} ?)?[(\[\"'“]? ?{_LETTERS} ?[)\]\"'”]?"
_LABELS = re.compile(rf"{_LABEL}(?: ?(?:,? ?(?:and|[和与及&])|[,;])? ?{_LABEL}(?! ?(?:is|are)\b))*")
_ALTERNATIVE = re.compile(rf"(?:\b[Oo]r\b|或者?是?|/|\b(?:maybe|perhaps|possibly)\b)(?: [a-z]+){{0,3}} ?{_LABEL}")
_FURTHER_OPTION = re.compile(r"(?:^|[\s,;])(?:\([A-K]\)|[A-K][.)]) ?(?!(?:is|are)\b)[^\s.,]")
_OPTION_TEXT = re.compile(r"[.:] ?(?!(?i:or|maybe|perhaps)\b|或)[^ ]|(?<=\)) ?[^\s,/或](?<! o)")
_DENIAL = re.compile(r"\b(?:not|no|none|neither|incorrect|wrong|false)\b|n't|[不没无错误]|排除", re.IGNORECASE)


def extract(text: str, truncated: bool) -> Extracted | None:
    """The last box, else a stated answer, else the letters in the last sentence. A hedge is kept as it was written."""
    text = half_width(text)
    if answer := _chosen(boxed(text) or ""):
        return Extracted(answer, "box")
    if answer := _chosen(tagged(text) or ""):
        return Extracted(answer, "stated")
    # What stands before "【答案】" is working, even if no letter follows it.
    conclusion = text[max(text.rfind("【答案】"), 0) :]
    for statement in statements(conclusion, truncated, _ANNOUNCEMENT):
        if answer := _chosen(_first_entry(statement)):
            return Extracted(answer, "stated")
    if not truncated and (answer := _unannounced(conclusion.strip())):
        return Extracted(answer, "last_letter")
    return None


def letters(text: str) -> str | None:
    """The letters with which `text` opens, in order: `AC` for "(C) and (A)". None for a hedge, or if there are none."""
    chosen = _chosen(text)
    return chosen if chosen and re.fullmatch("[A-K]+", chosen) else None


def _chosen(text: str) -> str | None:
    text = _plain(text)
    if re.fullmatch(r"\(?[a-k]\)?(?:, ?[a-k])*|\(?[a-k]\) .*", text):
        text = text.upper()
    if not (labels := _LABELS.match(text)):
        return None
    rest = text[labels.end() :]
    # In "D. A or B" the alternatives are the option's own text.
    own_text = _OPTION_TEXT.match(text, len(labels[0].rstrip()))
    if _FURTHER_OPTION.search(rest) or (not own_text and _ALTERNATIVE.search(rest)):
        return f"hedge: {text}"
    return "".join(sorted(set(re.findall("[A-K]", re.sub(_WORD_FOR_OPTION, "", labels[0])))))


def _plain(text: str) -> str:
    return re.sub(r"(?:\s|\\?[{}]|[*`])+", " ", unwrapped(normalised(text[:WINDOW]))).strip(" :-")


def _first_entry(statement: str) -> str:
    """Its first sentence, or all its lines if they are a list of options."""
    lines = [line for line in statement.split("\n") if _plain(line)]
    if len(lines) > 1 and all(re.match(r"\(?[A-K][.)] ", _plain(line)) for line in lines[:2]):
        return " ".join(lines)
    return re.split(r"。|<eoa>|(?<![A-K])\. ", lines[0])[0] if lines else ""


def _unannounced(text: str) -> str | None:
    """A reply that is just an option, or a last sentence that names one without denying it."""
    if len(text) < WINDOW and re.match(r"\(?[A-K]\)?(?:[.:)] |\.?$)", text, re.MULTILINE):
        return _chosen(_first_entry(text))
    if "\n" not in text and re.fullmatch(rf"{_LABELS.pattern}|\(?[a-k]\)?", _plain(text)):
        return _chosen(text)
    lines = [_plain(line) for line in text[-WINDOW:].split("\n") if line.strip()]
    if not lines or (len(lines) > 1 and all(re.match(r"\(?[A-K][.):]", line) for line in lines[-2:])):
        return None  # it goes through the options and stops
    if re.match(r"\(?[A-K][.)] ", lines[-1]) and not _DENIAL.search(lines[-1]):
        return _chosen(lines[-1])
    sentence = re.split(rf"(?<![A-K])[.!?] |[.!?](?=[{CJK}])", lines[-1])[-1]
    # A bare capital is too often a point, a set or a vitamin.
    marked = rf"{_WORD_FOR_OPTION} ?\(?{_LETTERS}|(?<![\w)])\([A-K]\)|\b(?:is|be) [A-K]$|[A-K](?= ?(?:is correct|正确))"
    if _DENIAL.search(sentence) or not (first := re.search(marked, sentence)):
        return None
    chosen = _chosen(re.sub("^(?:is|be) ", "", sentence[first.start() :]))
    named = set(re.findall(rf"(?<![A-Za-z]){_LETTERS}", sentence))
    return chosen if chosen and set("".join(named)) <= set(chosen) else None
