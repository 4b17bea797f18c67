"""A cell that was stopped, damaged or made longer ends like one that ran in one go."""

import json
import os
import pickle
import shutil
import signal
import subprocess

import pytest

from ablate.cell import evaluate
from ablate.system.files import read_jsonl, write_json
from ablate.training.trainer import Trainer
from tests.support import BRIEF, record

# Ten problems, so that step 3 straddles two epochs.
CELL = (*BRIEF, "train.steps=5", "data.size=10", "train.checkpoint_every=2", "train.learning_rate=0.01")
UNBROKEN = {}  # by command: several tests compare with the same run


@pytest.fixture
def unbroken(ablate, tmp_path):
    def run(*arguments):
        if (key := repr(arguments).replace(str(tmp_path), "")) not in UNBROKEN:
            assert ablate(*arguments, "output_dir=unbroken").code == 0
            (cell,) = tmp_path.glob("unbroken/tiny-*")
            UNBROKEN[key] = record(cell)
            assert any(step["grad_norm"] for step in UNBROKEN[key]["metrics"])
        return UNBROKEN[key]

    return run


@pytest.fixture
def stopped(ablate, tripwire):
    """A cell with the checkpoints of steps 2 and 3, and its command."""
    tripwire.set(step=4, signal="SIGTERM")
    (cell,) = ablate(*CELL, tripwire.reward).cells
    return cell, (*CELL, tripwire.reward)


def checkpoints(cell):
    return sorted(file.stem for file in cell.glob("checkpoints/*"))


def runs(cell):
    return json.loads((cell / "provenance.json").read_text())["runs"]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGUSR2", "SIGINT"])
def test_a_signal_keeps_the_last_finished_step(ablate, tripwire, unbroken, name):
    tripwire.set(step=4, signal=name)
    outcome = ablate(*CELL, tripwire.reward)
    assert (outcome.code, checkpoints(*outcome.cells)) == (128 + signal.Signals[name], ["step-2", "step-3"])
    assert f"Interrupted by {name}. Run the same command" in outcome.err
    resumed = ablate(*CELL, tripwire.reward)
    assert ("resuming after step 3" in resumed.out, resumed.err, checkpoints(resumed.cell)) == (True, "", ["step-5"])
    assert record(resumed.cell) == unbroken(*CELL, tripwire.reward)


@pytest.mark.parametrize(("update", "kept"), [(1, 0), (7, 3), (8, 4)], ids=["first", "not the last", "the last"])
def test_a_signal_between_a_steps_updates_undoes_or_completes_it(ablate, unbroken, monkeypatch, update, kept):
    arguments, calls, apply = (*CELL, "train.updates_per_rollout=2"), [], Trainer.optim_step

    def signalled(self, learning_rate):
        calls.append(apply(self, learning_rate))
        if len(calls) == update:
            os.kill(os.getpid(), signal.SIGTERM)
        return calls[-1]

    monkeypatch.setattr(Trainer, "optim_step", signalled)
    assert f"step {kept} of 5 is kept" in ablate(*arguments).out
    assert record(ablate(*arguments).cell) == unbroken(*arguments)


def test_checkpoints_also_come_by_the_minute(ablate, tripwire):
    tripwire.set(step=4, signal="SIGKILL")
    outcome = ablate("-m", *CELL, tripwire.reward, "train.checkpoint_every=null", "train.checkpoint_minutes=1e-9")
    assert checkpoints(*outcome.cells) == ["step-2", "step-3"]


class Bomb:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("file", "damage", "words"),
    [
        ("checkpoints/step-3.safetensors", lambda content: content[:-100], "is damaged"),
        ("checkpoints/step-3.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        ("checkpoints/step-3.safetensors", lambda _: pickle.dumps(Bomb()), "is damaged"),
        ("metrics.jsonl", lambda content: content[:-30], "half written"),
    ],
    ids=["truncated", "one bit", "a pickle", "half a line"],
)
def test_damage_is_reported_and_the_checkpoint_before_it_is_used(
    ablate, stopped, unbroken, tmp_path, file, damage, words
):
    cell, command = stopped
    (cell / file).write_bytes(damage((cell / file).read_bytes()))
    outcome = ablate(*command)
    assert (words in outcome.err, "resuming after step 2" in outcome.out) == (True, True)
    assert record(outcome.cell) == unbroken(*command)
    assert not (tmp_path / "unpickled").exists()


