"""DAPO's dynamic sampling, on the tiny model."""

from unittest.mock import patch

from ablate.cell.planning import make_plan
from ablate.cell.runtime import open_runtime
from ablate.training.metrics import step_report
from tests.support import BRIEF, compose, record

SMALL_GROUPS = (*BRIEF, "objective=dapo", "train.group_size=3")


def groups_of(*overrides):
    plan = make_plan(compose(*SMALL_GROUPS, *overrides))
    with open_runtime(plan) as runtime, patch("ablate.training.step.step_report", wraps=step_report) as report:
        runtime.training().take_step(1)
    return report.call_args.args[0]


def is_mixed(group):
    return len({sample.reward.correct for sample in group}) == 2


def test_refills_follow_the_shared_rollout_until_enough_groups_are_mixed():
    once, refilled = groups_of("objective.max_rounds=1"), groups_of("objective.max_rounds=50")
    assert [[s.completion for s in group] for group in refilled[:4]] == [[s.completion for s in g] for g in once]
    assert sum(map(is_mixed, refilled[:-4])) < 4 <= sum(map(is_mixed, refilled))
    assert len(refilled) > len(once) == 4
    assert [group for group in refilled if group[0].selected] == list(filter(is_mixed, refilled))[:4]
    assert len({group[0].problem.id for group in refilled}) > 4


def test_refills_are_bounded():
    assert len(groups_of("objective.max_rounds=3", "train.max_new_tokens=2")) == 12


def test_a_run_with_refills_resumes_exactly_and_counts_all_its_tokens(ablate, tripwire, tmp_path):
    cell = *SMALL_GROUPS, "train.steps=3", tripwire.reward
    unbroken = record(ablate(*cell).cell)
    tripwire.set(2, "SIGTERM")
    assert [ablate(*cell, "output_dir=broken").code for _ in range(2)] == [143, 0]
    assert record(next((tmp_path / "broken").glob("tiny-*"))) == unbroken
    rollouts = [round(row["tokens"] / row["length"]) for row in unbroken["metrics"]]
    assert (
        max(rollouts)
        > 12
        >= round(max(row["selected_share"] * n for row, n in zip(unbroken["metrics"], rollouts, strict=True)))
    )
