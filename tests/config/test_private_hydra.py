"""What Hydra reads, and what its flags show."""

import os
import shutil

import pytest

from ablate.config.private_hydra import Arguments, private_hydra
from ablate.sweep.compose import compose_command, compose_sweep
from ablate.system import paths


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
