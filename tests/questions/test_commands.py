"""`compare` and `why` on real cells of the tiny model."""

import json
import re
from argparse import ArgumentParser
from pathlib import Path

import pytest

from ablate import load_results
from ablate.config.private_hydra import Arguments
from ablate.questions.recipes import differences, read_recipes
from tests.support import GUESSES

SMALL = ("model=tiny", "wandb.mode=disabled", "train.prompts_per_step=4", "eval=toy_greedy", "eval.limit=16", *GUESSES)
EXAMPLES = Path(__file__).parents[2] / "examples"
HERE = "hydra/launcher=basic"  # in this process, which has imported torch already


def recipes(*given, overrides):
    return read_recipes(given, Arguments.add_to(ArgumentParser()).parse_args(["sweep_name=a", *overrides], Arguments()))


def test_why_shares_add_up_to_the_gap_of_the_two_recipes_and_both_orders_use_the_same_cells(command, tmp_path):
    (tmp_path / "mine.yaml").write_text("objective: rgra\nobjective.negatives: zero\ntrain: {learning_rate: 2e-2}\n")
    settings = *SMALL, "train.steps=2", "seed=0,1", "--json"
    outcome = command("why", "grpo", "mine.yaml", *settings)  # with the usual launcher
    assert outcome.code == 0, outcome.err
    answer, rows = json.loads(outcome.out), load_results("outputs")
    shares = {each["setting"]: each["value"] for each in answer["shares"]}
    assert (set(shares), answer["left_out"]) == (
        {"objective.negatives", "train.learning_rate"},
        ["objective.surrogate"],
    )
    assert (len(outcome.cells), answer["sampled"]) == (4 * 2, False)
    a, fast, zero, b = 100 * rows.groupby(["objective.negatives", "train.learning_rate"]).accuracy.mean()
    assert len({a, fast, zero, b}) > 1
    assert answer["gap"]["value"] == pytest.approx(b - a, abs=1e-3)
    expected = {"objective.negatives": (zero - a + b - fast) / 2, "train.learning_rate": (fast - a + b - zero) / 2}
    assert shares == pytest.approx(expected, abs=1e-3)
    assert answer["interactions"][0]["value"] == pytest.approx(b - zero - fast + a, abs=1e-3)

    backwards = command("why", "mine.yaml", "grpo", *settings)
    assert (json.loads(backwards.out)["gap"]["value"], len(backwards.cells)) == (-answer["gap"]["value"], 8)


def test_a_mixture_that_diverges_is_named_and_not_trained_again(command, tmp_path):
    (tmp_path / "wild.yaml").write_text("train.learning_rate: 1.0e+30\n")
    for is_first in (True, False):
        outcome = command("why", "grpo", "wild.yaml", *SMALL, HERE, "train.steps=3", "seed=0,1")
        assert (outcome.code, "diverged" in outcome.err, "device cpu" in outcome.out) == (1, True, is_first)


def test_the_plan_counts_only_what_can_act_and_runs_nothing(command):
    on_policy = command("why", "grpo", "dapo", *SMALL, HERE, "--plan")
    assert "objective.clip_high: 0.2 → 0.28. It cannot act here" in on_policy.out
    assert "24 distinct cells" in on_policy.out  # max_rounds acts only with the selection
    sampled = command("why", "grpo", "dapo", *SMALL, HERE, "--plan", "train.updates_per_rollout=4", "--budget=100")
    assert ("among 6 settings" in sampled.out, "they are sampled" in sampled.out, sampled.cells) == (True, True, [])


def test_why_names_a_group_of_keys_and_gives_no_verdict_on_faulty_runs(command, tmp_path):
    (tmp_path / "mine.yaml").write_text("prompt: {system: Add., template: '{question} '}\neval.max_new_tokens: 1\n")
    outcome = command("why", "grpo", "mine.yaml", *SMALL, HERE, "train.steps=1", "seed=0,1", "eval.max_new_tokens=1")
    assert outcome.code == 0, outcome.err
    assert re.search(r"prompt: system, template .* no verdict", outcome.out)
    assert "There is no verdict on the shares" in " ".join(outcome.out.split())
    assert "such as tiny-grpo-s0-" in " ".join(outcome.out.split())


