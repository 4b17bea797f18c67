"""Compare formulas. latex2sympy reads them with a grammar, so no text is ever run as code.

math-verify decides whether two formulas are equal. Their values at a few points are compared first, because
math-verify takes all tiny values for equal, and because that rejects most wrong answers much sooner than simplifying.
"""

import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy
from math_verify import verify

MAX_DIGITS = 50_000  # an answer with a longer intermediate result is compared as text only
MAX_FACTORIAL = 10_000
PRECISION = 60
_NORMALIZATION = NormalizationConfig(basic_latex=False, malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)

logging.getLogger("math_verify").setLevel(logging.ERROR)
_verify = partial(verify, timeout_seconds=None)  # its own time-out cannot stop C code


def same_expression(gold: str, answer: str) -> bool:
    expected, given = _parsed(gold), _parsed(answer)
    if expected is None or given is None:
        return False
    if expected == given:
        return not expected.has(sympy.nan, sympy.zoo)
    agreements = [_close(*values) for values in _at_points(expected, given)]
    if not all(agreements):
        return False
    is_constant = not (expected.free_symbols or given.free_symbols)
    return bool(agreements and is_constant) or bool(_verify(expected, given))


def same_relation(gold: str, answer: str) -> bool:
    expected, given = _parsed(gold), _parsed(answer)
    if not (isinstance(expected, sympy.Rel) and isinstance(given, sympy.Rel)):
        return False
    expected, given = (each.reversed if each.rel_op in (">", ">=") else each for each in (expected, given))
    if expected.rel_op != given.rel_op or not expected.free_symbols or expected.free_symbols != given.free_symbols:
        return False
    # One relation may be a multiple of the other. For inequalities the factor must be positive.
    ratios = [a / b for a, b in _at_points(expected.lhs - expected.rhs, given.lhs - given.rhs) if a and b]
    if len(ratios) > 1 and all(_close(ratios[0], ratio) for ratio in ratios):
        return expected.rel_op in ("==", "!=") or bool(ratios[0].is_positive)
    return bool(_verify(expected, given))


def numeric_value(text: str) -> Fraction | None:
    """Return the value of a real constant to `PRECISION` digits, or None for anything else."""
    parsed = _parsed(text)
    number = parsed.evalf(PRECISION) if isinstance(parsed, sympy.Expr) else None
    return Fraction(str(sympy.Rational(number))) if number is not None and number.is_Float else None


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    """Return the sympy expression, or None if the text is not a formula or is too large."""
    try:
        tree = latex2sympy(text, normalization_config=_NORMALIZATION, conversion_config=_CONVERSION)
        return _evaluated(tree, {}) if isinstance(tree, sympy.Basic) else None
    except MemoryError:
        raise
    except Exception:  # the parser has no exception class of its own
        return None


def _evaluated(tree: Any, point: dict[Any, Any]) -> Any:
    """Evaluate a tree exactly, from the leaves up. Raise ValueError before computing a huge number."""
    if tree.is_Float:
        return sympy.Rational(str(tree))
    if tree.is_Symbol:
        return sympy.I if tree.name == "i" else point.get(tree, tree)
    if not tree.args:
        return tree
    parts = [_evaluated(part, point) for part in tree.args]
    sizes = [abs(part.evalf()) if getattr(part, "is_number", False) else None for part in parts]
    if isinstance(tree, sympy.Pow | sympy.exp) and sizes[-1] is not None and sizes[-1].is_Float:
        base = parts[0]
        digits = math.log10(max(abs(base.p), base.q)) if tree.is_Pow and base.is_Rational else 1
        if sizes[-1] * digits > MAX_DIGITS:
            raise ValueError("the power is too large")
    if isinstance(tree, sympy.factorial | sympy.binomial | sympy.gamma) and (sizes[-1] or 0) > MAX_FACTORIAL:
        raise ValueError("the factorial is too large")
    return tree.func(*parts, evaluate=False) if tree.is_Relational else tree.func(*parts)


def _at_points(one: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """Yield both expressions' values at a few fixed points, skipping those where either is undefined."""
    symbols = sorted(one.free_symbols | other.free_symbols, key=str)
    for start in (11, 17, 29) if symbols else (0,):
        point = {symbol: sympy.Rational(start + 4 * index, 13 - start % 7) for index, symbol in enumerate(symbols)}
        try:
            values = _evaluated(one, point), _evaluated(other, point)
        except (ValueError, TypeError):  # it is too large, or is a derivative or a sum, which has no value at a point
            continue
        if all(getattr(each, "is_number", False) and each.evalf().is_finite for each in values):
            yield values


def _close(one: Any, other: Any) -> bool:
    difference = one - other
    if difference.is_Rational:
        return bool(difference == 0)
    size = max(abs(one.evalf(PRECISION)), abs(other.evalf(PRECISION))) if one and other else 1
    return bool(abs(difference.evalf(PRECISION)) <= size / 10 ** (PRECISION - 10))
