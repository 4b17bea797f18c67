"""The procedure of `why`, on made-up runs with planted effects."""

from itertools import permutations

import numpy as np
import pytest

from ablate.analysis.inference.intervals import BenchmarkScores, Scores
from ablate.questions import shapley
from ablate.questions.attribution import acting, attribute, design
from ablate.system.errors import AblateError

SETTINGS = list("abcde")
SHARES = {"a": 0.13, "b": 0.0, "c": -0.05, "d": 0.05, "e": 0.0}


def planted(mixture):
    """a adds 8 points and c takes 5. a and d together add 10 more, of which each gets half."""
    return 0.4 + 0.08 * ("a" in mixture) - 0.05 * ("c" in mixture) + 0.1 * ({"a", "d"} <= mixture)


def attributed(settings, budget, seed=0, truth=planted, cell_of=lambda mixture: mixture):
    random, trained = np.random.default_rng(seed), {}
    hardness = random.random(2000)

    def train(trials):
        for mixture, own in trials:
            right = (hardness + 0.05 * random.standard_normal(2000) < truth(mixture) + 0.01 * random.normal())[None]
            scores = Scores((own,), (BenchmarkScores.of(right.astype(float), np.arange(2000)),))
            trained.setdefault((cell_of(mixture), own), scores)
        return {(mixture, own): trained[cell_of(mixture), own] for mixture, own in trials}

    chosen = design(settings, cell_of, budget, [0])
    found = attribute(chosen, cell_of, train)
    assert len(trained) <= chosen.runs <= budget
    return chosen, found


@pytest.mark.parametrize(("settings", "is_sampled"), [("abcde", False), ("abcdefghijklmn", True)])
def test_planted_shares_and_a_planted_interaction_are_recovered_and_add_up(settings, is_sampled):
    chosen, found = attributed(list(settings), 200)
    assert chosen.is_sampled == is_sampled
    shares = {setting: test.gap.value for (setting,), test in found.shares.items()}
    assert shares == pytest.approx(dict.fromkeys(settings, 0.0) | SHARES, abs=0.02)
    assert sum(shares.values()) == pytest.approx(found.gap.gap.value, abs=1e-12)
    assert {setting for (setting,), test in found.shares.items() if test.is_real} == {"a", "c", "d"}
    pair, test = next(iter(found.interactions.items()))
    assert (set(pair), test.gap.value) == ({"a", "d"}, pytest.approx(0.1, abs=0.03))


@pytest.mark.parametrize("budget", [200, 90], ids=["all mixtures", "sampled"])
def test_the_intervals_cover_also_where_three_settings_interact(budget):
    def truth(mixture):
        return planted(mixture) + 0.06 * ({"b", "c", "e"} <= mixture)

    expected = {setting: share + 0.02 * (setting in "bce") for setting, share in SHARES.items()}
    runs = [attributed(SETTINGS, budget, seed, truth) for seed in range(20)]
    assert {chosen.is_sampled for chosen, _ in runs} == {budget == 90}
    covered = [x.gap.low <= expected[name] <= x.gap.high for _, found in runs for (name,), x in found.shares.items()]
    assert np.mean(covered) >= 0.93


def test_the_exact_weights_are_the_mean_over_all_orders():
    values = dict(zip(shapley.mixtures("abcd"), np.random.default_rng(0).random(16), strict=True))
    orders = ["".join(order).partition("b")[0] for order in permutations("abcd")]
    expected = np.mean([values[frozenset(before + "b")] - values[frozenset(before)] for before in orders])
    assert sum(weight * values[each] for each, weight in shapley.exact(["b"], "abcd").items()) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("of", [["b"], ["b", "d"]])
def test_the_sampled_weights_are_the_exact_ones_on_average(of):
    draws = [shapley.sampled(of, "abcd", seed) for seed in range(4000)]
    means = {each: np.mean([draw.get(each, 0) for draw in draws]) for each in shapley.mixtures("abcd")}
    assert means == pytest.approx(shapley.exact(of, "abcd"), abs=0.025)


@pytest.mark.parametrize("settings", ["abcde", "abcdefghijklmn"])
def test_a_setting_that_acts_only_beside_another_stays_and_one_that_never_acts_goes(settings):
    def cell_of(mixture):
        return mixture - {"e"} - (set() if "a" in mixture else {"d"})

    assert acting(list(settings), cell_of) == [each for each in settings if each != "e"]


def test_mixtures_that_train_alike_share_a_run():
    chosen, _ = attributed(SETTINGS, 200, cell_of=lambda mixture: mixture if "a" in mixture else mixture - {"d"})
    assert (chosen.runs, chosen.seeds) == (24 * 5, (0, 1, 2, 3, 4))


def test_a_budget_that_is_too_small_names_one_that_works():
    with pytest.raises(AblateError, match="--budget 66 or more"):
        design(SETTINGS, lambda mixture: mixture, 65, [0])
    assert design(SETTINGS, lambda mixture: mixture, 66, [0]).seeds == (0, 1, 2)