def test_the_plan_describes_each_recipe_and_takes_a_sweep_that_lists_seeds(command):
    asked = "objective=sft,grpo,rgra", "sweep=quickstart", "train.max_tokens=9000", "eval.limit=50"
    out = command("compare", *asked, "wandb.mode=disabled", HERE, "--plan").out
    assert "A run of sft takes 20 steps of 8 samples. A run of grpo and rgra generates 9,000 tokens." in out
    assert ("on toy_validation (partial)" in out, "grpo and rgra have the same gradient" in out) == (True, True)


def test_a_test_file_may_have_a_verifier(command):
    own = f"eval.path={EXAMPLES}/tasks.py:large_digits", f"eval.verifier={EXAMPLES}/rewards.py:within_one"
    assert "large_digits" in command("compare", "objective=grpo,raft", *SMALL, HERE, *own, "--plan").out


@pytest.mark.parametrize(
    "text",
    [
        'objective: dapo\nobjective.kl_coef: 1e-2\nprompt.system: "It\'s a, b = [c]"',
        "\ufeffdefaults:\r\n- dapo\r\n- _self_\r\nkl_coef: 0.01\r\nprompt: {system: 'It''s a, b = [c]'}\r\n",
        "defaults: [{override /objective: dapo}]\nobjective: {kl_coef: 0.01}\nprompt.system: It's a, b = [c]",
    ],
)
def test_a_recipe_may_have_any_of_our_forms_and_its_values_beat_the_commands(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    dapo, mine = recipes("dapo", str(tmp_path / "mine.yaml"), overrides=["model=tiny", "objective.kl_coef=0.5"])
    assert differences(dapo.config, mine.config) == ["objective.kl_coef", "prompt.system"]
    assert (mine.name, mine.config.objective.kl_coef, mine.config.prompt.system) == ("mine", 0.01, "It's a, b = [c]")


@pytest.mark.parametrize(
    ("asked", "recipe", "words"),
    [
        ("compare objective=grpo", "", ["two objectives"]),
        ("compare objective=grpo,grpo", "", ["Two recipes are called grpo"]),
        ("compare objective=grpo,grpoo", "", ["grpoo"]),
        ("compare objective=grpo,raft --budget=5", "", ["--budget 12"]),
        ("compare objective=grpo,raft seed=0,1", "", ["adds seeds"]),
        ("compare objective=grpo,raft train.steps=1,2", "", ["train.steps has several values"]),
        ("compare objective=grpo,raft eval.benchmarks=[]", "", ["needs a benchmark"]),
        ("compare objective=grpo,raft eval.benchmarks=[toy_validation]", "", ["cannot test them too"]),
        ("compare objective=mine.yaml,grpo eval.benchmarks=[toy_validation]", "data: stories", ["cannot test them"]),
        ("why grpo mine.yaml eval.benchmarks=[validation]", "data.seed: 1", ["different problems"]),
        (
            "why grpo mine.yaml eval.benchmarks=[validation]",
            f"reward.verifier: {EXAMPLES}/rewards.py:within_one",
            ["different verifiers"],
        ),
        ("why grpo mine.yaml train.learning_rate=1e-3", "train.rl.learning_rate: 0.1", ["would replace"]),
        ("why grpo rgra", "", ["same gradient"]),
        ("why base grpo", "", ["does not train"]),
        ("why grpo", "", ["two recipes"]),
        ("why grpo other.yaml", "", ["no recipe other.yaml"]),
        ("why grpo mine.yaml", "a: [", ["not valid YAML", "line 1"]),
        ("why grpo mine.yaml", "- grpo", ["holds no settings"]),
        ("why grpo mine.yaml", "train.update_per_rollout: 4", ["train.updates_per_rollout?"]),
        ("why grpo mine.yaml", "eval.samples: 4", ["eval.samples", "must share"]),
        (
            "why grpo mine.yaml",
            "objective: reinforce\ntrain.group_size: 1",
            ["cannot be run with the train.group_size"],
        ),
    ],
)
def test_a_bad_question_is_refused_before_any_cell(command, tmp_path, asked, recipe, words):
    (tmp_path / "mine.yaml").write_text(recipe)
    command(*asked.split(), *SMALL, HERE).assert_refused(*words)
