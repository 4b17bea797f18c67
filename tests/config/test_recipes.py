"""Recipe files, their stages and annealing, as they are composed and planned. Nothing is trained."""

import pytest

from ablate.cell.planning import make_plans
from ablate.config.private_hydra import Arguments
from ablate.config.stages import stages_of
from ablate.sweep.compose import compose_sweep
from ablate.system.errors import AblateError
from tests.support import compose, slow

WARM_START = """
objective: sft
objective.entropy_coef: 0.1
train.steps: 3
then:
  - objective: dapo
    train.steps: 2
    restart: [optimizer, reference]
  - data.size: 50
    repeat: 2
"""


@pytest.fixture
def configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(text, *overrides):
        (tmp_path / "r.yaml").write_text(text)
        arguments = Arguments(overrides=["model=tiny", "eval=none", "recipe=r.yaml", *overrides])
        return [job.config for job in compose_sweep(arguments)]

    return of


def test_a_stage_inherits_all_but_a_restart_and_the_parts_of_an_earlier_objective(configs):
    first, second = configs(WARM_START, "objective.clip_low=0.1", "+then.0.train.learning_rate=0.1,0.2")
    stages = stages_of(first)
    assert [stage.objective.name for stage in stages] == ["sft", "dapo", "dapo", "dapo"]
    assert [stage.train.steps for stage in stages] == [3, 2, 2, 2]
    assert [stage.train.prompts_per_step for stage in stages] == [8, 16, 16, 16]
    assert [stage.train.learning_rate for stage in stages_of(second)] == [3e-3, 0.2, 0.2, 0.2]
    assert [stage.objective.entropy_coef for stage in stages] == [0.1, 0, 0, 0]
    assert [stage.objective.clip_low for stage in stages] == [0.1] * 4
    assert [bool(stage.restart) for stage in stages] == [False, True, False, False]
    (plan,) = make_plans([first])
    assert plan.folder.path.name.startswith("tiny-sft_then_dapo-s0-")
    assert [(stage.first_step, stage.last_step) for stage in plan.timeline.stages] == [(1, 3), (4, 5), (6, 9)]
    assert [stage.config.train.group_size for stage in plan.stages] == [1, 8, 8, 8]


def test_the_commands_sampler_and_size_hold_where_a_stage_chooses_other_data_but_its_file_does_not(configs):
    command = "data=file", "data.path=a.csv", "data.sampler=in_order", "data.size=50"
    (config,) = configs("data.seed: 3\nthen: [{data: countdown}]", *command)
    data = stages_of(config)[1].data
    assert (data.name, data.path, data.sampler, data.size, data.seed) == ("countdown", None, "in_order", 50, 0)


def test_a_recipe_without_stages_is_the_cell_of_its_overrides_and_its_values_hold(configs, capsys):
    (config,) = configs("objective: rloo\ntrain: {steps: 3}", "train.steps=9")
    plain = compose("model=tiny", "eval=none", "objective=rloo", "train.steps=3")
    assert len({plan.folder for plan in make_plans([config, plain])}) == 1
    assert "the command's train.steps has no effect" in capsys.readouterr().err


def test_annealing_is_in_the_identity_only_where_it_acts_and_brings_what_it_switches_on():
    def identity(*overrides):
        return make_plans([compose("model=tiny", "eval=none", "objective=reinforce", *overrides)])[0].identity

    assert identity("+anneal.objective.clip_high.to=0.5", "+anneal.train.temperature.to=1") == identity()
    rising = identity("objective.kl_coef=0", "+anneal.objective.kl_coef.to=0.1", "objective.kl_estimator=k2")
    assert (rising["objective.kl_coef"], rising["objective.kl_estimator"]) == (0, "k2")


def test_epochs_take_the_place_of_steps():
    (plan,) = make_plans(
        [compose("model=tiny", "eval=none", "data.size=100", "train.prompts_per_step=10", "train.epochs=1.1")]
    )
    assert plan.identity["train.steps"] == 11
    assert "train.epochs" not in plan.identity


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("then: [{model.lora.rank: 4}]", "model.lora.rank cannot change in a run, and stage 2 sets it to 4"),
        ("then: [{seed: 4}]", "seed cannot change in a run"),
        slow("then: [{prompt: tags}]", "prompt.* cannot change in a run"),
        slow("then: [{eval.limit: 4}]", "eval.limit cannot change in a run"),
        slow("then: [{train.max_tokens: 4}]", "train.max_tokens cannot change in a run"),
        ("then: [{objective.kl_cof: 4}]", "In stage 2: .*Did you mean objective.kl_coef"),
        ("then: [{train.group_size: 1}]", "In stage 2: grpo compares the completions of a group"),
        slow("then: [{objective: base}]", "cannot be a stage"),
        slow("then: [{restart: [adam]}]", "any of optimizer, reference"),
        ("train.learning_rate: 0.1\nthen: [{train.rl.learning_rate: 0.2}]", "would replace train.rl.learning_rate"),
        ("train: {steps: 3}\ntrain.steps: 4", "sets train.steps twice"),
        ("restart: [optimizer]", "Put it in a stage"),
        ("then: {objective: grpo}", "not a list of stages"),
        ("then: [{repeat: 1000000000000}]", "over 1000 stages"),
        ("then: [{repeat: 0}]", "number of times"),
        ("hydra.sweeper.params.seed: '0,1'", "Give that in the command"),
        ("anneal.objective.kl_coef: 0", r"anneal.objective.kl_coef.to=0"),
        slow("anneal.objective.kl_coef.to: -1", "objective.kl_coef=-1.0 is not allowed"),
        slow("anneal.objective.dual_clip.to: 3", "no number from which"),
        slow("anneal.train.learning_rate.to: 0", "The learning rate has train.schedule"),
        slow("train.steps: 3\ntrain.epochs: 2", "Set one of the two to null"),
    ],
)
def test_a_recipe_that_cannot_be_trained_is_refused(configs, text, words):
    with pytest.raises(AblateError, match=words):
        configs(text)


def test_test_problems_that_any_stage_trains_on_are_refused(configs, tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\n1+1,2\n2+2,4\n")
    (config,) = configs("data: file\ndata.path: a.csv\nthen: [{data: toy}]\neval: file\neval.path: a.csv")
    with pytest.raises(AblateError, match=r"among the training problems of a\.csv"):
        make_plans([config])
