import subprocess
import sys
from dataclasses import asdict, replace
from itertools import product

import pytest

from ablate.cell.planning import make_plan
from ablate.sweep import pipeline
from ablate.system import paths
from tests.support import BRIEF, compose, real


@pytest.fixture
def composed_cells(ablate, monkeypatch):
    """The configs that a command hands to the sweep, which is stopped before it looks for models."""

    def run(*arguments):
        seen = []

        def capture(jobs, callbacks, plans):
            seen.extend(job.config for job in jobs)
            raise KeyboardInterrupt

        monkeypatch.setattr(pipeline, "Sweep", capture)
        assert ablate(*arguments).code == 130
        return seen

    return run


def test_the_headline_command_composes_nine_cells_with_the_papers_values(composed_cells):
    cells = composed_cells("-m", "model=qwen05,qwen15,llama1b", "objective=grpo,rgra,raft")
    models = {
        "qwen05": "Qwen/Qwen2.5-0.5B-Instruct",
        "qwen15": "Qwen/Qwen2.5-1.5B-Instruct",
        "llama1b": "meta-llama/Llama-3.2-1B-Instruct",
    }
    assert [(cell.model.name, cell.model.path, cell.objective.name) for cell in cells] == [
        (name, path, objective) for name, path in models.items() for objective in ("grpo", "rgra", "raft")
    ]
    assert len({cell.sweep_name for cell in cells}) == 1
    for cell in cells:
        train = cell.train
        assert (cell.data.name, cell.data.size) == ("gsm8k", 1800)
        assert asdict(cell.model.lora) == {"rank": 128, "alpha": 128, "targets": None}
        assert (train.prompts_per_step, train.group_size, train.temperature, train.max_new_tokens) == (24, 8, 1, 512)
        assert (train.learning_rate, train.warmup_steps, train.schedule) == (1e-5, 5, "constant")
        assert (train.updates_per_rollout, train.minibatches, train.weight_decay, train.max_grad_norm) == (1, 1, 0, 1)
        assert cell.objective.kl_coef == (0 if cell.objective.name == "raft" else 0.005)
        assert (cell.reward.format, cell.reward.correct, cell.eval.max_new_tokens) == (0.1, 1, 2048)


@pytest.mark.parametrize(("objective", "steps"), [("grpo", 75), ("sft", 225)])
def test_the_default_is_one_epoch(objective, steps):
    assert real(lambda: make_plan(compose(f"objective={objective}"))).config.train.steps == steps


def test_sft_has_its_own_defaults_and_a_plain_override_reaches_every_objective():
    def rates(*overrides):
        return [compose(f"objective={name}", *overrides).train.learning_rate for name in ("grpo", "sft")]

    sft = compose("objective=sft").train
    assert (sft.prompts_per_step, sft.schedule) == (8, "linear")
    assert rates() == [1e-5, 1e-4]
    assert rates("model=tiny") == [1.5e-3, 3e-3]
    assert rates("model=tiny", "train.learning_rate=0.5") == [0.5, 0.5]
    assert rates("train.rl.learning_rate=0.5") == [0.5, 1e-4]


def test_tiny_brings_its_task_and_the_command_line_still_wins():
    tiny, moved = compose("model=tiny"), compose("model=tiny", "data=gsm8k", "eval=gsm8k")
    assert (tiny.data.name, tiny.eval.benchmarks) == ("toy", ["toy", "toy_greedy"])
    assert (moved.data.name, moved.eval.benchmarks) == ("gsm8k", ["gsm8k"])


def test_the_quickstart_runs_without_m_and_takes_overrides(composed_cells):
    cells = composed_cells("sweep=quickstart")
    objectives = ["base", "grpo", "grpo_pos", "raft", "reinforce", "rgra", "sft"]
    assert sorted((cell.objective.name, cell.seed) for cell in cells) == [(o, s) for o in objectives for s in range(3)]
    assert {(cell.model.name, cell.sweep_name) for cell in cells} == {("tiny", "quickstart")}
    assert [cell.seed for cell in composed_cells("sweep=quickstart", "objective=grpo", "seed=4,5")] == [4, 5]
    moved = composed_cells("sweep=quickstart", "model=qwen05", "seed=7")
    assert [(cell.model.name, cell.data.name, cell.seed) for cell in moved] == [("qwen05", "gsm8k", 7)] * 7


def test_the_papers_sweep_is_its_grid_with_the_base_rows_and_takes_overrides(composed_cells):
    cells = composed_cells("sweep=paper", "seed=7", "eval.limit=5")
    models, methods = ("qwen05", "qwen15", "llama1b"), ("base", "sft", "raft", "reinforce", "grpo_pos", "grpo", "rgra")
    assert sorted((cell.model.name, cell.objective.name, cell.seed) for cell in cells) == sorted(
        product(models, methods, [7])
    )
    assert {(len(cell.eval.benchmarks), cell.eval.limit, cell.sweep_name) for cell in cells} == {(9, 5, "paper")}


@pytest.mark.parametrize(
    ("name", "few", "cells"),
    [("length", "objective=raft", 2), ("offpolicy", "objective=rgra", 5), ("factorial", "", 64), ("laptop", "", 7)],
)
@pytest.mark.slow
def test_a_study_can_be_pointed_at_another_model(composed_cells, name, few, cells):
    moved = composed_cells(f"sweep={name}", "model=qwen05", "seed=0", *few.split())
    assert len({repr(cell) for cell in moved}) == cells
    assert {(cell.model.name, cell.sweep_name) for cell in moved} == {("qwen05", name)}


def test_another_path_does_not_pass_under_the_name_or_revision_of_the_chosen_model():
    other = compose("model.path=owner/Other-1.5B").model
    assert (other.name, other.revision) == ("Other-1.5B", None)
    named = compose("model=smol135", "model.path=owner/other", "model.name=mine", "model.revision=v2").model
    assert (named.name, named.revision) == ("mine", "v2")


def test_the_objectives_differ_only_where_the_paper_says():
    grpo, grpo_pos, rgra, reinforce = (
        compose(f"objective={name}").objective for name in ("grpo", "grpo_pos", "rgra", "reinforce")
    )
    assert grpo_pos == replace(grpo, name="grpo_pos", negatives="zero")
    assert rgra == replace(grpo, name="rgra", surrogate="log_prob")
    assert reinforce == replace(rgra, name="reinforce", baseline="none", scale="none")


@pytest.mark.parametrize(
    "file", sorted(paths.CONF.glob("*/*.yaml")), ids=lambda file: f"{file.parent.name}={file.stem}"
)
def test_every_option_composes_under_its_own_name(file):
    option = f"{file.parent.name}={file.stem}"
    needed = {"data=env": ["env=guess"], "objective=distill": ["teacher.path=builtin:tiny"]}.get(option, [])
    section = getattr(compose(option, *needed), file.parent.name)
    assert getattr(section, "name", file.stem) == (None if option == "env=none" else file.stem)


def test_help_lists_the_groups_without_importing_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "ablate", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "sweep: factorial, lag, laptop, length, mawps, offpolicy, paper, quickstart" in done.stdout
    assert " torch\n" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_multirun_flag_may_stand_between_overrides(command):
    outcome = command(*BRIEF, "wandb.mode=disabled", "-m", "objective=base")
    assert outcome.cell.name.startswith("tiny-base-s0")
