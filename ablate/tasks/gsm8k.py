"""GSM8K, by Cobbe et al. (openai/grade-school-math, MIT licence)."""

import re
from functools import cache

from ablate.system.files import read_jsonl
from ablate.tasks.downloads import PublicFile, fetch
from ablate.tasks.problems import Problem

_FOLDER = "openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data"
FILES = {
    "train": PublicFile(f"{_FOLDER}/train.jsonl", "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465"),
    "test": PublicFile(f"{_FOLDER}/test.jsonl", "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14"),
}
_CALCULATOR_NOTE = re.compile(r"<<.*?>>")


@cache
def problems(split: str) -> tuple[Problem, ...]:
    rows = read_jsonl(fetch(FILES[split]))
    return tuple(parse(f"{split}/{index}", row["question"], row["answer"]) for index, row in enumerate(rows))


def parse(id: str, question: str, answer: str) -> Problem:
    """Split GSM8K's answer at `####`, and remove its calculator notes and the gold's thousands commas."""
    reasoning, _, gold = answer.rpartition("####")
    return Problem(id, question, gold.strip().replace(",", ""), _CALCULATOR_NOTE.sub("", reasoning).strip())
