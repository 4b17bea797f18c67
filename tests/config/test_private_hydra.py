"""What Hydra reads, and what its flags show."""

import os
import shutil
from dataclasses import replace

import pytest
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ablate.config import loading
from ablate.config.private_hydra import Arguments, private_hydra
from ablate.sweep.compose import compose_command, compose_sweep
from ablate.system import paths
from tests.support import composing


def edit_unnoticeably(file, old, new):
    """Edit a file within one tick of its clock, and keep its size."""
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_edit_of_a_config_file_reaches_the_next_command_and_not_the_running_one(tmp_path):
    (tmp_path / "objective").mkdir()
    file = tmp_path / "objective" / "mine.yaml"
    file.write_text("defaults: [grpo, _self_]\nkl_coef: 0.1")
    arguments = Arguments(overrides=["objective=mine"])
    arguments.config_dir = str(tmp_path)
    with private_hydra(arguments) as hydra:
        command = compose_command(hydra, arguments)
        edit_unnoticeably(file, "0.1", "0.2")
        assert command.jobs()[0].config.objective.kl_coef == 0.1
    assert compose_sweep(arguments)[0].config.objective.kl_coef == 0.2


def test_an_edit_of_a_named_sweep_reaches_the_next_command(tmp_path, monkeypatch):
    shutil.copy(paths.SWEEPS / "quickstart.yaml", tmp_path)
    monkeypatch.setattr(paths, "SWEEPS", tmp_path)
    arguments = Arguments(overrides=["sweep=quickstart", "objective=grpo"])
    assert [job.config.seed for job in compose_sweep(arguments)] == [0, 1, 2]
    edit_unnoticeably(tmp_path / "quickstart.yaml", "0,1,2", "3,4,5")
    assert [job.config.seed for job in compose_sweep(arguments)] == [3, 4, 5]


def test_an_edit_of_a_models_file_keeps_its_name_and_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "CONF", shutil.copytree(paths.CONF, tmp_path / "conf"))
    arguments = Arguments(overrides=["model=smol135"], config_path=str(paths.CONF))
    before = compose_sweep(arguments)[0].config.model
    edit_unnoticeably(paths.CONF / "model" / "smol135.yaml", before.path, "owner/mirror")
    assert compose_sweep(arguments)[0].config.model == replace(before, path="owner/mirror")


def test_a_defaults_list_may_refer_to_the_choice_of_another_group(tmp_path):
    (tmp_path / "mine.yaml").write_text("defaults:\n  - config\n  - pairing: ${objective}\n  - _self_")
    (tmp_path / "pairing").mkdir()
    (tmp_path / "pairing" / "rgra.yaml").write_text("# @package _global_\nseed: 7")
    arguments = Arguments(overrides=["objective=rgra"], config_dir=str(tmp_path), config_name="mine")
    assert compose_sweep(arguments)[0].config.seed == 7


@pytest.mark.parametrize(
    ("overrides", "is_typed"),
    [
        (["model=tiny", "objective=dapo", "train.learning_rate=1", "label=3", "model.lora.targets=[1,q_proj]"], True),
        (["+objective.options={a:1,b:[2]}", "reward.functions=[a.py:f]", "reward.weights=[1]"], True),
        (["+eval.files.mine=a.csv", "++train.steps='3'", "eval.max_new_tokens=${train.max_new_tokens}"], True),
        (["train.logged_samples=???"], False),
    ],
)
def test_a_config_that_is_typed_already_gives_what_a_merge_with_the_schema_does(overrides, is_typed, monkeypatch):
    def outcome(composed):
        try:
            return repr(loading.resolved(loading.typed(composed)))
        except OmegaConfBaseException as error:
            return repr(error)

    with composing(*overrides) as composed:
        assert loading.is_typed_by(composed, loading.schema()) is is_typed
        direct = outcome(composed)
        untyped = OmegaConf.create(OmegaConf.to_container(composed))
        assert not loading.is_typed_by(untyped, loading.schema())
        assert direct == outcome(untyped)
        monkeypatch.setattr(loading, "is_typed_by", lambda *_: False)
        assert direct == outcome(composed)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["objective=sft", "--cfg", "job", "--resolve"], "  learning_rate: 0.0001\n"),
        (["--cfg", "hydra", "--package", "hydra.launcher"], "workers: null"),
        (["--hydra-help"], "hydra/launcher: ablate"),
        (["--shell-completion", "install=bash"], "hydra_bash_completion"),
    ],
)
def test_a_flag_of_hydra_shows_what_it_asks_for_and_writes_nothing(command, tmp_path, arguments, shown):
    outcome = command(*arguments)
    assert outcome.code == 0, outcome.err
    assert shown in outcome.out
    assert list(tmp_path.iterdir()) == []
