"""`ablate.run`, from this process and from scripts of their own."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import hydra
import numpy
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

import ablate as package
from ablate import AblateError, load_results, run
from ablate.system import paths, signals
from tests.support import BRIEF, record

CELL = (*BRIEF, "wandb.mode=disabled")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def process_state():
    return {
        "handlers": [signal.getsignal(number) for number in signals.SIGNALS],
        "hydra": GlobalHydra.instance().hydra,
        "stored": repr(ConfigStore.instance().repo),
        "resolvers": dict(BaseContainer._resolvers),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "random": random.getstate(),
        "numpy's random": numpy.random.get_state()[1].tobytes(),
        "argv": list(sys.argv),
        "path": list(sys.path),
        "folder": Path.cwd(),
        "environment": dict(os.environ),
    }


def test_it_gives_the_cells_of_the_command_and_returns_only_its_own_rows(ablate, tmp_path):
    both = run(*CELL, "objective=grpo,raft")
    assert both.equals(load_results("outputs"))
    assert list(both.objective) == ["grpo", "raft"]
    from_shell = ablate(*BRIEF, "objective=raft", "output_dir=shell")
    assert from_shell.code == 0
    assert record(tmp_path / "shell" / both.cell[1]) == record(tmp_path / "outputs" / both.cell[1])

    fewer = run(*CELL, "objective=raft", "eval.limit=4")
    assert list(zip(fewer.cell, fewer.n, strict=True)) == [(both.cell[1], 4)]
    assert list(run(*CELL, "objective=raft").n) == [8]
    assert sorted(run(*CELL, "objective=raft", "eval=none").n) == [4, 8]


def test_a_cell_without_an_evaluation_has_one_row_without_an_accuracy():
    rows = run(*CELL, "eval=none", "train.steps=1", "output_dir=a,b")
    assert list(rows.state) == ["done", "done"]
    assert rows.accuracy.isna().all()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["objective=grop"], "grop"),
        (["train.stepz=3"], "train.steps"),
        (["train.steps=0"], "train.steps"),
        (["seed=[0"], "seed"),
        (["--help"], "--help"),
        (["--config-dir", "missing"], "no folder"),
        ([["seed=0"]], "string of its own"),
        (["data=file", "data.path=missing.csv"], "missing.csv"),
        (["reward.functions=[__main__:mine]"], "file of its own"),
        (["model.lora.targets=[nothing]"], "nothing"),
    ],
)
def test_bad_input_raises_and_leaves_the_process_as_it_was(arguments, words, tmp_path):
    before = process_state()
    with pytest.raises(AblateError, match=words):
        run(*CELL, *arguments)
    assert process_state() == before
    assert list(tmp_path.glob("outputs/tiny-*")) == []


def test_the_callers_own_hydra_and_signal_handlers_survive(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    (tmp_path / "own.yaml").write_text("answer: ${double:21}")
    earlier = signal.signal(signal.SIGUSR1, lambda *_: None)
    OmegaConf.register_new_resolver("double", lambda value: 2 * value)
    try:
        with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
            before = process_state()
            assert len(run(*CELL, "objective=base", "wandb.mode=offline")) == 1
            assert process_state() == before
            assert hydra.compose("own").answer == 42
    finally:
        signal.signal(signal.SIGUSR1, earlier)
        OmegaConf.clear_resolver("double")


def test_a_failed_cell_raises_and_an_edit_counts_at_the_next_call(tmp_path):
    (tmp_path / "own.py").write_text("import helper\ndef own(completions): return [helper.VALUE] * len(completions)")
    (tmp_path / "helper.py").write_text("")
    arguments = *CELL, "reward.functions=[own.py:own]", "train.steps=1"
    with pytest.raises(AblateError, match="VALUE"):
        run(*arguments)
    for value in (1.0, 2.0):
        (tmp_path / "helper.py").write_text(f"VALUE = {value}")
        (cell,) = run(*arguments).cell
        assert package.load_curves().set_index("cell").reward_own[cell] == value
    assert "helper" not in sys.modules


def test_a_task_that_reads_a_file_is_read_again_at_each_call(tmp_path):
    (tmp_path / "own.py").write_text(
        "COUNT = int(open('count').read())\n"
        "def task(): return [{'question': f'{n}+1', 'answer': n + 1} for n in range(COUNT)]"
    )
    for count in (2, 3, 2):
        (tmp_path / "count").write_text(str(count))
        assert list(run(*CELL, "objective=base", "eval=file", "eval.path=own.py:task").n) == [count]


def test_a_config_folder_and_a_thread_work(tmp_path):
    (tmp_path / "mine" / "objective").mkdir(parents=True)
    (tmp_path / "mine" / "objective" / "mine.yaml").write_text("defaults: [rgra, _self_]\nname: mine")
    frames = []
    thread = threading.Thread(target=lambda: frames.append(run("--config-dir", "mine", *CELL, "objective=mine")))
    thread.start()
    thread.join()
    assert list(frames[0].objective) == ["mine"]


def test_a_signal_raises_once_the_cell_has_saved_and_the_next_call_goes_on(tripwire, capsys):
    tripwire.set(2, "SIGINT", os.getpid())
    with pytest.raises(KeyboardInterrupt):
        run(*CELL, tripwire.reward)
    assert list(load_results().state) == ["interrupted"]
    assert list(run(*CELL, tripwire.reward).state) == ["done"]
    assert "resuming after step 1" in capsys.readouterr().out


SCRIPT = """
import sys, hydra, ablate
from hydra.core.hydra_config import HydraConfig

