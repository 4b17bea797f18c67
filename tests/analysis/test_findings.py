import re

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from ablate.store.state import update_state
from ablate.system.errors import AblateError
from tests.analysis.made_up import answers, cell, evaluate, first, seeds

RATE = "train.learning_rate"
OFF_POLICY = {"train.updates_per_rollout": 4}
HIGH, LOW = [150, 152, 154], [100, 103, 104]
STEADY = {"reward": [0.5] * 30, "length": [100] * 30}
FALLING = {"reward": [0.5] * 10 + [0.1] * 20, "length": [100] * 10 + [10] * 20}


def verdicts(report):
    return [each.verdict for each in report().findings.claims]


def test_a_real_gap_is_named_and_a_noisy_one_is_not(root, report):
    seeds(root, "base", [100])
    seeds(root, "grpo", HIGH)
    seeds(root, "raft", [60, 130, 190])
    assert report().findings.sentences["m"] == [
        "On test, 1 of 3 differences is shown to be real (significant across seeds and problems). "
        "Differences are in percentage points of accuracy.",
        "grpo beats base (+26.0).",
    ]


def test_with_one_seed_nothing_is_called_real(root, report, table):
    seeds(root, "rgra", HIGH)
    seeds(root, "reinforce", LOW[:1])
    assert [row["verdict"] for row in table("differences")] == ["these runs only"]
    assert "training variance is unknown" in report().findings.sentences["m"][1]
    assert verdicts(report)[1] == "undecided"


def test_a_gap_that_is_real_alone_is_not_among_many(root, table):
    for seed in range(3):
        cell(root, "grpo", seed, a=first(108), **{f"b{index}": first(100) for index in range(9)})
        cell(root, "raft", seed, a=first(100), **{f"b{index}": first(100) for index in range(9)})
    overall, *rows = table("differences")
    assert overall["p_corrected"] == overall["p"]
    assert [row["p_corrected"] for row in rows] == pytest.approx(false_discovery_control([row["p"] for row in rows]))
    assert (rows[0]["benchmark"], rows[0]["p"] < 0.05, rows[0]["verdict"]) == ("a", True, "not shown")


def test_one_thing_changes_in_each_comparison(root, table):
    for name in ("grpo", "raft"):
        for rate in (1, 2):
            cell(root, name, settings={RATE: rate}, test=first(100))
    pairs = {(row["objective"], row["against"]) for row in table("differences")}
    assert pairs == {
        (f"{a} {RATE}={x}", f"{b} {RATE}={y}")
        for a, x, b, y in [
            ("grpo", 2, "grpo", 1),
            ("raft", 2, "raft", 1),
            ("raft", 1, "grpo", 1),
            ("raft", 2, "grpo", 2),
        ]
    }


@pytest.mark.parametrize(
    ("full", "ablated", "expected"),
    [
        (HIGH, LOW, ["supported", "supported", "contradicted"]),
        (LOW, HIGH, ["contradicted", "contradicted", "supported"]),
        (HIGH, HIGH, ["contradicted", "contradicted", "supported"]),
        (HIGH, [100, 150, 190], ["undecided"] * 3),
    ],
)
def test_each_claim_can_go_each_way(root, report, full, ablated, expected):
    for model, names in {"a": ("grpo", "grpo_pos"), "b": ("rgra", "reinforce"), "c": ("grpo", "rgra")}.items():
        seeds(root, "base", [50], model=model)
        for name, rights in zip(names, (full, ablated), strict=True):
            seeds(root, name, rights, model=model, settings=OFF_POLICY)
    assert verdicts(report) == expected


@pytest.mark.parametrize(
    ("base", "reward", "expected"),
    [([152], [0, 1], "undecided"), ([], [0.5, 0.5], "undecided"), ([], [0, 1], "contradicted")],
)
def test_a_part_is_not_cleared_where_nothing_is_learnt(root, report, base, reward, expected):
    seeds(root, "base", base)
    for name in ("grpo", "raft"):
        seeds(root, name, HIGH, curves=STEADY | {"reward": np.linspace(*reward, 30)})
    assert verdicts(report)[0] == expected


def test_an_objective_is_not_cleared_by_the_runs_that_survived(root, report):
    constant = {"objective.aggregation": "constant"}
    seeds(root, "base", [50])
    for name in ("grpo", "raft"):
        seeds(root, name, HIGH, settings=constant)
    cell(root, "raft", 3, settings=constant, state="failed")
    claim = report().findings.claims[0]
    assert (claim.verdict, claim.reason[:16]) == ("undecided", "Some runs failed")
    assert claim.evidence[0].startswith("m: raft objective.aggregation=constant minus")
    assert "using 3 of 4 seeds of raft" in claim.evidence[0]