def test_a_missing_log_costs_no_checkpoint(ablate, stopped):
    cell, command = stopped
    (cell / "samples.jsonl").unlink()
    outcome = ablate(*command)
    assert (outcome.code, "samples.jsonl is missing" in outcome.err) == (1, True)
    assert checkpoints(cell) == ["step-2", "step-3"]


def test_half_a_line_after_the_checkpoint_costs_no_step(ablate, stopped, unbroken):
    cell, command = stopped
    for name in ("metrics.jsonl", "samples.jsonl"):
        with (cell / name).open("ab") as log:
            log.write('{"step": 4, "response": "é'.encode()[:-1])
    outcome = ablate(*command)
    assert (outcome.err.count("half written"), "resuming after step 3" in outcome.out) == (2, True)
    assert record(outcome.cell) == unbroken(*command)


def test_a_full_disk_says_so_and_loses_nothing(ablate, unbroken, tmp_path):
    (tmp_path / "outputs").mkdir()
    # Room for one checkpoint of 240 kB, and not for two.
    mount = ["mount", "-t", "tmpfs", "-o", "size=400k", "none", tmp_path / "outputs"]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        outcome = ablate(*CELL)
        assert (outcome.code, "Traceback" in outcome.err, checkpoints(*outcome.cells)) == (1, False, ["step-2"])
        assert outcome.err.startswith("Error: The disk or your quota is full at outputs/")
        shutil.copytree(tmp_path / "outputs", tmp_path / "rescued")
    finally:
        subprocess.run(["umount", tmp_path / "outputs"], check=True)
    (tmp_path / "rescued").replace(tmp_path / "outputs")
    outcome = ablate(*CELL)
    assert "resuming after step 2" in outcome.out
    assert record(outcome.cell) == unbroken(*CELL)


def test_an_evaluation_goes_on_from_its_last_finished_block(ablate, unbroken, monkeypatch):
    arguments, sizes, answer = (*BRIEF, "eval.samples=3", "eval.block_size=10"), [], evaluate.grade_block

    def counted(block, *rest):
        sizes.append(len(block))
        if len(sizes) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return answer(block, *rest)

    monkeypatch.setattr(evaluate, "grade_block", counted)
    assert ablate(*arguments).code == 143
    assert ablate(*arguments, "eval=none").code == 0  # another command in between keeps the block
    cell = ablate(*arguments).cell
    assert sizes == [10, 10, 10, 4]
    assert (record(cell), (cell / ".blocks").exists()) == (unbroken(*arguments), False)


def test_an_evaluation_on_the_way_keeps_its_blocks_through_a_crash(ablate, monkeypatch):
    arguments = *BRIEF, "eval.every=1", "eval.block_size=5", "train.checkpoint_every=null"
    sizes, answer = [], evaluate.grade_block

    def counted(block, *rest):
        sizes.append(len(block))
        assert len(sizes) != 2
        return answer(block, *rest)

    monkeypatch.setattr(evaluate, "grade_block", counted)
    assert (ablate(*arguments).code, ablate(*arguments).code, sizes) == (1, 0, [5, 3, 3, 5, 3])


