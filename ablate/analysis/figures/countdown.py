"""Figure 2: each objective's answer to one Countdown puzzle, and how often its answers show their working."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from ablate.analysis.figures.canvas import FORMATS, FULL_WIDTH, figure_style, fonts, in_lines, render, wrapped
from ablate.analysis.figures.styles import styles
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores
from ablate.analysis.inference.working import shows_working
from ablate.analysis.reading.outcomes import Marks
from ablate.analysis.reading.variants import Variant
from ablate.analysis.reading.verdicts import read_answers
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.sheet import Entry, Heading, Sheet
from ablate.analysis.words import truncated

RULE = (
    "An answer shows working if it has at least two calculations, such as 7 - 3 = 4, outside its boxes and answer "
    "tags. The share is taken over all puzzles and seeds, with a 95% interval. The answer shown is the lowest seed's, "
    "to the benchmark's first puzzle."
)
_PER_ROW, _WIDTH, _LINES = 3, 39, 20  # answers in a row of the picture, and the characters and lines of each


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
            scores = SeedScores(
                tuple(cell.seed for cell in cells), (BenchmarkScores.of(shown.mean(2)),), not variant.trains
            )
            first, colour = seeds[0][0][0], by_label[variant.label].colour
            question, verdict = first.get("question", first["id"]), "right" if first["correct"] else "wrong"
            working = Entry.of_variant(variant, scores, Marks())
            answers.append(CountdownAnswer(variant, colour, first["response"], verdict, working))
    there = [each.variant for each in answers]
    absent = [f"{each.model}: {each.label}" for each in study.variants if each not in there]
    note = f"{RULE} These have no answers to this evaluation: {', '.join(absent)}." if absent else RULE
    return Countdown(describe([column]), question, answers, note) if answers else None


def countdown_sheet(found: Countdown) -> Sheet:
    working, answer = Heading.number("shows_working", "shows working"), Heading("answer", kind="prose")
    headings, rows = [Heading("model"), Heading("objective"), working, Heading("verdict"), answer], []
    for each in found.answers:
        response = Entry(truncated(each.response, 1200), values={"": each.response})
        rows.append([Entry(each.variant.model), Entry(each.variant.label), each.working, Entry(each.verdict), response])
    title = f"Figure 2: Answers to one puzzle of {found.column}"
    return Sheet("figure2", title, headings, rows, [found.question, found.note])


def draw_countdown(found: Countdown) -> dict[str, bytes]:
    """Render the answers in every format. It is laid out in inches from the top, since the text decides the height."""
    by_model = [list(answers) for _, answers in groupby(found.answers, lambda each: each.variant.model)]
    rows = [answers[start : start + _PER_ROW] for answers in by_model for start in range(0, len(answers), _PER_ROW)]
    top, width = 0.08, FULL_WIDTH / _PER_ROW
    with figure_style():
        names = {x.variant: f"{x.variant.model}: {x.variant.label}" for x in found.answers}
        names = {variant: wrapped(name, width - 0.15, size=7.5, weight="bold") for variant, name in names.items()}
        heads = [0.1 + 0.13 * max(names[each.variant].count("\n") + 1 for each in row) for row in rows]
        heights = [0.5 + 0.112 * max(len(_lines(each.response)) for each in row) for row in rows]
        picture = Figure(figsize=(FULL_WIDTH, total := top + sum(heads) + sum(heights)))
        axes = picture.add_axes((0, 0, 1, 1), xlim=(0, FULL_WIDTH), ylim=(total, 0))
        axes.set_axis_off()
        for row, head, height in zip(rows, heads, heights, strict=True):
            for index, each in enumerate(row):
                left = 0.04 + width * index
                axes.plot([left, left + width - 0.15], [top, top], color=each.colour, linewidth=2)
                axes.text(left, top + 0.06, names[each.variant], va="top", size=7.5, weight="bold")
                about = f"{each.working.text}% show working {each.working.detail}\nThis answer is {each.verdict}"
                axes.text(left, top + head, about, va="top", size=7, color="#555555")
                text = "\n".join(_lines(each.response))
                axes.text(left, top + head + 0.32, text, va="top", size=6.5, family=fonts("DejaVu Sans Mono"))
            top += head + height
        return {format: render(picture, format) for format in FORMATS}


def _lines(text: str) -> list[str]:
    """Wrap text into at most `_LINES` lines, cutting out the middle, since the end holds the final answer."""
    lines = in_lines(truncated(text, 4000), _WIDTH).split("\n")
    return lines if len(lines) <= _LINES else [*lines[: _LINES - 7], "[...]", *lines[-6:]]
