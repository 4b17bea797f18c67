import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablate.grading import grade
from ablate.grading.extraction import extract
from ablate.tasks.boxes import last_box


@pytest.mark.parametrize(
    ("gold", "response", "rule"),
    [
        ("18", r"First \boxed{9}, but in the end \boxed{18}. That took 2 tries.", "box"),
        ("18", r"\boxed{18}, as you asked for a \boxed{}", "box"),
        ("18", r"\boxed{\$18.00}", "box"),
        ("18", r"\boxed{18 \text{ eggs}}", "box"),
        ("18", r"\boxed{x = 18}", "box"),
        ("18", r"\boxed{\frac{36}{2}}", "box"),
        ("40", r"\boxed{40\%}", "box"),
        ("1234567", r"\boxed{1,234,567}", "box"),
        ("1200", r"\boxed{1{,}200}", "box"),
        ("1200", r"\boxed{\$1,200 \text{ dollars}}", "box"),
        (r"\frac{1}{2}", r"\boxed{0.5}", "box"),
        ("70000", r"\boxed{70\,000}", "box"),
        ("70000", r"\boxed{\text{\$70,000}}", "box"),
        ("70000", r"\boxed{x = 70,\!000}", "box"),
        ("18", r"\boxed{18 eggs.}", "box"),
        ("-18", r"\boxed{\text{-18}}", "box"),
        ("18", r"\boxed{\frac{36}{2} \text{ eggs}}", "box"),
        ("18", r"\boxed{18 \text{ year-old cats}}", "box"),
        ("18", r"\boxed{**£18**}", "box"),
        ("18", r"\boxed{\approx 18°F}", "box"),
        ("18", r"\boxed{\text{She makes \$18}}", "box"),
        ("18", r"<think>\boxed{17}? No.</think><answer>18</answer>", "stated"),
        ("18", "<answer>She makes $18 a day.</answer>", "stated"),
        ("18", "The answer is: 9 eggs x $2 = $18 a day, for 7 days", "stated"),
        ("25", r"**Answer:** 25\% of the 40 students", "stated"),
        ("18", "**Answer:**\n1. She has 16 eggs.\n2. So she makes $18.", "last_number"),
        ("18", "Answer: Janet has 16 eggs. She sells 9. She makes $18.", "last_number"),
        ("18", "So the answer is 9 times 2, which is 18.", "last_number"),
        ("70000", r"The profit is \(70{,}000\).", "last_number"),
        ("18", "<think>9 + 9</think><answer> 18 </answer> in 2 steps", "stated"),
        ("18", "The answer is **$18** for the 9 eggs.", "stated"),
        ("18", "The answer is 18. We checked it 2 times.", "stated"),
        ("18", "#### 9\nNo, twice that.\n#### 18\nDone in 2 steps", "stated"),
        ("18", "The answer is found by doubling 9, which gives 18.", "last_number"),
        ("18", "#### 1. Double it\nTwice 9 is 18.", "last_number"),
        ("-3", "It falls to -3.", "last_number"),
        ("3", "It is on pages 2-3", "last_number"),
        ("1200.5", "That makes $1,200.50.", "last_number"),
        ("-5", "So he has -$5.", "last_number"),
        ("18", "The area is 18 cm^2.", "last_number"),
        (r"\frac{3}{4}", r"So the chance is $\frac{3}{4}$.", "last_number"),
        (r"2\sqrt{3}", r"Hence \( x = 2 \sqrt{3} \) works.", "last_number"),
        ("2.5", "She needs 2 1/2 cups.", "last_number"),
        ("0.35", "That is 35% of them.", "last_number"),
        ("9", "答：她还剩９页没有看。", "last_number"),
        ("9", "所以答案是9页，因为她看了90页。", "stated"),
        ("24;112", "【答案】24；112 <eoa>", "stated"),
        ("58", "3 * 17 = 51\n\n**Final Answer**\n\n58\n\nThat took 2 steps.", "stated"),
        (r"\frac{1}{2}", "The final answer is:\n\\[\n\\frac{1}{2}\n\\]\nIt took 3 steps.", "stated"),
        ("(3, 4)", "The answer is (3, 4). It took 2 steps.", "stated"),
        ("2, -2", "The answer is x = 2 or x = -2.", "stated"),
        ("18", "The answer is 18 (9 times 2).", "stated"),
        ("18", "The answer is 18, since 9 + 9 is more than 17.", "stated"),
        (r"\text{Friday}", "After 3 days more, the answer is Friday.", "stated"),
        ("24;112", r"They are $\boxed{24}$ and $\boxed{112}$.", "box"),
        ("18", r"\boxed{18}, \boxed{18}", "box"),
        ("2, 3", r"$x_1 = \boxed{2}$, $x_2 = \boxed{3}$", "box"),
        ("90", r"\boxed{1.5} hours, or \boxed{90} minutes", "box"),
        ("18", "The answer is `18`.", "stated"),
        ("18", "The final answer is 18!", "stated"),
        ("18", "The answer to the question is therefore 18. It took 2 steps.", "stated"),
        ("70000", r"The answer is \$70{,}000 in 2 years.", "stated"),
        (r"\frac12", r"The answer is \(\frac{1}{2}\) of the 40 students.", "stated"),
        (r"\frac13", "The answer is 1/3 or approximately 0.33.", "stated"),
        ("92", "故答案为92．本题考查2个数的加法．", "stated"),
        ("92", "【答案】92【解析】84+8", "stated"),
        ("18", "Answer:\n16 - 7 = 9 eggs\n9 * 2 = 18 dollars", "last_number"),
        ("18", "#### 1.\n9 + 9 = 18", "last_number"),
        ("4a-2", r"So the expression is \(4a - 2\).", "last_number"),
        ("(2, 3)", "So the point is (2, 3).", "last_number"),
        ("2, 3", "So $x = 2$ or $x = 3$.", "last_number"),
        ("18", "So 2x = 36, or x = 18.", "last_number"),
        ("18", "That is 9 * 2, or 18 dollars.", "last_number"),
        ("1.5", "It takes 90 minutes or 1.5 hours.", "last_number"),
        ("1.6e-19", "So it is 1.6 × 10^-19 C.", "last_number"),
        ("70000", "He made 70 000 dollars.", "last_number"),
        ("92", "面积是92cm2。", "last_number"),
        ("92", r"The area is $92 \text{ cm}^2$.", "last_number"),
        ("3/4", "还剩4分之3。", "last_number"),
        ("18", r"\boxed{\boxed{18}}", "box"),
    ],
)
def test_a_right_answer_is_found(gold, response, rule):
    verdict = grade(gold, response)
    assert (verdict.correct, verdict.rule) == (True, rule)


