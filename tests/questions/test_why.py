"""The command `why`: on real cells of the tiny model, and on planted outcomes where only its answer is in question."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ablate import load_results
from ablate.analysis.inference.intervals import BenchmarkScores
from ablate.analysis.reading.outcomes import Evaluated, Outcome
from ablate.questions.runner import Result, Runner
from ablate.store.collapse import Collapse
from ablate.store.health import EVALUATION_ERRORS, NO_GRADIENT
from ablate.system.errors import AblateError

SMALL = ("model=tiny", "wandb.mode=disabled", "train.prompts_per_step=4", "eval=toy_greedy", "eval.limit=16")
HERE = "hydra/launcher=basic"  # in this process, which has imported torch already
CALM = "objective: grpo\ntrain.learning_rate: 1.5e-3\ntrain.updates_per_rollout: 1\n"
HOT = "objective: grpo\ntrain.learning_rate: 4.0e-2\ntrain.updates_per_rollout: 2\n"


@pytest.fixture
def why(command):
    """Return the JSON of a `why` that succeeds."""
    Path("calm.yaml").write_text(CALM)
    Path("hot.yaml").write_text(HOT)

    def run(*arguments, settings=(*SMALL, HERE)):
        outcome = command("why", *arguments, *settings, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.fixture
def plant(monkeypatch):
    """Make each cell give `outcome(config)`, a dict of its accuracy and fields of an Outcome, without training."""

    def planted(outcome):
        def result(runner, job):
            fields, folder = outcome(job.config), runner.plan(job).folder
            right = np.random.default_rng(job.config.seed).random((1, 1000)) < fields.pop("accuracy")
            cut_off = ~right[0] * fields.pop("cut_off", 0.0)
            evaluated = Evaluated("toy", BenchmarkScores.of(right.astype(float), np.arange(1000)), cut_off=cut_off)
            return Result(folder, Outcome(folder.path.name, job.config.seed, (evaluated,), **fields))

        monkeypatch.setattr(Runner, "run", lambda runner, jobs: [result(runner, job) for job in jobs])

    return planted


def is_hot(config):
    return config.train.learning_rate > 0.01


def is_mixed(config):
    return is_hot(config) != (config.train.updates_per_rollout == 2)


@pytest.mark.slow
def test_the_shares_are_those_of_the_cells_and_both_orders_use_the_same_cells(why):
    Path("mine.yaml").write_text("objective: rgra\nobjective.negatives: zero\ntrain: {learning_rate: 2e-2}\n")
    settings = *SMALL, "train.steps=2", "seed=0,1"  # with the usual launcher
    answer, rows = why("grpo", "mine.yaml", settings=settings), load_results("outputs")
    assert answer["left_out"] == ["objective.surrogate"]
    assert len(rows) == answer["runs"] == 8
    assert not answer["sampled"]
    assert "at the untuned learning rates 0.0015 for grpo and 0.02 for mine" in answer["sentence"]
    a, fast, zero, b = 100 * rows.groupby(["objective.negatives", "train.learning_rate"]).accuracy.mean()
    assert len({a, fast, zero, b}) > 1
    assert answer["gap"]["value"] == pytest.approx(b - a, abs=1e-3)
    expected = {"objective.negatives": (zero - a + b - fast) / 2, "train.learning_rate": (fast - a + b - zero) / 2}
    assert {share["setting"]: share["value"] for share in answer["shares"]} == pytest.approx(expected, abs=1e-3)
    assert answer["interactions"][0]["value"] == pytest.approx(b - zero - fast + a, abs=1e-3)

    assert why("mine.yaml", "grpo", settings=settings)["gap"]["value"] == -answer["gap"]["value"]
    assert len(load_results("outputs")) == 8


@pytest.mark.slow
def test_a_divergence_is_a_result_and_is_not_trained_again(command, why):
    Path("wild.yaml").write_text("train.learning_rate: 1.0e+30\n")
    asked = "grpo", "wild.yaml", "train.steps=3", "seed=0,1"
    answer = why(*asked)
    assert "wild diverges in 2 of 2 runs, from step" in answer["sentence"]
    assert answer["gap"]["value"] == pytest.approx(-100 * load_results("outputs").accuracy.mean(), abs=1e-3)
    assert "device cpu" not in command("why", *asked, *SMALL, HERE).out


@pytest.mark.slow
def test_the_rate_makes_real_runs_collapse(why):
    answer = why(
        "calm.yaml", "hot.yaml", "--budget=12", settings=("model=tiny", "train.steps=12", "wandb.mode=disabled")
    )
    assert re.search(r"hot collapses in 3 of 3 runs, from steps? \d", answer["sentence"])
    assert "learning_rate=0.04 makes it collapse (6 of 6 runs with it, 0 of 6 without)" in answer["sentence"]
    assert "max_new_tokens" not in next(Path("outputs").glob("questions/*/answer.md")).read_text()


def test_a_collapse_has_its_cause_and_its_onset_and_no_advice_on_the_token_limit(why, plant):
    broken = {"accuracy": 0.02, "cut_off": 1.0, "collapse": Collapse(3, "KL")}
    plant(lambda config: dict(broken) if is_hot(config) else {"accuracy": 0.95})
    answer = why("calm.yaml", "hot.yaml", "--budget=12")
    assert "hot collapses in 3 of 3 runs, from step 3, first in the KL" in answer["sentence"]
    assert "learning_rate=0.04 makes it collapse" in answer["sentence"]
    assert [share["collapse_share"]["real"] for share in answer["shares"]] == [True, False]
    assert [run["onset"] for run in answer["collapses"]] == [3] * 6
    assert "Raise" not in next(Path("outputs").glob("questions/*/answer.md")).read_text()
    assert "learning_rate=0.04 makes it collapse" in why("hot.yaml", "calm.yaml", "--budget=12")["sentence"]


def test_a_rare_collapse_leaves_the_verdict_to_the_other_runs_and_counts_in_the_shares(why, plant):
    broken = {"accuracy": 0.0, "collapse": Collapse(5, "length")}
    plant(
        lambda config: dict(broken) if is_hot(config) and not config.seed else {"accuracy": 0.5 + is_hot(config) / 10}
    )
    answer = why("calm.yaml", "hot.yaml")
    assert answer["comparison"]["verdict"] == "better"
    assert answer["gap"]["value"] == pytest.approx(0, abs=2)
    assert "over all runs, those that collapsed included, the gap is" in answer["sentence"]


@pytest.mark.parametrize(("is_faulty", "runs", "on_gap"), [(is_hot, 6, "no verdict"), (is_mixed, 12, "better")])
def test_a_fault_gives_no_verdict_and_is_named_and_one_in_a_recipe_stops_the_question(
    why, plant, is_faulty, runs, on_gap
):
    plant(lambda config: {"accuracy": 0.5 + is_hot(config) / 3, "faults": (EVALUATION_ERRORS,) * is_faulty(config)})
    answer = why("calm.yaml", "hot.yaml", "--budget=12")
    assert re.search(f"there is no verdict on .* {EVALUATION_ERRORS.text}", answer["sentence"])
    assert [fault["fault"] for fault in answer["faults"]] == [EVALUATION_ERRORS.text]
    assert [share["real"] for share in answer["shares"]] == [False, False]
    assert answer["comparison"]["verdict"] == on_gap
    assert answer["runs"] == runs


def test_a_mixture_that_learns_nothing_is_a_result_and_cut_off_answers_stand_beside_a_share(why, plant):
    def outcome(config):
        if not is_mixed(config):
            return {"accuracy": 0.8}
        return {"accuracy": 0.9} if is_hot(config) else {"accuracy": 0.5, "cut_off": 0.9, "faults": (NO_GRADIENT,)}

    plant(outcome)
    answer = why("calm.yaml", "hot.yaml")
    assert [share["real"] for share in answer["shares"]] == [True, True]
    assert re.search(r"% of the answers of training with updates_per_rollout=2 were cut off", answer["sentence"])


def test_it_explains_the_gap_at_the_rates_that_compare_tuned_for_the_same_recipes(command, why, plant):
    shared = "train.steps=1", "seed=0,1"

    def interrupt(config):
        raise AblateError("The node went down.")

    plant(interrupt)
    assert command("why", "grpo", "dr_grpo", *shared, *SMALL, HERE, "--json").code == 1
    rates, picks = {"grpo": 5e-4, "dr_grpo": 4.5e-3}, []
    for name, rate in rates.items():
        cells = command(f"objective={name}", f"train.learning_rate={rate}", "train.steps=1", *SMALL).cells
        (cell,) = [folder.name for folder in cells if f"tiny-{name}-" in folder.name]
        picks.append({"recipe": f"another name for {name}", "learning_rate": rate, "cells": [cell]})
    stored = Path("outputs/questions/compared/answer.json")
    stored.parent.mkdir(parents=True)
    stored.write_text(json.dumps({"recipes": picks, "comparisons": []}))
    plant(lambda config: {"accuracy": 0.5 + 20 * config.train.learning_rate})

    assert not why("grpo", "dr_grpo", *shared)["tuned"]  # it resumes as it began
    answer = why("grpo", "dr_grpo", *shared)
    assert answer["learning_rates"] == rates
    assert "at the tuned learning rates 0.0005 for grpo and 0.0045 for dr_grpo" in answer["sentence"]
    assert answer["shares"][0]["setting"] == "train.learning_rate"

    def plan(*arguments):
        return command("why", *arguments, "--plan", *SMALL, HERE, "seed=0,1").out

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "say_time", lambda *_: None)
        assert " tuned" in plan("dr_grpo", "grpo", "train.steps=1")
        assert "untuned" in plan("grpo", "dr_grpo", "train.steps=2")
        assert "untuned" in plan("grpo", "dr_grpo", "train.steps=1", "data=stories")
        assert "untuned" in plan("grpo", "grpo_pos", "train.steps=1")
        assert "untuned learning rate 0.003" in plan("grpo", "dr_grpo", "train.steps=1", "train.learning_rate=3e-3")
        stored.write_text(json.dumps({"recipes": [picks[0], picks[1] | {"tuned": False}], "comparisons": []}))
        assert "untuned" in plan("grpo", "dr_grpo", "train.steps=1")


@pytest.mark.slow
def test_it_reuses_the_rates_and_the_runs_of_a_real_compare(command, why):
    settings = "model=tiny", "wandb.mode=disabled", "train.steps=3", "eval.limit=64", "train.learning_rate=2e-3", HERE
    compared = json.loads(command("compare", "objective=grpo,grpo_pos", *settings, "--budget=20", "--json").out)
    answer = why("grpo", "grpo_pos", "seed=0,1", settings=settings)
    assert answer["tuned"]
    assert answer["learning_rates"] == {own["recipe"]: own["learning_rate"] for own in compared["recipes"]}
    assert not why("grpo", "grpo_pos", "seed=0,1", settings=(*settings[:-2], "train.learning_rate=1e-3", HERE))["tuned"]


def test_the_plan_counts_only_what_can_act_and_runs_nothing(command, monkeypatch):
    monkeypatch.setattr(Runner, "say_time", lambda *_: None)
    planned = command("why", "grpo", "dapo", *SMALL, HERE, "--plan")
    assert "objective.clip_high: 0.2 → 0.28. It cannot act here" in planned.out
    assert "among 5 settings, at the untuned learning rate 0.0015" in planned.out
    assert "at most 64 training runs" in planned.out
    assert planned.cells == []


def test_a_group_of_keys_is_one_setting_and_real_faults_give_no_verdict(why):
    Path("mine.yaml").write_text("prompt: {system: Add., template: '{question} '}\n")
    settings = *SMALL, HERE, "train.steps=1", "seed=0,1", "eval.max_new_tokens=1"
    answer = why("grpo", "mine.yaml", settings=settings)
    assert [share["keys"] for share in answer["shares"]] == [["prompt.system", "prompt.template"]]
    assert re.search("there is no verdict .* was mostly cut off in evaluation", answer["sentence"])
