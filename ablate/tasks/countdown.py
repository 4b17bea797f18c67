"""Countdown: reach a target from three or four numbers with + - * /, using each once.

A puzzle's gold is one of its solutions, such as `(7 - 3) * 9 = 36`. That names the numbers and the target.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from itertools import count, islice

from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem

SPLITS = {"test": (0, 1_000), "train": (1_000, 11_000)}
LARGEST_NUMBER = 99
TARGETS = range(10, 101)
MAX_LENGTH = 300

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_SPELLINGS = {
    r"\\(?:left|right)|\\[ ,;!()\[\]]|\$|\s": " ",
    r"\\times|\\cdot|[×·x]": "*",
    r"\\div|÷": "/",
    r"\\[dt]?frac *(\{(?:[^{}]|\{[^{}]*\})*\}) *(\{(?:[^{}]|\{[^{}]*\})*\})": r"(\1/\2)",
    r"\\[dt]?frac *(\{[^{}]*\}) *(\{[^{}]*\})": r"(\1/\2)",
    r"[\[{]": "(",
    r"[\]}]": ")",
    r"(?<=[\d)]) *(?=\()|(?<=\)) *(?=\d)": "*",
}


@cache
def problems(split: str) -> tuple[Problem, ...]:
    """Return a split's puzzles. Each split is a slice of one seeded stream that never repeats a set of numbers."""
    return tuple(islice(_puzzles(), *SPLITS[split]))


def solves(gold: str, answer: str) -> bool:
    """Return whether `answer` reaches the gold's target with the gold's numbers. It may end in `= target`."""
    puzzle = evaluate(gold.partition("=")[0])
    expression, is_equation, claimed = answer.partition("=")
    if puzzle is None or (is_equation and claimed.strip(" $.\\)]") != str(puzzle[0])):
        return False
    return evaluate(expression) == puzzle


def evaluate(expression: str) -> tuple[Fraction, list[int]] | None:
    """Return the exact value and the sorted numbers used, or None for anything but arithmetic on whole numbers."""
    if len(expression) > MAX_LENGTH:
        return None
    for pattern, replacement in _SPELLINGS.items():
        expression = re.sub(pattern, replacement, expression)
    if not re.fullmatch(r"[0-9+\-*/() ]+", expression):
        return None
    try:  # the text is parsed into a tree, never run
        value = _value(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None
    return value, sorted(map(int, re.findall(r"\d+", expression)))


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int(number)):
            return Fraction(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
            return Fraction(_OPERATORS[_SIGNS[type(sign)]](_value(left), _value(right)))
    raise ValueError("not arithmetic")


def _puzzles() -> Iterator[Problem]:
    seed = 0

    def roll(sides: int) -> int:
        """Return the next digit, in base `sides`, of this puzzle's seed."""
        nonlocal seed
        seed, digit = divmod(seed, sides)
        return digit

    seen = set()
    for index in count():
        seed = derive_seed("countdown", index)
        numbers = sorted(1 + roll(LARGEST_NUMBER) for _ in range(3 + roll(2)))
        if tuple(numbers) not in seen and (solution := _solution(numbers, roll)):
            seen.add(tuple(numbers))
            target, expression, steps = solution
            question = (
                f"Make {target} from the numbers {', '.join(map(str, numbers))}. Use each number exactly once, with "
                "+, -, *, / and brackets. The final answer is the expression."
            )
            name = f"{'-'.join(map(str, numbers))}={target}"
            yield Problem(name, question, f"{expression} = {target}", "\n".join(steps), kind="countdown")


def _solution(numbers: list[int], roll: Callable[[int], int]) -> tuple[int, str, list[str]] | None:
    """Combine random pairs into (target, expression, steps). Return None if a step or the target is not allowed."""
    terms, steps = [(number, str(number)) for number in numbers], []
    while len(terms) > 1:
        pair = [terms.pop(roll(len(terms))) for _ in range(2)]
        (a, left), (b, right) = sorted(pair, reverse=True)
        sign = "+-*/"[roll(4)]
        if (sign == "/" and a % b) or not (result := int(_OPERATORS[sign](a, b))):
            return None
        steps.append(f"{a} {sign} {b} = {result}")
        terms.append((result, f"({left} {sign} {right})"))
    ((target, expression),) = terms
    return (target, expression[1:-1], steps) if target in TARGETS else None