def test_keys_that_vary_together_are_one_axis_and_grids_of_their_own_still_meet(root, table):
    for size in (12, 24, 48):
        cell(root, settings={"train.prompts_per_step": size, "train.steps": 1800 // size}, test=first(size))
    assert len(table("differences")) == 3
    for size in (1, 2):
        cell(root, "raft", settings={"train.prompts_per_step": size}, test=first(size))
    assert sum("prompts_per_step" in row["verdict_also_differs_in"] for row in table("differences")) == 6


def test_in_a_grid_of_two_axes_the_diagonals_are_not_compared(root, table):
    for rate, steps in [(1, 1), (1, 2), (2, 1), (2, 2)]:
        cell(root, settings={RATE: rate, "train.steps": steps}, test=first(9))
    assert len(table("differences")) == 4


def test_models_that_disagree_leave_a_claim_undecided(root, report):
    for model, (full, ablated) in {"a": (HIGH, LOW), "b": (LOW, HIGH)}.items():
        seeds(root, "grpo", full, model=model)
        seeds(root, "raft", ablated, model=model)
    claim = report().findings.claims[0]
    assert claim.verdict == "undecided"
    assert claim.reason.startswith("It is supported by 1 of 2 comparisons, contradicted by 1. It depends on the model")


@pytest.mark.parametrize(("grpo", "raft", "verb"), [(HIGH, LOW, "supports"), (LOW, HIGH, "contradicts")])
def test_a_single_comparison_gets_a_sentence_of_its_own(root, report, grpo, raft, verb):
    seeds(root, "grpo", grpo)
    seeds(root, "raft", raft)
    findings = report().findings
    assert findings.claims[0].reason == f"The one comparison {verb} it."
    assert findings.sentences["m"][0].startswith("On test, the one difference is real")


def test_the_same_gradient_is_said_and_decides_nothing_however_large_the_gap(root, report, table):
    seeds(root, "grpo", LOW)
    seeds(root, "rgra", HIGH)
    assert [row["verdict"] for row in table("differences")] == ["same gradient"]
    assert report().findings.sentences["m"][0].startswith("rgra has the same gradient as grpo")
    assert "updates_per_rollout" in report().findings.claims[2].reason


def test_a_clip_that_never_acted_is_not_shown_to_be_unnecessary(root, report):
    seeds(root, "base", [50])
    seeds(root, "grpo", HIGH, settings=OFF_POLICY, curves=STEADY | {"clipped_share": [0] * 30})
    seeds(root, "rgra", HIGH, settings=OFF_POLICY, curves=STEADY)
    assert verdicts(report)[2] == "undecided"


@pytest.mark.parametrize(("fallen", "expected"), [(3, "supported"), (2, "undecided")])
def test_collapse_counts_for_a_claim_when_chance_cannot_explain_it(root, report, fallen, expected):
    seeds(root, "grpo", HIGH, curves=STEADY)
    for seed, right in enumerate([100, 150, 190]):
        cell(root, "raft", seed, curves=FALLING if seed < fallen else STEADY, test=first(right))
    assert verdicts(report)[0] == expected


@pytest.mark.parametrize(("fall", "expected"), [(15, "contradicted"), (20, "undecided"), (30, "supported")])
def test_harm_and_no_harm_lie_on_two_sides_of_the_margin(root, report, fall, expected):
    seeds(root, "base", [500], of=10_000)
    seeds(root, "grpo", [7000, 7010, 6990], of=10_000)
    seeds(root, "raft", [right - 10 * fall for right in (7000, 7015, 6985)], of=10_000)
    assert verdicts(report)[0] == expected


def test_a_real_fall_near_the_margin_is_not_harm(root, report):
    seeds(root, "base", [50], of=1000)
    seeds(root, "grpo", [700] * 3, of=1000)
    seeds(root, "raft", [685] * 3, of=1000)
    findings = report().findings
    assert findings.comparisons[-1].is_real
    assert findings.claims[0].verdict == "undecided"


def test_no_harm_in_one_comparison_does_not_contradict_a_claim_beside_a_large_open_fall(root, report):
    seeds(root, "base", [50])
    seeds(root, "grpo", HIGH)
    seeds(root, "grpo_pos", HIGH)
    seeds(root, "raft", [150, 40, 100])
    claim = report().findings.claims[0]
    assert claim.verdict == "undecided"
    assert claim.reason.endswith("contradicted by 1. A larger drop or more collapses remain open in 1 comparison.")


@pytest.mark.parametrize("ablated", [HIGH, LOW])
def test_a_failed_run_of_the_reference_leaves_a_claim_open_too(root, report, ablated):
    seeds(root, "base", [50])
    seeds(root, "grpo", HIGH)
    seeds(root, "raft", ablated)
    cell(root, "grpo", 3, state="failed")
    assert report().findings.claims[0].reason.startswith("Some runs failed")


def test_one_collapse_without_the_part_keeps_the_others_from_clearing_it(root, report):
    seeds(root, "base", [50])
    seeds(root, "grpo", [150] * 4, curves=STEADY)
    seeds(root, "raft", [150] * 3, curves=STEADY)
    cell(root, "raft", 3, curves=FALLING, test=first(0))
    claim = report().findings.claims[0]
    assert claim.verdict == "undecided"
    assert (
        "raft collapses in 1 of 4 runs, from step 11, first in the length, and grpo collapses in none"
        in claim.evidence[0]
    )


def test_runs_that_all_diverge_without_the_part_support_its_claim(root, report):
    seeds(root, "grpo", HIGH, curves=STEADY)
    for seed in range(3):
        update_state(cell(root, "raft", seed, curves=STEADY), state="failed", cause="divergence")
    made = report()
    assert made.findings.claims[0].verdict == "supported"
    assert made.answer == ["On test, grpo scores 76.0%.", "Training with raft diverges in 3 of 3 runs, from step 31."]
    assert made.warnings == []


def test_a_gain_is_split_into_readable_and_right(root, report, table):
    before = [-1] * 40 + [0] * 20 + [1] * 40
    after = [1] * 30 + [0] * 10 + [1] * 10 + [0] * 10 + [-1] * 3 + [0] * 2 + [1] * 35
    cell(root, "base", test=before)
    cell(root, "grpo", test=after)
    (row,) = table("gains")
    names = "gain", "became_readable", "became_right", "readable_before", "readable_after"
    assert [row[name] for name in names] == [35, 30 - 3, 10 - 2, 60, 97]
    assert "Most of the gain of grpo (+27.0 of +35.0 points)" in report().findings.sentences["m"][-1]


@pytest.fixture
def tuned(root):
    """The best on validation is not the best on the test."""
    cell(root, "base", test=first(10))
    for rate, validation, test in [(1, 50, 199), (2, 90, 120), (3, 70, 177)]:
        cell(root, settings={RATE: rate}, validation=first(validation), test=first(test))


def test_selection_shows_all_that_were_tried_and_the_test_score_of_the_pick_alone(tuned, table):
    tried = [(row["tried"], row["accuracy"], row["picked"]) for row in table("selection", select_on="validation")]
    assert tried == [(1, None, "yes"), (3, 25, "no"), (3, 45, "yes"), (3, 35, "no")]
    assert [row["test"] for row in table("benchmarks", select_on="validation")] == [5, 60]


def test_no_file_keeps_a_test_score_of_the_others(tuned, command, root):
    command("report")
    assert "99.5" in (root / "report" / "benchmarks.csv").read_text()
    outcome = command("report", "--select-on", "validation")
    texts = [outcome.out, *(file.read_text() for file in root.glob("report/*"))]
    assert [text for text in texts if "99.5" in text or "88.5" in text] == []
    assert not (root / "report" / "validation.csv").exists()


def test_the_benchmark_that_picked_is_no_test(root, table):
    for rate in (1, 2):
        cell(root, settings={RATE: rate}, dev=first(rate), test=first(10 * rate))
    (row,) = table("benchmarks", select_on="dev")
    assert (row["test"], "dev" in row) == (10, False)


def test_nor_is_one_with_the_same_problems(root, report):
    for rate in (1, 2):
        for name in ("toy", "toy_greedy"):
            evaluate(cell(root, settings={RATE: rate}), name, answers(first(rate)))
    made = report(select_on="toy")
    assert [sheet.name for sheet in made.accuracies] == ["selection"]
    assert made.warnings[1].startswith("100.0% of the problems of toy_greedy are in toy too")


def test_nor_is_one_that_shares_a_single_problem(root, report):
    for rate in (1, 2):
        folder = cell(root, settings={RATE: rate}, dev=first(rate))
        evaluate(folder, "test", answers(first(rate), question=lambda index: f"test {index}" if index else "dev 0"))
    assert [sheet.name for sheet in report(select_on="dev").accuracies] == ["selection"]


def test_a_pick_is_made_on_shared_seeds_and_said_to_be_provisional(root, report, table):
    for rate, rights in {1: [100, 20, 20], 2: [90]}.items():
        for seed, right in enumerate(rights):
            cell(root, seed=seed, settings={RATE: rate}, validation=first(right), test=first(9))
    cell(root, settings={RATE: 3}, state="queued")
    rows = table("selection", select_on="validation")
    assert {(row["tried"], row["accuracy"], row["picked"]) for row in rows} == {
        (2, 50, "yes"),
        (2, 45, "no"),
        (2, None, "no"),
    }
    assert [each[:24] for each in report(select_on="validation").warnings[1:3]] == [
        "The pick for grpo is pro",
        "Unfinished, 1 of 2 cells",
    ]


def test_a_pick_that_never_met_a_clip_says_nothing_of_clipping(root, report):
    seeds(root, "base", [50])
    for name, updates, validation in [("grpo", 4, 90), ("rgra", 1, 90), ("rgra", 4, 10)]:
        seeds(root, name, HIGH, settings={"train.updates_per_rollout": updates}, validation=first(validation))
    assert report(select_on="validation").findings.claims[2].verdict == "undecided"


def test_selection_needs_one_validation_for_all(root, report):
    folders = [cell(root, settings={RATE: rate}, test=first(9)) for rate in (1, 2)]
    with pytest.raises(AblateError, match="eval=validation"):
        report(select_on="validation")
    for folder, data in zip(folders, "ab", strict=True):
        evaluate(folder, "validation", answers(first(9)), data=data)
    with pytest.raises(AblateError, match="different ways"):
        report(select_on="validation")


@pytest.mark.parametrize(
    ("twin", "said"),
    [
        ([158, 150, 160], "2.0 points, is the noise floor of this sweep. That is the mean of 3 seeds, and a single "
         "seed's is up to 4.0."),
        ([148], "Their gap on test, 1.0 points, is the noise floor of this sweep, from one seed."),
        (HIGH, "so any difference is noise."),
    ],
)  # fmt: skip
def test_the_gap_between_equal_gradients_is_the_noise_floor(root, report, twin, said):
    seeds(root, "grpo", HIGH)
    seeds(root, "rgra", twin)
    assert report().findings.sentences["m"][-1].endswith(said)


def test_a_lead_within_the_noise_floor_is_marked(root, report):
    for name, right in {"grpo": 150, "rgra": 110, "raft": 130}.items():
        seeds(root, name, [right] * 3)
    assert "grpo beats raft (+10.0, which is within the noise floor)." in report().findings.sentences["m"]


def test_the_gain_over_a_placebo_stands_beside_the_gain_over_base(root, report, table):
    seeds(root, "base", [80])
    for name in ("grpo", "raft"):
        seeds(root, name, HIGH, settings={"reward.version": 1})
        seeds(root, name, LOW, settings={"reward.version": 1, "reward.control": "random"})
    rows = table("placebos")
    assert [(row["placebo"], row["over_base"], row["verdict"]) for row in rows] == [("random", 36, "real")] * 2
    assert rows[0]["over_placebo"] == pytest.approx(24.83, abs=0.01)
    assert sum("over its random placebo" in each for each in report().findings.sentences["m"]) == 2
    assert "random" not in " ".join(report().findings.claims[0].evidence)


def test_under_a_lag_grpo_and_rgra_have_other_gradients(root, table):
    for name in ("grpo", "rgra"):
        seeds(root, name, HIGH, settings={"train.rollout_lag": 2})
    assert [row["verdict"] for row in table("differences")] == ["not shown"]


@pytest.mark.parametrize(
    ("ablated", "advice"),
    [
        ([90, 130, 170], r"About \d+ seeds in all would probably decide it\."),
        ([147, 149, 154], r"About \d+ seeds in all and \d+ times the test problems would"),
    ],
)
def test_an_undecided_claim_says_what_would_decide_it(root, report, ablated, advice):
    seeds(root, "grpo", HIGH)
    seeds(root, "raft", ablated)
    claim = report().findings.claims[0]
    assert claim.verdict == "undecided"
    assert re.search(advice, claim.reason), claim.reason


def test_a_second_models_passes_are_counted_and_stand_beside_the_verdict(root, report, table):
    curves = {"reward": [0.5] * 2, "tokens": [1000] * 2}
    seeds(root, "grpo", LOW, curves=curves)
    seeds(root, "grpo", HIGH, settings={"objective.baseline": "critic"}, curves=curves | {"critic_tokens": [2000] * 2})
    assert sorted(int(row["second_model_tokens"]) for row in table("tokens")) == [0, 4000]
    assert "4,000 more tokens through a teacher or a critic" in repr(report())
