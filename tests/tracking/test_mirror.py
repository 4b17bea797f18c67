"""The real W&B client, offline, and its own reader for what it wrote."""

import json
import socket
import subprocess
import sys

import pytest

from ablate.system.files import read_jsonl
from ablate.tracking.client import choose_mode
from tests.support import BRIEF, ablate_process


@pytest.fixture
def logged(ablate):
    """As a sweep, so that each cell has a client of its own."""
    return lambda *overrides: ablate("-m", *BRIEF, "wandb.mode=auto", *overrides)


def inspect(cell, *flags):
    (log,) = cell.glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", *flags, log]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def records(cell, kind):
    return [record[kind] for record in map(json.loads, inspect(cell).splitlines()) if record["type"] == kind]


def logged_table(folder, name):
    (file,) = folder.glob(f"wandb/offline-run-*/files/media/table/{name}_*.table.json")
    table = json.loads(file.read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def assert_curves_are_those_of_the_files(cell):
    history = [record["item"] for record in records(cell, "history")]
    steps = read_jsonl(cell / "metrics.jsonl")
    assert len(steps) == 2
    for metric in ("reward", "length"):
        curve = [(row["step"], row[metric]) for row in history if metric in row]
        assert curve == [(row["step"], row[metric]) for row in steps]


def test_without_a_key_each_cell_has_an_offline_run_with_curves_samples_and_results(logged, tmp_path):
    outcome = logged("objective=grpo,raft")
    assert (outcome.code, len(outcome.cells)) == (0, 2)
    assert [line for line in outcome.err.splitlines() if "mostly cut off" not in line] == []
    runs = [records(cell, "run")[0] for cell in outcome.cells]
    assert [run["display_name"] for run in runs] == [cell.name for cell in outcome.cells]
    assert runs[0]["run_id"] != runs[1]["run_id"]
    assert '"variant_hash"' in json.dumps(runs[0]["config"])
    assert runs[0]["run_group"] == runs[1]["run_group"] == next(tmp_path.glob("outputs/sweeps/*")).name

    (sweep,) = tmp_path.glob("outputs/sweeps/*")
    assert records(sweep, "run")[0]["run_group"] == sweep.name
    table = logged_table(sweep, "tables/validation")
    assert [(row["objective"], row["toy_validation (8 of 1000)"] / 100) for row in table] == [
        (result["objective"], result["benchmarks"]["toy_validation"]["accuracy"])
        for result in (json.loads((cell / "result.json").read_text()) for cell in outcome.cells)
    ]

    for cell in outcome.cells:
        assert_curves_are_those_of_the_files(cell)
        assert records(cell, "metric")[0]["step_metric"] == "step"
        summary = json.loads(inspect(cell, "--summary"))["summary"]
        scores = json.loads((cell / "result.json").read_text())["benchmarks"]["toy_validation"]
        assert summary["eval/toy_validation/accuracy"] == scores["accuracy"]
        assert ("kl" in summary) == ("grpo" in cell.name)
        responses = [row["response"] for row in logged_table(cell, "samples")]
        assert responses == [row["response"] for row in read_jsonl(cell / "samples.jsonl")]


@pytest.mark.slow
def test_a_run_with_stages_shows_where_each_begins_and_has_no_objectives_name(logged):
    cell = logged("train.steps=1", "+then.0.train.learning_rate=1e-4").cell
    history = [record["item"] for record in records(cell, "history")]
    assert [(row["step"], row["stage"]) for row in history if "stage" in row] == [(1, 1), (2, 2)]
    assert records(cell, "run")[0]["job_type"] == "grpo_staged"


@pytest.mark.slow
def test_a_later_evaluation_leaves_one_whole_run_and_keeps_the_full_result(logged):
    first = records(logged("eval.limit=null").cell, "run")[0]
    cell = logged("eval.benchmarks=[toy_validation,toy_greedy]").cell
    assert records(cell, "run")[0]["run_id"] == first["run_id"]
    assert_curves_are_those_of_the_files(cell)
    summary = json.loads(inspect(cell, "--summary"))["summary"]
    assert (summary["eval/toy_validation/n"], summary["eval/toy_greedy/n"]) == (1000, 8)


def test_online_without_a_key_is_refused_rather_than_prompted_for(logged):
    logged("wandb.mode=online").assert_refused("wandb login", "wandb.mode=offline")


@pytest.mark.slow
def test_a_server_that_never_answers_stops_no_cell_and_upload_says_so(logged, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        outcome = logged("wandb.wait=1")
        (tmp_path / "tmp").mkdir()
        upload = ablate_process(tmp_path, "upload", "--timeout=1", TMPDIR=str(tmp_path / "tmp"))
    assert list((tmp_path / "tmp").iterdir()) == []
    assert "Logging offline instead" in outcome.err
    assert (upload.code, "Nothing is lost" in upload.err, "Traceback" in upload.err) == (1, True, False)
    assert_curves_are_those_of_the_files(outcome.cell)


def test_a_resumed_cell_has_one_run_with_each_point_once(ablate, tripwire):
    arguments = "-m", *BRIEF, "wandb.mode=offline", "eval.every=1", "train.checkpoint_every=null", tripwire.reward
    tripwire.set(step=2, signal="SIGKILL")
    assert ablate(*arguments).code == 1
    cell = ablate(*arguments).cell
    assert_curves_are_those_of_the_files(cell)
    history = [record["item"] for record in records(cell, "history")]
    curve = [
        (row["eval_steps/toy_validation_step"], row["eval_steps/toy_validation"])
        for row in history
        if "eval_steps/toy_validation" in row
    ]
    assert curve == [(entry["step"], entry["accuracy"]) for entry in read_jsonl(cell / "eval_steps.jsonl")]


def test_a_cell_that_fails_marks_its_run_and_shows_no_traceback(logged):
    outcome = logged("objective=sft", "train.learning_rate=1e30")
    assert (outcome.code, "Error: The loss at step 2" in outcome.err, "Traceback" in outcome.err) == (1, True, False)
    assert json.loads(inspect(outcome.cells[0], "--summary"))["exit_code"] == 1


@pytest.mark.parametrize(("host", "mode"), [("api.wandb.ai", "online"), ("example.org", "offline")])
def test_the_key_that_wandb_login_stores_is_found_without_the_network(tmp_path, monkeypatch, host, mode):
    (tmp_path / "netrc").write_text(f"machine {host}\n  login user\n  password {'a' * 40}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert choose_mode("auto") == mode
