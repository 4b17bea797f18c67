"""Worked examples for few-shot prompts, by style. They are model-written for ablate, and come from no benchmark."""

from ablate.tasks.problems import Problem, with_options


def _open_ended(question: str, reasoning: str, gold: str) -> Problem:
    return Problem("example", question, gold, reasoning)


def _choice(question: str, options: list[str], reasoning: str, gold: str) -> Problem:
    return Problem("example", with_options(question, options), gold, reasoning, kind="choice")


EXAMPLES = {
    "math": [
        _open_ended(
            "A rope of 84 metres is cut into three pieces in the ratio 2 : 5 : 7. How long is the longest, in metres?",
            "There are 2 + 5 + 7 = 14 shares, so one is 84 / 14 = 6 metres. The longest piece is 7 * 6 = 42 metres.",
            "42",
        ),
        _open_ended(
            "Find all $x$ with $x^2 - 11x + 28 = 0$.",
            "The left side is $(x - 4)(x - 7)$, which is 0 exactly when $x = 4$ or $x = 7$.",
            "4, 7",
        ),
        _open_ended(
            "A bag holds 3 green and 5 white beads. Two are drawn. What is the probability that both are green?",
            r"The first is green with probability $\frac{3}{8}$, and then the second with $\frac{2}{7}$. Multiply.",
            r"\frac{3}{28}",
        ),
        _open_ended(
            "A rectangle has sides 6 and 10. How long is its diagonal?",
            r"By Pythagoras it is $\sqrt{36 + 100} = \sqrt{136} = 2\sqrt{34}$.",
            r"2\sqrt{34}",
        ),
        _open_ended(
            "What is the remainder when $3^{50}$ is divided by 13?",
            r"Since $3^3 = 27$ leaves 1, so does $3^{48}$. Then $3^{50} = 3^{48} \cdot 9$ leaves 9.",
            "9",
        ),
    ],
    "chinese": [
        _open_ended(
            "果园摘了156个梨，每箱装12个，已经装好8箱，还要装几箱？",
            "一共要装 156 ÷ 12 = 13 箱，还要装 13 - 8 = 5 箱。",
            "5",
        ),
        _open_ended(
            "一个长方形长11厘米，宽4厘米，它的周长是____厘米，面积是____平方厘米。",
            "周长是 2 × (11 + 4) = 30 厘米，面积是 11 × 4 = 44 平方厘米。",
            "30; 44",
        ),
        _open_ended("解方程 $7x - 9 = 4x + 2$。", "移项得 $3x = 11$，两边同除以 3。", r"\frac{11}{3}"),
        _open_ended("等差数列的首项是 6，公差是 7，求第 12 项。", "第 12 项是 6 + 11 × 7 = 83。", "83"),
        _open_ended(
            "求不等式 $x^2 - 3x - 28 < 0$ 的解集。", "左边等于 $(x + 4)(x - 7)$，它在两根之间为负。", "(-4, 7)"
        ),
    ],
    # The right letters vary, so that the examples favour none.
    "choice": [
        _choice(
            "A cart of 4 kg speeds up by 3 m/s each second. What is the net force on it?",
            ["0.75 N", "7 N", "12 N", "36 N"],
            "Force is mass times acceleration: 4 * 3 = 12 N.",
            "C",
        ),
        _choice(
            "What is the binary number 101101 in decimal?",
            ["45", "43", "54", "29"],
            "Its digits stand for 32 + 8 + 4 + 1 = 45.",
            "A",
        ),
        _choice(
            "In a piece of double-stranded DNA, 18% of the bases are adenine. What share is guanine?",
            ["18%", "64%", "36%", "32%"],
            "Thymine is 18% too. Guanine and cytosine share the other 64% equally.",
            "D",
        ),
        _choice(
            "How many moles of oxygen atoms are in 2 moles of sulfuric acid?",
            ["4", "8", "2", "14"],
            "Each molecule of H2SO4 has 4 oxygen atoms, and 2 * 4 = 8.",
            "B",
        ),
        _choice(
            "What is the slope of $y = x^3 - 5x$ at $x = 2$?",
            ["7", "-2", "12", "1"],
            "The derivative is $3x^2 - 5$, which is 7 at $x = 2$.",
            "A",
        ),
    ],
    "chinese_choice": [
        _choice("数据 3，8，8，10，16 的平均数是（ ）", ["8", "9", "10", "13"], "总和是 45，除以 5 得 9。", "B"),
        _choice("正九边形的一个外角是（ ）", ["140°", "45°", "36°", "40°"], "外角和是 360°，360° ÷ 9 = 40°。", "D"),
        _choice(
            "下列各数中，是 91 的因数的有（ ）",
            ["7", "11", "13", "17"],
            "91 = 7 × 13，所以 7 和 13 是它的因数，11 和 17 不是。",
            "AC",
        ),
        _choice(
            "直线 $y = 4x - 20$ 与 $x$ 轴交点的横坐标是（ ）", ["-20", "-5", "5", "4"], "令 $y = 0$，得 $x = 5$。", "C"
        ),
        _choice("复数 $(3 + 2i)(3 - 2i)$ 等于（ ）", ["13", "5", "$9 - 4i$", "6"], "乘积是 $9 - 4i^2 = 13$。", "A"),
    ],
}
