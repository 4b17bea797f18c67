"""Whether the maths grader can judge a user's task, which is decided from its gold answers before any work."""

import re
from collections.abc import Sequence

from ablate.grading.equivalence import MAX_LENGTH
from ablate.grading.notation import CJK
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem

MAX_UNFIT_SHARE = 0.2  # published sets of maths problems have a few answers in prose
MAX_WORDS = 4  # a name or a label, such as "no real solutions", is still matched by its text
MAX_QUOTED = 60

_LATEX_COMMAND = re.compile(r"\\(?:begin|end)\{[^{}]*\}|\\[A-Za-z]+")
_UNSPACED = rf"[{CJK}\u3040-\u30ff\u0e00-\u0e7f]"  # in Chinese, Japanese and Thai, two characters count as a word
_WORD = re.compile(rf"{_UNSPACED}{{2}}|(?<!\S)[(\"']?[^\W\d_]{{2,}}(?:['’-]\w+)*[.,:;!?)\"']*(?!\S)")
_JOINING_WORDS = ("and", "or", "if", "for", "sin", "cos", "tan", "ln", "log", "mod")
_CODE = re.compile(
    r"```|\b(?:def|function|fn|func) \w*\(|\blambda [\w, ]+:|\breturn\b.*[-+*/(\[;]|^(?:import|#include) \S"
    r"|\bfor \w+ in \w|\b(?:print|printf|len|sorted)\(|(?<![\w\\])(?!math\.|np\.)[A-Za-z_]\w*\.[a-z_]\w+\("
    r"|(?i:^select\b.+\bfrom\b|^insert into\b|^delete from\b|^update \w+ set\b|^create table\b)"
    r"|^[a-z]{2,} --?[a-zA-Z]+ [^-+=]"
)
_STRUCTURED = re.compile(r"""\{\s*["'][^"']*["']\s*:|</\w+>""")
# The grader would compute these, and so take 2021-04-03 for 2021-03-04, or HO2 for H2O.
_NO_QUANTITY = {
    "a date or a range": re.compile(r"\d+(?:-\d+)+|\d\d?[/.]\d\d?[/.]\d{2,4}"),
    "a time of day": re.compile(r"\d\d?:[0-5]\d(?::[0-5]\d)?(?: ?[AaPp]\.?[Mm]\.?)?"),
    "a string of digits": re.compile(r"0\d{3,}"),  # AIME's answers have three
    "a code": re.compile(r"(?![\d.]+[eE]\d+$|.*(?:sqrt|log|ln|sin|cos|tan))[\w()=#@]*[A-Za-z]\d[\w()=#@]*", re.ASCII),
}
_LIST = re.compile(r"-?[\w.]{1,40}(?:, ?-?[\w.]{1,40}){2,}")


def check_suitable(problems: Sequence[Problem], source: str, fix: str) -> None:
    """Raise if the maths grader would give wrong verdicts on many of the problems. `source` names them in the error."""
    unfit = [(problem, cause) for problem in problems if problem.kind == "math" and (cause := _cause(problem))]
    if without_gold := [problem for problem, _ in unfit if not problem.gold]:
        raise AblateError(
            f"The maths grader cannot judge {source}: {len(without_gold)} of its {len(problems)} problems have no "
            f"answer to compare with, such as problem {without_gold[0].id}. {fix}"
        )
    if len(unfit) > MAX_UNFIT_SHARE * len(problems):
        first, cause = unfit[0]
        gold = first.gold if len(first.gold) <= MAX_QUOTED else f"{first.gold[:MAX_QUOTED]}…"
        raise AblateError(
            f"The maths grader cannot judge {source}: {len(unfit)} of its {len(problems)} answers are no number, "
            f"formula or short name. That of problem {first.id}, {gold!r}, is {cause}. {fix}"
        )


def _cause(problem: Problem) -> str | None:
    """Return why the grader cannot judge a problem, or None if it can judge by one of the accepted answers."""
    causes = [_unfit_form(gold, problem.question) for gold in (problem.gold, *problem.other_golds)]
    return causes[0] if all(causes) else None


def _unfit_form(gold: str, question: str) -> str | None:
    if not gold:
        return "missing"
    if len(gold) > MAX_LENGTH:
        return "a long text, which it would accept only letter for letter"
    if _CODE.search(gold):
        return "code, which it cannot run"
    if _STRUCTURED.search(gold):
        return "structured data, which it cannot parse"
    if _count_words(gold) > MAX_WORDS:
        return "prose, which it would accept only word for word"
    if "\n" in gold and "\\" not in gold and "$" not in gold:
        return "text of several lines, whose layout it ignores"
    for kind, pattern in _NO_QUANTITY.items():
        if pattern.fullmatch(gold):
            return f"{kind}, which it would read as arithmetic"
    if _is_reordering(gold, question):
        return "the question's own list, which it would accept in any order unless the answer is in brackets"
    return None


def _count_words(gold: str) -> int:
    plain = re.sub(r"[{}$]", " ", _LATEX_COMMAND.sub(" ", gold))
    return sum(word not in _JOINING_WORDS for word in _WORD.findall(plain))


def _is_reordering(gold: str, question: str) -> bool:
    """Return whether the gold is a bare list of just the items that the question lists, as in a task of sorting."""
    if not _LIST.fullmatch(gold):
        return False
    return any(_items(listed) == _items(gold) for listed in _LIST.findall(question))


def _items(listed: str) -> list[str]:
    return sorted(item.strip() for item in listed.rstrip(".").split(","))
