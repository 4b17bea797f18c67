"""The design and the estimator of `why`, on made-up runs with planted effects."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from ablate.analysis.inference.intervals import difference, stacked
from ablate.questions import shapley
from ablate.questions.attribution import acting, attribute, gap_of
from ablate.questions.mirrored import design, full_budget, least_budget
from ablate.system.errors import AblateError
from tests.questions.simulated_why import FRESH_WORLDS, NAMES, WORLDS, World, rates

PLANTED = WORLDS["Planted shares, 2 points between seeds"]


def attributed(world, count, budget=None, cell_of=lambda mixture: mixture):
    chosen = design(NAMES[:count], budget, [0])
    outcomes = world.outcomes(chosen, np.random.default_rng(0))
    return attribute(chosen, outcomes, cell_of), gap_of(chosen, outcomes)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_least_budget_gives_every_setting_an_interval_and_the_shares_add_up(count):
    found, gap = attributed(PLANTED, count, least_budget(NAMES[:count], [0]))
    assert sum(share.size.value for share in found.shares.values()) == pytest.approx(gap.size.value, abs=1e-9)
    assert len(found.shares) == count
    assert all(0 < share.size.high - share.size.low < 0.5 for share in found.shares.values())


def test_the_default_budget_is_64_runs_for_six_settings_and_80_for_twelve():
    runs = {count: design(NAMES[:count], None, [0]).runs for count in (1, 2, 3, 6, 12, 20)}
    assert runs == {1: 12, 2: 24, 3: 48, 6: 64, 12: 80, 20: 128}


def test_a_budget_that_is_too_small_names_the_least_that_works():
    with pytest.raises(AblateError, match="--budget 12 or more"):
        design("ab", 11, [0])
    assert design("ab", 13, [0]).runs == 12


@pytest.mark.parametrize("count", [2, 5, 12])
def test_a_higher_budget_and_the_other_order_reuse_every_run_and_each_pair_has_its_own_seed(count):
    small, large = design(NAMES[:count], 60, [0]), design(NAMES[:count][::-1], 200, [0])
    assert large.pairs[:30] == small.pairs
    assert len({seed for _, seed in large.pairs}) == 100
    assert large.seeds[frozenset()][:3] == [0, 1, 2]  # as in `compare`, whose runs are so reused


def test_listed_seeds_are_those_of_the_recipes_and_limit_the_runs_of_each_mixture():
    chosen = design("abc", None, [4, 7])
    assert chosen.seeds[frozenset()] == [4, 7]
    assert Counter(mixture for mixture, _ in chosen.trials) == dict.fromkeys(shapley.mixtures("abc"), 2)


@pytest.mark.parametrize("settings", ["abcd", "abcde", "abcdef"])
def test_with_every_mixture_the_shares_and_the_interactions_are_the_means_over_all_orders(settings):
    budget = full_budget(settings, [0])
    chosen = design(settings, budget, [0])
    assert not chosen.is_sampled
    assert design(settings, budget - 1, [0]).is_sampled
    values = dict(zip(shapley.mixtures(settings), np.random.default_rng(0).random(2 ** len(settings)), strict=True))
    rows = {(mixture, seed): np.array([values[mixture]]) for mixture, seed in chosen.trials}

    def effect(setting, before):
        return values[frozenset(before + setting)] - values[frozenset(before)]

    orders = ["".join(order) for order in permutations(settings)]
    expected = [np.mean([effect(setting, order.partition(setting)[0]) for order in orders]) for setting in settings]
    assert [share.value for share in shapley.shares(chosen, rows)] == pytest.approx(expected)
    befores = [order.replace("d", "").partition("b")[0] for order in orders]
    expected = np.mean([effect("b", before + "d") - effect("b", before) for before in befores])
    assert shapley.interactions(chosen, rows, [("b", "d")])[0].value == pytest.approx(expected)


def test_a_sample_gives_the_exact_shares_if_no_three_settings_interact():
    chosen = design(NAMES[:12], None, [0])
    values = {
        trial: 8 * ("a" in trial[0]) - 5 * ("c" in trial[0]) + 10 * ({*"ad"} <= trial[0]) for trial in chosen.trials
    }
    found = shapley.shares(chosen, {trial: np.array([float(value)]) for trial, value in values.items()})
    assert [share.value for share in found] == pytest.approx([13, 0, -5, 5, *[0] * 8], abs=1e-9)


def test_the_gap_has_the_interval_of_a_paired_difference_and_a_lone_share_is_the_gap():
    chosen = design("a", None, [0])
    outcomes = PLANTED.outcomes(chosen, np.random.default_rng(0))
    first, second = (stacked([run.scores for (own, _), run in outcomes.items() if own == {*x}]) for x in ("", "a"))
    expected = pytest.approx(vars(difference(second, first)[0]), abs=1e-4)
    assert vars(gap_of(chosen, outcomes).size) == expected
    assert vars(attribute(chosen, outcomes, frozenset).shares["a"].size) == expected


def test_planted_shares_and_a_planted_interaction_are_found():
    found, _ = attributed(PLANTED, 6, budget=200)
    assert {setting for setting, share in found.shares.items() if share.is_significant} == {"a", "c", "d"}
    assert [two for two, effect in found.interactions.items() if effect.is_significant] == [("a", "d")]
    assert found.interactions["a", "d"].size.value == pytest.approx(0.1, abs=0.03)


def test_settings_that_cannot_interact_get_no_interaction():
    found, _ = attributed(PLANTED, 3, cell_of=lambda mixture: mixture - {"b"} if "a" in mixture else mixture - {"c"})
    assert set(found.interactions) == {("a", "b"), ("a", "c")}


@pytest.mark.parametrize("collapsed", [10, None], ids=["collapse", "divergence"])
@pytest.mark.parametrize(("count", "budget"), [(1, 12), (2, 12), (6, 64), (12, 80)])
def test_the_setting_that_makes_runs_collapse_is_found_and_no_other(count, budget, collapsed):
    found, _ = attributed(World(lambda x: 90, risk=lambda x: x[0], collapsed=collapsed), count, budget)
    assert [setting for setting, share in found.collapse_shares.items() if share.is_significant] == ["a"]
    assert found.shares["a"].size.value == pytest.approx((collapsed or 0) / 100 - 0.9, abs=0.04)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("No effect, and one setting adds noise", 2),
        ("No effect, and B alone is noisy", 3),
        ("A strong three-way interaction", 6),
        ("Any of three settings is enough", 12),
    ],
)
def test_false_shares_are_rare_and_the_intervals_cover(name, count):
    found = rates((WORLDS | FRESH_WORLDS)[name], count, trials=120)
    assert found["false"] <= 0.05
    assert found["covered"] >= 0.93
    assert found["worst covered"] >= 0.9  # the least of several noisy figures. `benchmarks.why` has more trials


@pytest.mark.parametrize("settings", ["abcde", "abcdefghijklmn"])
def test_a_setting_that_acts_only_beside_another_stays_and_one_that_never_acts_goes(settings):
    def cell_of(mixture):
        return mixture - {"e"} - (set() if "a" in mixture else {"d"})

    assert acting(list(settings), cell_of) == [setting for setting in settings if setting != "e"]
