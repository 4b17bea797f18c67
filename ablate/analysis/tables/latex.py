"""Render sheets and figures as LaTeX floats that fit a paper of one or two columns, and a whole report as a document.

Widths are judged in characters. A table that is too wide for one column spans both, and one that is too wide for the
page gets its intervals below their numbers and its long texts wrapped. Only then is it scaled down. longtable does not
work in two columns, so a long table becomes several floats.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.cells import cell_len, chop_cells

from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.system.progress import printable

COLUMN_CHARACTERS, PAGE_CHARACTERS = 54, 112  # of a line in \small
FLOAT_LINES, ENTRY_LINES = 42, 30
NARROWEST_WRAP, PADDING = 14, 2
PENDING_FLOATS = 12  # LaTeX holds only so many that wait for a page

_NEEDS = "% Needs booktabs and graphicx."
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "{}$&#_%"},
        **{sign: f"{{{sign}}}" for sign in "[]*-"},  # after the end of a row they would be its options, or join up
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "−": "$-$",
        "–": "--",
        "×": r"$\times$",
        "→": r"$\to$",
        "π": r"$\pi$",
        "\n": r"\mbox{}\newline{}",
    }
)
_CHINESE = re.compile("[\u3000-\u9fff\uff00-\uffef]")


def latex(text: str) -> str:
    """Escape plain text for LaTeX."""
    return printable(text).translate(_ESCAPES)


@dataclass(frozen=True)
class LatexParts:
    """A table in pieces, from which the page puts together the floats for any choice of its rows."""

    opening: str
    continuation: str  # opens each further float, and has no label
    closing: str
    rows: list[str]
    heights: list[int]  # of the rows, in lines
    float_lines: int = FLOAT_LINES
    pending_floats: int = PENDING_FLOATS


@dataclass(frozen=True)
class _Layout:
    """How a sheet is set, so that it fits the page."""

    sheet: Sheet
    is_stacked: bool
    wraps: list[int | None]  # each column's width in characters, if it is wrapped
    kind: str  # of float

    @classmethod
    def of(cls, sheet: Sheet) -> "_Layout":
        is_stacked = _total(_widths(sheet, False)) > PAGE_CHARACTERS
        natural = _widths(sheet, is_stacked)
        widths = _narrowed(natural, sheet.headings)
        wraps = [
            width if width < own or heading.is_prose else None
            for width, own, heading in zip(widths, natural, sheet.headings, strict=True)
        ]
        return cls(sheet, is_stacked, wraps, kind="table" if _total(widths) <= COLUMN_CHARACTERS else "table*")

    def opening(self, is_continued: bool, label: str | None) -> str:
        headings = list(zip(self.sheet.headings, self.wraps, strict=True))
        columns = "".join(_column(heading, wrap) for heading, wrap in headings)
        head = _row([_heading(heading, wrap, self.is_stacked) for heading, wrap in headings])
        title = re.sub(r"^(?:Table|Figure) \d: ", "", self.sheet.title)  # LaTeX does the numbering
        caption = _caption(f"{title}, continued." if is_continued else " ".join([f"{title}.", *self.sheet.notes]))
        labelled = f"\\label{{tab:{label}}}" if label else ""
        lines = [f"\\begin{{{self.kind}}}[tp]", "\\centering", f"\\caption{{{caption}}}{labelled}"]
        lines += ["\\smallskip\\small\\setlength{\\tabcolsep}{4pt}"]
        lines += ["\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%"]
        return "\n".join([*lines, f"\\begin{{tabular}}{{{columns}}}", "\\toprule", head, "\\midrule"])

    @property
    def closing(self) -> str:
        return "\n".join(["\\bottomrule", "\\end{tabular}}", f"\\end{{{self.kind}}}"])

    def entries(self, row: Sequence[Entry]) -> list[str]:
        return [_entry(entry, wrap, self.is_stacked) for entry, wrap in zip(row, self.wraps, strict=True)]

    def height(self, row: Sequence[Entry]) -> int:
        """Return the lines that a row takes."""

        def of_entry(entry: Entry, wrap: int | None) -> int:
            if wrap:
                return len(_wrapped_lines(" ".join([entry.text, entry.detail, entry.mark]).strip(), wrap))
            return 1 + (bool(entry.detail) + bool(entry.mark) if self.is_stacked else 0)

        return min(max(map(of_entry, row, self.wraps)), ENTRY_LINES)


def as_latex(sheet: Sheet) -> str:
    layout, lines = _Layout.of(sheet), [_NEEDS]
    for part, rows in enumerate(_floats(layout)):
        if part and part % PENDING_FLOATS == 0:
            lines.append("\\clearpage")
        label = f"{sheet.name}:{part + 1}" if part else sheet.name
        lines += [layout.opening(is_continued=part > 0, label=label), *_body(rows, layout), layout.closing]
    return "\n".join(lines) + "\n"


def latex_parts(sheet: Sheet) -> LatexParts:
    layout = _Layout.of(sheet)
    return LatexParts(
        opening=f"{_NEEDS}\n{layout.opening(is_continued=False, label=sheet.name)}",
        continuation=layout.opening(is_continued=True, label=None),
        closing=layout.closing,
        rows=[_row(layout.entries(row)) for row in sheet.rows],
        heights=[layout.height(row) for row in sheet.rows],
    )


def figure_as_latex(name: str, caption: str, is_wide: bool) -> str:
    """Return the float for a picture, which is drawn at the width of one column or of both."""
    kind = "figure*" if is_wide else "figure"
    size = "width=\\linewidth,height=0.8\\textheight,keepaspectratio"
    lines = ["% Needs graphicx.", f"\\begin{{{kind}}}[tp]", "\\centering", f"\\includegraphics[{size}]{{{name}.pdf}}"]
    return "\n".join([*lines, f"\\caption{{{_caption(caption)}}}\\label{{fig:{name}}}", f"\\end{{{kind}}}"]) + "\n"


def document(title: str, paragraphs: Sequence[str], floats: dict[str, str]) -> str:
    """Return a two-column document that inputs the files in `floats`. It is for XeLaTeX unless all is ASCII."""
    opening = [f"\\section*{{{latex(title)}}}", *(f"{_caption(each)}\\par" for each in paragraphs)]
    text = "".join([*opening, *floats.values()])
    lines = [f"% !TeX program = {'pdflatex' if text.isascii() else 'xelatex'}", "\\documentclass[twocolumn]{article}"]
    lines += ["\\usepackage[margin=0.75in]{geometry}", "\\usepackage{booktabs,graphicx}"]
    if text.isascii():
        lines.append("\\usepackage[T1]{fontenc}")
    elif _CHINESE.search(text):
        lines.append("\\usepackage{xeCJK}")
    lines += ["\\begin{document}", "\\raggedright", *opening]
    for index, name in enumerate(floats, 1):
        lines.append(f"\\input{{{name}}}" + ("\\clearpage" if index % 4 == 0 else ""))
    return "\n".join([*lines, "\\end{document}"]) + "\n"


def _caption(text: str) -> str:
    """Escape running text. A word that could fill a line may be broken, and quotation marks open as LaTeX's do."""
    parts = re.split(r"(\S{25,})", text)
    escaped = "".join((_breakable if index % 2 else latex)(part) for index, part in enumerate(parts))
    return re.sub(r"(?<= )'(?=\w)", "`", escaped)


