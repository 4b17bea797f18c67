"""Find the letters that a completion gives for a multiple-choice question."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from ablate.grading.closing import WINDOW
from ablate.grading.extraction import ANNOUNCEMENT, Extracted, statements
from ablate.grading.notation import CJK, half_width, normalised, unwrapped
from ablate.tasks.boxes import boxed, tagged

_BEST = r"(?:correct|right|best|closest|most (?:appropriate|accurate|likely))"
_ANNOUNCEMENT = re.compile(
    rf"(?:\bcorrect |正确的?)?(?:{ANNOUNCEMENT.pattern})|^答 ?:"
    rf"|\b{_BEST} (?:option|choice|letter|statement)s?(?: (?:is|are)\b ?:?| ?:)"
    r"|\bI(?: would| will)? (?:choose|pick|select)\b|(?:故|(?<!不)应该?|答案|所以|因此|本题),? ?选择?(?!项) ?:?"
    r"|(?<!不)正确的?选项(?:[是为有] ?:?| ?:)",
    ANNOUNCEMENT.flags,
)
_WORD_FOR_OPTION = r"(?i:options?|choices?|letters?|both|选项|选)"
_OPERATOR = (
    r"(?:\\(?:c[au]p|cdot|times|div|to|(?:long)?rightarrow|[lg]e|subset(?:eq)?)\b|\+|(?:->|→) ?[A-K]|[<>] ?[A-K\d]\b)"
)
# Option letters, but not the article "A", the pronoun "I", or part of a word or a formula.
_LETTERS = (
    r"(?!A (?!(?:is|and|or|because|since|as)\b)[a-z]|I(?: [a-z]|'))[A-K]{1,11}"
    rf"(?![A-Za-z0-9=_^']|-\w| ?{_OPERATOR})"
)
_LABEL = rf"(?:{_WORD_FOR_OPTION} ?)?[(\[\"'“【「]? ?{_LETTERS} ?[)\]\"'”】」]?(?:选?项)?"
# In "(D) A and B" only the D is a label.
_JOINT = r"(?: ?(?:,? ?(?:and|[和与及&])|[,;])|(?<!\))|(?= ?\()) ?"
_LABELS = re.compile(rf"{_LABEL}(?:(?>{_JOINT}{_LABEL})(?! ?(?:is|are) (?!correct|both|all|true))){{0,10}}")
_ALTERNATIVE = re.compile(
    r"(?:(?<![A-K] )\b[Oo]r\b|(?<![A-K])或者?是?|还是|可能是|(?<![A-Za-z])/|\b(?:maybe|perhaps|possibly)\b"
    rf"|\b(?:could|might)(?: also)? be\b)(?: (?!not\b)[a-z]+){{0,3}} ?{_LABEL}|{_LABEL} ?is also (?:possible|correct)"
)
_FURTHER_OPTION = re.compile(
    r"(?:(?:^|[\s,;])(?:\([A-K]\)|[A-K][.)])|\bor [A-K]:|\) and [A-K] ?\() ?(?!(?:is|are|and)\b)[^\s.,]"
)
_OPTION_TEXT = re.compile(r"(?:[.:]| -) ?(?!(?i:or|maybe|perhaps)\b|或)[^ ]|(?<=\)) ?[^\s,/或](?<! o)")
_OPTION_LINE = re.compile(r"\(?([A-K])(?:[.):](?!\w\.)|$)")
_DENIAL = re.compile(r"\b(?:not|no|none|neither|incorrect|wrong|false)\b|n't|[不没无错误]|排除", re.IGNORECASE)
_REJECTION = re.compile(r" ?(?:(?:is|are) (?:incorrect|wrong|not correct)|[是均都]?(?:错误|不正确|不对))")
_CALLED_THE_ANSWER = re.compile(
    rf"(?<![A-Za-z])(?<!or )(?<!if )(?<!whether )(?<!and )({_LABEL}) ?is the {_BEST} (?:answer|choice|option)"
)


def extract(text: str, truncated: bool) -> Extracted | None:
    """Return the letters in the last box, else in a stated answer, else in the last sentence."""
    # In "故选A、C，B、D错误" the kind of comma tells where the choice ends.
    text = half_width(re.sub(r"，(?=[A-K](?:、?[A-K]){0,9}(?:选?项)?[均都]?[错不])", "。", text))
    if answer := _chosen(boxed(text) or ""):
        return Extracted(answer, "box")
    if answer := _chosen(tagged(text) or ""):
        return Extracted(answer, "stated")
    # What stands before "【答案】" is reasoning, even if no letter follows it.
    conclusion = text[text.rfind("【答案】") :].partition("【解析】")[0] if "【答案】" in text else text
    for announcement, statement in statements(conclusion, truncated, _ANNOUNCEMENT):
        if answer := _stated_letters(announcement, statement):
            return Extracted(answer, "stated")
    if not truncated and (answer := _unannounced(conclusion.strip())):
        return Extracted(answer, "last_letter")
    return None


def letters(text: str) -> str | None:
    """Return the sorted letters that `text` opens with, as `AC` for "(C) and (A)". A hedge has none."""
    chosen = _chosen(text)
    return chosen if chosen and re.fullmatch("[A-K]+", chosen) else None


def accepted_text(other_golds: Iterable[str]) -> str:
    """Return the text of a gold such as `C. 11`, which is right without its letter too. Else ""."""
    return next((gold[3:] for gold in other_golds if re.match(r"[A-K]\. ", gold)), "")


def _chosen(text: str) -> str | None:
    """Return the letters that `text` opens with. A hedge is returned as text, so that it equals no gold."""
    text = _plain(text)
    if re.fullmatch(r"\(?[a-hjk]\)?(?:, ?[a-k])*|\(?[a-k]\) .*", text):
        text = text.upper()
    if not (labels := _LABELS.match(text)):
        return None
    rest = text[labels.end() :]
    if _REJECTION.match(rest):
        return None
    # In "D. A or B" the alternatives are the option's own text.
    own_text = _OPTION_TEXT.match(text, len(labels[0].rstrip()))
    if _FURTHER_OPTION.search(re.sub(r"(?<=\w)\([^()]*\)", "", rest)) or (not own_text and _ALTERNATIVE.search(rest)):
        return f"hedge: {text}"
    return "".join(sorted(set(re.findall("[A-K]", re.sub(_WORD_FOR_OPTION, "", labels[0])))))


def _plain(text: str) -> str:
    """Return the text without LaTeX's and Markdown's markup. A star between two operands is a product, not emphasis."""
    text = re.sub(r"(?<=[A-Z})])(?:\*| \* )(?=[\dA-Z(\\])", r" \\cdot ", normalised(text[:WINDOW]))
    return re.sub(r"(?:\s|\\?[{}]|[*`])+", " ", unwrapped(text)).strip(" :->_")


def _plain_lines(text: str) -> Iterator[str]:
    return filter(None, map(_plain, filter(str.strip, text.split("\n"))))


def _listed(lines: Iterable[str]) -> str:
    """Return the letters of the list of options that `lines` open with, up to the first that is rejected."""
    found = ""
    for line in lines:
        option = _OPTION_LINE.match(line)
        if not option or option[1] <= found[-1:] or (found and _REJECTION.search(line)):
            break
        found += option[1]
    return found


def _stated_letters(announcement: str, statement: str) -> str | None:
    options = _listed(_plain_lines(statement))
    if options.startswith("ABCD"):  # the completion discusses every option
        return None
    if len(options) > 1 and re.search("(?i)correct|正确", announcement) and not _DENIAL.search(statement):
        return options
    entry = _first_entry(statement)
    # "The answer is 12 N (option B)" names it later. After a heading "Answer:" that would be reasoning.
    return _chosen(entry) or (_in_sentence(_plain(entry)) if re.search("(?:is|[是为]) ?:?$", announcement) else None)


def _first_entry(statement: str) -> str:
    """Return the statement's first sentence, or all its options if it is a list of them."""
    lines = (line for line in statement.split("\n") if line.strip() and _plain(line))
    if (count := len(_listed(_plain_lines(statement)))) > 1:
        return " ".join(islice(lines, count))
    return re.split(r"。|<eoa>|【解析】|(?<![A-K])\. ", next(lines, ""))[0]


