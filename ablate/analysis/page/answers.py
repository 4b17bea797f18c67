"""The data of the page's answer browser: every verdict of one seed, and as many of the texts as fit."""

from collections.abc import Sequence
from itertools import chain, combinations, zip_longest
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ablate.analysis.inference.comparisons import describe
from ablate.analysis.page.texts import reply_of, text_of
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.verdicts import read_answers
from ablate.analysis.study import Study, cells_with
from ablate.analysis.words import truncated
from ablate.store.folder import Row
from ablate.system.seeds import permutation

BUDGET = 12_000_000  # bytes of questions and answers, before they are compressed
MAX_PROBLEMS = 1000  # of one model and column


def browser_data(study: Study) -> list[dict[str, Any]]:
    """Return a set of answers for each model and column, all within `BUDGET`."""
    sets = []
    for model in study.models:
        for column in study.columns:
            lowest = {variant.label: cells_with(variant, [column])[:1] for variant in study.of_model(model)}
            cells = {label: each[0] for label, each in lowest.items() if study.verdicts(each, column)}
            if study.verdicts(list(cells.values()), column):
                sets.append((model, column, cells))
    found, left = {}, BUDGET
    by_size = sorted(range(len(sets)), key=lambda index: sets[index][1].problems * len(sets[index][2]))
    for done, index in enumerate(by_size):  # a small benchmark's unused budget goes to the larger ones
        found[index] = _answer_set(study, *sets[index], left // (len(sets) - done))
        left -= _size(found[index])
    return [found[index] for index in range(len(sets))]


def _answer_set(study: Study, model: str, column: Column, cells: dict[str, Cell], budget: int) -> dict[str, Any]:
    correct = [each.correct[:, 0] for each in study.verdicts(list(cells.values()), column)]
    objectives = [
        {"label": label, "seed": cell.seed, "verdicts": "".join("01"[int(each)] for each in verdicts)}
        for (label, cell), verdicts in zip(cells.items(), correct, strict=True)
    ]
    benchmark = describe([column])
    found: dict[str, Any] = {"model": model, "benchmark": benchmark, "objectives": objectives, "problems": []}
    wanted = _by_priority(correct)[:MAX_PROBLEMS]
    everything = (read_answers(cell, column.entries[cell]) for cell in cells.values())
    kept = [[problems[index][0] for index in wanted] for problems in everything]
    budget -= _size(found)
    for index, rows in zip(wanted, zip(*kept, strict=True), strict=True):
        problem = _problem(index, rows)
        if (size := _size(problem)) <= budget:
            found["problems"].append(problem)
            budget -= size
    found["problems"].sort(key=lambda problem: problem["index"])
    return found


def _by_priority(correct: Sequence[NDArray[np.bool_]]) -> list[int]:
    """Order the problems so that random ones alternate with each kind of disagreement, and no rare kind is cut."""
    order = np.array(permutation(len(correct[0]), "page"))
    ways = [mask for a, b in combinations(correct, 2) for mask in (a & ~b, b & ~a)]
    queues = [order[mask[order]][:MAX_PROBLEMS].tolist() for mask in ways]
    for index in range(0, len(queues) + 1, 6):  # ordinary problems keep a fair share among many pairs
        queues.insert(index, order[index // 6 :: len(ways) // 6 + 1][:MAX_PROBLEMS].tolist())
    return [index for index in dict.fromkeys(chain.from_iterable(zip_longest(*queues))) if index is not None]


def _problem(index: int, rows: Sequence[Row]) -> dict[str, Any]:
    texts = {key: text_of(rows[0].get(key, "")) for key in ("id", "question", "gold")}
    answers = [
        {
            **reply_of(row),
            "found": row.get("extracted") and truncated(row["extracted"], 200),
            "tokens": row.get("tokens"),
            **({"return": row["return"]} if "return" in row else {}),
            **({"cut": True} if row.get("finish_reason") == "length" else {}),
        }
        for row in rows
    ]
    return {"index": index, **texts, "answers": answers}


def _size(data: object) -> int:
    return len(orjson.dumps(data)) + 1
