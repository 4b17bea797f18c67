"""Sweeps through the default launcher."""

import json
import os
import re
import signal
import subprocess
import sys
from fractions import Fraction
from functools import partial

import pytest

from ablate.cell.planning import make_plan
from ablate.sweep.launchers.forked import ForkedProcess
from ablate.sweep.launchers.slots import Demand, Machine, Slots
from ablate.system import signals
from ablate.system.files import read_jsonl, write_text
from tests import chaos
from tests.support import BRIEF, GUESSES, compose, record

REWARDS = """
import multiprocessing, os, pathlib, time

def process(completions):
    return [os.getpid()] * len(completions)

def pooled(completions):
    with multiprocessing.Pool(1) as pool:
        return pool.apply_async(process, [completions]).get(30)

def meeting(completions, trainer_state):
    if trainer_state.global_step:
        pathlib.Path(f"{os.getpid()}.here").touch()
        deadline = time.monotonic() + 60
        while len(list(pathlib.Path().glob("*.here"))) < 2:
            assert time.monotonic() < deadline, "no other cell runs"
            time.sleep(0.05)
    return [float(os.environ["BONUS"])] * len(completions)

def faulty(completions, trainer_state):
    return [1 / (1 - trainer_state.global_step)] * len(completions)

def editing(completions):
    pathlib.Path("mine/objective/late.yaml").write_text("not: [yaml")
    pathlib.Path(__file__).write_text("not python")
    return [0] * len(completions)
"""


@pytest.fixture(autouse=True)
def own_rewards(tmp_path):
    (tmp_path / "own.py").write_text(REWARDS)


def test_cells_run_at_once_each_in_its_own_process(ablate):
    rewards = "reward.functions=[own.py:process,own.py:meeting,own.py:pooled]", "+hydra.job.env_set.BONUS=3"
    outcome = ablate("-m", *BRIEF, *rewards, "seed=0,1", "hydra.launcher.workers=2")
    assert outcome.code == 0, outcome.err
    assert "pooled does not repeat its values" in outcome.err
    steps = [read_jsonl(cell / "metrics.jsonl")[0] for cell in outcome.cells]
    assert len({os.getpid(), *(step["reward_process"] for step in steps)}) == 3
    assert [step["reward_meeting"] for step in steps] == [3, 3]


def test_a_cell_is_the_same_alone_and_in_a_sweep(ablate, tmp_path):
    assert ablate("-m", *BRIEF, "seed=0,1", "output_dir=swept").code == 0
    alone = ablate(*BRIEF).cell
    assert record(alone) == record(tmp_path / "swept" / alone.name)


def test_a_failed_cell_keeps_its_traceback_and_the_others_go_on(ablate, command):
    outcome = ablate("-m", *BRIEF, "objective=grpo,sft", "reward.functions=[own.py:faulty]")
    failed, done = outcome.cells
    assert (outcome.code, "1 of 2 cells failed" in outcome.err, "error.txt" in outcome.err) == (1, True, True)
    assert 'own.py", line' in (failed / "error.txt").read_text()
    assert (done / "result.json").exists()
    first, second = json.loads(command("status", "--json").out)
    assert (first["state"], first["step"], "ZeroDivisionError" in first["error"], second["state"]) == (
        "failed",
        1,
        True,
        "done",
    )


def test_a_cell_whose_process_is_killed_fails_alone_and_then_resumes(ablate, tripwire):
    arguments = "-m", *BRIEF, "seed=0,1", "train.checkpoint_every=1", "hydra.launcher.workers=1", tripwire.reward
    tripwire.set(step=2, signal="SIGKILL")
    earlier = make_plan(compose(*BRIEF, tripwire.reward)).folder.path
    write_text(earlier / "error.txt", "of an earlier failure")
    outcome = ablate(*arguments)
    assert (outcome.cells[0].name, "error.txt" in outcome.err) == (earlier.name, False)
    assert (outcome.code, "lack of memory" in outcome.err, "1 of 2 cells failed" in outcome.err) == (1, True, True)
    again = ablate(*arguments)
    assert (again.code, "[1/2]   resuming after step 1" in again.out, again.out.count("skipped")) == (0, True, 1)


def test_a_signal_to_the_sweep_reaches_its_cell(ablate, command, tripwire):
    tripwire.set(step=2, signal="SIGUSR1", pid=os.getpid())
    outcome = ablate("-m", *BRIEF, "seed=0,1", "hydra.launcher.workers=1", tripwire.reward)
    assert (outcome.code, "step 1 of 2 is kept" in outcome.out, "Run the same command" in outcome.err) == (
        138,
        True,
        True,
    )
    assert [cell["state"] for cell in json.loads(command("status", "--json").out)] == ["interrupted", "queued"]


def test_a_signal_in_the_middle_of_a_message_does_not_end_the_child(monkeypatch):
    child = ForkedProcess(partial(str, "whole"))
    read = child.connection._recv

    def signalled(size):
        monkeypatch.undo()
        part = read(size)
        os.kill(os.getpid(), signal.SIGTERM)
        return part

    monkeypatch.setattr(child.connection, "_recv", signalled)
    with pytest.raises(KeyboardInterrupt), signals.handled():
        child.listen()
    while not child.ended:
        child.listen()
    assert child.result == "whole"


def test_cells_record_the_software_that_the_server_loaded():
    child = ForkedProcess(
        partial(eval, "__import__('sys').modules['ablate.store.provenance']._software.cache_info().currsize")
    )
    while not child.ended:
        child.listen()
    assert child.result == 1