@pytest.mark.parametrize(
    ("gold", "response"),
    [
        ("18", r"\boxed{18}, or rather \boxed{19}"),
        ("18", r"\boxed{17}. The answer is 18."),
        ("18", r"\boxed{-18}"),
        ("18", r"\boxed{18.5}"),
        ("18", r"\boxed{17, 18}"),
        ("18", r"\boxed{17 \text{ or } 18}"),
        ("18", r"\boxed{18 \text{ or } 17}"),
        ("18", "The answer is 18 or 17."),
        ("18", "The answer is 17 or 18."),
        ("18", "The answer is either 17 or 18."),
        ("18", "The answer is x = 17 or x = 18."),
        ("18", "<answer>x = 17 or x = 18</answer>"),
        ("23", r"\boxed{3 20}"),
        ("18", r"\boxed{18 \text{ or 17}}"),
        ("2", r"\boxed{2 \text{ million}}"),
        ("251", r"\boxed{1\,250}"),
        ("2", r"\boxed{2 million}"),
        ("18", r"\boxed{less than 18}"),
        ("18", r"\boxed{- 18}"),
        ("18", r"\boxed{\sqrt 18}"),
        ("18", r"\boxed{18 \pi}"),
        ("200", r"\boxed{1,200}"),
        ("1818", r"\boxed{18} \boxed{18}"),
        ("18", ""),
        ("18", r"It is \boxed{17} or \boxed{18}."),
        ("18", r"$x = \boxed{17}$ or $x = \boxed{18}$"),
        ("18", r"\boxed{16}, \boxed{17}, \boxed{18}"),
        ("18", r"\boxed{17} 或 \boxed{18}"),
        ("18", "It could be 17 or 18."),
        ("18", "It is 17, or maybe 18."),
        ("18", "The answer is not 18."),
        ("18", "答案是17或18。"),
        ("18", "The answer is 17, 18."),
        ("2", r"So the chance is $\frac{1}{2}$."),
        ("18", r"It is \boxed{17} or maybe \boxed{18}."),
        ("18", r"Either \boxed{17} dollars or \boxed{18} dollars."),
        ("18", r"\boxed{16} \boxed{17} \boxed{18}"),
        ("18", "It could be 17 dollars or 18 dollars."),
        ("18", r"So \(x = 17\) or \(x = 18\)."),
        ("18", "可能是17个或18个。"),
        ("18", "It is between 17 and 18."),
        ("18", "The answer is 18 (or 17)."),
        ("18", "The answer is 18. Or maybe 17."),
        ("18", "The answer is 18 dollars and 50 cents."),
        ("18", "The answer is negative 18."),
        ("18", "The answer isn't 18."),
        ("18", "So x > 18."),
        (r"18\text{ cm}", "The answer is 18 meters in all."),
        ("2", "The answer is 2 dozen."),
        ("2", "The answer is 2 sqrt(3)."),
        ("3", "So $y = 2x + 3$."),
        ("3", "所以x=±3。"),
        ("3", "So the ratio is 2:3."),
        ("3", "【答案】根号3"),
        (r"\sqrt3", "So it is 2 + √3."),
        ("2", "So the area is x^2."),
        ("2", "The answer is 2 million dollars."),
    ],
)
def test_a_wrong_or_hedged_answer_earns_nothing(gold, response):
    assert not grade(gold, response).correct


