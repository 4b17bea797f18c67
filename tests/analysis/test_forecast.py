"""The forecast's estimates, on made-up gradients whose truth is known."""

from itertools import permutations

import numpy as np
import pytest

from ablate.analysis.inference.forecast import Jackknife, Ranking, change_per_step, signal_to_noise

WEIGHTS, TRIALS = 200, 300


def batches(rng, mean, count=8):
    """Return gradients and an outcome's, which share most of their noise, as those of one batch do."""
    shared = rng.normal(size=(count, WEIGHTS))
    return list(mean + shared), list(mean + shared + 0.3 * rng.normal(size=shared.shape))


def change(gradients, outcomes):
    return change_per_step(gradients, [gradient**2 for gradient in gradients], outcomes, scale=1, epsilon=1e-8)


def test_the_change_is_adams_step_times_the_outcomes_gradient_on_the_other_batches():
    gradients, outcomes = batches(np.random.default_rng(0), 0.5, count=5)

    def naive(kept):
        root_mean_square = np.sqrt(np.mean([gradients[batch] ** 2 for batch in kept], axis=0))
        return np.mean([gradients[a] / root_mean_square @ outcomes[b] for a, b in permutations(kept, 2)])

    expected = [5 * naive(range(5)) - 4 * naive({*range(5)} - {batch}) for batch in range(5)]
    assert change(gradients, outcomes).pseudo_values == pytest.approx(expected)


@pytest.mark.parametrize("mean", [0, 0.2, 0.6])
def test_the_intervals_hold_the_truth_and_shared_noise_is_no_gain(mean):
    rng, changes, ratios = np.random.default_rng(1), [], []
    for _ in range(TRIALS):
        gradients, outcomes = batches(rng, mean)
        changes.append(change(gradients, outcomes).estimate())
        ratios.append(signal_to_noise(gradients))
    truth = WEIGHTS * mean**2 / np.sqrt(1 + mean**2)
    assert np.mean([found.value for found in changes]) == pytest.approx(truth, rel=0.05, abs=0.5)
    assert np.mean([found.low <= truth <= found.high for found in changes]) > 0.9
    assert np.mean([found.low <= mean**2 <= found.high for found in ratios]) > 0.9


def test_a_gradient_that_never_varies_has_no_ratio():
    assert signal_to_noise([np.zeros(3)] * 4) is None
    assert signal_to_noise([np.ones(3)] * 4) is None


def mean_of(values):
    return Jackknife.of(lambda count, total: total / count, values)


def test_equals_are_seldom_ranked_at_any_of_the_looks():
    rng, ranked = np.random.default_rng(2), 0
    for _ in range(TRIALS):
        gains = dict(zip("abc", 1 + rng.normal(size=(3, 16)), strict=True))
        rankings = [Ranking.of({name: mean_of(gains[name][:look]) for name in gains}, looks=3) for look in (4, 8, 16)]
        ranked += any(behind for ranking in rankings for behind in ranking.ahead_of.values())
    assert ranked / TRIALS < 0.07


def test_a_ranking_is_clear_when_each_pair_is_apart_or_level():
    noise = np.random.default_rng(3).normal(size=(3, 8))
    gains = {"low": 1 + noise[0], "high": 5 + noise[0] + 0.01 * noise[1], "twin": 5.1 + noise[0]}
    ranking = Ranking.of({name: mean_of(values) for name, values in gains.items()}, looks=2)
    assert list(ranking.ahead_of.items()) == [("twin", ["low"]), ("high", ["low"]), ("low", [])]
    assert ranking.level_with == {"twin": ["high"], "high": ["twin"], "low": []}
    assert ranking.open_pairs == 0
    assert Ranking.of({"one": mean_of(noise[0]), "other": mean_of(noise[2])}, looks=2).open_pairs == 1
