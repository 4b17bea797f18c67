"""The advice on what would decide an open comparison."""

import numpy as np

from ablate.analysis.inference.intervals import ALPHA, difference, difference_variance
from ablate.analysis.inference.power import seeds_advice, seeds_to_decide
from tests.analysis.simulated import World


def test_the_advised_seeds_decide_about_four_times_in_five():
    world, random = World(gap=0.05, spread=0.05, problem_and_method=0), np.random.default_rng(0)
    pilots = [difference_variance(*world.draw(5, random)) for _ in range(40)]
    advised = int(np.median([seeds_to_decide(each, world.gap, ALPHA) for each in pilots]))
    decided = np.mean([difference(*world.draw(advised, random))[1] <= ALPHA for _ in range(200)])
    assert 0.65 < decided < 0.92


def test_where_the_problems_are_too_few_no_number_of_seeds_is_advised():
    variance = difference_variance(*World(sizes=(40,)).draw(5, np.random.default_rng(0)))
    assert seeds_advice(variance, 0.02, ALPHA).endswith("Only more problems would.")
