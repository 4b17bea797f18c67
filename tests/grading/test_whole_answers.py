"""An answer is read whole, after any think block, in whichever notation it is written."""

import pytest

from ablate.grading import grade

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
]
BOXED = [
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
