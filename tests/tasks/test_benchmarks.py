"""The real benchmarks, and the grader on their gold answers."""

import re
from fractions import Fraction

import pytest

from ablate.grading import Attempt, grade_all
from ablate.system.seeds import permutation
from ablate.tasks.catalog import BENCHMARKS
from ablate.tasks.examples import EXAMPLES
from ablate.tasks.prompts import style
from tests.support import real, slow

ROWS = {
    "gsm8k": 1319,
    "math": 5000,
    "gaokao2023en": 385,
    "olympiadbench": 675,
    "amc23": 40,
    "cmath": 600,
    "cn_middle_school": 101,
    "mmlu_stem": 3018,
    "gaokao2024": 119,
    "math500": 500,
    "aime24": 30,
    "minerva_math": 272,
    "asdiv": 2215,
    "svamp": 1000,
    "countdown": 1000,
}


def problems(name):
    return real(BENCHMARKS[name].problems)


def plain_number(gold):
    """Its value, read without the grader, if it is a number in a simple dress. Else the text without markup."""
    text = re.sub(r"\\(?:text|mbox) ?\{ .*|\^\{?\\circ\}?|\\?[$%]|\\left|\\right|\s|^[a-z] ?=", "", gold)
    text = re.sub(
        r"\\[dt]?frac\{?(\d+?)\}?\{?(\d+)\}?$", r"\1/\2", re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    )
    try:
        return Fraction(text.replace(":", "/"))
    except ValueError:
        return text


@pytest.mark.parametrize(
    "name", [slow(name) if name in ("math", "minerva_math", "mmlu_stem", "olympiadbench") else name for name in ROWS]
)
def test_each_gold_in_a_box_is_right_and_another_rows_different_one_is_wrong(name):
    rows = problems(name)
    assert len(rows) == len({row.id for row in rows}) == ROWS[name]
    assert all(row.question for row in rows)
    own = grade_all([Attempt(row.gold, f"So \\boxed{{{row.gold}}}.", kind=row.kind) for row in rows])
    wrong = [row.id for row, verdict in zip(rows, own, strict=True) if not verdict.correct]
    assert wrong == [row.id for row in rows if not row.gold] == (["167", "192"] if name == "gaokao2023en" else [])

    others = [rows[index] for index in permutation(len(rows), "another row")]
    pairs = [(a, b.gold) for a, b in zip(rows, others, strict=True) if plain_number(a.gold) != plain_number(b.gold)]
    verdicts = grade_all([Attempt(row.gold, f"\\boxed{{{other}}}", kind=row.kind) for row, other in pairs])
    assert len(pairs) > 0.7 * len(rows)
    assert [
        (a.gold, b) for (a, b), verdict in zip(pairs, verdicts, strict=True) if verdict.correct or verdict.failure
    ] == []


@pytest.mark.parametrize("name", ROWS)
def test_each_gold_is_still_right_without_its_spaces(name):
    """A space stays where it ends a command before a letter, or is itself a command."""
    rows = [row for row in problems(name) if " " in row.gold]
    tight = [re.sub(r"(\\[a-zA-Z]+ (?=[a-zA-Z])|\\.)| ", lambda match: match[1] or "", row.gold) for row in rows]
    attempts = [Attempt(row.gold, f"\\boxed{{{gold}}}", kind=row.kind) for row, gold in zip(rows, tight, strict=True)]
    assert [each.gold for each, verdict in zip(attempts, grade_all(attempts), strict=True) if not verdict.correct] == []


def test_each_problem_gets_the_style_that_suits_it():
    styles = {name: {style(row) for row in problems(name)} for name in ROWS}
    assert {name: found for name, found in styles.items() if found != {"math"}} == {
        "gaokao2023en": {"math", "choice"},
        "mmlu_stem": {"choice"},
        "cmath": {"chinese"},
        "cn_middle_school": {"chinese", "chinese_choice"},
        "gaokao2024": {"chinese", "chinese_choice"},
    }


def test_mmlus_index_becomes_the_letter_of_its_option():
    first = problems("mmlu_stem")[0]
    assert f"\n{first.gold}. reduce the carrying capacity" in first.question


def test_the_worked_examples_are_of_their_style_and_in_no_benchmark():
    questions = {row.question for name in ROWS for row in problems(name)}
    for name, examples in EXAMPLES.items():
        assert [(style(example), example.question in questions) for example in examples] == [(name, False)] * 5
