"""A file keeps its hashes if the first release read it rightly, and gets others if it did not."""

import pytest

from ablate.config.schema import Config, PromptConfig
from ablate.evaluation.selection import Selected
from ablate.evaluation.spec import evaluation
from ablate.store.identity import data_identity
from ablate.tasks.catalog import Benchmark
from tests.tasks.readers.files import read, write

PRIME = "Which is prime? A. 8 B. 9 C. 11"
# Each row stands with the hashes that the first release gave it, for training and for evaluation.
READ_RIGHTLY = [
    ({"question": "6+7?", "answer": "13", "topic": "sums"}, "f64b36c8", "03a84a22"),
    (
        {"prompt": [{"role": "system", "content": "Add."}, {"role": "user", "content": "6+7?"}], "answer": "13"},
        "41bc6392",
        "a5be5ded",
    ),
    ({"question": "Which is prime?", "choices": ["8", "9", "11"], "answer": "11"}, "a5e9789b", "8476f38d"),
    ({"question": PRIME, "answer": "(C)"}, "50a4e30b", "a38462c6"),
    ({"question": "What is 6 squared?", "input": 6, "answer": "36"}, "389143da", "101d65cc"),
    ({"question": "Half of 1?", "answer": ["0.5", "1/2"]}, "63c86aaa", "823b3791"),
]
MISREAD = [
    ({"question": "Add.", "input": "6 and 7", "answer": "13"}, "fe3741f6", "0d6913e8"),
    ({"instruction": "Add.", "question": "6 and 7", "answer": "13"}, "b3cc14e3", "37d314ef"),
    ({"system": "Answer in digits.", "question": "6+7?", "answer": "13"}, "31e674c9", "03a84a22"),
    ({"question": PRIME, "answer": "11"}, "2645ec87", "31e9c13f"),
    ({"question": PRIME, "answer": "C. 11"}, "1c6edad9", "54a880f0"),
    ({"prompt": "<|im_start|>user\n6+7?<|im_end|>\n<|im_start|>assistant\n", "answer": "13"}, "7f5d2166", "332589a8"),
]


def hashes(tmp_path, row):
    problems = read(write(tmp_path / "a.jsonl", [row]))
    config = Config(prompt=PromptConfig(system=None, template="{question}", format="boxed"))
    training = data_identity(problems, config.prompt, with_columns=True)["data.content"]
    return training[:8], evaluation(Selected("a", Benchmark(lambda: problems)), config).key.removeprefix("a-")


@pytest.mark.parametrize(("row", "released_training", "released_test"), READ_RIGHTLY)
def test_results_from_a_file_that_was_read_rightly_are_reused(tmp_path, row, released_training, released_test):
    training, test = hashes(tmp_path, row)
    assert training == released_training
    assert test == released_test


@pytest.mark.parametrize(("row", "released_training", "released_test"), MISREAD)
def test_results_from_a_file_that_was_misread_are_not(tmp_path, row, released_training, released_test):
    training, test = hashes(tmp_path, row)
    assert training != released_training
    assert test != released_test