print("the script starts")

@hydra.main(config_path=None, version_base="1.3")
def main(config):
    rows = ablate.run(*{cell})
    print(list(rows.state), HydraConfig.get().job.name, config.own, "torch" in sys.modules)

main()
"""


@pytest.mark.slow
def test_a_hydra_script_without_a_main_guard_runs_once_and_imports_no_torch(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.format(cell=CELL))
    done = subprocess.run([sys.executable, "script.py", "+own=7"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the script starts") == 1
    assert done.stdout.splitlines()[-1] == "['done'] script 7 False"


FIRST_CALL = """
import random, ablate
before = random.getstate()
ablate.run(*{cell}, "objective=base")
assert random.getstate() == before
"""


@pytest.mark.slow
def test_the_first_call_of_a_process_leaves_the_random_state_alone():
    script = FIRST_CALL.format(cell=CELL)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_file_that_sets_a_seed_as_it_loads_leaves_the_callers_random_state_alone(tmp_path):
    source = "import random, numpy\nrandom.seed(1)\nnumpy.random.seed(1)\n"
    (tmp_path / "seeding.py").write_text(source)
    before = process_state()
    with pytest.raises(AblateError, match="has no function"):
        run(*CELL, "reward.functions=[seeding.py:own]")
    assert process_state()["random"] == before["random"]
    assert process_state()["numpy's random"] == before["numpy's random"]


@pytest.mark.parametrize(
    ("ask", "arguments", "words"),
    [
        (package.compare, ["objective=grpo"], "two objectives"),
        (package.compare, ["objective=grpo,raft", "--budget=none"], "ablate.compare: argument --budget"),
        (package.why, ["grpo", "raft", "--help"], "ablate.why: unrecognized"),
        (package.why, ["grpo", "rgra"], "same gradient"),
    ],
)
def test_a_bad_question_raises_and_leaves_the_process_as_it_was(ask, arguments, words):
    before = process_state()
    with pytest.raises(AblateError, match=words):
        ask(*arguments, *CELL)
    assert process_state() == before


def test_the_docs_list_every_public_name():
    page = (paths.PACKAGE.parent / "docs" / "outputs.md").read_text()
    assert [name for name in package.__all__ if f"`ablate.{name}" not in page] == []
