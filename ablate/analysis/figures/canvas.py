"""What all figures share: fonts, no math parsing of labels, and byte-reproducible files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from ablate.system.progress import warn

FORMATS = ("pdf", "svg", "png")

_SETTINGS: dict[str, Any] = {
    "text.parse_math": False,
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


def render(figure: Figure, format: str, transparent: bool = False) -> bytes:
    stream = io.BytesIO()
    # Noto's Chinese fonts are no TrueType, and make a faulty PDF if they are embedded as one.
    is_chinese = any(max(text.get_text(), default="") >= "\u2e80" for text in figure.findobj(Text))
    settings: Any = {"pdf.fonttype": 3} if is_chinese else {}
    with warnings.catch_warnings(record=True) as caught, matplotlib.rc_context(settings):
        warnings.simplefilter("always")
        figure.savefig(stream, format=format, dpi=150, metadata=_NO_DATES[format], transparent=transparent)
    if format == "png" and any("missing from font" in str(each.message) for each in caught):
        warn(
            "a figure has characters that no font here can draw; the page shows them all. For Chinese, install Noto "
            f"Sans CJK and delete {matplotlib.get_cachedir()}."
        )
    return stream.getvalue()
