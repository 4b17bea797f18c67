from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores, accuracy, difference
from tests.analysis.simulated import WORLDS, World, rates
from tests.support import slow


def scored(*benchmarks, keys=None, first_seed=0):
    parts = tuple(BenchmarkScores.of(np.array(scores, dtype=float), keys) for scores in benchmarks)
    return SeedScores(tuple(range(first_seed, first_seed + len(benchmarks[0]))), parts)


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("seeds", [3, slow(10)])
@pytest.mark.parametrize("name", [name for name in WORLDS if name.startswith(("GSM8K", "One", "Methods", "40"))])
def test_intervals_cover_and_equals_are_seldom_called_different(name, seeds):
    """`python -m benchmarks.coverage` runs all the worlds, with more trials."""
    level, gap, false_alarms = rates(WORLDS[name], seeds, trials=1000)
    assert min(level, gap) >= 0.93
    assert false_alarms <= 0.07


@pytest.mark.parametrize("world", [World(), World(problem=0, problem_and_method=0), World(same_seeds=False)])
def test_five_points_are_found_with_five_seeds(world):
    _, covered, found = rates(replace(world, gap=0.05), 5, trials=400)
    assert found >= 0.8
    assert covered >= 0.93


@pytest.mark.parametrize(("right", "n"), [(0, 40), (3, 40), (14, 200), (40, 40), (1, 1)])
@pytest.mark.parametrize("seeds", [1, 3])
def test_one_run_gets_the_exact_binomial_interval_however_often_it_is_repeated(right, n, seeds):
    found = accuracy(scored([[1] * right + [0] * (n - right)] * seeds))
    assert (found.low, found.high) == pytest.approx(stats.binomtest(right, n).proportion_ci())


def test_where_only_seeds_differ_it_is_the_paired_t_test():
    ours, theirs = np.array([0.5, 0.7, 0.66, 0.8]), np.array([0.45, 0.5, 0.6, 0.55])
    gap, p = difference(*(scored(np.tile(each[:, None], 100_000)) for each in (ours, theirs)))
    expected = stats.ttest_rel(ours, theirs)
    assert (gap.low, gap.high, p) == pytest.approx((*expected.confidence_interval(), expected.pvalue), rel=1e-4)


def test_pairing_finds_a_gap_that_the_counts_alone_hide():
    ours, theirs = scored([[1] * 520 + [0] * 480]), scored([[1] * 500 + [0] * 500])
    counts = [SeedScores(each.seeds, (replace(each.benchmarks[0], by_problem=None),)) for each in (ours, theirs)]
    assert difference(ours, theirs)[1] < 0.001
    assert difference(*counts)[1] == pytest.approx(2 * stats.norm.sf(0.02 / np.sqrt(0.4996 / 1000)), abs=0.01)


def test_four_problems_one_way_are_not_enough():
    assert difference(scored([[1] * 4 + [0] * 36]), scored([[0] * 40]))[1] > 0.05  # exactly, 0.125


def test_the_same_problems_in_two_benchmarks_count_once():
    ours, theirs = np.random.default_rng(0).random((2, 1, 1000)) < 0.5
    keys = np.arange(1000)
    assert width(accuracy(scored(ours, ours, keys=keys))) == pytest.approx(width(accuracy(scored(ours))), rel=0.01)
    twice, once = (difference(scored(*[ours] * n, keys=keys), scored(*[theirs] * n, keys=keys))[0] for n in (2, 1))
    assert width(twice) == pytest.approx(width(once), rel=0.01)


@pytest.mark.filterwarnings("error")
@given(st.data(), st.integers(1, 4), st.integers(1, 6), st.integers(1, 2), st.integers(0, 1))
def test_any_results_give_finite_intervals_that_agree_with_p(data, seeds, problems, benchmarks, first_seed):
    ours, theirs = data.draw(arrays(bool, (2, benchmarks, seeds, problems)))
    ours, theirs = scored(*ours), scored(*theirs, first_seed=first_seed)
    level, (gap, p) = accuracy(ours), difference(ours, theirs)
    assert 0 <= level.low <= level.value <= level.high <= 1
    assert (p <= 0.05) == (not gap.low < 0 < gap.high)
    assert difference(theirs, ours) == (-gap, p)
    same, p = difference(ours, ours)
    assert (same.value, p) == (0, 1)
    assert same.low < 0 < same.high


@pytest.mark.parametrize("seeds", [3, slow(10)])
@pytest.mark.parametrize("name", [name for name in WORLDS if name.startswith(("100 problems", "200 problems"))])
def test_with_samples_or_repeats_intervals_are_neither_too_narrow_nor_too_wide(name, seeds):
    level, gap, _ = rates(WORLDS[name], seeds, trials=1000)
    assert 0.93 <= level <= 0.99
    # 100 problems that all agree cannot rule out rare ones that differ, so there a difference keeps its ±2.8 points.
    assert 0.93 <= gap <= (1 if "alike" in name else 0.99)


def test_repeats_of_three_problems_are_three_problems():
    repeated = scored([[1, 0, 0] * 32], keys=np.tile(np.arange(3), 32))
    assert astuple(accuracy(repeated)) == pytest.approx(astuple(accuracy(scored([[1, 0, 0]]))))


def test_samples_narrow_an_interval_only_as_far_as_the_problems_are_alike():
    def eight_samples(chances):
        draws = np.random.default_rng(0).binomial(8, chances, (50, 1, 100)) / 8
        return (
            np.mean([width(accuracy(SeedScores((0,), (BenchmarkScores.of(right, samples=8),)))) for right in draws]) / 2
        )

    assert eight_samples(np.full(100, 0.5)) == pytest.approx(0.035, abs=0.005)
    assert eight_samples(np.arange(100) % 2) == pytest.approx(0.10, abs=0.005)
