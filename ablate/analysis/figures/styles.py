"""One colour for each objective, in every figure, on the page and in W&B. Its further rows get other colours."""

from collections import Counter
from collections.abc import Collection, Iterable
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
_MARKERS = "os^DvPX"  # seven, so that 42 lines pass before one has both the marker and the dashes of another


@dataclass(frozen=True)
class Style:
    """How one variant's line looks. It can be told from the others without its colour."""

    colour: str
    dashes: tuple[float, ...]  # on and off, in line widths
    marker: str
    row: str  # the label of the variant, since after many lines a look repeats


def colours(objectives: Iterable[str]) -> dict[str, str]:
    names = list(dict.fromkeys(objectives))
    others = dict(zip(sorted(set(names) - set(_PAPER_COLOURS)), cycle(_OTHERS), strict=False))
    return {name: (_PAPER_COLOURS | others)[name] for name in names}


def styles(study: Study, beside: Collection[Style] = ()) -> dict[str, Style]:
    """Return a style for each variant's label. They go on from those `beside` which they are drawn."""
    palette = {} if beside else colours(variant.objective for variant in study.variants)
    spare = [colour for colour in (*_PAPER_COLOURS.values(), *_OTHERS) if colour != _PAPER_COLOURS["base"]]
    uses = Counter([*palette.values(), *(style.colour for style in beside)])
    found: dict[str, Style] = {}
    for variant in sorted(study.variants, key=lambda variant: not variant.trains):  # the solid line is a trained one's
        if variant.label not in found:
            colour = palette.pop(variant.objective, None)
            if colour is None:
                colour = min(spare, key=uses.__getitem__)
                uses[colour] += 1
            index = len(beside) + len(found)
            dashes, marker = _DASHES[index % len(_DASHES)], _MARKERS[index % len(_MARKERS)]
            found[variant.label] = Style(colour, dashes, marker, row=variant.label)
    return found
