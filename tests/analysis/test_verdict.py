"""One verdict for two sides: collapses, faults and confounds, and how a report shows each."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ablate.analysis.inference.intervals import BenchmarkScores, Estimate, SeedScores, accuracy
from ablate.analysis.inference.verdict import give_verdict
from ablate.analysis.reading.names import full_name
from ablate.analysis.reading.outcomes import Evaluated, Outcome, Side, read_outcome
from ablate.analysis.tables.latex import as_latex
from ablate.analysis.tables.sheet import Entry
from ablate.cell.planning import make_plan
from ablate.store.collapse import Collapse
from ablate.store.health import EVALUATION_CUT_OFF, EVALUATION_ERRORS, NOT_FINITE_UNTRAINED
from ablate.store.state import update_state
from ablate.system.errors import DivergenceError, NotFiniteError, portable
from tests.analysis.made_up import answers, cell, evaluate, first, seeds
from tests.support import compose

LEAD = Estimate(0.10, 0.06, 0.14)
FALLING = {"reward": [0.5] * 10 + [0] * 10, "kl": [0.01] * 8 + [3] * 12, "length": [9] * 20}
STEADY = {"reward": [0.5] * 20, "length": [9] * 20}


def evaluated(share=0.5, cut_off=0.0, **more):
    return Evaluated("test", BenchmarkScores.of(np.full((1, 10), share)), cut_off=np.full(10, cut_off), **more)


def side(name, *evaluations, collapsed=0, **more):
    runs = [Outcome(f"{name}-s{seed}", seed, evaluations or (evaluated(),), **more) for seed in range(4)]
    return Side(name, [replace(run, collapse=Collapse(7, "KL")) if run.seed < collapsed else run for run in runs])


@pytest.mark.parametrize(
    ("gap", "sentence"),
    [
        (LEAD, "a is better than b: +10.0 points (+6.0 to +14.0)."),
        (-LEAD, "a is worse than b: −10.0 points (−14.0 to −6.0)."),
        (Estimate(0.01, 0.005, 0.015), "a equals b within 2 points: +1.0 points (+0.5 to +1.5)."),
        (Estimate(0.01, -0.01, 0.03), "a against b is undecided: +1.0 points (−1.0 to +3.0)."),
    ],
)
def test_a_plain_verdict_is_one_plain_sentence(gap, sentence):
    assert give_verdict(side("a"), side("b"), gap, margin=0.02).sentence == sentence


def test_a_side_that_mostly_collapses_is_the_verdict_whatever_the_gap():
    verdict = give_verdict(side("a"), side("b", collapsed=3), None)
    assert verdict.kind == "second collapses"
    assert (
        verdict.sentence
        == "b collapses in 3 of 4 runs, from step 7, first in the KL, and a collapses in none of 4 runs."
    )
    data = json.loads(json.dumps(verdict.to_json()))
    assert data["collapses"]["second"][0] == {"cell": "b-s0", "onset": 7, "first_sign": "KL", "diverged": False}


def test_fewer_collapses_are_counted_on_both_sides_and_left_out():
    unsteady = side("a", collapsed=1)
    verdict = give_verdict(unsteady, side("b"), LEAD)
    assert verdict.kind == "better"
    assert unsteady.scores.seeds == (1, 2, 3)
    assert "did not collapse (a collapses in 1 of 4 runs, from step 7" in verdict.sentence
    assert Entry.accuracy(unsteady).mark == "1 of 4 collapsed, left out"


def test_a_fault_in_a_tuning_run_gives_no_verdict_and_is_named():
    tuning = [Outcome("tuned-0", 0), Outcome("tuned-1", 1, faults=(EVALUATION_ERRORS,))]
    verdict = give_verdict(replace(side("a"), other_runs=tuning), side("b"), LEAD)
    assert verdict.sentence == (
        "There is no verdict on a against b, because a had many grader errors in evaluation in 1 of 6 runs."
    )
    assert verdict.to_json()["faults"][0]["cells"] == ["tuned-1"]


@pytest.mark.parametrize(("cut_off", "kind"), [(1, "better"), (2, "no verdict")])
def test_cut_off_tuning_runs_are_a_fault_only_if_no_rate_escapes_it(cut_off, kind):
    tuning = [Outcome(f"tuned-{index}", 0, faults=(EVALUATION_CUT_OFF,) * (index < cut_off)) for index in range(2)]
    assert give_verdict(replace(side("a"), other_runs=tuning), side("b"), LEAD).kind == kind


@pytest.mark.parametrize(
    ("a", "b", "clause"),
    [
        (side("a"), side("b", evaluated(cut_off=0.07)), "7% of the answers of b were cut off, which could change that"),
        (side("a"), side("b", evaluated(cut_off=0.05)), None),
        (side("a", evaluated(cut_off=0.4)), side("b"), None),
        (side("a", evaluated(overlap=3)), side("b"), "3 test problems were also trained or tuned on"),
        (
            side("a", training_tokens=86_000),
            side("b", training_tokens=63_000),
            "a generated 86,000 tokens in a training run and b 63,000",
        ),
        (side("a", training_tokens=86_000), side("b", training_tokens=80_000), None),
        (side("a", training_tokens=86_000), side("b", trains=False), None),
        (
            side("a", evaluated(0.95, decode="sampled"), evaluated(0.944)),
            side("b", evaluated(0.7, decode="sampled"), evaluated(0.9)),
            "a minus b is +25.0 sampled and +4.4 greedy",
        ),
        (side("a", evaluated(0.62, decode="sampled"), evaluated(0.58)), side("b", evaluated(), evaluated()), None),
        (
            side("a", precisions=frozenset(["bfloat16"])),
            side("b", precisions=frozenset(["float32"])),
            "a ran in bfloat16 and b in float32",
        ),
        (
            side("a", engines=frozenset(["vllm"])),
            side("b", engines=frozenset(["native"])),
            "a sampled with the vllm engine and b with native",
        ),
    ],
)
def test_a_confound_stands_in_the_sentence(a, b, clause):
    ending = f", but {clause}." if clause else "."
    assert give_verdict(a, b, LEAD).sentence == f"a is better than b: +10.0 points (+6.0 to +14.0){ending}"


def test_a_divergence_is_known_by_its_cause_and_in_a_state_without_one_by_its_stored_message(root):
    folder = cell(root, curves=STEADY)
    update_state(folder, state="failed", cause="error", error=f"Your reward raised: {NotFiniteError('It')}")
    assert read_outcome(folder, []).collapse is None
    folder.write_json("state.json", {"state": "failed", "error": "The gradient is not finite, so the cell stopped"})
    assert read_outcome(folder, []).collapse == Collapse(21, None, diverged=True)


def test_a_divergence_on_another_rank_keeps_its_type():
    assert isinstance(portable(NotFiniteError("The loss"), "On rank 1: "), DivergenceError)


def test_a_nan_before_any_training_is_a_fault_and_no_result(root):
    update_state(folder := cell(root), state="failed", cause="divergence")
    outcome = read_outcome(folder, [])
    assert outcome.collapse is None
    assert outcome.faults == (NOT_FINITE_UNTRAINED,)


def test_a_report_takes_rambling_after_a_collapse_for_a_result(root, report, table):
    seeds(root, "grpo", [190, 191, 189], curves=STEADY)
    for seed in range(3):
        evaluate(cell(root, "raft", seed, curves=FALLING), "test", answers(first(0), finish_reason="length"))
    made = report()
    assert made.answer[-1] == "Training with raft collapses in 3 of 3 runs, from step 9, first in the KL."
    assert made.warnings == []
    assert [row["verdict"] for row in table("differences")] == ["collapse"]
    assert [(row["onset"], row["first_sign"]) for row in table("collapse")] == [(9, "KL")] * 3


def test_a_report_ranks_the_runs_that_it_tests(root, report, table):
    seeds(root, "grpo", [150, 151, 149, 150], curves=STEADY)
    seeds(root, "raft", [180, 181, 179], curves=STEADY)
    cell(root, "raft", 3, curves=FALLING, test=first(0))
    assert report().answer == [
        "On test, raft scores best, with 90.0% (leaving out 1 collapsed run).",
        "It beats grpo (raft: 1 of 4 collapsed, left out).",
    ]
    assert [row["test"] for row in table("benchmarks")] == [75, 67.5]


def test_cut_off_answers_and_overlap_stand_beside_every_accuracy_and_in_the_verdict(root, report, command):
    cell(root, "base", test=first(120))
    for seed in range(3):
        rows = answers(
            first(100 + seed),
            question=lambda index: f"test {index}",
            finish_reason=lambda index: "length" if index >= 112 else "stop",
        )
        evaluate(cell(root, "grpo", seed), "test", rows, overlap=5)
    made, marks = report(), "44% cut off, 5 problems trained on"
    assert made.answer[0] == f"On test, grpo scores 50.5% ({marks})."
    assert "44% of the answers of grpo were cut off, which could change that" in made.answer[1]
    assert made.findings.sentences["m"][1].startswith("base is better than grpo: +9.5 points")
    assert made.findings.sentences["m"][1].endswith("44% of the answers of grpo were cut off, which could change that.")
    assert marks.replace("%", "\\%") in as_latex(made.accuracies[0])
    assert f"[{marks}]" in command("report").out
    assert (root / "report" / "index.html").read_text().count(f'<small class="mark">{marks}</small>') == 2


def test_a_fault_in_a_setting_that_was_not_picked_takes_the_verdict_from_the_pick(root, table):
    seeds(root, "base", [50])
    for rate, failure in ((1, None), (2, "error")):
        for folder in seeds(root, "grpo", [150, 151, 152], settings={"train.learning_rate": rate}):
            evaluate(folder, "validation", answers(first(0 if failure else 90), failure=failure))
    assert [row["verdict"] for row in table("differences", select_on="validation")] == ["no verdict"]


def test_the_seeds_of_the_untrained_model_are_its_samples():
    random, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(300):
        by_problem = (random.random((3, 1000)) < random.beta(12.3, 7.7, 1000)).astype(float)
        found = accuracy(SeedScores((0, 1, 2), (BenchmarkScores.of(by_problem),), one_model=True))
        covered += found.low < 0.615 < found.high
        widths.append(found.high - found.low)
    assert covered >= 0.93 * 300
    assert max(widths) < 0.04


def test_greedy_seeds_of_the_untrained_model_add_nothing(root, table):
    seeds(root, "base", [120], model="once")
    seeds(root, "base", [120] * 5, model="repeated")
    once, repeated = table("benchmarks")
    assert repeated["test_low"] == once["test_low"]


def test_a_report_pools_the_sampled_seeds_of_the_untrained_model(root, table):
    for seed, right in enumerate([580, 615, 650]):
        cell(root, "base", seed, test=np.random.default_rng(seed).permutation(first(right, 1000)))
    (row,) = table("benchmarks")
    assert (row["test_low"], row["test_high"]) == pytest.approx((59.7, 63.3), abs=0.2)


def test_a_change_that_all_rows_share_is_in_each_name(root, report):
    constant = {"objective.aggregation": "constant"}
    seeds(root, "reinforce", [190, 191, 192], settings=constant)
    seeds(root, "raft", [100, 101, 102], settings=constant)
    made = report()
    assert made.answer[0] == "On test, reinforce aggregation=constant scores best, with 95.5%."
    assert made.title == "raft (modified) and reinforce (modified) on m"
    assert [row[1].text for row in made.accuracies[0].rows] == ["raft (modified)", "reinforce (modified)"]


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        (["objective=dapo", "objective.max_rounds=1"], "dapo max_rounds=1"),
        (["objective=rgra", "objective.clip_high=0.5"], "rgra"),
        (["objective=grpo", "objective.dual_clip=3", "objective.kl_coef=0"], "grpo dual_clip=3.0 kl_coef=0.0"),
    ],
)
def test_a_name_holds_each_changed_part_that_acts(overrides, name):
    plan = make_plan(compose("model=tiny", "eval=none", *overrides), {})
    assert full_name(plan.config.objective.name, plan.identity) == name
