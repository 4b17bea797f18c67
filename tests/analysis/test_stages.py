"""Reports on cells with stages, forks and annealing. Their identities are real, and their answers made up."""

import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from ablate import load_curves, load_results
from ablate.analysis.inference.comparisons import compare
from ablate.analysis.inference.effects import factorials
from ablate.analysis.inference.findings import make_findings
from ablate.analysis.inference.intervals import ALPHA, BenchmarkScores, SeedScores, difference
from ablate.analysis.inference.noise import noise_floors
from ablate.analysis.inference.placebos import placebo_gains
from ablate.analysis.options import Options
from ablate.analysis.report import make_report
from ablate.analysis.study import Study
from ablate.analysis.workspace import view
from ablate.cell.planning import make_plans
from ablate.config.private_hydra import Arguments
from ablate.store.state import update_state
from ablate.sweep.compose import compose_sweep
from ablate.sweep.pipeline import Sweep
from ablate.tracking.server import Project
from tests.analysis.made_up import answers, evaluate, first

EXAMPLES = Path(__file__).parents[2] / "examples"
WARM_START, RESETS = f"recipe={EXAMPLES}/sft_then_grpo.yaml", f"recipe={EXAMPLES}/reference_resets.yaml"
FROM_16 = ("train.steps=15", "+then.0.train.steps=5")


def jobs(root, *overrides):
    return compose_sweep(
        Arguments(overrides=["model=tiny", "data.size=32", "eval=none", f"output_dir={root}", *overrides])
    )


def store(root, *overrides, right=lambda seed: 100, parents=()):
    """Write the cells of a sweep. `right` gives a seed's right answers of 200, and `parents` each seed's parent."""
    plans = make_plans([job.config for job in jobs(root, *overrides)])
    for plan in plans:
        folder, seed = plan.folder, plan.config.seed
        forked = {"forked_from": parents[seed].path.name} if parents else {}
        update_state(folder, state="done", **plan.labels)
        folder.start(asdict(plan.config), {"identity": plan.identity, **forked})
        for step in range(1, plan.identity["train.steps"] + 1):
            has_rollouts = plan.timeline.stage_at(step).settings["objective.source"] == "rollouts"
            rollouts = {"reward": 0.5, "length": 10.0} if has_rollouts else {}
            folder.record_step({"step": step, "seconds": 1.0, "tokens": 100, **rollouts}, [])
        evaluate(folder, "test", answers(first(right(seed))))
        folder.write_result(plan.labels, list(folder.evaluations().values()))
    return [plan.folder for plan in plans]


def labels(root):
    return [variant.label for variant in Study.of(root).variants]


@pytest.mark.parametrize(
    ("overrides", "label"),
    [
        ((*FROM_16, "+then.0.train.learning_rate=1e-4"), "grpo (from step 16 learning_rate=0.0001)"),
        ((*FROM_16, "+then.0.reward.control=random"), "grpo (from step 16 reward.control=random)"),
        ((*FROM_16, "+then.0.objective=dapo"), "grpo (from step 16 dapo)"),
        (
            ("objective=sft", "+then.0.objective=grpo", "+then.0.objective.kl_coef=0"),
            "sft (from step 21 grpo kl_coef=0.0)",
        ),
        (("objective=ppo", *FROM_16, "+then.0.objective.value_clip=null"), "ppo (from step 16 value_clip=null)"),
        (("+anneal.objective.kl_coef.to=0",), "grpo (kl_coef annealed to 0)"),
        (
            ("train.steps=2", "+then.0.restart=[reference]", "+then.0.repeat=50"),
            "grpo (from step 3 restart=reference every 2 steps until step 101)",
        ),
        ((WARM_START,), "sft_then_grpo"),
        ((WARM_START, "reward.control=random"), "sft_then_grpo reward.control=random"),
        ((RESETS, "+then.0.objective.kl_coef=0.5"), "reference_resets then.0.objective.kl_coef=0.5"),
    ],
)
def test_a_label_says_what_changes_in_the_run(tmp_path, overrides, label):
    store(tmp_path, *overrides)
    (variant,) = Study.of(tmp_path).variants
    assert variant.label == label
    assert variant.objective not in ("grpo", "sft")
    assert bool(variant.placebo) == ("control" in label)
    assert variant.title.endswith("(modified)") == ("kl_coef=" in label)
    assert sum(key.startswith("then.") for key in variant.settings) <= 7
    later_parts = {key.rpartition(".")[2] for key in variant.settings if key.startswith("then.0.objective.")}
    assert later_parts <= {"name", "kl_coef", "value_clip"}


def test_teachers_in_folders_are_told_apart_by_their_names(tmp_path, random_models):
    small = shutil.copytree(random_models["llama"], tmp_path / "small")
    large = shutil.copytree(random_models["qwen2"], tmp_path / "large" / "model")
    store(tmp_path / "outputs", "objective=distill", f"teacher.path={small},{large}")
    store(tmp_path / "outputs", *FROM_16, "+then.0.objective=distill", f"+then.0.teacher.path={small}")
    assert set(labels(tmp_path / "outputs")) == {
        "distill teacher.path=small",
        "distill teacher.path=large",
        "grpo (from step 16 distill teacher.path=small)",
    }


