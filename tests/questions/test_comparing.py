"""The procedure of `compare`, on made-up runs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ablate.questions.compare_answer import Findings, answer
from ablate.questions.comparing import LEAST_RUNS, Comparing, cost
from ablate.questions.runner import Result
from ablate.questions.tuning import FARTHEST_RUNG, Lead, Run, reach
from ablate.store.folder import CellFolder
from tests.questions.simulated import WORLDS, World, rates

STEADY = World(spread=0.002, drop=0.05, validations=5000, tests=5000)


def with_c_like_a(world):
    train = world.trainer(np.random.default_rng(0))
    return lambda runs: {x: next(iter(train([replace(x, recipe=x.recipe.replace("c", "a"))]).values())) for x in runs}


def compared(world, seed=0):
    return world.compare(np.random.default_rng(seed))


def answered(comparing):
    results = {run: Result(CellFolder(Path(str(run))), scores) for run, scores in comparing.results.items()}
    return answer(Findings(comparing, results, lambda _, rung: 3.0**rung, "toy", "validation", ())).data


@pytest.mark.parametrize("name", [name for name, world in WORLDS.items() if world.tests <= 1000])
def test_equals_are_seldom_called_different_and_the_last_interval_covers(name):
    found = rates(WORLDS[name], 100)
    assert found["better"] + found["worse"] <= 0.06
    assert found["covered"] >= 0.93


@pytest.mark.parametrize(("gap", "outcome"), [(0.2, "better"), (-0.2, "worse")])
def test_a_large_gap_is_found_with_few_runs(gap, outcome):
    found = rates(World(gap=gap), 40)
    assert found[outcome] == 1
    assert found["covered"] >= 0.93
    assert found["runs"] < 20


def test_equals_are_called_equal_within_a_margin_that_the_problems_allow():
    assert rates(replace(STEADY, margin=0.04), 10)["equal"] == 1


@pytest.mark.parametrize("world", [replace(STEADY, best=(-4, 3)), replace(STEADY, early_shift=2, best=(-1, 0))])
def test_the_range_widens_until_the_pick_lies_inside_it(world):
    comparing = compared(replace(world, drop=0.02, validations=20_000))
    assert (comparing.rungs["a"], comparing.rungs["b"]) == world.best
    assert not any(tuning.is_at_the_edge(comparing.results) for tuning in comparing.tunings.values())


def test_poor_rates_are_dropped_early_and_tuning_never_sees_a_tested_seed():
    runs = compared(replace(STEADY, gap=0.2)).results
    for recipe in "ab":
        rungs = {x: {run.rung for run in runs if (run.recipe, run.stage) == (recipe, x)} for x in ("early", "tuning")}
        assert rungs == {"early": {-2, -1, 0, 1, 2}, "tuning": {-1, 0, 1}}
    assert {run.seed for run in runs if run.stage == "test"}.isdisjoint(run.seed for run in runs if run.stage != "test")


def test_a_pick_that_cannot_get_inside_is_marked():
    comparing = compared(replace(STEADY, best=(-9, 0), drop=0.01))
    assert comparing.rungs["a"] == -FARTHEST_RUNG
    assert [tuning.is_at_the_edge(comparing.results) for tuning in comparing.tunings.values()] == [True, False]


@pytest.mark.parametrize(
    ("best", "budget", "advice"),
    [
        (-9, 2 * LEAST_RUNS, "Raise --budget, or"),
        (-9, 40, "Training may only harm it, which base would show. To search lower still,"),
        (9, 40, "To search higher still,"),
    ],
)
def test_a_higher_budget_is_advised_only_for_an_edge_that_it_would_move(best, budget, advice):
    comparing = with_budget(replace(STEADY, best=(best, 0), drop=0.005, validations=50_000), 0, budget)
    rate = 3.0 ** comparing.pick("a")
    assert f"unfair to it. {advice} start from train.learning_rate={rate:g}." in answered(comparing)["warnings"][0]


def test_a_rate_that_diverges_loses_and_if_all_do_the_search_goes_down():
    assert compared(replace(STEADY, best=(-4, 0), diverges_above=0)).rungs == {"a": -4, "b": 0}


@pytest.mark.parametrize("budget", [2 * LEAST_RUNS, 17, 25, 60])
@pytest.mark.parametrize("best", [(0, 0), (-5, 4)])
def test_the_budget_is_kept_and_the_smallest_still_gives_an_interval(budget, best):
    for seed in range(5):
        comparing = compared(World(budget=budget, best=best), seed)
        assert comparing.spent <= budget + 1e-9
        assert comparing.verdicts["b", "a"].gap


def test_seeds_go_only_to_the_recipes_of_open_comparisons():
    comparing = Comparing(dict.fromkeys("abc", True), with_c_like_a(replace(STEADY, gap=0.3)), budget=48, margin=0)
    comparing.run()
    assert [each.outcome for each in comparing.verdicts.values()] == ["better", "undecided", "worse"]
    assert comparing.seeds["b"] == 3 < comparing.seeds["a"] == comparing.seeds["c"]
    assert "probably" in comparing.verdicts["c", "a"].advice


def with_budget(world, seed, budget):
    comparing = Comparing(dict.fromkeys("ab", True), world.stored_trainer(seed), budget, world.margin)
    comparing.run()
    return comparing


def test_a_higher_budget_keeps_every_run_and_every_verdict():
    outcomes = set()
    for seed in range(40):
        low, high = (with_budget(World(gap=0.06), seed, budget) for budget in (26, 40))
        assert low.results.keys() <= high.results.keys()
        outcomes.add(outcome := low.verdicts["b", "a"].outcome)
        assert outcome == "undecided" or low.verdicts == high.verdicts
    assert outcomes == {"better", "undecided"}


def test_the_seeds_that_are_advised_are_those_of_a_look_and_mostly_decide():
    world, decided = World(gap=0.06, spread=0.03, drop=0.1), []
    for seed in range(40):
        advised = re.match(r"About (\d+) seeds", with_budget(world, seed, 2 * LEAST_RUNS).verdicts["b", "a"].advice)
        if advised and int(advised[1]) <= 18:
            assert int(advised[1]) in (5, 8, 12, 18)
            verdict = with_budget(world, seed, 70).verdicts["b", "a"]
            decided.append(verdict.outcome == "better" and verdict.seeds <= int(advised[1]))
    assert len(decided) >= 10
    assert np.mean(decided) >= 0.5


def test_where_the_pick_is_in_doubt_the_advice_says_so():
    world = replace(STEADY, gap=0.04, drop=0.0, validations=30, spread=0.01)
    advice = [with_budget(world, seed, 2 * LEAST_RUNS).verdicts["b", "a"].advice for seed in range(10)]
    assert sum("the best rate of a is in doubt" in each for each in advice) >= 6


def test_a_pair_with_a_fault_gets_no_verdict_and_no_more_seeds():
    train = World().stored_trainer(0)
    comparing = Comparing(dict.fromkeys("ab", True), train, 60, 0.02, is_faulty=lambda run: run.recipe == "a")
    comparing.run()
    assert (comparing.verdicts["b", "a"].outcome, comparing.seeds) == ("no verdict", {"a": 3, "b": 3})


def test_the_answer_warns_of_a_new_pick_that_the_budget_left_untested():
    runs = (with_budget(World(gap=0.03, drop=0.005), seed, 24) for seed in range(100))
    comparing = next(each for each in runs if each.pick("a") != each.rungs["a"])
    data = answered(comparing)
    assert data["recipes"][0]["learning_rate"] == 3.0 ** comparing.rungs["a"]
    assert f"further tuning favours {3.0 ** comparing.pick('a'):g} for a," in " ".join(data["warnings"])


def test_recipes_that_do_not_train_get_no_more_seeds_than_the_budget():
    comparing = Comparing({"a": False, "c": False, "b": True}, with_c_like_a(replace(STEADY, gap=0.3)), 16, margin=0)
    comparing.run()
    assert (comparing.verdicts["c", "a"].outcome, comparing.seeds["a"]) == ("undecided", 12)


@pytest.mark.parametrize(
    ("leads", "expected"), [([], 3), ([Lead(0, 4)], 5), ([Lead(-9, 4), Lead(-1, 4)], 4), ([Lead(-3, 4)], 3)]
)
def test_the_interval_reaches_as_far_as_that_of_the_pick_or_of_any_rival(leads, expected):
    assert reach(leads, half_width=3) == expected


def test_a_run_that_goes_on_from_an_early_one_is_paid_for_once():
    early, other = Run("a", 0, 1000, "early"), Run("a", 1, 1000, "early")
    assert cost([early, other, replace(early, stage="tuning")]) == pytest.approx(1 + 1 / 3)