def test_a_worker_that_a_killed_cell_forked_does_not_hide_its_end(tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    source = f"import os; os.kill(os.getpid(), 9) if os.fork() else open({str(gate)!r}); os._exit(0)"
    child = ForkedProcess(partial(exec, source))
    has_ended = child.connection.poll(20)
    gate.open("w").close()
    child.listen()
    assert (has_ended, child.ended) == (True, True)


def test_an_edit_during_the_sweep_changes_no_waiting_cell(ablate, tmp_path):
    (tmp_path / "mine" / "objective").mkdir(parents=True)
    (tmp_path / "mine" / "objective" / "late.yaml").write_text("defaults: [grpo]\nname: late\n")
    outcome = ablate("--config-dir=mine", "-m", *BRIEF, "objective=raft,late", "reward.functions=[own.py:editing]")
    assert (outcome.code, len(outcome.cells), (tmp_path / "own.py").read_text()) == (0, 2, "not python")


def test_two_evaluations_of_one_cell_train_it_once_and_both_stay(ablate, command):
    outcome = ablate("-m", *BRIEF, "eval=toy_validation,toy_greedy", "hydra.launcher.workers=2")
    assert set(json.loads((outcome.cell / "result.json").read_text())["benchmarks"]) == {"toy_validation", "toy_greedy"}
    assert (outcome.out.count("train 2/2"), command("status").out.splitlines()[-1]) == (1, "1 done")


@pytest.mark.slow
def test_the_same_command_twice_splits_the_work(tmp_path):
    own = "reward.functions=[own.py:meeting]", "+hydra.job.env_set.BONUS=0", "hydra.launcher.workers=1"
    command = [sys.executable, "-m", "ablate", "-m", *BRIEF, "seed=0,1,2", "wandb.mode=offline", *own]
    (scratch := tmp_path / "tmp").mkdir()
    settings = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, **settings) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    trained = [re.findall(r"\[(\d)/3]   train 2/2", output) for output in outputs]
    assert [process.returncode for process in processes] == [0, 0]
    assert (sorted(trained[0] + trained[1]), all(trained)) == (["1", "2", "3"], True)
    assert not any("unfinished" in output for output in outputs)
    assert [path.name for path in scratch.iterdir() if not path.name.startswith("torchinductor")] == []


@pytest.mark.slow
def test_a_few_kills_change_nothing(ablate, tmp_path):
    """The short version of `make chaos`."""
    lane = chaos.Lane(tmp_path, seed=0, overrides=["wandb.mode=disabled", *GUESSES])
    assert ablate(*lane.arguments, "output_dir=unbroken").code == 0
    for moment in chaos.AIMS:
        assert lane.kill_at(moment)
    assert ablate(*lane.arguments).code == 0
    assert lane.differences() == []


def test_each_cell_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-a1")
    slots, demand = Slots(Machine(cores=2, gpus=2, demands=[]), workers=8), Demand(threads=16, gpus=1)
    given = [slots.take(index, demand) for index in range(3)]
    slots.free(0)
    assert [*given, slots.take(2, demand)] == [
        {"CUDA_VISIBLE_DEVICES": name} if name else None for name in ("3", "GPU-a1", None, "3")
    ]


def test_the_gpus_are_those_of_the_jobs_own_environment():
    slots = Slots(Machine(cores=2, gpus=2, demands=[]), None, {"CUDA_VISIBLE_DEVICES": "2,3"})
    assert slots.take(0, Demand(threads=1, gpus=1)) == {"CUDA_VISIBLE_DEVICES": "2"}


@pytest.mark.parametrize(
    ("threads", "workers", "at_once"), [(1, None, 4), (2, None, 2), (8, None, 1), (1, 3, 3), (4, 2, 2)]
)
def test_as_many_cells_run_as_the_cores_allow(threads, workers, at_once):
    slots = Slots(Machine(cores=4, gpus=0, demands=[]), workers)
    assert sum(slots.take(index, Demand(threads, gpus=0)) is not None for index in range(9)) == at_once


def test_a_cell_of_several_processes_gets_as_many_gpus():
    slots = Slots(Machine(cores=2, gpus=5, demands=[]), None, {"CUDA_VISIBLE_DEVICES": "3,4,5,6,7"})
    taken = [slots.take(index, Demand(threads=1, gpus=2)) for index in range(3)]
    assert taken == [{"CUDA_VISIBLE_DEVICES": "3,4"}, {"CUDA_VISIBLE_DEVICES": "5,6"}, None]


@pytest.mark.parametrize(("free", "workers", "at_once"), [(10, None, 3), (1, None, 1), (1, 2, 2)])
def test_as_many_cells_run_as_the_memory_allows(free, workers, at_once):
    slots = Slots(Machine(cores=8, gpus=0, demands=[], memory=free), workers)
    assert sum(slots.take(index, Demand(1, gpus=0, memory=3)) is not None for index in range(9)) == at_once


def test_cells_that_share_gpus_go_to_the_least_loaded_one():
    slots = Slots(Machine(cores=8, gpus=2, demands=[]), None, {"CUDA_VISIBLE_DEVICES": "0,1"})
    taken = [slots.take(index, Demand(1, gpus=1, gpu_share=Fraction(1, 3))) for index in range(7)]
    assert [each and each["CUDA_VISIBLE_DEVICES"] for each in taken] == [*"010101", None]