def test_a_queued_seed_joins_the_row_of_a_finished_one(tmp_path):
    store(tmp_path, WARM_START, "seed=1")
    Sweep(jobs(tmp_path, WARM_START, "seed=0")).queue()
    (variant,) = Study.of(tmp_path).variants
    assert [cell.state for cell in variant.cells] == ["queued", "done"]
    assert variant.cells[0].settings == variant.cells[1].settings


def test_rl_is_matched_with_rl_and_only_its_tokens_count(tmp_path):
    store(tmp_path, "train.rl.learning_rate=1e-3,2e-3")
    store(tmp_path, WARM_START, "train.rl.learning_rate=1e-3,2e-3", "train.group_size=4")
    across = [test for test in compare(Study.of(tmp_path)) if test.first.objective != test.second.objective]
    assert [(test.first.label, test.second.label) for test in across] == [
        (f"sft_then_grpo then.0.train.learning_rate={rate}", f"grpo train.learning_rate={rate}")
        for rate in (1e-3, 2e-3)
    ]
    assert across[0].confounders == ["train.group_size"]
    assert [side.runs[0].training_tokens for side in across[0].sides] == [2000, 2000]

    curve = load_curves(tmp_path).query("objective == 'sft_then_grpo'").groupby("step").stage.first()
    assert curve.tolist() == [1] * 10 + [2] * 20
    assert set(load_results(tmp_path)["train.group_size"]) == {4, 8}
    workspace = view(Study.of(tmp_path), "tiny", [], Project("", "team", "ablate"))
    assert "Stages" in [section.name for section in workspace.sections]
    assert "train.learning_rate" in [key.name for key in workspace.runset_settings.groupby]
    assert "From step 11" in str(make_report([tmp_path], Options()).glossary.rows)


def test_no_such_cell_stands_in_for_a_method_of_the_paper(tmp_path):
    store(tmp_path, "objective=grpo_pos", "seed=0,1")
    store(tmp_path, "+anneal.objective.kl_coef.to=0", "seed=0,1")
    store(tmp_path, RESETS, "seed=0,1")
    study = Study.of(tmp_path)
    assert not any(claim.is_testable for claim in make_findings(study, compare(study)).claims)


def test_a_later_change_that_cannot_act_has_the_same_gradient_and_gives_no_noise_floor(tmp_path):
    store(tmp_path)
    store(tmp_path, *FROM_16, "+then.0.objective.clip_high=0.3", "+then.0.train.updates_per_rollout=1,2")
    study = Study.of(tmp_path)
    plain, on_policy, off_policy = study.variants
    assert study.same_gradient_as(on_policy) is plain
    assert study.same_gradient_as(off_policy) is None
    assert not off_policy.on_policy
    assert [floor.gaps for floor in noise_floors(study, study.variants)] == [()]


def test_a_later_placebo_is_set_against_the_unbroken_run(tmp_path):
    store(tmp_path, "train.steps=15,20")
    store(tmp_path, *FROM_16, "+then.0.reward.control=random")
    (gain,) = placebo_gains(compare(Study.of(tmp_path)))
    assert gain.over_placebo.first.label == "grpo train.steps=20"


@pytest.mark.slow
def test_later_settings_are_crossed_although_one_value_is_no_change(tmp_path):
    store(tmp_path, *FROM_16, "+then.0.train.learning_rate=1.5e-3,1e-4", "+then.0.train.group_size=2,4")
    (factorial,), _ = factorials(Study.of(tmp_path))
    assert len(factorial.effects) == 3
    assert len(set(labels(tmp_path))) == 4


@pytest.mark.parametrize(("forked", "verdict"), [("0", "these runs only"), ("0,1", "no verdict"), ("0,1,2", "real")])
def test_forks_are_compared_with_their_own_parents_and_judge_the_recipe_only_on_all_seeds(tmp_path, forked, verdict):
    luck = [20, 80, 140]
    parents = store(tmp_path, "seed=0,1,2", right=luck.__getitem__)
    change = *FROM_16, "+then.0.train.learning_rate=1e-4", f"seed={forked}"
    store(tmp_path, *change, right=lambda seed: luck[seed] + 30, parents=parents)
    (test,) = compare(Study.of(tmp_path))
    assert test.gap.value == pytest.approx(0.15)
    assert test.verdict == verdict


@pytest.mark.parametrize(
    "other_seeds", [(0, 1, 2), *(pytest.param(seeds, marks=pytest.mark.slow) for seeds in [(0, 1, 2, 3, 4), (1, 2, 3)])]
)
def test_shared_first_steps_leave_false_verdicts_at_their_level(other_seeds):
    """The shared steps bring 8 points between seeds, and the later ones 3."""
    random, trials, false = np.random.default_rng(0), 1000, 0
    for _ in range(trials):
        shared = random.normal(0.5, 0.08, 5)
        sides = []
        for seeds in ((0, 1, 2), other_seeds):
            levels = shared[list(seeds)] + random.normal(0, 0.03, len(seeds))
            right = random.random((len(seeds), 1000)) < levels[:, None]
            sides.append(SeedScores(seeds, (BenchmarkScores.of(right.astype(float)),)))
        gap, _ = difference(*sides)
        false += not gap.low <= 0 <= gap.high
    assert false / trials <= ALPHA + 2 * np.sqrt(ALPHA / trials)
