"""What all figures share: fonts, no math parsing of labels, and byte-reproducible files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib
import rich.console
import rich.text
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from rich.cells import cell_len

from ablate.system.progress import printable, warn

FORMATS = ("pdf", "svg", "png")
COLUMN, FULL_WIDTH = 3.35, 7.0  # inches, of a two-column paper. Figures are drawn at the size at which they are printed

_SETTINGS: dict[str, Any] = {
    "text.parse_math": False,
    "figure.dpi": 200,
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "ablate",
}
_CHINESE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("Droid Sans Fallback", "PingFang SC", "Hiragino Sans GB", "Microsoft YaHei"),
)
_NO_DATES: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(["Date", "Creator", "Type", "Format"]),
    "png": {},
}


@contextmanager
def figure_style(**settings: Any) -> Iterator[None]:
    """Apply our matplotlib settings, ignoring the user's matplotlibrc. Create and render figures inside it."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        ours: Any = _SETTINGS | {"font.family": fonts("DejaVu Sans"), **settings}
        matplotlib.rcParams.update(ours)
        yield


def fonts(first: str) -> list[str]:
    """Return the font family `first`, followed by an installed Chinese font as a fallback, if there is one."""
    installed = {font.name for font in fontManager.ttflist}
    return [first, *[name for name in _CHINESE_FONTS if name in installed][:1]]


def wrapped(text: str, inches: float, **font: Any) -> str:
    """Break a label into lines no wider than this, so that none of it is cut off. Call it within `figure_style`."""
    characters = max(cell_len(text), 1)
    while (width := inches_of(lines := in_lines(text, characters), **font)) > inches and characters > 4:
        characters = min(characters - 1, int(1.1 * characters * inches / width) + 1)
    return lines


def in_lines(text: str, characters: int) -> str:
    lines = rich.text.Text(printable(text)).wrap(rich.console.Console(), characters)
    return "\n".join(line.plain.rstrip() for line in lines)


def inches_of(text: str, **font: Any) -> float:
    """Return the width of a text's widest line."""
    with warnings.catch_warnings(action="ignore"):  # of missing characters, which `render` reports
        measure = partial(text_to_path.get_text_width_height_descent, prop=FontProperties(**font), ismath=False)
        return max(float(measure(line)[0]) for line in text.split("\n")) / 72


def render(figure: Figure, format: str, transparent: bool = False) -> bytes:
    stream = io.BytesIO()
    # Noto's Chinese fonts are no TrueType, and make a faulty PDF if they are embedded as one.
    is_chinese = any(max(text.get_text(), default="") >= "\u2e80" for text in figure.findobj(Text))
    settings: Any = {"pdf.fonttype": 3} if is_chinese else {}
    with warnings.catch_warnings(record=True) as caught, matplotlib.rc_context(settings):
        warnings.simplefilter("always")
        figure.savefig(stream, format=format, metadata=_NO_DATES[format], transparent=transparent)
    if format == "png" and any("missing from font" in str(each.message) for each in caught):
        warn(
            "a figure has characters that no font here can draw; the page shows them all. For Chinese, install Noto "
            f"Sans CJK and delete {matplotlib.get_cachedir()}."
        )
    return stream.getvalue()
