"""Where the text of a completion ends."""

import pytest

from ablate.models.tiny import byte_tokenizer
from ablate.models.tokenizer import ChatTokenizer
from ablate.tasks.problems import Message
from ablate.tasks.prompts import Prompt
from ablate.tasks.stops import END_OF_ANSWER, cut, shows_examples, stop_for

QUESTION = "A van has 9 eggs. It loses 2. How many now?"


def with_example(answer, question=QUESTION):
    return Prompt(None, question, (Message("user", question), Message("assistant", answer)))


BOXED, TAGS = with_example("9 - 2 = 7\n\\boxed{7}"), with_example("<think>9 - 2</think>\n<answer>7</answer>")


@pytest.mark.parametrize(
    ("strings", "text", "expected"),
    [
        (["Q:"], "7\nQ: 1+1?\n2", "7\n"),
        (["xyz", "b"], "abxyz", "a"),
        (["abcd", "bc"], "abcd", "a"),
        (["Q:"], "no question", "no question"),
        (["</answer>"], "<answer>7</answer> and so on", "<answer>7</answer>"),
    ],
)
def test_the_text_ends_before_the_first_stop_string(strings, text, expected):
    assert cut(text, stop_for(BOXED, strings)) == expected


@pytest.mark.parametrize(
    ("prompt", "answer", "rest"),
    [
        (BOXED, "5 + 1 = 6\n\\boxed{6}", "\n\nFind x.\n\\boxed{1}"),
        (BOXED, "First add.\n\nWhy?\n5 + 1 = 6\n\nSo \\boxed{\\frac{12}{2}}.", " \r\n\r\nMore"),
        (BOXED, "It has 6 eggs.", f"\n\n{QUESTION}\n\\boxed{{7}}"),
        (BOXED, "The answer is 6.", "\n\nFind x."),
        (BOXED, "\n\n\\boxed{6}", "\n\n"),
        (TAGS, "<think>\\boxed{5}\n\nNo.</think>\n\n<answer>\\boxed{6}\n\n</answer>", "\n\nFind x."),
        (with_example("Paris", "Q: The capital of France"), "Rome", "\n\nAnything"),
        (with_example("x = 1", "Set x"), "Like this:\n\n```\nx = 1\n\ny = 2\n```", "\n\nSet y"),
        (with_example("One.\n\nTwo.", "Q: Count"), "One.\n\nTwo.\n\nThree.", "\n\nQ:"),
        (Prompt(None, "Q: 1+1\nA: The answer is 2.\n\nQ: 2+2\nA:"), "Add.\n\nIt is 4.", "\n\nQ:"),
    ],
)
def test_an_answer_keeps_its_paragraphs_and_loses_what_follows_it(prompt, answer, rest):
    stop = stop_for(prompt, END_OF_ANSWER)
    assert cut(answer + rest, stop) == answer
    assert [length for length in range(len(answer) + 1) if stop.end(answer[:length]) is not None] == []


def test_examples_are_found_in_a_prompts_own_text_but_not_in_an_instruction():
    assert shows_examples(Prompt("For example: 1+1?\n\\boxed{2}", "2+2?"))
    assert not shows_examples(Prompt("End with \\boxed{answer}", "2+2?\n\nGive the letter."))
    assert stop_for(Prompt(None, "2+2?"), END_OF_ANSWER) is None


@pytest.mark.parametrize(
    ("text", "label", "has_cue"),
    [
        ("Q: 2+2?\nA: 4\n\nQ: 1+1?\nA:", "Q:", True),
        ("Note: add.\nQ: 2+2?\nA: It is 4.\nQ: 1+1?\nA:", "Q:", True),
        ("Problem:\n2+2?\n\nSolution:\n4. I hope so.\n\nProblem:\n1+1?\n\nSolution:", "Problem:", False),
        ("Question 1: 2+2?\nAnswer: 4\nQuestion 2: 1+1?\nAnswer:", "Question 3:", True),
    ],
)
def test_examples_with_labels_stop_at_the_next_question_and_the_answer_follows_its_cue(text, label, has_cue):
    prompt = Prompt(None, text)
    assert cut(f" It is 2.\n{label} 4+6?\nA: 10", stop_for(prompt, END_OF_ANSWER)) == " It is 2."
    assert cut(f"\n{label} 4+6?\nA: 10", stop_for(prompt, END_OF_ANSWER)) == ""
    tokenizer = ChatTokenizer(byte_tokenizer(), (0,), None, uses_template=False)
    assert tokenizer.decode(tokenizer.encode_prompt(prompt)) == text + ("" if has_cue else "\n")


@pytest.mark.parametrize(
    "text", ["Q: 1+1?\nA:", "Step: add.\nStep: halve.\nWhat is left?", "Solution: 1\nNote: a\nSolution: 2\nNow?"]
)
def test_labels_without_an_example_are_none(text):
    assert not shows_examples(Prompt(None, text))
    assert not Prompt(None, text).ends_in_cue
