"""Cells of the first release have another hash for a local model with notes beside it."""

import os

import pytest

from ablate.models.source import resolve
from ablate.store.folder import CellFolder
from ablate.store.model_revisions import revision_in_identity
from ablate.system.files import file_sha256, json_sha256


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name in ("config.json", "model.safetensors", "trainer_state.json", "log.txt", "README.md"):
        (folder / name).write_text(f"The content of {name}")
        os.utime(folder / name, (1, 1))
    return folder


def first_release_hash(folder):
    patterns = "*.json", "*.txt", "*.jinja", "*.model", "*.safetensors"
    return json_sha256({file.name: file_sha256(file) for pattern in patterns for file in folder.glob(pattern)})


def store_cell(model, revision):
    provenance = {"model": {"kind": "folder", "path": str(model)}, "identity": {"model.revision": revision}}
    CellFolder(model.parent / "outputs" / revision).start({"model": {"name": "own"}}, provenance)
    return revision


def planned_revision(model):
    return revision_in_identity(resolve(str(model), None), model.parent / "outputs")


@pytest.mark.parametrize("later_notes", [0, 1, 20])
def test_the_cells_are_found_whatever_notes_came_later_and_wherever_the_model_lies(model, later_notes, capsys):
    stored = store_cell(model, first_release_hash(model))
    for number in range(later_notes):
        (model / f"{number}.json").write_text("{}")
    assert planned_revision(model.rename(model.with_name("moved"))) == stored
    assert capsys.readouterr().err == ""


def test_they_are_found_in_a_copy_that_has_lost_the_order_of_the_notes(model):
    stored = store_cell(model, first_release_hash(model))
    (model / "eval_results.json").write_text("{}")
    os.utime(model / "eval_results.json", (1, 1))
    assert planned_revision(model) == stored


@pytest.mark.parametrize("changed", ["model.safetensors", "config.json", "tokenizer.json", "log.txt"])
def test_a_model_that_is_not_provably_the_same_gets_new_cells_and_a_warning(model, changed, capsys):
    stored = store_cell(model, first_release_hash(model))
    (model / changed).write_text("Something else")
    assert planned_revision(model) == resolve(str(model), None).revision != stored
    assert "were made from other files" in capsys.readouterr().err


def test_the_cells_of_another_model_cause_no_warning(model, capsys):
    store_cell(model.with_name("elsewhere"), "0" * 64)
    assert planned_revision(model) == resolve(str(model), None).revision
    assert capsys.readouterr().err == ""


def test_cells_with_the_models_own_hash_come_first(model, capsys):
    store_cell(model, first_release_hash(model))
    own = store_cell(model, resolve(str(model), None).revision)
    assert planned_revision(model) == own
    assert capsys.readouterr().err == ""
