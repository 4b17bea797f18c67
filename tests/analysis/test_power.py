"""The advice on what would decide an open comparison."""

import re
from dataclasses import replace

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


def test_where_the_problems_are_too_few_the_advised_problems_and_seeds_decide():
    world, random = World(gap=0.05, sizes=(40,)), np.random.default_rng(0)
    advice = seeds_advice(difference_variance(*world.draw(5, random)), world.gap, ALPHA)
    seeds, factor = map(int, re.match(r"About (\d+) seeds in all and (\d+) times the test problems", advice).groups())
    larger = replace(world, sizes=(40 * factor,))
    assert np.mean([difference(*larger.draw(seeds, random))[1] <= ALPHA for _ in range(50)]) > 0.7


def test_no_size_is_advised_for_a_gap_that_lies_on_the_border():
    variance = difference_variance(*World().draw(5, np.random.default_rng(0)))
    assert seeds_advice(variance, 0.0, ALPHA).startswith("It would probably take over 200 seeds")