def _unannounced(text: str) -> str | None:
    """Return the letters of a completion that is just an option, or whose conclusion names one."""
    written = [line for line in text[-WINDOW:].split("\n") if _plain(line)]
    if not (lines := list(map(_plain, written))):
        return None
    options = [option[1] for line in lines if (option := _OPTION_LINE.match(line))]
    opens_with_option = len(text) < WINDOW and re.match(r"\(?[A-K]\)?(?:[.:)] |\.?$)", lines[0])
    if opens_with_option and options[:2] != ["A", "B"]:
        return _chosen(_first_entry(text))
    if len(lines) == 1 and re.fullmatch(rf"{_LABELS.pattern}|\(?[a-k]\)?", lines[0]):
        return _chosen(text)
    introduced = [
        lines[index:]
        for index, line in enumerate(written, 1)
        if re.search(r"(?:\bis|[是为]) ?:\s*$", line) and _listed(lines[index:])
    ]
    if len(introduced) == 1 and len(_listed(introduced[0])) == 1:  # "So the gas is:", and an option on the next line
        return _chosen(introduced[0][0])
    if re.match(r"\(?[A-K][.)] ", lines[-1]):
        is_singled_out = len(set(options)) < 2 or options.count(options[-1]) > 1
        if is_singled_out and len(_listed(lines[-2:])) < 2 and not _DENIAL.search(lines[-1]):
            return _chosen(lines[-1])
        return None  # the completion discusses the options and chooses none
    if chosen := _in_sentence(re.split(rf"(?<![A-K])[.!?] |[.!?](?=[{CJK}])", lines[-1])[-1]):
        return chosen
    called = {_chosen(label) for label in _CALLED_THE_ANSWER.findall(" ".join(lines))}
    return called.pop() if len(called) == 1 else None


def _in_sentence(sentence: str) -> str | None:
    """Return the options that a sentence names, unless it denies one. "The false statement is B" denies none."""
    if re.match(r"(?:选项 ?[A-K]|[A-K] ?选项) ?[,:中]|Option [A-K]:", sentence):
        return None  # this discusses the last of several options
    # A bare capital is too often a point, a set or a vitamin.
    ending = re.search(rf"(?:\b(?:is|be)|[是为即]) ?(?P<rest>{_LABELS.pattern}$|\(?[A-K][.)] .*)", sentence)
    marked = re.search(
        rf"{_WORD_FOR_OPTION} ?\(?{_LETTERS}|(?<![\w)])\([A-K]\)"
        rf"|(?<![A-Za-z]){_LABELS.pattern}(?= ?(?:(?:is|are) correct|[是均都]?正确))",
        sentence,
    )
    if ending and not re.search("(?:n't|not) $|[不没][^,的]*$", sentence[: ending.start()]):
        chosen, others = _chosen(ending["rest"]), sentence[: ending.start()]
    elif marked and not _DENIAL.search(sentence):
        chosen, others = _chosen(sentence[marked.start() :]), sentence
    else:
        return None
    named = set("".join(re.findall(rf"(?<![A-Za-z]){_LETTERS}", others)))
    return chosen if chosen and named <= set(chosen) else None
