"""A user's function cannot spoil a run unseen."""

import json
from dataclasses import fields

import pytest
import transformers

from ablate import load_results
from ablate.plugins.trainer_state import TrainerState
from ablate.system.files import read_jsonl
from tests.support import BRIEF, record

SOURCE = """
import asyncio, os, pathlib, random, signal, sys, time

ONE_AT_A_TIME = asyncio.Lock()

def noisy(completions):
    return [random.random() for _ in completions]

def seeded(seeds):
    return [random.Random(seed).random() for seed in seeds]

def mapping(completions):
    return dict.fromkeys(range(len(completions)), 0.5)

def texts(completions):
    return ["1"] * len(completions)

def half_nan(completions):
    return [float("nan"), 1.0] * (len(completions) // 2)

def quits(completions, trainer_state):
    return sys.exit(0) if trainer_state.global_step else [0] * len(completions)

def catches_all(completions, trainer_state):
    try:
        if trainer_state.global_step == 2 and pathlib.Path("armed").exists():
            pathlib.Path("armed").unlink()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        return [len(set(text)) for text in completions]
    except:
        return [0] * len(completions)

def progress(completions, trainer_state, log_metric, log_extra):
    log_metric("steps_logged", len(trainer_state.log_history))
    log_metric("reward", 7)
    log_extra("shouted", [text.upper() for text in completions])
    return [trainer_state.global_step / trainer_state.max_steps] * len(completions)

async def locked(completions):
    async def one():
        async with ONE_AT_A_TIME:
            await asyncio.sleep(0)
            return 1
    return await asyncio.gather(*(one() for _ in completions))
"""


@pytest.fixture(autouse=True)
def own_file(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)


def rewards(*names):
    return f"reward.functions=[{','.join(f'own.py:{name}' for name in names)}]"


def unrepeatable(cell):
    return json.loads((cell / "provenance.json").read_text())["runs"][-1].get("unrepeatable")


def test_a_seeded_reward_repeats_and_an_unseeded_one_is_warned_of_and_recorded(ablate, tmp_path):
    outcome = ablate(*BRIEF, rewards("seeded"))
    ablate(*BRIEF, rewards("seeded"), "output_dir=again")
    assert record(outcome.cell) == record(tmp_path / "again" / outcome.cell.name)
    assert unrepeatable(outcome.cell) is None
    samples = read_jsonl(outcome.cell / "samples.jsonl")
    assert len({row["reward"] for row in samples}) == len(samples)

    outcome = ablate(*BRIEF, rewards("noisy"), "output_dir=noisy")
    assert "noisy does not repeat its values" in outcome.err
    assert unrepeatable(next(tmp_path.glob("noisy/tiny-*"))) == ["noisy"]


@pytest.mark.slow
def test_an_added_reward_is_one_factor_in_the_report(ablate, command, tmp_path):
    ablate("-m", *BRIEF, "eval=toy_greedy", "reward.functions=[],[own.py:seeded]", "objective=grpo,raft")
    assert command("report").code == 0
    assert "none → seeded" in (tmp_path / "outputs/report/effects.md").read_text()
    report = (tmp_path / "outputs/report/report.md").read_text()
    assert [line for line in report.splitlines() if "data." in line and not line.startswith("| data.")] == []
    assert "data." not in (tmp_path / "outputs/report/effects.md").read_text()


@pytest.mark.parametrize("name", ["mapping", "texts"])
def test_values_that_are_no_list_of_numbers_are_refused(ablate, name):
    ablate(*BRIEF, rewards(name)).assert_refused(name, "Return a list")


def test_nan_is_left_out_and_counted(ablate):
    outcome = ablate(*BRIEF, rewards("half_nan"))
    assert [row["nan_rewards"] for row in read_jsonl(outcome.cell / "metrics.jsonl")] == [16, 16]
    assert "32 rollouts could not be scored, and were left out" in outcome.err
    assert "had many NaN rewards" in load_results().health[0]


def test_sys_exit_fails_the_cell(ablate, command):
    outcome = ablate(*BRIEF, rewards("quits"))
    assert outcome.code == 1
    assert "quits raised SystemExit" in outcome.err
    assert [cell["state"] for cell in json.loads(command("status", "--json").out)] == ["failed"]


def test_a_step_whose_signal_was_swallowed_is_not_kept(ablate, tmp_path):
    settings = *BRIEF, rewards("catches_all"), "train.steps=4", "train.checkpoint_every=2"
    (tmp_path / "armed").touch()
    assert ablate(*settings).code == 143
    cell = ablate(*settings).cell
    ablate(*settings, "output_dir=unbroken")
    assert record(cell) == record(tmp_path / "unbroken" / cell.name)


def test_rewards_get_trls_state_logs_and_single_event_loop(ablate):
    cell = ablate(*BRIEF, rewards("progress", "locked")).cell
    names = "reward_progress", "reward_locked", "steps_logged", "logged_reward"
    assert [[row[name] for name in names] for row in read_jsonl(cell / "metrics.jsonl")] == [
        [0, 1, 0, 7],
        [0.5, 1, 1, 7],
    ]
    samples = read_jsonl(cell / "samples.jsonl")
    assert [row["shouted"] for row in samples] == [row["response"].upper() for row in samples]


def test_the_state_has_every_field_of_transformers():
    assert {each.name for each in fields(TrainerState)} >= {each.name for each in fields(transformers.TrainerState)}
