"""`compare` and `why` on recipes with stages, and on recipes that start from different weights."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ablate.analysis.inference.intervals import BenchmarkScores
from ablate.analysis.reading.outcomes import Evaluated, Outcome
from ablate.config.stages import stages_of
from ablate.questions.runner import Result, Runner
from ablate.store.folder import CellFolder
from tests.questions.simulated import WORLDS, record
from tests.support import GUESSES

EXAMPLES = Path(__file__).parents[2] / "examples"
WARM_START, RESETS = f"{EXAMPLES}/sft_then_grpo.yaml", f"{EXAMPLES}/reference_resets.yaml"
SMALL = (
    *("model=tiny", "wandb.mode=disabled", "hydra/launcher=basic"),
    *("data.size=32", "train.prompts_per_step=4", "eval=toy_greedy", "eval.limit=16"),
)
SHORT_WARM_START = "objective: sft\ntrain.steps: 2\nthen:\n  - {objective: grpo, train.steps: 1, restart: optimizer}\n"


@pytest.fixture
def planted(monkeypatch):
    """Give each cell an accuracy without training: SFT adds 20 points, and RL's best rate is 0.0045. List the plans."""
    plans = []

    def result(runner, job):
        plans.append(plan := runner.plan(job))
        plan.folder.write_json("provenance.json", {"identity": plan.identity})
        stages = stages_of(job.config)
        rate = next(stage.train.learning_rate for stage in stages if stage.objective.source == "rollouts")
        accuracy = 0.6 + 0.2 * (stages[0].objective.name == "sft") - 0.1 * abs(np.log(rate / 4.5e-3))
        right = np.random.default_rng(job.config.seed).random((1, 1000)) < accuracy
        evaluated = Evaluated("toy", BenchmarkScores.of(right.astype(float), np.arange(1000)))
        return Result(plan.folder, Outcome(plan.folder.path.name, job.config.seed, (evaluated,)))

    monkeypatch.setattr(Runner, "run_together", lambda runner, groups: [result(runner, jobs[0]) for jobs in groups])
    monkeypatch.setattr(Runner, "check", lambda *_: None)
    monkeypatch.setattr(Runner, "say_time", lambda *_: None)
    return plans


