"""The sentences with which a report opens."""

from tests.analysis.made_up import cell, first, seeds


def sweep(root, of=1000, **rights):
    """Each objective gets a gradient of its own."""
    for index, (name, own) in enumerate(rights.items()):
        seeds(root, name, own, of, settings={"objective.trick": index} if name != "base" else None)


def test_it_names_the_leaders_their_gain_and_what_is_not_shown(root, report):
    leaders = {"sft": [710, 700, 705], "grpo": [690, 705, 700], "rgra": [680, 690, 715]}
    sweep(root, base=[450] * 3, **leaders, grpo_pos=[690, 400, 550], raft=[300, 680, 500], reinforce=[250, 240, 245])
    assert report().answer == [
        "On test, sft, grpo and rgra tie for first place (69.5% to 70.5%).",
        "They are about 25 points above the untrained model.",
        "They beat reinforce, and their lead over grpo_pos and raft is not statistically significant.",
    ]


def test_one_seed_shows_no_winner(root, report):
    sweep(root, base=[450], grpo=[700], raft=[500])
    assert report().answer == [
        "On test, grpo scores best, with 70.0%.",
        "It is 25.0 points above the untrained model, which one seed cannot show to be a real difference.",
        "Its lead over raft cannot be tested with one seed.",
    ]


def test_training_that_does_harm_is_not_called_best(root, report):
    sweep(root, base=[450] * 3, grpo=[300, 305, 295], raft=[100, 105, 95])
    assert report().answer[:2] == [
        "On test, grpo scores best of the trained models, with 30.0%.",
        "It is 15.0 points below the untrained model.",
    ]


def test_a_lead_that_holds_for_some_of_the_leaders_is_said_so(root, report):
    sweep(root, grpo=[700, 705, 695], sft=[780, 600, 690], raft=[600, 605, 595])
    assert report().answer[-1] == "The lead over raft is significant only for grpo."


def test_another_setting_a_fault_and_unfinished_cells_are_named(root, report):
    seeds(root, "grpo", [140, 141, 139], settings={"train.learning_rate": 1})
    seeds(root, "raft", [40, 41, 39])
    seeds(root, "reinforce", [190] * 3, curves={"reward": [0] * 75, "grad_norm": [0] * 75})
    cell(root, "raft", seed=3, state="queued")
    assert report().answer == [
        "So far, on test, grpo scores best, with 70.0%.",
        "It beats raft (under another train.learning_rate), and there is no verdict on reinforce, which never had a "
        "gradient.",
    ]


def test_each_of_several_models_gets_one_sentence(root, report):
    for model in ("a", "b"):
        cell(root, "base", model=model, test=first(20))
    seeds(root, "grpo", [100, 101, 99], model="b")
    assert report().answer == [
        "With a, on test, the untrained model scores 10.0%.",
        "With b, on test, grpo scores 50.0%; it is 40.0 points above the untrained model.",
    ]


def test_only_claims_that_the_sweep_can_test_are_shown(root, report, command):
    seeds(root, "grpo", [100, 101, 99])
    seeds(root, "rgra", [100, 101, 99])
    assert "claim" not in command("report").out + (root / "report" / "report.md").read_text()
    seeds(root, "reinforce", [40, 41, 39])
    assert [each.claim for each in report().claims] == ["The advantage is essential"]


def test_each_objective_model_and_task_gets_a_line_that_follows_its_settings(root, table):
    cell(root, "base", model="qwen05", gsm8k=first(1))
    cell(root, "grpo", model="qwen05", settings={"objective.kl_coef": 0, "objective.negatives": "zero"}, gsm8k=first(1))
    lines = {(row["kind"], row["name"]): row["meaning"] for row in table("glossary")}
    assert lines.pop(("objective", "grpo (modified)")).endswith(
        "with negative weights set to 0. It uses PPO's clipped ratio."
    )
    assert lines == {
        ("objective", "base"): "The untrained model.",
        ("model", "qwen05"): "Qwen/Qwen2.5-0.5B-Instruct, trained through a LoRA adapter of rank 128.",
        (
            "training task",
            "gsm8k",
        ): "Primary-school word problems that take several steps. Training draws 1,800 of them.",
        ("test", "GSM8K"): "Primary-school word problems that take several steps. 200 problems, answered greedily.",
    }


def test_a_baseline_has_its_own_figure_first(root, report):
    sweep(root, base=[450] * 3, grpo=[700, 705, 695], sft=[600, 605, 595])
    assert report(baseline="grpo").answer == [
        "On test, the baseline, grpo, scores 70.0%, and sft scores best of the others, with 60.0%.",
        "That is 10.0 points below grpo.",
        "It beats the untrained model.",
    ]


def test_rows_that_lack_a_benchmark_are_named_and_ranked_on_what_they_have(root, report):
    seeds(root, "grpo", [100, 101, 99], other=first(100))
    seeds(root, "sft", [180, 181, 179])
    seeds(root, "raft", [20, 21, 19])
    cell(root, "reinforce")
    assert report().answer == [
        "On the mean of other and test, grpo scores 50.0%.",
        "That leaves out raft and sft, which were evaluated differently.",
        "Among 3 of the 4 rows, on test, sft scores best, with 90.0%; it beats grpo and raft.",
        "There is no test result for reinforce.",
    ]