@pytest.mark.parametrize(
    ("shorter", "longer", "continues"),
    [
        (["eval.every=2"], ["eval.every=2", "train.keep_adapter_every=3"], True),
        (["train.schedule=linear", "train.warmup_steps=1"], ["train.schedule=linear", "train.warmup_steps=1"], False),
        ([], ["eval.every=2"], False),
        (["train.learning_rate=0.02"], [], False),
    ],
    ids=["constant rate", "decaying rate", "an evaluation on the way", "another rate"],
)
def test_more_steps_go_on_from_the_shorter_cell_only_where_that_changes_nothing(
    ablate, unbroken, shorter, longer, continues
):
    short = ablate(*CELL, "train.steps=3", *shorter).cell
    before = {file: file.stat().st_mtime_ns for file in short.rglob("*")}
    outcome = ablate(*CELL, *longer)
    (long,) = set(outcome.cells) - {short}
    assert ("resuming after step 3" in outcome.out, outcome.err) == (continues, "")
    assert record(long) == unbroken(*CELL, *longer)
    assert {file: file.stat().st_mtime_ns for file in short.rglob("*")} == before


@pytest.mark.parametrize(
    ("value", "continues"),
    [("state.global_step", True), ("getattr(state, 'max' + '_steps')", False), ("len(vars(state))", False)],
)
def test_more_steps_go_on_unless_a_reward_has_read_the_length_of_the_run(ablate, tmp_path, value, continues):
    body = f"state = others['trainer_state']\n    return [{value}] * len(completions)"
    (tmp_path / "own.py").write_text(f"def reward(completions, **others):\n    {body}\n")
    cell = *BRIEF, "eval=none", "train.warmup_steps=0", "reward.functions=[own.py:reward]"
    assert ablate(*cell, "train.steps=1").code == 0
    outcome = ablate(*cell, "train.steps=2")
    assert ("resuming after step 1" in outcome.out) == continues


def test_kept_adapters_are_evaluated_later_as_they_would_have_been_on_the_way(ablate, unbroken):
    assert ablate(*CELL, "train.keep_adapter_every=2", "eval=none").code == 0
    later = ablate(*CELL, "eval.every=2")
    assert ("  train" in later.out, later.err) == (False, "")
    assert record(later.cell) == unbroken(*CELL, "train.keep_adapter_every=2", "eval.every=2")


def test_evaluations_that_are_first_asked_for_on_resuming_are_made_up_or_warned_of(ablate, tripwire):
    tripwire.set(step=4, signal="SIGTERM")
    assert ablate(*CELL, tripwire.reward, "train.keep_adapter_every=2").code == 143
    outcome = ablate(*CELL, tripwire.reward, "eval.every=1")
    assert [entry["step"] for entry in read_jsonl(outcome.cell / "eval_steps.jsonl")] == [2, 3, 4, 5]
    assert "kept no adapter of step 1" in outcome.err


def test_other_circumstances_are_warned_of_and_recorded_and_the_threads_are_kept(ablate, stopped):
    cell, command = stopped
    provenance = json.loads((cell / "provenance.json").read_text())
    provenance["runs"][0] |= {"device": "H100", "engine": "vllm", "threads": 2}
    provenance["runs"][0]["versions"]["torch"] = "2.0"
    write_json(cell / "provenance.json", provenance)
    outcome = ablate(*command, "device=cpu")
    assert all(words in outcome.err for words in ("versions.torch was 2.0", "device was H100", "engine was vllm"))
    assert set(runs(cell)[1]["changed"]) == {"versions.torch", "device", "engine"}
    assert runs(cell)[1]["threads"] == 2


@pytest.mark.parametrize("name", ["provenance.json", "state.json"])
def test_a_folder_of_a_newer_format_is_refused_and_left_untouched(ablate, command, stopped, name):
    cell, arguments = stopped
    write_json(cell / name, json.loads((cell / name).read_text()) | {"format_version": 2})
    before = {file: file.stat().st_mtime_ns for file in cell.rglob("*")}
    for outcome in (ablate(*arguments), ablate("-m", *arguments, "seed=0,1"), command("regrade"), command("status")):
        assert (outcome.code, "newer ablate" in outcome.err, outcome.cells) == (1, True, [cell])
    assert {file: file.stat().st_mtime_ns for file in cell.rglob("*")} == before