def ask(command, *words):
    outcome = command(*words[:3], *SMALL, *words[3:], "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out), outcome.err


def test_compare_tunes_the_rl_stage_alone_and_why_explains_the_gap_at_those_rates(command, planted):
    answer, plan = ask(command, "compare", f"objective=grpo,{WARM_START}", "--budget=16")
    assert "Tune the learning rate of sft_then_grpo from step 11 on toy_validation" in plan
    assert "Not tuned: 0.003 in steps 1 to 10 of sft_then_grpo." in plan
    assert "takes 10 steps of 4 samples, then 20 steps of 32 samples" in plan
    assert "tuned except 0.003 in steps 1 to 10 of sft_then_grpo, sft_then_grpo is better" in answer["sentence"]
    assert [recipe["learning_rate"] for recipe in answer["recipes"]] == [4.5e-3, 4.5e-3]
    staged = [plan.timeline for plan in planted if plan.config.then and plan.config.seed == 1000]
    assert {timeline.steps for timeline in staged} == {17, 30}
    assert min(timeline.steps_shared_with(staged[0]) for timeline in staged) == 10

    answer, _ = ask(command, "why", "grpo", WARM_START, "seed=0,1,2")
    assert "at the tuned learning rate 0.0045, after the untuned 0.003 in steps 1 to 10" in answer["sentence"]
    assert "they differ only in earlier stages (none → 10 steps of sft)" in answer["sentence"]


def test_why_matches_the_rl_stages_settings_and_keeps_the_earlier_stage_whole(command, planted):
    Path("mine.yaml").write_text(Path(WARM_START).read_text().replace("objective: grpo", "objective: grpo_pos"))
    answer, _ = ask(command, "why", "grpo", "mine.yaml", "seed=0,1")
    shares = {share["setting"]: share["value"] for share in answer["shares"]}
    assert shares == pytest.approx({"earlier stages": 20, "objective.negatives": 0}, abs=2)
    kinds = {(plan.steps, plan.timeline.stages[-1].settings["objective.negatives"]) for plan in planted}
    assert kinds == {(20, "keep"), (20, "zero"), (30, "keep"), (30, "zero")}
    assert {plan.timeline.stages[0].settings["train.learning_rate"] for plan in planted if plan.config.then} == {3e-3}


@pytest.mark.slow
def test_every_mixture_with_resets_takes_as_many_steps_as_the_two_recipes(command, planted):
    answer, plan = ask(command, "why", "grpo_pos", RESETS, "seed=0,1")
    assert "later changes: none → restart 3 times" in plan
    assert {share["setting"] for share in answer["shares"]} == {"later changes", "objective.negatives"}
    assert {(plan.steps, len(plan.timeline.stages)) for plan in planted} == {(20, 1), (20, 4)}


@pytest.mark.slow
def test_recipe_is_an_axis_and_a_later_rate_keeps_its_ratio(command, planted):
    Path("drop.yaml").write_text("train.steps: 15\nthen:\n  - {train.steps: 5, train.learning_rate: 1.5e-4}\n")
    answer, _ = ask(command, "compare", f"recipe=drop.yaml,{RESETS}", "--budget=12", "objective=rgra")
    assert [recipe["recipe"] for recipe in answer["recipes"]] == ["drop", "reference_resets"]
    dropping = [plan.timeline.stages for plan in planted if plan.config.recipe == "drop.yaml" and plan.steps == 20]
    rates = {tuple(stage.settings["train.learning_rate"] for stage in stages) for stages in dropping}
    assert rates == {(1.5e-3, 1.5e-4), (4.5e-3, 4.5e-4), (1.35e-2, 1.35e-3)}


@pytest.mark.usefixtures("planted")
def test_a_critics_warm_up_is_an_earlier_stage(command):
    Path("vapo.yaml").write_text("objective: ppo\ntrain.learning_rate: 0\nthen:\n  - train.learning_rate: 1.5e-3\n")
    plan = command("why", "ppo", "vapo.yaml", *SMALL, "--plan").out
    assert "among 1 setting" in plan
    assert "earlier stages: none → 20 steps of ppo" in plan
    assert "Not tuned: 0 in steps 1 to 20" in command("compare", "objective=ppo,vapo.yaml", *SMALL, "--plan").out


@pytest.mark.usefixtures("planted")
def test_distillation_is_an_earlier_stage_although_it_has_rollouts(command):
    Path("taught.yaml").write_text(Path(WARM_START).read_text().replace("objective: sft", "objective: self_distill"))
    plan = command("why", "grpo", "taught.yaml", *SMALL, "--plan").out
    assert "among 1 setting" in plan
    assert "earlier stages: none → 10 steps of self_distill" in plan


@pytest.mark.usefixtures("planted")
def test_an_objective_with_stages_from_the_command_loses_its_bare_name(command):
    later = "+then.0.reward.control=random"
    assert (
        "grpo_staged control=random and raft_staged"
        in command("compare", "objective=grpo,raft", *SMALL, later, "--plan").out
    )


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (f"why sft {WARM_START}", "their stages cannot be matched"),
        (f"compare objective=grpo recipe={WARM_START}", "two objectives or more"),
        (f"compare objective=grpo,raft recipe={WARM_START}", "chooses its own objective"),
        (f"compare objective=grpo,raft recipe={WARM_START},{RESETS}", "takes one list"),
        (f"compare objective={RESETS},grpo recipe={WARM_START}", "cannot take another"),
    ],
    ids=["unlike stages", "one recipe", "two objectives for one run", "two lists", "a recipe on a recipe"],
)
def test_what_has_no_fair_reading_is_refused(command, asked, words):
    command(*asked.split(), *SMALL).assert_refused(words)


@pytest.mark.slow
def test_real_runs_share_their_sft_stage_whose_tokens_are_not_generated_ones(command):
    Path("warm.yaml").write_text(SHORT_WARM_START)
    answer, log = ask(command, "compare", "objective=base,warm.yaml", "--budget=6")
    assert log.count("which has the first 2 steps") == 4
    cells = [CellFolder(file.parent) for file in Path("outputs").glob("**/result.json")]
    rollouts = sum(row["tokens"] for cell in cells for row in cell.metrics()[2:])
    tests = sum(row["tokens"] for cell in cells for entry in cell.evaluations().values() for row in cell.answers(entry))
    assert answer["tokens"] == rollouts + tests


@pytest.mark.slow
def test_a_recipe_may_start_from_a_checkpoint_and_the_answer_says_what_that_leaves_open(command):
    adapter = command(*SMALL, *GUESSES, "objective=sft", "train.steps=2").cell / "adapter"
    Path("tuned.yaml").write_text(f"model.path: {adapter}\n")
    answer, _ = ask(command, "why", "grpo", "tuned.yaml", "train.steps=1", "seed=0,1")
    assert [share["setting"] for share in answer["shares"]] == ["starting weights"]
    assert "tuned starts from adapter and grpo from tiny, and the interval does not cover" in answer["sentence"]


@pytest.mark.slow
def test_rates_that_share_a_first_stage_leave_false_verdicts_at_their_level():
    world = WORLDS["A first stage brings nearly all luck, no best rate"].among_equals()
    assert record(replace(world, runs_for_each=12), trials=60).false <= 0.05
