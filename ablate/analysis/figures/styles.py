"""One colour for each objective, in every figure, on the page and in W&B."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

from ablate.analysis.study import Study

# Okabe and Ito's palette, and for other objectives those of Paul Tol's muted one that show on dark too.
_PAPER_COLOURS = {
    "base": "#8A8A8A",
    "grpo": "#0072B2",
    "grpo_pos": "#009E73",
    "rgra": "#E69F00",
    "raft": "#D55E00",
    "reinforce": "#CC79A7",
    "sft": "#56B4E9",
}
_OTHERS = ("#AA4499", "#999933", "#44AA99", "#CC6677", "#117733", "#DDCC77", "#88CCEE")
_DASHES = ((), (3, 2), (1, 1.5), (6, 2, 1, 2), (8, 3), (4, 1.5, 1, 1.5, 1, 1.5))


@dataclass(frozen=True)
class Style:
    """The colour and dash pattern of one variant's line."""

    colour: str
    dashes: tuple[float, ...]  # on and off, in line widths


def colours(objectives: Iterable[str]) -> dict[str, str]:
    names = list(dict.fromkeys(objectives))
    others = dict(zip(sorted(set(names) - set(_PAPER_COLOURS)), cycle(_OTHERS), strict=False))
    return {name: (_PAPER_COLOURS | others)[name] for name in names}


def styles(study: Study) -> dict[str, Style]:
    """Return a style for each variant's label. Dashes separate lines of one colour, and lines that coincide."""
    palette, used = colours(variant.objective for variant in study.variants), Counter[str]()
    found: dict[str, Style] = {}
    for variant in study.variants:
        if variant.label not in found:
            colour = palette[variant.objective]
            index = used[colour] or int(study.same_gradient_as(variant) is not None)
            found[variant.label], used[colour] = _style(colour, index), index + 1
    return found


def _style(colour: str, index: int) -> Style:
    """Return a colour's nth style. The dash patterns repeat in two paler shades, and after that in other hues."""
    rounds, kind = divmod(index, len(_DASHES))
    if hue := rounds // 3:
        colour, rounds = _OTHERS[(hue - 1) % len(_OTHERS)], rounds % 3
    channels = (round(255 - (255 - each) * 0.55**rounds) for each in bytes.fromhex(colour[1:]))
    return Style(f"#{bytes(channels).hex().upper()}", _DASHES[kind])
