"""The tasks of reasoning-gym as training and test problems. The grader judges them with each task's own scorer.

A question's hash puts it into training or into the test, so the two are disjoint whatever their sizes and settings.
They are generated once, in a process with a fixed hash seed: some tasks draw from the order of a set.
"""

import json
import os
import random
from ast import literal_eval
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib.metadata import PackageNotFoundError, version
from itertools import count as counting
from itertools import islice
from multiprocessing.connection import Connection
from subprocess import DEVNULL
from typing import Any

from ablate.config.schema import GYM
from ablate.system import files
from ablate.system.errors import AblateError, first_line
from ablate.system.paths import cache_dir
from ablate.system.progress import say
from ablate.system.seeds import uniform
from ablate.system.subprocess import Subprocess
from ablate.tasks.problems import Problem

RECIPE = 1  # raise it when the same settings would give other problems
TRAINING_SIZE, VALIDATION_SIZE, TEST_SIZE, MAX_SIZE = 1800, 200, 300, 100_000
TEST_SHARE = 0.25
SEEDS = {"train": 0, "test": 10**9}  # item i is drawn from seed + i, so near seeds would share most items
CHUNK = 100  # items of one data set. Some tasks generate all of them at once
PATIENCE = 300  # items in a row without a new question, after which a task has no more


def problems(task: str | None, options: Mapping[str, Any], split: str, count: int) -> tuple[Problem, ...]:
    """Return the first `count` distinct problems of a split, or all that the task has."""
    try:
        settings = [RECIPE, version("reasoning-gym"), task, options, split, count]
    except PackageNotFoundError as error:
        raise AblateError(
            "reasoning-gym is not installed. Run `pip install -e '.[gym]'` in ablate's folder."
        ) from error
    if count > MAX_SIZE:
        raise AblateError(f"data.size and data.validation ask for {count:,} problems of {GYM}. Keep to {MAX_SIZE:,}.")
    if not (file := cache_dir() / GYM / f"{files.json_sha256(settings)[:16]}.jsonl").is_file():
        files.write_jsonl(file, _generated(task, options, split, count))
    return tuple(
        Problem(f"{split}-{index}", row["question"], row["gold"], kind=GYM, item=row["item"])
        for index, row in enumerate(files.read_jsonl(file))
    )


def create(task: str, options: Mapping[str, Any], seed: int = 0, size: int = 1) -> Any:
    """Return reasoning-gym's data set of a task."""
    import reasoning_gym  # slow, and an extra

    return reasoning_gym.create_dataset(task, seed=seed, size=size, **options)


def _generated(task: str | None, options: Mapping[str, Any], split: str, count: int) -> list[dict[str, Any]]:
    if task:
        say(f"Generating {count} problems of {task} for the {split} split. They are kept for the next time.")
    process = Subprocess("reasoning-gym's process", __name__, os.environ | {"PYTHONHASHSEED": "0"}, DEVNULL)
    try:
        process.send((task, options, split, count))
        if isinstance(reply := process.receive(), AblateError):
            raise reply
        return list(reply)
    finally:
        process.stop()


def serve(connection: Connection) -> None:
    from reasoning_gym.factory import DATASETS

    task, options, split, count = connection.recv()
    reply: list[dict[str, Any]] | AblateError
    try:
        if task not in DATASETS:
            close = ", ".join(get_close_matches(task or "sum", DATASETS, n=6, cutoff=0))
            problem = f"reasoning-gym has no task {task}" if task else f"{GYM} needs a task"
            raise AblateError(f"{problem}. Set data.task or eval.task to one of its {len(DATASETS)}, such as {close}.")
        if not (reply := list(islice(_entries(task, options, split), count))):
            raise AblateError(f"{task} has too few different questions to split. Give it wider data.options.")
    except AblateError as error:
        reply = error
    except Exception as error:
        keys = ", ".join(key for key in DATASETS[task][1].__dataclass_fields__ if key not in ("seed", "size"))
        reply = AblateError(f"reasoning-gym cannot generate {task}: {first_line(error)}. Its options are: {keys}.")
    connection.send(reply)


def _entries(task: str, options: Mapping[str, Any], split: str) -> Iterator[dict[str, Any]]:
    import numpy as np

    random.seed(SEEDS[split])  # a few tasks draw from the global generators
    np.random.seed(SEEDS[split])
    seen, idle = set(), 0
    for entry in (each for seed in counting(SEEDS[split], CHUNK) for each in create(task, options, seed, CHUNK)):
        question, idle = entry["question"], idle + 1
        if question not in seen and (uniform(GYM, question) < TEST_SHARE) == (split == "test"):
            seen.add(question)
            idle = 0
            yield {"question": question, "gold": entry["answer"] or "", "item": _literal((task, options, entry))}
        if idle > PATIENCE:
            return


def _literal(value: object) -> str:
    """Return the value as a Python literal. JSON would turn tuples into lists, which some scorers tell apart."""
    try:
        return repr(literal_eval(repr(value)))
    except (ValueError, SyntaxError):  # it holds fractions, numbers of NumPy or the like
        return repr(json.loads(json.dumps(value, default=str)))
