"""Format numbers and lists, the same way in every table and sentence."""

import re
from collections.abc import Sequence

from ablate.analysis.inference.intervals import Estimate


def percent(share: float) -> str:
    """Format a share in percent. Halves round up: means often end in one, and a float's last bit must not decide."""
    return f"{100 * share + 1e-9:.1f}"


def signed(share: float) -> str:
    """Format a difference of shares in percentage points, with its sign."""
    text = percent(abs(share))
    return text if text == "0.0" else f"{'+' if share > 0 else '−'}{text}"


def interval(accuracy: Estimate) -> str:
    return f"({percent(accuracy.low)}–{percent(accuracy.high)})"


def signed_interval(gap: Estimate) -> str:
    return f"({signed(gap.low)} to {signed(gap.high)})"


def points(gap: Estimate) -> str:
    return f"{signed(gap.value)} points {signed_interval(gap)}"


def in_points(estimate: Estimate) -> dict[str, float]:
    """Return an estimate's value and bounds in points, for JSON."""
    return {key: round(100 * value, 4) + 0.0 for key, value in vars(estimate).items()}  # never -0.0


def listed(names: Sequence[str]) -> str:
    """Join names as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str, plural_ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else plural_ending}"


def brief(label: str) -> str:
    """Return a row's label without the `objective.` and `train.` of its keys."""
    return re.sub(r"(?<= )(objective|train)\.(?=[\w.]+=)", "", label)


def truncated(text: str, limit: int) -> str:
    """Cut the middle out of a long text. The end is kept, since it holds the final answer."""
    if len(text) <= limit:
        return text
    return f"{text[: limit - limit // 4]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit // 4) :]}"
