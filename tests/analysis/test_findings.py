import numpy as np
import pytest
from scipy.stats import false_discovery_control

from ablate.errors import AblateError
from tests.analysis.made_up import answers, cell, evaluate, first, seeds

RATE = "train.learning_rate"
OFF_POLICY = {"train.updates_per_rollout": 4}
HIGH, LOW = [150, 152, 154], [100, 103, 104]
STEADY = {"reward": [0.5] * 30, "length": [100] * 30}
FALLING = {"reward": [0.5] * 30, "length": [100] * 10 + [10] * 20}


def verdicts(report):
    return [each.verdict for each in report().findings.claims]


def test_a_real_gap_is_named_and_a_noisy_one_is_not(root, report):
    seeds(root, "base", [100])
    seeds(root, "grpo", HIGH)
    seeds(root, "raft", [60, 130, 190])
    assert report().findings.sentences["m"] == [
        "On test, 1 of 3 differences is shown to be real. Gaps are in points of accuracy.",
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
        cell(root, "grpo", seed, a=first(108), **{f"b{place}": first(100) for place in range(9)})
        cell(root, "raft", seed, a=first(100), **{f"b{place}": first(100) for place in range(9)})
    rows = table("differences")
    assert [row["p_corrected"] for row in rows] == pytest.approx(false_discovery_control([row["p"] for row in rows]))
    assert (rows[1]["benchmark"], rows[1]["p"] < 0.05, rows[1]["verdict"]) == ("a", True, "not shown")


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
        for name, rights in zip(names, (full, ablated), strict=True):
            seeds(root, name, rights, model=model, settings=OFF_POLICY)
    assert verdicts(report) == expected


def test_models_that_disagree_leave_a_claim_undecided(root, report):
    for model, (full, ablated) in {"a": (HIGH, LOW), "b": (LOW, HIGH)}.items():
        seeds(root, "grpo", full, model=model)
        seeds(root, "raft", ablated, model=model)
    claim = report().findings.claims[0]
    assert (claim.verdict, claim.reason) == ("undecided", "Of 2 comparisons, 1 is for it and 1 is against it.")


def test_the_same_gradient_is_said_and_decides_nothing_however_large_the_gap(root, report, table):
    seeds(root, "grpo", LOW)
    seeds(root, "rgra", HIGH)
    assert [row["verdict"] for row in table("differences")] == ["same gradient"]
    assert report().findings.sentences["m"][0].startswith("rgra has the same gradient as grpo")
    assert "updates_per_rollout" in report().findings.claims[2].reason


def test_a_clip_that_never_acted_is_not_shown_to_be_unnecessary(root, report):
    seeds(root, "grpo", HIGH, settings=OFF_POLICY, curves=STEADY | {"clipped_share": [0] * 30})
    seeds(root, "rgra", HIGH, settings=OFF_POLICY, curves=STEADY)
    assert verdicts(report)[2] == "undecided"


@pytest.mark.parametrize(("fallen", "expected"), [(3, "supported"), (2, "undecided")])
def test_collapse_counts_for_a_claim_when_chance_cannot_explain_it(root, report, fallen, expected):
    seeds(root, "grpo", HIGH, curves=STEADY)
    for seed, right in enumerate([100, 150, 190]):
        cell(root, "raft", seed, curves=FALLING if seed < fallen else STEADY, test=first(right))
    assert verdicts(report)[0] == expected


def test_collapse_is_flagged_at_the_step_of_the_rule(root, report):
    cell(root, "raft", curves=FALLING)  # the mean is 100 - 9 × 6 at step 16
    cell(root, "reinforce", curves={"reward": [1] * 10 + [0] * 10 + [1] * 10, "length": [100] * 30})
    cell(root, "rgra", curves={"reward": [0.06] * 10 + [0] * 20, "length": np.linspace(100, 55, 30)})
    cell(root, "grpo", curves={"reward": [0.9] + [0.2] * 29, "length": [100] * 30})
    found = [(each.variant.label, each.metric, each.step, each.recovered) for each in report().findings.collapses]
    assert found == [("raft", "length", 16, False), ("reinforce", "reward", 16, True)]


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


def test_selection_needs_one_validation_for_all(root, report):
    folders = [cell(root, settings={RATE: rate}, test=first(9)) for rate in (1, 2)]
    with pytest.raises(AblateError, match="eval=validation"):
        report(select_on="validation")
    for folder, data in zip(folders, "ab", strict=True):
        evaluate(folder, "validation", answers(first(9)), data=data)
    with pytest.raises(AblateError, match="different ways"):
        report(select_on="validation")
