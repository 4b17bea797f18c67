"""The procedure of `compare` and its answer, on made-up runs."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores
from ablate.analysis.tables.text import for_terminal
from ablate.questions.compare_answer import Findings, answer
from ablate.questions.comparing import LEAST_RUNS, Comparing, cost
from ablate.questions.race import Entrant, Rate, most_equal_pairs, standing
from ablate.questions.tuning import FARTHEST_RUNG, NO_BEST_RATE, SEARCH_CUT_SHORT, Run
from ablate.store.collapse import Collapse
from ablate.store.health import EVALUATION_CUT_OFF, EVALUATION_ERRORS
from tests.questions.simulated import WORLDS, World, record

STEADY = World((50, 70), spread=0.2, drop=5, validations=5000, tests=5000)


def answered(comparing):
    paths = defaultdict(str)
    return answer(
        Findings(
            comparing=comparing,
            rate=lambda _, rung: 3.0**rung,
            paths=paths,
            where="toy",
            tokens=0,
            given_rates=dict.fromkeys(comparing.recipes),
        )
    )


def kinds(comparing):
    return [pair.verdict.kind for pair in comparing.pairs]


def altered(world, is_hit, **changes):
    """Return a trainer whose outcomes have these changes in the runs that `is_hit` chooses."""
    train = world.trainer(0)
    return lambda runs: {run: replace(got, **changes) if is_hit(run) else got for run, got in train(runs).items()}


def inert_up_to(rung, world):
    """Return a trainer under which b answers exactly like the untrained a, up to this rung."""
    train = world.trainer(0)

    def outcome(run):
        same = replace(run, recipe="a", rung=0, seed=0) if run.rung <= rung else run
        return replace(train([same])[same], cell=str(run), seed=run.seed, trains=run.recipe == "b")

    return lambda runs: {run: outcome(run) for run in runs}


def test_the_default_world_is_decided_within_16_runs():
    found = record(World(), 40)
    assert found.runs <= 16
    assert found.decided >= 0.95
    assert found.covered >= 0.93


@pytest.mark.parametrize(
    ("name", "trials"),
    [("Validation misleads by a rung", 40), ("One collapses in one run of five", 40), ("Five noisy recipes", 20)],
)
def test_equals_are_seldom_called_different(name, trials):
    found = record(replace(WORLDS[name].among_equals(), runs_for_each=9), trials)
    assert found.false <= 0.05
    assert found.covered >= 0.93


def test_the_bound_is_welchs_against_the_best_placed_rival():
    def rate(rung, accuracies):  # every problem is alike, so that only the seeds vary
        rows = [BenchmarkScores.of(np.full((1, 100_000), accuracy)) for accuracy in accuracies]
        return Rate("a", rung, [SeedScores((seed,), (row,)) for seed, row in enumerate(rows)])

    high, low = [0.8, 0.83, 0.86, 0.81], [0.5, 0.6, 0.52]
    leader = Entrant(rate(0, high), [])
    gap = standing(leader, Entrant(rate(0, low), []), possibly_equal=2).gap
    expected = stats.ttest_ind(high, low, equal_var=False).confidence_interval(1 - 0.005 / 2)
    assert (gap.low, gap.high) == pytest.approx(tuple(expected), abs=2e-3)
    with_rival = standing(leader, Entrant(rate(0, low), [rate(1, [0.7])]), possibly_equal=2).gap
    assert with_rival.value == gap.value
    assert with_rival.high == gap.high
    assert with_rival.low < gap.low - 0.16


def test_the_divisor_is_the_most_pairs_that_can_still_be_equal():
    assert [most_equal_pairs(4, different) for different in range(7)] == [6, 3, 3, 3, 2, 1, 1]


def test_equals_are_called_equal_within_a_margin_that_the_problems_allow():
    assert kinds(replace(STEADY.among_equals(), margin=4).compare()) == ["equal"]


@pytest.mark.parametrize("world", [replace(STEADY, best=(-4, 3)), replace(STEADY, early_shift=2, best=(-1, 0))])
def test_the_range_widens_until_the_pick_lies_inside_it(world):
    comparing = world.compare()
    assert (comparing.picks["a"], comparing.picks["b"]) == world.best
    assert all(map(comparing.is_tuned, "ab"))


def test_poor_rates_are_dropped_early_and_a_finalist_is_tested_without_more_training():
    comparing = STEADY.compare()
    rungs = defaultdict(set)
    for run in comparing.results:
        rungs[run.stage].add(run.rung)
    assert rungs == {"early": {-2, -1, 0, 1, 2}, "tuning": {-1, 0, 1}, "test": {-1, 0, 1}}
    assert [run.seed for run in comparing.side("a").runs] == [1000, 0, 1]
    assert comparing.spent == pytest.approx(2 * (5 / 3 + 3 * 2 / 3 + 2))


def test_test_scores_never_choose_the_pick():
    comparing = replace(STEADY.among_equals(), validation_shift=1).compare()
    assert comparing.picks["a"] == 1
    assert kinds(comparing) == ["undecided"]
    assert "No budget can be named for b against a" in answered(comparing).notes[0]


def test_a_collapse_that_only_the_validation_shows_holds_for_the_test_of_that_run():
    late = Collapse(20, "entropy")
    train = altered(STEADY, lambda run: (run.recipe, run.rung, run.stage) == ("a", 1, "tuning"), collapse=late)
    comparing = STEADY.compare(train=train)
    assert [(run.seed, run.collapse) for run in comparing.tested("a", 1)] == [(1000, late), (0, None)]
    rates = {rate["learning_rate"]: rate for rate in answered(comparing).data["recipes"][0]["rates"]}
    assert rates[3.0]["collapses"] == 1


def test_rates_that_tie_are_climbed_past():
    world = World((50, 70), spread=(0, 0.5), best=6, drop=3)
    comparing = world.compare(train=inert_up_to(4, world))
    assert comparing.picks["b"] == 6
    assert kinds(comparing) == ["better"]


@pytest.mark.parametrize(("budget", "fault"), [(7, SEARCH_CUT_SHORT), (16, NO_BEST_RATE)])
def test_rates_that_all_tie_give_no_verdict(budget, fault):
    world = World(spread=(0, 1))
    data = answered(world.compare(train=inert_up_to(FARTHEST_RUNG, world), budget=budget)).data
    assert data["sentence"] == f"There is no verdict on b against a, because b {fault.text}."
    assert data["comparisons"][0]["faults"][0]["fix"] == fault.fix
    assert not data["recipes"][1]["tuned"]


def test_a_recipe_that_no_rate_helps_is_not_passed_off_as_tuned():
    world = replace(STEADY, top=(50, 50), spread=(0, 0.2), best=-4, drop=2)
    comparing = world.compare(train=inert_up_to(-2, world))
    assert "no learning rate clearly helps b" in answered(comparing).sentences[0]
    assert "no rate" not in answered(STEADY.compare()).sentences[0]


def test_a_recipe_that_diverges_at_every_rate_is_said_to():
    world = replace(STEADY, spread=(0, 0.2), diverges_above=-99)
    sentence = answered(world.compare(budget=8)).sentences[0]
    assert re.search(r"b collapses or diverges at each of the \d+ rates", sentence)


def test_a_recipe_whose_search_has_not_ended_can_win_and_cannot_lose():
    wins = replace(STEADY, top=(20, 90), best=(0, 5)).compare(budget=2 * LEAST_RUNS)
    assert answered(wins).sentences[0].startswith("On toy, with the tuning of b unfinished, b is better than a")
    assert kinds(replace(STEADY, top=(90, 60), best=(0, 5)).compare(budget=2 * LEAST_RUNS)) == ["no verdict"]


def test_a_rate_that_diverges_loses_and_if_all_do_the_search_goes_down():
    comparing = replace(STEADY, best=(-4, 0), diverges_above=0).compare()
    assert comparing.picks == {"a": -4, "b": 0}
    assert kinds(comparing) == ["better"]


def test_a_collapsed_run_is_counted_and_replaced():
    train = altered(STEADY, lambda run: (run.recipe, run.seed) == ("b", 0), collapse=Collapse(7, "KL"))
    comparing = STEADY.compare(train=train)
    assert [run.seed for run in comparing.side("b").judged] == [1000, 1, 2]
    assert kinds(comparing) == ["better"]
    (sentence,) = answered(comparing).sentences
    assert "b collapses in 1 of 4 runs, from step 7" in sentence
    assert "a collapses in none of 3 runs" in sentence


@pytest.mark.parametrize(("seeds", "counts"), [(range(1000), "4 of 5"), (range(1001), "3 of 3")])
def test_a_pick_that_collapses_in_most_runs_is_the_verdict(seeds, counts):
    train = altered(STEADY, lambda run: run.recipe == "b" and run.seed in seeds, collapse=Collapse(7, "KL"))
    comparing = STEADY.compare(train=train)
    assert kinds(comparing) == ["first collapses"]
    assert f"b collapses in {counts} runs" in answered(comparing).sentences[0]


@pytest.mark.parametrize("stage", ["early", "tuning", "test"])
def test_a_fault_in_any_run_gives_no_verdict_and_leaves_the_other_pairs_theirs(stage):
    world = replace(STEADY, top=(50, 70, 90))
    train = altered(world, lambda run: run == Run("c", 1, 1000, stage), faults=(EVALUATION_ERRORS,))
    comparing = world.compare(train=train)
    assert kinds(comparing) == ["better", "no verdict", "no verdict"]
    assert {run.seed for run in comparing.results if run.recipe == "c"} == {1000}
    data = answered(comparing).data
    assert f"there is no verdict on 2 pairs, because c {EVALUATION_ERRORS.text}" in data["sentence"]
    assert data["comparisons"][1]["faults"][0]["fault"] == EVALUATION_ERRORS.text


def test_answers_that_are_cut_off_at_too_high_a_rate_are_no_fault():
    train = altered(STEADY, lambda run: run.rung == 2, faults=(EVALUATION_CUT_OFF,))
    assert kinds(STEADY.compare(train=train)) == ["better"]


def test_a_fault_of_the_untrained_model_is_found_before_any_training():
    world = World(spread=(0, 2))
    comparing = world.compare(train=altered(world, lambda run: run.recipe == "a", faults=(EVALUATION_CUT_OFF,)))
    assert comparing.spent == 0
    assert answered(comparing).sentences == [
        f"There is no verdict on b against a, because a {EVALUATION_CUT_OFF.text}."
    ]


def test_the_untrained_models_seeds_are_samples_of_one_model():
    comparing = World((60, 60), spread=(0, 2)).compare()
    assert len(comparing.side("a").runs) == 3
    accuracy = answered(comparing).data["recipes"][0]["accuracy"]
    assert accuracy["high"] - accuracy["low"] < 2 * 1.96 * 100 * np.sqrt(0.6 * 0.4 / 1000)  # one answer's interval


def test_recipes_with_the_same_gradient_are_not_raced():
    train, same = World().trainer(0), [frozenset("ab")]
    comparing = Comparing(World().recipes, train, budget=60, margin=0.02, same_gradient=same)
    comparing.run()
    assert kinds(comparing) == ["same gradient"]
    assert comparing.spent < 16


@pytest.mark.parametrize("budget", [2 * LEAST_RUNS, 17, 25])
@pytest.mark.parametrize("best", [(0, 0), (-5, 4)])
def test_the_budget_is_kept_and_the_smallest_still_gives_an_interval(budget, best):
    comparing = World((50, 50), best=best, parallel=4).compare(budget=budget)
    assert comparing.spent <= budget + 1e-9
    assert comparing.pairs[0].verdict.gap


def test_runs_go_only_to_the_recipes_of_open_pairs():
    comparing = replace(STEADY, top=(50, 80, 50), margin=0).compare(budget=26)
    assert kinds(comparing) == ["better", "undecided", "worse"]
    assert len(comparing.side("b").runs) == 3
    assert comparing.spent > 25


def test_a_higher_budget_goes_on_from_a_lower_one_and_the_advised_one_mostly_decides():
    world, decided = World((50, 58), spread=3, drop=8), []
    for seed in range(20):
        low = world.compare(seed, budget=13)
        advised = re.search(r"--budget (\d+) would", answered(low).notes[0])
        if advised and int(advised[1]) < 50:
            high = world.compare(seed, budget=int(advised[1]))
            assert low.results.keys() <= high.results.keys()
            decided.append(kinds(high) == ["better"])
    assert len(decided) >= 8
    assert np.mean(decided) >= 0.6


def test_where_the_test_is_too_small_the_advised_problems_and_budget_mostly_decide():
    world, decided = World((50, 58), spread=1, drop=8, tests=60), []
    for seed in range(12):
        notes = answered(world.compare(seed, budget=13)).notes[0]
        if advised := re.search(r"--budget (\d+) with (\d+) times the test problems would", notes):
            larger = replace(world, tests=world.tests * int(advised[2]))
            decided.append(kinds(larger.compare(seed, budget=int(advised[1]))) == ["better"])
    assert len(decided) >= 4
    assert np.mean(decided) >= 0.7


def test_the_answer_is_one_sentence_and_one_table():
    found = answered(replace(STEADY, top=(70, 90, 50)).compare())
    assert found.sentences == ["On toy, with each learning rate tuned, b is better than a and c; a is better than c."]
    (sheet,) = found.sheets
    rows = [re.split(r"  +", line.strip()) for line in for_terminal(sheet).splitlines()[4:]]
    assert [row[0] for row in rows] == ["a", "b", "c", "b"]
    assert [row[-1] for row in rows[1:]] == ["better", "worse", "worse"]


def test_the_share_of_cut_off_answers_stands_beside_an_accuracy():
    train = STEADY.trainer(0)

    def with_cut_off(outcome):
        (evaluated,) = outcome.evaluations
        return replace(outcome, evaluations=(replace(evaluated, cut_off=np.array([0.04])),))

    def cut_for_b(runs):
        return {run: with_cut_off(got) if run.recipe == "b" else got for run, got in train(runs).items()}

    found = answered(STEADY.compare(train=cut_for_b))
    assert [recipe["cut_off"] for recipe in found.data["recipes"]] == [0, 4]
    assert [row[3].mark for row in found.sheets[0].rows] == ["", "4% cut off"]


def test_a_confound_stands_in_the_sentence_on_several_recipes():
    world = replace(STEADY, top=(70, 90, 50))
    train = world.trainer(0)
    tokens = {"a": 60_000, "b": 90_000, "c": 60_000}
    comparing = world.compare(
        train=lambda runs: {run: replace(got, training_tokens=tokens[run.recipe]) for run, got in train(runs).items()}
    )
    ending = "but b generated 90,000 tokens in a training run and a 60,000 (likewise in 1 more pair)."
    assert answered(comparing).sentences[0].endswith(ending)


def test_a_run_that_goes_on_from_an_early_one_is_paid_for_once():
    early, other = Run("a", 0, 1000, "early"), Run("a", 1, 1000, "early")
    runs = [early, other, replace(early, stage="tuning"), replace(early, stage="test")]
    assert cost(runs) == pytest.approx(1 + 1 / 3)
