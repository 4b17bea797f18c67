"""`compare` and `why` on real cells of the tiny model."""

from pathlib import Path

import pytest

from ablate.config.private_hydra import Arguments, private_hydra
from ablate.questions.recipes import read_recipes
from ablate.questions.stages import differences
from tests.support import GUESSES

SMALL = ("model=tiny", "wandb.mode=disabled", "train.prompts_per_step=4", "eval=toy_greedy", "eval.limit=16", *GUESSES)
EXAMPLES = Path(__file__).parents[2] / "examples"
HERE = "hydra/launcher=basic"  # in this process, which has imported torch already


def recipes(*given, overrides):
    with private_hydra(Arguments()) as hydra:
        return read_recipes(hydra, given, Arguments(overrides=["sweep_name=a", *overrides]))


@pytest.mark.slow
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
    assert differences(dapo.config, mine.config) == ["recipe", "objective.kl_coef", "prompt.system"]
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
        ("why grpo mine.yaml env=guess eval.benchmarks=[env]", "env.max_turns: 2", ["different problems"]),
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
            ["grpo cannot be run with the ", "train.group_size of mine"],
        ),
    ],
)
def test_a_bad_question_is_refused_before_any_cell(command, tmp_path, asked, recipe, words):
    (tmp_path / "mine.yaml").write_text(recipe)
    command(*asked.split(), *SMALL, HERE).assert_refused(*words)