def _widths(sheet: Sheet, is_stacked: bool) -> list[int]:
    """Return each column's width in characters, if nothing is wrapped."""

    def width(entry: Entry) -> int:
        small = [round(0.8 * cell_len(each)) for each in (entry.detail, entry.mark) if each]
        text = max(map(cell_len, entry.text.split("\n")))
        return max([text, *small]) if is_stacked else text + sum(small) + len(small)

    return [
        max(*map(cell_len, _heading_lines(heading, is_stacked)), *(width(row[index]) for row in sheet.rows), 0)
        for index, heading in enumerate(sheet.headings)
    ]


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + PADDING * len(widths)


def _narrowed(natural: Sequence[int], headings: Sequence[Heading]) -> list[int]:
    """Return the widths with the widest texts cut down alike, until the table fits the page."""
    for limit in range(PAGE_CHARACTERS, NARROWEST_WRAP - 1, -1):
        widths = [
            x if each.kind == "number" and x < 24 else min(x, limit) for x, each in zip(natural, headings, strict=True)
        ]
        if _total(widths) <= PAGE_CHARACTERS:
            break
    return widths


def _floats(layout: _Layout) -> Iterator[list[Sequence[Entry]]]:
    """Yield as many rows at a time as fit on a page."""
    part: list[Sequence[Entry]] = []
    lines = 0
    for row in layout.sheet.rows:
        own = layout.height(row)
        if part and lines + own > FLOAT_LINES:
            yield part
            part, lines = [], 0
        part, lines = [*part, row], lines + own
    yield part


