"""Render a sheet as LaTeX, and a report's sheets and figures as one document."""

import re
from collections.abc import Sequence
from itertools import groupby

from ablate.analysis.tables.sheet import Entry, Sheet
from ablate.system.progress import printable

MAX_FLOAT_ROWS = 40  # a longer table breaks across pages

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
        "\n": r"\mbox{}\newline{}",
    }
)
_COLUMNS = {"text": "l", "number": "c", "prose": r"p{0.45\linewidth}"}
_CHINESE = re.compile("[\u3000-\u9fff\uff00-\uffef]")


def latex(text: str) -> str:
    """Escape plain text for LaTeX."""
    return printable(text).translate(_ESCAPES)


def as_latex(sheet: Sheet) -> str:
    is_long = len(sheet.rows) > MAX_FLOAT_ROWS or any(heading.kind == "prose" for heading in sheet.headings)
    columns = "".join(_COLUMNS[heading.kind] for heading in sheet.headings)
    head = ["\\toprule", _row([latex(heading.text) for heading in sheet.headings]), "\\midrule"]
    groups = [list(rows) for _, rows in groupby(sheet.rows, lambda row: row[0].text)]
    body = "\n\\midrule\n".join("\n".join(_row(list(map(_entry, row))) for row in rows) for rows in groups)
    title = re.sub(r"^(?:Table|Figure) \d: ", "", sheet.title)  # LaTeX does the numbering
    caption = f"\\caption{{{latex(' '.join([f'{title}.', *sheet.notes]))}}}\\label{{tab:{sheet.name}}}"
    if is_long:
        lines = ["% Needs booktabs and longtable.", "{\\scriptsize\\setlength{\\tabcolsep}{3pt}"]
        lines += [f"\\begin{{longtable}}{{{columns}}}", f"{caption}\\\\", *head, "\\endfirsthead", *head, "\\endhead"]
        lines += [body, "\\bottomrule", "\\end{longtable}}"]
    else:
        lines = ["% Needs booktabs and graphicx.", "\\begin{table}[htbp]", "\\centering", caption]
        lines += ["\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%"]
        lines += [f"\\begin{{tabular}}{{{columns}}}", *head, body, "\\bottomrule", "\\end{tabular}}", "\\end{table}"]
    return "\n".join(lines) + "\n"


def document(sheets: Sequence[Sheet], pictures: Sequence[str]) -> str:
    """Return a document that includes all figures and tables. It is for pdfLaTeX, or XeLaTeX if not all is ASCII."""
    text = "".join(map(as_latex, sheets))
    lines = [f"% !TeX program = {'pdflatex' if text.isascii() else 'xelatex'}", "\\documentclass{article}"]
    lines += ["\\usepackage[margin=2cm]{geometry}", "\\usepackage{booktabs,graphicx,longtable}"]
    if text.isascii():
        lines.append("\\usepackage[T1]{fontenc}")
    elif _CHINESE.search(text):
        lines.append("\\usepackage{xeCJK}")
    lines += ["\\begin{document}"]
    lines += [
        f"\\noindent\\includegraphics[width=\\linewidth,height=0.9\\textheight,keepaspectratio]{{{name}}}\\par"
        for name in pictures
    ]
    lines += [f"\\input{{{sheet.name}}}\\clearpage" for sheet in sheets]
    return "\n".join([*lines, "\\end{document}"]) + "\n"


def _row(entries: Sequence[str]) -> str:
    return " & ".join(entries) + " \\\\"


def _entry(entry: Entry) -> str:
    text = f"\\textbf{{{latex(entry.text)}}}" if entry.strong else latex(entry.text)
    rest = " ".join(filter(None, [latex(entry.detail), entry.mark and f"\\emph{{{latex(entry.mark)}}}"]))
    return f"{text} {{\\scriptsize {rest}}}" if rest else text
