"""The published benchmarks: the files of each, and how a row becomes a question and its gold.

docs/tasks.md credits their authors. Rows whose gold is empty or wrong at the source stay, so that the counts are
the published ones.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ablate.system.files import read_jsonl
from ablate.tasks.boxes import last_box
from ablate.tasks.downloads import PublicFile, fetch
from ablate.tasks.problems import Problem, kind_of, with_options


def _question_and_answer(row: Mapping[str, Any]) -> tuple[str, str]:
    return row.get("question") or row["problem"], row.get("choice_answer") or row["answer"]


@dataclass(frozen=True)
class Published:
    """A benchmark that is downloaded as JSONL files."""

    files: list[PublicFile]
    read: Callable[[Mapping[str, Any]], tuple[str, str]] = _question_and_answer  # row → (question, gold)
    has_choices: bool = False  # a gold such as `B` or `ACD` makes its row multiple choice
    subsets: tuple[str, ...] = ()  # a name for each file, where papers report them separately


def in_qwen(name: str, sha256: str) -> PublicFile:
    """Return a file among those that Qwen2.5-Math is evaluated on."""
    folder = "QwenLM/Qwen2.5-Math/a45202bd16f1ec06f433442dc1152d0074773465/evaluation/data"
    return PublicFile(f"{folder}/{name}/test.jsonl", sha256)


_MATH = "mathllm/MathCoder/d6c91fbd8c02ad9f9669423f4ff331dc1605d126/data/MATH_{}_test_post.jsonl"
_MATH_HASHES = (
    "bb8129f259ef0e2b95c5a380963c9075228779237ab610b08738b9d55c1698ca",
    "c1efcb43a9740096cb4deca3d3153632beca13b8fc685f7d857a1cb9ca32075b",
    "75eb7c07a54bcdb0238971415c2ea1f93d6d0408f7c9f751ca2a9e27a817ac3c",
    "1e7b40bcf82501d81c73709126b1109ab0a228a2672bba50e0492a01dceea628",
    "034d4bf7c0aabf7748bd38610700b9659f74d2c0de8e498807053b60a116dc0d",
)
_MATH500 = "hkust-nlp/simpleRL-reason/cf1c7858bfc145a27aa733e75d930d34f0d318a6/examples/simplelr_math_eval/data/math500"

PUBLISHED = {
    "math": Published(
        [PublicFile(_MATH.format(part), sha256) for part, sha256 in enumerate(_MATH_HASHES, 1)],
        lambda row: (row["messages"][1]["content"][0]["content"], last_box(row["ground_truth"]["solution"]) or ""),
    ),
    "gaokao2023en": Published(
        [in_qwen("gaokao2023en", "654d8f49bdb86f578c171dbc0dd8f4d9f1bf3d7a7438f60359fda7d643df4951")],
        has_choices=True,
    ),
    "olympiadbench": Published(
        [in_qwen("olympiadbench", "bb8c1e38a16ea9eacb77530315a674d883f267fbff79183effc53681b4fcc416")],
        lambda row: (row["question"], row["final_answer"][0]),
    ),
    "amc23": Published(
        [in_qwen("amc23", "43707e1ca784602d8479de24ee8ce36609dbebc46dd152b0b12a46611aa898a4")],
        lambda row: (row["problem"], str(row["answer"]).removesuffix(".0")),
    ),
    "cmath": Published([in_qwen("cmath", "e2ceabf05d10b37f207eaebbe8db24dbfc961e1a4f07337d2fc4db42a7f44fdb")]),
    "cn_middle_school": Published(
        [in_qwen("cn_middle_school", "d768b866b72ecd1ddcaa84acb56d7bd70d759fbb2cdb0c2bc63f1e5befdb58d6")],
        has_choices=True,
    ),
    "mmlu_stem": Published(
        [in_qwen("mmlu_stem", "fd7c16f96067d285638abb5aaef9cd8a063b11454e14cb64df93141a58691478")],
        lambda row: (with_options(row["question"], row["choices"]), "ABCD"[row["answer"]]),
        has_choices=True,
    ),
    "gaokao2024": Published(
        [
            in_qwen("gaokao2024_I", "9a5bb19a1b767d5cd48be164efc048351784580142b0dd84a6ad7e8ec3ece18e"),
            in_qwen("gaokao2024_II", "55cc8057d85c5bdf0a993cda2d37b3aee6f733761c70b101a6d086d213732acc"),
            in_qwen("gaokao2024_mix", "d00cf32da2252408cb7abd49e8e13adcb801dc08e74a9bd57d1df92c0416935c"),
        ],
        has_choices=True,
        subsets=("I", "II", "mix"),
    ),
    "math500": Published(
        [PublicFile(f"{_MATH500}/test.jsonl", "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132")],
    ),
    "aime24": Published([in_qwen("aime24", "af2b8bd2aa911b6333ad0df32f3ca05c7ae8ed10f1731f4372c8ae26990bf7ac")]),
    "minerva_math": Published(
        [in_qwen("minerva_math", "0e656b430d3a0a1dab6aa853f453ba3805e28e2cabe4fc72486a897cc09d8ba2")],
        lambda row: (row["problem"], last_box(row["solution"]) or ""),
    ),
    "asdiv": Published(
        [in_qwen("asdiv", "5759580385e706f961a30d4c07d6925b35c3f7c86d6c50bc413957169693dad2")],
        lambda row: (f"{row['body'].strip()} {row['question']}", re.sub(r" \(.*\)$", "", row["answer"].strip())),
    ),
    "svamp": Published(
        [in_qwen("svamp", "d0826ff1264f3860e46fc4e71db9e31d2d188960db87090e22677f9493e67a0d")],
        lambda row: (f"{row['Body'].strip()} {row['Question']}", str(row["Answer"]).removesuffix(".0")),
    ),
}


@cache
def problems(name: str) -> tuple[Problem, ...]:
    """Return a benchmark's problems. An id is the row's number from 0, after its subset's name if it has one."""
    benchmark = PUBLISHED[name]
    found: list[Problem] = []
    for part, file in enumerate(benchmark.files):
        subset = benchmark.subsets[part] if benchmark.subsets else None
        for index, row in enumerate(read_jsonl(fetch(file))):
            question, gold = (text.strip() for text in benchmark.read(row))
            kind = kind_of(gold) if benchmark.has_choices else "math"
            id = f"{subset}/{index}" if subset else str(len(found))
            found.append(Problem(id, question, gold, kind=kind, subset=subset))
    return tuple(found)