def _body(rows: Sequence[Sequence[Entry]], layout: _Layout) -> Iterator[str]:
    """Yield the rows. Where several share their first entry, such as a model, it stands once under a rule."""
    is_grouped = len({row[0].text for row in rows}) <= len(rows) / 2
    for before, row in zip([None, *rows], rows, strict=False):
        entries = layout.entries(row)
        if before and before[0].text == row[0].text:
            entries[0] = ""
        elif before and is_grouped:
            yield "\\midrule"
        yield _row(entries)


def _column(heading: Heading, wrap: int | None) -> str:
    return f"p{{{0.5 * wrap + 1:g}em}}" if wrap else "c" if heading.kind == "number" else "l"


def _heading_lines(heading: Heading, is_stacked: bool) -> list[str]:
    """Return a heading's lines. In a wide table a long one is broken after a dot, a hyphen or a space."""
    breaks = [match.end() for match in re.finditer(r"[. -]", heading.text)]
    if not (is_stacked and breaks and len(heading.text) > 10):
        return [heading.text]
    middle = min(breaks, key=lambda index: abs(index - len(heading.text) / 2))
    return [heading.text[:middle].rstrip(), heading.text[middle:]]


def _heading(heading: Heading, wrap: int | None, is_stacked: bool) -> str:
    if wrap:
        return _paragraph(heading.text)
    return _stack(list(map(latex, _heading_lines(heading, is_stacked))), "b", _column(heading, None))


def _entry(entry: Entry, wrap: int | None, is_stacked: bool) -> str:
    escape = _breakable if wrap else latex
    text = escape(_shortened(entry.text, wrap) if wrap else entry.text)
    parts = [f"\\textbf{{{text}}}" if entry.strong else text]
    if entry.detail:
        parts.append(f"{{\\scriptsize {latex(entry.detail)}}}")
    if entry.mark:
        parts.append(f"{{\\scriptsize \\emph{{{escape(entry.mark)}}}}}")
    if wrap:
        return f"\\parbox[t]{{\\hsize}}{{\\raggedright {' '.join(parts)}\\strut}}"
    return _stack(parts, "t", "c") if is_stacked else " ".join(parts)


def _paragraph(text: str) -> str:
    return _entry(Entry(text), PAGE_CHARACTERS, False)


def _stack(lines: Sequence[str], baseline: str, alignment: str) -> str:
    if len(lines) == 1:
        return lines[0]
    joined = "\\\\".join(lines)
    return f"\\begin{{tabular}}[{baseline}]{{@{{}}{alignment}@{{}}}}{joined}\\end{{tabular}}"


def _breakable(text: str) -> str:
    """Escape text, and allow breaks within long words such as config keys, paths and hashes."""
    pieces = re.findall(r"\s+|[^\s._=/,]{0,9}\S", text)
    ends = ["" if this.isspace() or after.isspace() else "\\allowbreak{}" for this, after in pairwise([*pieces, " "])]
    return "".join(latex(piece) + end for piece, end in zip(pieces, ends, strict=True))


def _wrapped_lines(text: str, width: int) -> list[str]:
    return [line for each in text.split("\n") for line in chop_cells(each, max(int(0.9 * width), 2)) or [""]]


def _shortened(text: str, width: int) -> str:
    """Leave out the middle of a text that would not fit on a page. The CSV file has all of it."""
    while len(_wrapped_lines(text, width)) > ENTRY_LINES:
        keep = len(text) * 2 // 5
        text = f"{text[:keep]} [...] {text[-keep:]}"
    return text


def _row(entries: Sequence[str]) -> str:
    return " & ".join(entries) + " \\\\"
