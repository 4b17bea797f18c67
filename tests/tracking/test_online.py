"""The real W&B client against a stand-in server on loopback. No real server has been used."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest

from ablate.system.files import read_jsonl
from tests.analysis.made_up import cell, first
from tests.support import BRIEF, ablate_process, serving
from tests.tracking.stand_in import StandIn

WAITING = """
import os, pathlib, signal, time

def waiting(completions, trainer_state):
    order = pathlib.Path(__file__).with_name(f"stop-{trainer_state.global_step + 1}")
    while order.exists():
        if name := order.read_text():
            order.unlink()
            os.kill(os.getpid(), signal.Signals[name])
            time.sleep(60)
        time.sleep(0.05)
    return [0.5] * len(completions)
"""


@pytest.fixture
def server(monkeypatch):
    stand_in = StandIn()
    with serving(stand_in.handler()) as stand_in.address:
        monkeypatch.setenv("WANDB_BASE_URL", stand_in.address)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL", "0.1")
        yield stand_in


def made_up(tmp_path, objective="grpo", **more):
    return cell(tmp_path / "outputs", objective, curves={"reward": [0.1, 0.2, 0.3]}, test=first(5, 10), **more).path


@pytest.mark.slow
def test_after_a_kill_and_a_preemption_a_run_has_each_point_once(server, ablate, tmp_path):
    (tmp_path / "own.py").write_text(WAITING)
    arguments = "-m", *BRIEF, "train.steps=5", "train.checkpoint_every=null", "eval.every=2", "wandb.mode=auto"
    arguments += ("reward.functions=[own.py:waiting]",)

    def stopped_in_step(step, signal):
        """The signal comes once the server has all earlier steps."""

        def give_the_order():
            while order.exists() and not any(len(run.curve("reward")) >= step - 1 for run in [*server.runs.values()]):
                time.sleep(0.05)
            order.write_text(signal)

        (order := tmp_path / f"stop-{step}").touch()
        threading.Thread(target=give_the_order, daemon=True).start()
        assert ablate(*arguments).code == 1
        return next(iter(server.runs.values()))

    server.drops_summaries = True
    assert not stopped_in_step(4, "SIGKILL").was_preempted
    server.drops_summaries = False
    run = stopped_in_step(5, "SIGTERM")
    assert (run.was_preempted, run.exit_codes) == (True, [1])
    finished = ablate(*arguments)
    assert "W&B did not" not in finished.err
    assert run.exit_codes == [1, 0]
    assert [row["_step"] for row in run.history] == list(range(len(run.history)))
    assert run.curve("reward") == [(row["step"], row["reward"]) for row in read_jsonl(finished.cell / "metrics.jsonl")]
    evaluated = [(entry["step"], entry["accuracy"]) for entry in read_jsonl(finished.cell / "eval_steps.jsonl")]
    assert run.curve("eval_steps/toy_validation", "eval_steps/toy_validation_step") == evaluated

    assert ablate_process(tmp_path, "upload").out.count("uploaded already") == 2
    outputs = [ablate_process(tmp_path, "dashboard") for _ in range(2)]
    assert [(each.code, "not whole" in each.err) for each in outputs] == [(0, False)] * 2
    assert (
        "Accuracy in training: eval_steps/toy_validation\n  Your rewards and metrics: reward_waiting\n"
        in outputs[0].out
    )
    assert "Samples: samples" in outputs[0].out
    (view,) = server.views.values()
    rule, *_ = json.loads(view["spec"])["section"]["runSets"][0]["filters"]["filters"]
    assert (rule["key"]["name"], sorted(rule["value"])) == ("name", sorted(path.split("/")[2] for path in server.runs))


@pytest.mark.slow
def test_a_run_with_abandoned_values_is_set_aside_for_one_with_those_of_the_files(server, tmp_path):
    folder = made_up(tmp_path)
    assert ablate_process(tmp_path, "upload").code == 0
    (first_run,) = server.runs.values()
    steps = read_jsonl(folder / "metrics.jsonl")
    steps[1]["reward"] = 0.9  # as where a step is taken again on a GPU
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in steps))
    output = ablate_process(tmp_path, "upload").out
    assert output.endswith(": uploaded\n")
    first_id, new_id = (path.rpartition("/")[2] for path in server.runs)
    assert new_id in output.partition("is replaced by")[2]
    assert server.run_of(folder.name).curve("reward") == [(1, 0.1), (2, 0.9), (3, 0.3)]
    settings = json.loads(server.run_of(folder.name).labels["config"])
    assert settings["first_run_id"]["value"] == first_id  # a saved view finds it by this
    assert first_run.labels["jobType"] == "superseded"
    assert first_run.labels["displayName"] == f"{folder.name}-superseded"
    assert first_run.labels["groupName"] == "superseded"
    assert ablate_process(tmp_path, "upload").out.endswith(": uploaded already\n")
    assert len(server.runs) == 2


def test_a_summary_that_the_server_shows_late_is_no_refusal(server, tmp_path):
    made_up(tmp_path)
    server.drops_summaries = True
    assert ablate_process(tmp_path, "upload").out.endswith(": uploaded\n")


@pytest.mark.slow
def test_refused_data_is_noticed_and_stops_no_other_run(server, tmp_path):
    refused, long = made_up(tmp_path), made_up(tmp_path, "x" * 80)
    (made_up(tmp_path, "raft") / "provenance.json").write_text("{")
    server.refuses_data = lambda run: run.labels["displayName"] == refused.name
    outcome = ablate_process(tmp_path, "upload")
    assert (outcome.code, "2 of 3 runs were not uploaded" in outcome.err) == (1, True)
    assert f"{refused.name}: not uploaded: the server does not hold all" in outcome.out
    assert f"{long.name}: uploaded\n" in outcome.out
    assert len(server.run_of(long.name).labels["jobType"]) == 64
    server.refuses_data = lambda run: False
    outcome = ablate_process(tmp_path, "upload")
    assert f"{refused.name}: uploaded\n" in outcome.out
    assert f"{long.name}: uploaded already" in outcome.out
    assert server.run_of(refused.name).curve("reward") == [(1, 0.1), (2, 0.2), (3, 0.3)]


@pytest.mark.slow
def test_a_run_is_sent_again_for_another_entity_and_under_a_new_id_once_it_is_deleted(server, tmp_path):
    made_up(tmp_path)
    assert ablate_process(tmp_path, "upload").code == 0
    (path,) = server.runs
    assert ablate_process(tmp_path, "upload", WANDB_ENTITY="team").out.endswith(": uploaded\n")
    server.delete(deleted := list(server.runs)[1])
    assert ablate_process(tmp_path, "upload", WANDB_ENTITY="team").out.endswith(": uploaded\n")
    ours, theirs = server.runs
    assert (ours, theirs.startswith("team/"), theirs == deleted) == (path, True, False)
    assert len(server.runs[theirs].curve("reward")) == 3
    assert "not whole" not in ablate_process(tmp_path, "dashboard", WANDB_ENTITY="team").err
    (view,) = server.views.values()
    assert (view["entityName"], theirs.split("/")[2] in view["spec"]) == ("team", True)


@pytest.mark.slow
def test_a_run_without_its_journal_goes_on_from_its_summary(server, tmp_path):
    folder = made_up(tmp_path)
    assert ablate_process(tmp_path, "upload").code == 0
    next(folder.glob("wandb/sent-*")).unlink()
    with (folder / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 4, "reward": 0.4, "seconds": 1}\n')
    assert ablate_process(tmp_path, "upload").code == 0
    assert [step for step, _ in server.run_of(folder.name).curve("reward")] == [1, 2, 3, 4]


def test_under_wandb_agent_each_cell_keeps_its_own_run(server, ablate, monkeypatch):
    """These are the variables that the agent gives the command."""
    for name, value in {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": "the-agents", "WANDB_PROJECT": "theirs"}.items():
        monkeypatch.setenv(name, value)
    outcome = ablate("-m", *BRIEF, "objective=base", "seed=0,1", "wandb.mode=auto")
    ids = {(each / "wandb" / "run-id").read_text() for each in (*outcome.cells, *outcome.output_dir.glob("sweeps/*"))}
    assert set(server.runs) == {f"me/theirs/{each}" for each in ids}
    assert len(ids) == 3


@pytest.mark.parametrize(("order", "offline_runs"), [("offline", 1), ("disabled", 0)])
def test_wandb_offline_and_disabled_are_honoured(server, ablate, command, tmp_path, monkeypatch, order, offline_runs):
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "settings"))
    subprocess.run([sys.executable, "-m", "wandb", order], check=True, capture_output=True, env=os.environ)
    outcome = ablate("-m", *BRIEF, "objective=base", "wandb.mode=auto")
    assert len(list(outcome.cell.glob("wandb/offline-run-*"))) == offline_runs
    for name in ("upload", "dashboard"):
        assert f"its client is set to {order}. Run `wandb online`" in command(name).err
    assert server.requests == 0
