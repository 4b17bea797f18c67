import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate.grading import grade

# Each line is a gold, the answers that are right, and those that are wrong.
NUMBERS = [
    (
        r"\frac{1}{2}",
        ["0.5", ".50", "2/4", r"\dfrac12", "½", "50%", "2^{-1}", "1:2", "1/2 or 0.5"],
        ["0.51", "2", "12"],
    ),
    (r"\frac{1}{3}", ["0.333333", r"0.\overline{3}", r"\frac{1}{3} \approx 0.33"], ["0.33", "0.333334", "33%"]),
    (r"-\frac{2}{3}", [r"\frac{-2}{3}", "−2/3", "-0.666667", "-0.666666", r"\frac{2}{-3}"], [r"\frac23"]),
    (r"2\frac58", ["21/8", "2.625", "2 5/8", "2又5/8"], ["5/4", "25/8"]),
    (
        "18",
        [
            "18.0",
            "+18",
            "018",
            "１８",
            "17.999999999999996",
            "9+9=18",
            "a+b=18",
        ],
        ["18.0001", r"17 \approx 18"],
    ),
    ("0.3", ["0.30000000000000004"], ["0.3000001"]),
    ("123456", ["123,456", "123 456", "１２３，４５６", r"1.23456 \times 10^5"], ["123456.1", "123457", "456"]),
    ("1,000", ["1000", "10^3", "1e3"], ["1", "1, 0"]),
    ("4.5e33", [r"4.5 \times 10^{33}", "4.5×10³³"], [r"4.5 \times 10^{32}"]),
    ("1e-8", ["10^{-8}", "0.00000001"], ["1e-9", "0"]),
    (r"\frac{1}{3^{40}}", ["3^{-40}", r"\frac{1}{9^{20}}"], [r"\frac{1}{3^{41}}", "0"]),
    (r"\frac{\pi}{10^{30}}", [r"10^{-30}\pi"], [r"\frac{\pi}{10^{31}}"]),
    ("2^{1009}", [r"2 \cdot 4^{504}"], ["2^{1009}+1"]),
    (r"\frac{1}{2004!}", [r"\frac{2005}{2005!}"], [r"\frac{1}{2003!}"]),
    (
        r"2\sqrt{3}",
        [r"\sqrt{12}", "2√3", r"2\sqrt3", "2*sqrt(3)", r"\frac{6}{\sqrt 3}", "3.464102"],
        ["3.46", r"3\sqrt2"],
    ),
    ("1", [r"(\sqrt2+1)(\sqrt2-1)", r"\log_2 2", r"\{1\}"], ["1, 1", r"\pm 1", r"\frac{0}{0}"]),
    ("0", [r"\sin\pi", "-0", "x = 0"], ["x - 3z = 0", "10^{-80}"]),
    (
        "6",
        ["six", "2(3)", r"2 \times 3", "3!"],
        ["3 3", "2(4)", "6n", "6x^2", r"6\pi", "x > 6", r"\text{at least } 6"],
    ),
    ("ln2", [r"\ln 2", r"\ln(2)", r"\frac{\ln 4}{2}"], [r"\ln 3"]),
    ("1+2i", ["2i+1", r"1 + 2\mathrm{i}", "(1+i)^2+1"], ["1-2i"]),
    ("4210_{7}", ["4210_7", "4210"], ["4210_8", "4211_7"]),
    (r"\cos 58^\circ", [r"\sin 32^{\circ}"], [r"\cos 32^\circ"]),
    (r"\infty", [r"+\infty", "∞"], [r"-\infty"]),
]
UNITS = [
    ("10%", [r"10\%", "10", "0.1", "１０％", r"\frac{1}{10}", "10 percent"], [r"0.1\%", "100"]),
    (r"7.2\%", ["0.072", "7.2"], ["0.72"]),
    (r"30^\circ", ["30", "30°", r"30 \text{ degrees}", r"\frac{\pi}{6}", "30度"], [r"60^\circ", r"30\%"]),
    (
        r"5\text{ cm}",
        ["5", "5cm", "5 centimeters", r"5\,\mathrm{cm}", "5厘米"],
        [r"5\text{ m}", r"5\text{ cm}^2", "6 cm"],
    ),
    ("$36\\sqrt{7}cm^{3}$", [r"36\sqrt7", r"36\sqrt{7} \text{ cubic centimeters}"], ["36"]),
    ("9.8", [r"9.8 \, \text{m/s}^2", r"9.8 \mathrm{~m} / \mathrm{s}^{2}", "9.8 m/s", "9.8 m"], ["9.8x"]),
    ("9", ["9页", "９ 页", r"9\text{页}", "9（页）", "还剩9页"], ["9或8", "9个以上", "不是9"]),
    ("30000", ["3万", "3万元", "30 thousand"], ["3亿"]),
    (r"\$15.48", ["15.48", "15.48 dollars"], ["15.5"]),
    (r"\text{4:30 p.m.}", [r"4:30 \text{ PM}", "4:30pm", "04:30"], [r"4:30 \text{ a.m.}", "2:15 pm"]),
    (
        "18",
        [r"18 \text{ months}", r"\$18/\text{day}", r"18 \frac{\text{mi}}{\text{h}}", r"18^{\text{th}}", r"18\,\Omega"],
        [r"18 \text{ thirds}", r"18 \text{ tenths}", r"18\mathbf{a}", "x != 18"],
    ),
    ("4", [r"4:00 \text{ PM}", r"\color{red}{4}"], ["4:30"]),
    ("70000", [r"70,\,000", "7 x 10^4"], ["7 x 10^-4"]),
    ("6m", ["6 m", r"m \cdot 6"], ["6", "6n"]),
]
ALGEBRA = [
    ("2(x+2)(x-2)", ["2x^2-8", "2x²-8"], ["2x^2-4", "2y^2-8"]),
    ("2RC+R+C", ["C+R+2CR"], ["2RC+R"]),
    (r"\lfloor\frac{2 n-1}{5}\rfloor", [r"\left\lfloor (2n-1)/5 \right\rfloor"], [r"\lfloor\frac{2n}{5}\rfloor"]),
    ("|x|", [r"\left| x \right|"], ["x"]),
    (r"\cot x", [r"\frac{\cos x}{\sin x}"], [r"\tan x"]),
    ("x=9", ["9", "x = 9.0", "x=3^2"], ["y=9", "x=8", "x>9"]),
    ("y=2x+3", ["2x+3", "y=3+2x", "2x-y+3=0", "f(x)=2x+3"], ["y=2x-3", "3"]),
    (r"\frac{x^{2}}{2}-\frac{y^{2}}{2}=1", ["x^2-y^2=2"], ["1", "x^2+y^2=2"]),
    ("20x + 23y - 69 = 0", ["69 = 20x + 23y"], ["0"]),
    ("x + y < 2", ["2 > y + x", "2x + 2y < 4"], ["x + y > 2", r"x + y \le 2"]),
    (r"x \neq 0", [r"x \ne 0", "x≠0"], ["x = 0", "0"]),
    (r"a_{n}=4 \cdot(-3)^{n-1}", ["a_n = 4(-3)^{n-1}"], [r"a_n = 4 \cdot 3^{n-1}"]),
]
SHAPES = [
    (
        "-5, 1, 4",
        ["4,1,-5", r"\{1, 4, -5\}", r"1, 4, \text{ and } -5", "1、4、-5", "x=1, x=4 or x=-5"],
        ["1, 4", "-5,1,4,5"],
    ),
    ("k=5, 6, 7", ["7,6,5"], ["k=4, 5, 6"]),
    (r"1 \pm \sqrt{19}", [r"1+\sqrt{19}, 1-\sqrt{19}", "1±√19"], [r"1+\sqrt{19}"]),
    ("$5$ or $9$", ["9, 5", "5或9"], ["5", "9"]),
    ("a=1, b=2", ["b=2, a=1", "1, 2", "(1, 2)"], ["a=2, b=1", "2, 1"]),
    (r"\{2,3,5\}", [r"\left\{ 5, 3, 2 \right\}", "{2,3,5}"], [r"\{2,3\}", "(2,3,5)"]),
    (r"\emptyset", [r"\varnothing", r"\{\}", "∅"], ["0"]),
    (r"(3, \frac{\pi}{2})", [r"\left(3,\pi/2\right)", "（3，π/2）", r"(r, t) = (3, \pi/2)"], [r"(\frac{\pi}{2}, 3)"]),
    ("(1,250)", ["(1, 250)", "x=1, y=250"], ["1250", "(250, 1)"]),
    ("(2,3)", ["y=3, x=2", r"\begin{cases} x=2 \\ y=3 \end{cases}"], ["y=2, x=3", "x=2, x=3"]),
    (r"\mathbb{R}", [r"\text{all real numbers}"], []),
    (r"\frac{\pi}{2}, 0", [r"0, \frac\pi2"], []),
    ("(1,8), (2,7)", ["(2,7),(1,8)", r"\{(1,8),(2,7)\}"], ["(8,1),(7,2)", "(1,8)"]),
    (
        "[2,3)",
        [r"2 \le x < 3", r"x \in [2, 3)", r"\{x \mid 2 \leq x < 3\}", "3>x≥2"],
        ["(2,3)", "[2,3]", "2, 3", "2<x<3"],
    ),
    (r"[2,+\infty)", [r"x \geq 2", r"[2, \infty)", "2<=x"], ["x > 2", "2", r"x \le 2"]),
    (r"(-\infty,0)\cup(1,\infty)", [r"(1,+\infty) \cup (-\infty,0)", r"x<0 \text{ or } x>1"], [r"(1,\infty)", "(0,1)"]),
    (r"(-\infty,\infty)", [r"\mathbb{R}"], [r"(0,\infty)"]),
    ("b > a > c", ["c<a<b"], ["a > b > c", "b < a < c"]),
    (r"k \geqslant 2", [r"k \ge 2"], ["k > 2", r"n \ge 2", "2"]),
    ("24;112", ["24, 112", "24,112", "24；112", "(1) 24; (2) 112"], ["112; 24", "24", "24112", "24 or 112"]),
    ("24,112", ["24; 112", "24, 112", "24112"], ["112"]),
    ("(1)(3)(4)", ["①③④", "1, 3, 4"], ["①③", "12"]),
    (
        r"\begin{pmatrix} 1/2 \\ -11 \end{pmatrix}",
        [r"\begin{bmatrix}0.5\\-11\end{bmatrix}", "(1/2, -11)"],
        ["(-11, 1/2)"],
    ),
    (
        r"\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix}",
        [r"\begin{pmatrix}1&2\\3&\frac82\end{pmatrix}"],
        [r"\begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix}"],
    ),
]
WORDS = [
    (r"\text{east}", ["East", r"\textbf{east}"], ["seat", "west", "east or west"]),
    ("NA", ["NA", r"\text{NA}"], ["0"]),
    (r"\text{(E)}", ["E", r"\textbf{(E)}\ 15"], ["D", "D or E", "e + 1"]),
    (r"\text{A,C,F}", ["A, C, F", "FCA", r"A, C, \text{ and } F"], ["A, C"]),
    ("北京", [r"\text{北京}"], ["京北"]),
    ("", [], ["0", r"\text{}"]),
]


@pytest.mark.parametrize(("gold", "right", "wrong"), [*NUMBERS, *UNITS, *ALGEBRA, *SHAPES, *WORDS])
def test_an_answer_is_right_in_any_notation_and_a_near_miss_is_wrong(gold, right, wrong):
    verdicts = {answer: grade(gold, f"\\boxed{{{answer}}}") for answer in (*right, *wrong)}
    assert [answer for answer, verdict in verdicts.items() if verdict.correct] == right
    assert not any(verdict.failure for verdict in verdicts.values())


@given(st.fractions(max_denominator=10**6), st.fractions(max_denominator=10**6), st.integers(1, 9))
def test_two_fractions_are_the_same_answer_exactly_when_they_are_equal(gold, other, factor):
    for value in (gold, other):
        answer = f"\\boxed{{\\frac{{{value.numerator * factor}}}{{{value.denominator * factor}}}}}"
        assert grade(str(gold), answer).correct == (value == gold)
