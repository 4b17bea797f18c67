"""An answer is read whole, after any think block, in whichever notation it is written."""

import pytest

from ablate.grading import Attempt, grade, grade_all

MATRIX = r"\begin{pmatrix}1&3\\2&8\end{pmatrix}"
CASES = [
    # The gold, a right response, and a wrong one that looks like it.
    (r"3\pi", "It is 2 * 1.5 * pi.\n\n**Answer**\n3*pi", "It is 3 long.\n## Answer\n\n4*pi"),
    ("21", r"<think>\boxed{12}?</think>It is 21.", r"<think>\boxed{21}?</think>It is 12."),
    ("21", "Say 12.</think>The answer is 21.", "<think>The answer is 21."),
    (r"y \le 4", "So we need $y <= 4$.", "So we need $y >= 4$."),
    ("2x-y+1=0", "The tangent is $2x-y+1=0$.", "The tangent is $2x+y+1=0$."),
    ("1, 6", "Thus $t=6$ and $t=1$.", "Thus $t=6$ and $t=2$."),
    ("6", "Thus $t=6$.", "Thus $t=1$ and $t=6$."),
    (r"\text{odd}", "Odd.", "Even."),
    ("12", "The area is 12.", "The area is 12 + k."),
    ("5", "It is 5.", "It is 5y."),
    (r"-\frac{\pi}{6}", r"We get -$\pi/6$.", r"We get $\pi/6$."),
    (r"\frac{2}{9}", r"That is $\frac{2}{9} \approx 0.22$.", r"That is $\frac{3}{13} \approx 0.23$."),
    ("B", r"\boxed{\mathrm{B}}", r"\boxed{B+2}"),
    ("240", "The answer is 2 * 5!", "The answer is 2 * 5."),
    ("5", "The answer is 5!", "So there are 4! * 5!"),
    ("20", "That leaves 5!/3!", "That leaves 5!/20!"),
    ("3.25", "Es kostet 3,25 Euro.", "Es kostet 3,250 Euro."),
    ("25", "Il en reste 3, 25 sont partis.", "Il en reste 3,25."),
    ("no", "<answer>No</answer", "<answer>no, or yes"),
    ("7", "<ANSWER> 7 <answer>", "<answer>7 or 8"),
    ("7", "So \x08oxed{7}, after 3 tries.", "It is unboxed{7}, after 3 tries."),
    ("Paris", "<answer>[**paris**]</answer>", "<answer>[Pairs]</answer>"),
]
BOXED = [
    ("1, 4", "4, 1, 4", "4, 4"),
    ("1, 1, 4", "1, 4, 1", "1, 4, 4"),
    ("1200.5", "1.200{,}5", "1200, 5"),
    ("cat", "Cat", "act"),
    ("GATC", "gatc", "CTAG"),
    ("xyz", "zyx", "xy"),
    ("0", "zero", "not 0"),
    (
        MATRIX,
        r"\left[\begin{array}{rr}1&3\\2&8\end{array}\right]",
        r"\left[\begin{array}{rr}1&2\\3&8\end{array}\right]",
    ),
    (MATRIX, r"\frac12\begin{bmatrix}2&6\\4&16\end{bmatrix}", r"2\begin{pmatrix}1&3\\2&8\end{pmatrix}"),
    (MATRIX, r"\begin{pmatrix}1&3\\\sqrt{4}&8\\\end{pmatrix}", r"\begin{vmatrix}1&3\\2&8\end{vmatrix}"),
    ("|AB|=9", "9", "-9"),
    ("52100", "52 {, }100", "52 {, }101"),
    ("75", r"75\ ", r"57\ "),
    (r"2\sqrt{3}", r"2\sqrt(3)", r"3\sqrt(2)"),
    ("(-4,4)", "|t| < 4", r"|t| \le 4"),
]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"), [*CASES, *((gold, *(rf"\boxed{{{each}}}" for each in both)) for gold, *both in BOXED)]
)
def test_the_right_response_passes_and_its_look_alike_does_not(gold, right, wrong):
    kind = "choice" if gold == "B" else "math"
    assert [grade(gold, response, kind=kind).correct for response in (right, wrong)] == [True, False]


def test_a_tag_that_was_cut_off_is_not_closed():
    assert not grade("yes", "<answer>yes", truncated=True).correct


@pytest.mark.parametrize(
    ("question", "gold", "answer", "correct"),
    [
        ("What is 17 * 23?", "391", r"23 \times 17", False),
        ("1+2+3+4+0", "10", "1+2+3+4+0", False),
        ("Compute $2^{10}$.", "1,024", "2^{10}", False),
        ("What is 17 * 23?", "391", r"17 \times 23 = 391", True),
        ("How many subsets have 10 items?", "1024", "2^{10}", True),
        ("Which is more, 1/2 or 1/3?", "0.5", "1/2", True),
    ],
)
def test_the_questions_own_calculation_is_no_answer(question, gold, answer, correct):
    (verdict,) = grade_all([Attempt(gold, rf"\boxed{{{answer}}}", question=question)])
    assert verdict.correct == correct