@pytest.mark.parametrize(
    ("response", "correct"),
    [
        ("9 + 9 = 18", False),
        ("The answer is 18", False),
        (r"\boxed{18", False),
        ("The answer is 18.\nLet me che", True),
        (r"\boxed{18}. Let me check: \boxed{1", True),
    ],
)
def test_a_completion_that_was_cut_off_counts_only_with_an_answer_that_it_finished(response, correct):
    assert grade("18", response, truncated=True).correct == correct


@pytest.mark.parametrize("expression", ["`(7-3)*9`.", "\n\\[\n(7-3) \\times 9\n\\]", "\n```\n(7-3)*9\n```"])
def test_a_stated_expression_is_read_out_of_its_markup(expression):
    assert grade("(7 - 3) * 9 = 36", f"The final answer is: {expression}", kind="countdown").correct


balanced = st.recursive(
    st.sampled_from(["1", "x", r"\{", r"\frac", "+"]), lambda inner: st.builds("{}{{{}}}".format, inner, inner)
)


@given(st.text("{}ab\\ 1"), balanced, st.text("{}ab 1"))
def test_the_last_box_is_found_by_matching_braces(before, content, after):
    assert last_box(f"{before} \\boxed{{{content}}}{after}") == content


pieces = [
    "\\boxed{",
    "{",
    "}",
    "$",
    "1",
    "23",
    ".",
    ",",
    " ",
    "\n",
    "-",
    "=",
    " or ",
    "The answer is ",
    "答案是",
    "。",
    "\\",
]
rambling = st.lists(st.sampled_from([*pieces, "<answer>", "</answer>", "\\(", "\\)", "^", "٣"]), max_size=30).map(
    "".join
)
prose = st.text("abc xyz.,\n")


@given(rambling, st.booleans(), st.booleans())
def test_any_text_gives_an_answer_or_none_and_a_cut_off_one_never_its_last_number(text, truncated, words):
    found = extract(text, truncated, words)
    assert found is None or (found.answer and found.rule in ("box", "stated", *([] if truncated else ["last_number"])))


@given(st.integers(), st.integers(), st.integers(), prose, st.permutations(range(3)))
def test_a_box_beats_a_statement_and_that_beats_the_last_number(boxed, stated, last, filler, order):
    parts = [f"\\boxed{{{boxed}}}", f"The answer is {stated}.", f"We have {last} here."]
    for skipped, (answer, rule) in enumerate([(boxed, "box"), (stated, "stated"), (last, "last_number")]):
        found = extract(f"\n{filler}\n".join(parts[index] for index in order if index >= skipped), False)
        assert (found.answer, found.rule) == (str(answer), rule)
