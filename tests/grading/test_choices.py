import pytest

from ablate.grading import grade


@pytest.mark.parametrize(
    ("response", "letters"),
    [
        (r"\boxed{B}", "B"),
        (r"\boxed{\text{(B)}}", "B"),
        (r"\boxed{\textbf{(B)}\ 90\%}", "B"),
        (r"\boxed{b}", "B"),
        (r"\boxed{Ｂ}", "B"),
        (r"\boxed{\text{D. A or B}}", "D"),
        (r"\boxed{\text{Option C}}", "C"),
        (r"The answer is A, that is \boxed{-2}.", "A"),
        ("A is wrong. The answer is **K**.", "K"),
        ("The correct answer is (C) Vitamin A.", "C"),
        ("The correct answer is:\n\nC. 12 N\n\nThe others are too small.", "C"),
        ("Answer: B, because A is too small.", "B"),
        ("Answer: B. A larger force would move it.", "B"),
        ("The answer is B, not A.", "B"),
        ("The correct option is D.", "D"),
        ("I would choose (A).", "A"),
        ("<think>A? C?</think><answer>B</answer>", "B"),
        ("B", "B"),
        ("(c)", "C"),
        ("B. 90%\n\nThe product works for 9 hours in 10.", "B"),
        ("A is too small. So it must be (C).", "C"),
        ("A is too small.\nSo option C fits.", "C"),
        ("【解析】A 不对。<eoe>\n【答案】: D <eoa>", "D"),
        ("所以答案是：Ｃ。", "C"),
        ("由于选项A错误，故选B．", "B"),
        ("选项A错误。因此，选项C是正确的。", "C"),
        ("正确答案为选项D", "D"),
        (r"\boxed{ACD}", "ACD"),
        (r"\boxed{D, A, C}", "ACD"),
        (r"\boxed{A} and \boxed{C}", "AC"),
        ("The answers are (A) and (C).", "AC"),
        ("【答案】A、C、D<eoa>", "ACD"),
        ("【答案】 A C <eoa>", "AC"),
        ("The answer is (D) I, II, and III", "D"),
        ("The answer is (D) Both A and C", "D"),
        ("The answer is B. Both (A) and (C) are true.", "B"),
        ("The answer is A. P(A and B) = P(A) P(B)", "A"),
        ("The answer is B (not A or C).", "B"),
        ("The answer is B, 5 N/C.", "B"),
        ("The answer is therefore **B**. It falls.", "B"),
        ("The answer is B.\n\nThe incorrect answers are A, C and D.", "B"),
        ("The correct answer is 12 N (option B). The others are not.", "B"),
        ("Answer: A. 12\n\nB. 13 is wrong.", "A"),
        ("Answer: Option A is incorrect. Option B is correct.", "B"),
        ("Answer: C-14 decays. So it is option B.", "B"),
        ("### Answer\n> B. 12", "B"),
        ("The closest option is B. It falls.", "B"),
        ("B is the correct answer. The others do not fit.", "B"),
        ("Therefore, the gas is **B. Neon**.", "B"),
        ("So the false statement is:\n\nB. Cells do not divide.\n\nThey do.", "B"),
        ("Therefore, the incorrect statement is B.", "B"),
        ("A. Lipids: too slow.\n\nB. Ions: these fit.\n\nSo it is B.", "B"),
        ("Let us find the correct answer:\nA. 1\nB. 2\nC. 3\nD. 4\nSo it is B.", "B"),
        ("答：B", "B"),
        ("答案是【B】", "B"),
        ("所以B项正确。", "B"),
        ("因此，不正确的是B。", "B"),
        ("故选B。不应该选A。", "B"),
        ("【答案】B\n【解析】若x=1，应选A。", "B"),
        ("故选A、C，B、D错误。", "AC"),
        ("答案是A选项和C选项。", "AC"),
        ("Options A and C are correct.", "AC"),
        ("The correct answers are:\n- A. 1\n- C. 3", "AC"),
        (r"\boxed{A}\boxed{C}", "AC"),
        ("故选：B和D。", "BD"),
    ],
)
def test_the_chosen_letters_are_right_only_for_exactly_that_gold(response, letters):
    golds = ["A", "B", "C", "D", "K", "AC", "BD", "ACD", "ABCD"]
    assert [gold for gold in golds if grade(gold, response, kind="choice").correct] == [letters]


@pytest.mark.parametrize(
    "response",
    [
        r"\boxed{A \text{ or } B}",
        r"\boxed{A/B}",
        r"\boxed{A} or \boxed{B}",
        r"\boxed{A. 1 B. 2}",
        "The answer is A or B.",
        "The answer is (A) or (B).",
        "The answer is (A) 5 or (B) 6.",
        "The answer is A. Or maybe B.",
        "The answer is either A or B.",
        "The answer is A, or possibly B.",
        "Answer:\nA. 1\nB. 2",
        r"\boxed{A} or maybe \boxed{B}",
        r"\boxed{A \cup B}",
        "The answer is A, but B is also possible.",
        "The answer is A, although it could be B.",
        "The answer is A: 5 or B: 6",
        "It can't be B.",
        "不可能是B。",
        "答案是A，也可能是B。",
        "选项A，太小。选项B，太大。",
        "答案是A或B",
        "A. 1\nB. 2\nC. 3",
        "The answer is A large force.",
        "Answer: Because it falls.",
        "It is not option B.",
        "The triangle has a right angle at B.",
        "故选B。<eoe>\n【答案】题目有误 <eoa>",
        "",
    ],
)
def test_a_hedge_or_a_stray_capital_chooses_nothing(response):
    assert not any(grade(gold, response, kind="choice").correct for gold in ("A", "B", "C", "AB", "ABC"))


@pytest.mark.parametrize("line", ["The answer is: \n", "Answer: Let us see 1 + 2\n", "A, ", "(A) "])
def test_a_model_in_a_loop_is_graded_in_time(line):
    assert grade("B", f"{line * 3000}so", kind="choice").failure is None


def test_a_completion_that_was_cut_off_counts_only_with_a_choice_that_it_finished():
    responses = ["The answer is A", "So option A", "The answer is A.\nLet me che"]
    assert [grade("A", response, truncated=True, kind="choice").correct for response in responses] == [
        False,
        False,
        True,
    ]
