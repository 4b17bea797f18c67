"""Figure 2: each objective's answer to one Countdown puzzle, and how often its answers show their working."""

import re
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.text import Text

from ablate.analysis.figures.canvas import FORMATS, figure_style, fonts, render
from ablate.analysis.figures.styles import styles
from ablate.analysis.inference.intervals import BenchmarkScores, Scores
from ablate.analysis.reading.variants import Variant
from ablate.analysis.reading.verdicts import read_answers
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import truncated
from ablate.system.progress import printable
from ablate.tasks.boxes import boxes

RULE = (
    "An answer shows working if it has at least two calculations, such as 7 - 3 = 4, outside its boxes and answer "
    "tags. The share is taken over all puzzles and seeds, with a 95% interval. The answer shown is the lowest seed's, "
    "to the benchmark's first puzzle."
)
_CALCULATION = re.compile(
    r"(?:[\d)}] ?(?:[-+*/×÷−x·]|\\times|\\div|\\cdot) ?(?:\\left)?[(\d]|\\[dt]?frac\{)"
    r"[^=\n]{0,80}(?:=|≈|\\approx) ?\$?-?[\d\\]"
)
_PER_ROW, _WIDTH, _LINES = 4, 40, 24  # answers in a row of the picture, and the characters and lines of each


@dataclass(frozen=True)
class CountdownAnswer:
    """One variant's answer to the puzzle, and the share of all its answers that show their working."""

    variant: Variant
    colour: str
    response: str
    verdict: str  # right or wrong
    working: Entry


@dataclass(frozen=True)
class Countdown:
    """The contents of Figure 2: one puzzle, and each variant's answer to it."""

    column: str
    question: str
    answers: list[CountdownAnswer]
    note: str


def shows_working(response: str) -> bool:
    text = re.sub(r"<answer>[^<]*(?:</answer>)?", "\n", response)
    for start, _, end in reversed(boxes(text)):
        text = f"{text[:start]}\n{text[end + 1 :]}"
    return len(_CALCULATION.findall(re.sub(r"[ \t]+", " ", text))) >= 2


def countdown(study: Study) -> Countdown | None:
    column = next((column for column in study.columns if column.benchmark == "countdown"), None)
    if not column:
        return None
    question, answers, by_label = "", [], styles(study)
    for variant in study.variants:
        cells = cells_with(variant, [column])
        if study.verdicts(cells, column):
            seeds = [read_answers(cell, column.entries[cell]) for cell in cells]
            shown = np.array([[[shows_working(row["response"]) for row in rows] for rows in seed] for seed in seeds])
            scores = Scores(tuple(cell.seed for cell in cells), (BenchmarkScores.of(shown.mean(2)),))
            first, colour = seeds[0][0][0], by_label[variant.label].colour
            question, verdict = first.get("question", first["id"]), "right" if first["correct"] else "wrong"
            working = Entry.accuracy(scores, variant)
            answers.append(CountdownAnswer(variant, colour, first["response"], verdict, working))
    there = [each.variant for each in answers]
    absent = [f"{each.model}: {each.label}" for each in study.variants if each not in there]
    note = f"{RULE} These have no answers to this evaluation: {', '.join(absent)}." if absent else RULE
    return Countdown(column.name, question, answers, note) if answers else None


def countdown_sheet(found: Countdown) -> Sheet:
    working, answer = Heading.number("shows_working", "shows working"), Heading("answer", kind="prose")
    headings, rows = [Heading("model"), Heading("objective"), working, Heading("verdict"), answer], []
    for each in found.answers:
        response = Entry(truncated(each.response, 1200), values={"": each.response})
        rows.append([Entry(each.variant.model), Entry(each.variant.label), each.working, Entry(each.verdict), response])
    title = f"Figure 2: Answers to one puzzle of {found.column}"
    return Sheet("figure2", title, headings, rows, [found.question, found.note])


def draw_countdown(found: Countdown) -> dict[str, bytes]:
    """Render Figure 2 in every format. It is laid out in inches from the top, since the text decides the height."""
    by_model = [list(answers) for _, answers in groupby(found.answers, lambda each: each.variant.model)]
    rows = [answers[start : start + _PER_ROW] for answers in by_model for start in range(0, len(answers), _PER_ROW)]
    heights = [1.1 + 0.145 * max(len(_lines(each.response)) for each in row) for row in rows]
    per_row = max(2, *map(len, rows))
    question = _lines(found.question, 32 * per_row)
    top = 0.3 + 0.2 * len(question)
    with figure_style():
        picture = Figure(figsize=(3 * per_row + 0.1, top + sum(heights)))
        axes = picture.add_axes((0, 0, 1, 1), xlim=(0, 3 * per_row + 0.1), ylim=(top + sum(heights), 0))
        axes.set_axis_off()
        axes.text(0.15, 0.12, "\n".join(question), va="top", size=10)
        for row, height in zip(rows, heights, strict=True):
            for index, each in enumerate(row):
                left, name = 0.15 + 3 * index, f"{each.variant.model}: {each.variant.label}"
                axes.plot([left, left + 2.75], [top, top], color=each.colour, linewidth=3)
                axes.text(left, top + 0.08, "\n".join(_lines(name, 36)[:2]), va="top", size=8.5, weight="bold")
                about = f"{each.working.text}% show working {each.working.detail}\nThis answer is {each.verdict}"
                axes.text(left, top + 0.4, about, va="top", size=8, color="#555555")
                text = "\n".join(_lines(each.response))
                axes.text(left, top + 0.8, text, va="top", size=8, family=fonts("DejaVu Sans Mono"))
            top += height
        return {format: render(picture, format) for format in FORMATS}


def _lines(text: str, width: int = _WIDTH) -> list[str]:
    """Wrap text into at most `_LINES` lines, cutting out the middle, since the end holds the final answer."""
    lines = [line.plain for line in Text(printable(truncated(text, 4000))).wrap(Console(), width)]
    return lines if len(lines) <= _LINES else [*lines[: _LINES - 7], "[...]", *lines[-6:]]
