"""What was hashed or stored is checked again when it is loaded."""

import shutil

import pytest

from ablate import load_results
from ablate.cell.planning import make_plan
from ablate.system.files import file_sha256, json_sha256
from tests.support import BRIEF, QUICK, compose, record

SWAP = """
import pathlib, shutil

def swap(completions):
    if pathlib.Path("outputs").exists() and list(pathlib.Path("outputs").glob("*-s0-*/result.json")):
        if (other := pathlib.Path("other.safetensors")).exists():
            other.replace("model/model.safetensors")
    return [0] * len(completions)
"""


def zeroed(data):
    return data[: len(data) // 4].ljust(len(data), b"\0")


def truncated(data):
    return data[:100]


@pytest.mark.parametrize(("damage", "has_checksum"), [(zeroed, True), (zeroed, False), (truncated, True)])
def test_a_damaged_adapter_is_written_again_from_the_checkpoint(ablate, tmp_path, damage, has_checksum):
    cell = ablate(*QUICK).cell
    shutil.copytree(tmp_path / "outputs", tmp_path / "sound")
    if not has_checksum:  # as in format 1
        for folder in (cell, tmp_path / "sound" / cell.name):
            (folder / "adapter/SHA256SUMS").unlink()
    weights = cell / "adapter/adapter_model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    assert "written again from the checkpoint" in ablate(*QUICK, "eval.limit=9").err
    ablate(*QUICK, "eval.limit=9", "output_dir=sound")
    assert record(cell) == record(tmp_path / "sound" / cell.name)


def test_a_damaged_adapter_without_a_checkpoint_is_refused(ablate, command):
    cell = ablate(*BRIEF).cell
    shutil.rmtree(cell / "checkpoints")
    weights = cell / "adapter/adapter_model.safetensors"
    weights.write_bytes(zeroed(weights.read_bytes()))
    for outcome in (ablate(*BRIEF, "eval.limit=9"), command("export", str(cell), "--out", "merged")):
        assert outcome.code == 1
        assert "is damaged" in outcome.err


def test_weights_that_are_replaced_during_a_sweep_are_refused(ablate, random_models, tmp_path):
    weights = shutil.copytree(random_models["qwen2"], tmp_path / "model") / "model.safetensors"
    (tmp_path / "other.safetensors").write_bytes(weights.read_bytes()[:-4] + bytes(4))
    (tmp_path / "own.py").write_text(SWAP)
    outcome = ablate("-m", *BRIEF, "model.path=model", "reward.functions=[own.py:swap]", "seed=0,1,2")
    assert outcome.code == 1
    assert "have changed since the sweep began" in outcome.err
    assert load_results().dropna(subset="accuracy").seed.tolist() == [0]


def test_notes_beside_a_local_model_change_no_cell_old_or_new(ablate, command, random_models, tmp_path, monkeypatch):
    model = shutil.copytree(random_models["qwen2"], tmp_path / "model")
    settings = *BRIEF, "objective=sft", "model.path=model"
    plain = make_plan(compose(*settings)).folder
    (model / "log.txt").write_text("An earlier release hashed this too.")
    assert make_plan(compose(*settings)).folder == plain

    with monkeypatch.context() as release:
        every_file = json_sha256({file.name: file_sha256(file) for file in model.iterdir()})
        release.setattr("ablate.models.source._content_hash", lambda folder: every_file)
        old = ablate(*settings).cell
    assert old.name != plain.path.name
    (model / "notes.txt").write_text("This came later.")
    outcome = ablate(*settings)
    assert "finished already" in outcome.out
    assert outcome.cell == old
    assert ablate(*settings, "eval.limit=3").code == 0
    assert command("export", str(old), "--out", "merged").code == 0


def test_answers_that_a_copy_has_hidden_are_named(ablate, command, tmp_path):
    ablate(*BRIEF, "objective=base")
    (answers,) = (tmp_path / "outputs").glob("*/eval/*")
    ablate(*BRIEF, "objective=base", "eval.limit=9", "output_dir=other")
    shutil.copytree(tmp_path / "other", tmp_path / "outputs", dirs_exist_ok=True)
    outcome = command("report")
    assert answers.name in outcome.out + outcome.err
