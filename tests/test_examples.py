"""Every command of examples/README.md, cut to two steps unless its recipe sets them."""

import json
import shlex
from pathlib import Path

import pytest

from ablate.system.files import read_jsonl
from tests.support import slow

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMANDS = [line for line in (EXAMPLES / "README.md").read_text().splitlines() if line.startswith("python -m ablate")]
SHORT = ("train.steps=2", "train.prompts_per_step=4", "eval.limit=8", "wandb.mode=disabled")


@pytest.mark.parametrize(
    "line",
    [slow(line) if "examples/games" in line else line for line in COMMANDS],
    ids=lambda line: line.split()[-1][:40],
)
def test_it_runs(command, tmp_path, line):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    outcome = command(*(arguments := shlex.split(line)[3:]), *SHORT)
    assert outcome.code == 0, outcome.err
    if arguments[0] in ("check", "explain"):
        assert {"check": "passed the trial", "explain": "the same gradient"}[arguments[0]] in outcome.out
    else:
        assert any(row["grad_norm"] for row in read_jsonl(outcome.cell / "metrics.jsonl"))
        assert json.loads((outcome.cell / "result.json").read_text())["benchmarks"]
        assert list(outcome.cell.glob("source/*/*.py"))
