"""The effects of crossed settings, on results whose truth is known."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from ablate.analysis.inference.effects import effects, factorials
from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores
from ablate.analysis.reading.grid import Factor, Grid
from ablate.analysis.study import Study
from tests.analysis.made_up import cell, first

# In accuracy. With both b and c there are 6 points more, which gives each of them a main effect of 3.
PLANTED = {"a: 0 → 1": 0.04, "b: 0 → 1": 0.03, "c: 0 → 1": 0.03, "d: 0 → 1": -0.03, "b: 0 → 1 × c: 0 → 1": 0.06}


class Distinct(SimpleNamespace):
    __hash__ = object.__hash__


def simulated(random, planted, seeds=5, problems=300):
    """Six factors. Runs differ by 2 points, problems have a hardness that all share, and a seed has its luck."""
    indices = list(product((0, 1), repeat=6))
    grid = Grid(
        tuple(Factor((name,), ((0,), (1,))) for name in "abcdef"),
        {p: Distinct(gradient_hash=p, settings="abcdef") for p in indices},
    )
    hardness, luck, samples = random.uniform(-0.3, 0.3, problems), random.normal(0, 0.02, (seeds, 1)), {}
    for index in indices:
        a, b, c, d, *_ = index
        level = 0.5 + planted * (0.04 * a + 0.06 * b * c - 0.03 * d) + luck + random.normal(0, 0.02, (seeds, 1))
        right = random.random((seeds, problems)) < level + hardness
        samples[index] = SeedScores(
            tuple(range(seeds)), (BenchmarkScores.of(right.astype(float), np.arange(problems)),)
        )
    return effects(grid, samples)


def test_planted_effects_are_recovered():
    random = np.random.default_rng(0)
    found = [each for _ in range(40) for each in simulated(random, planted=1)]
    assert np.mean([each.gap.low <= PLANTED.get(each.name, 0) <= each.gap.high for each in found]) >= 0.94
    for name, size in PLANTED.items():
        own = [each for each in found if each.name == name]
        assert np.mean([each.gap.value for each in own]) == pytest.approx(size, abs=0.003)
        assert np.mean([each.is_real for each in own]) >= (0.4 if "×" in name else 0.8)
    assert np.mean([each.name not in PLANTED for each in found if each.is_real]) <= 0.05


def test_none_is_found_where_there_is_none():
    random = np.random.default_rng(1)
    assert np.mean([any(each.is_real for each in simulated(random, planted=0)) for _ in range(60)]) <= 0.1


def crossed(root, right, objectives=("grpo",), seeds=(0, 1, 2), without=(), **axes):
    """`right` gives the number of right answers of 200 from the objective and the values of the axes."""
    keys = [key.replace("__", ".") for key in axes]
    for name, values, seed in product(objectives, product(*axes.values()), seeds):
        if (name, *values) not in without:
            cell(root, name, seed, settings=dict(zip(keys, values, strict=True)), test=first(right(name, *values)))


def sizes(root):
    found, notes = factorials(Study.of(root))
    return {each.name: round(100 * each.gap.value, 6) for factorial in found for each in factorial.effects}, notes


def test_a_report_has_the_effects_as_sentences_a_table_and_a_forest_plot(root, command):
    def right(_, kl, aggregation):
        return 100 + 40 * (kl == 0) + 60 * (kl == 0 and aggregation == "constant")

    crossed(root, right, objective__kl_coef=(0.0, 0.005), objective__aggregation=("constant", "sequence_mean"))
    cell(root, "base", test=first(10))
    kl, aggregation = "kl_coef: 0.005 → 0.0", "aggregation: sequence_mean → constant"
    assert sizes(root) == ({aggregation: 15, kl: 35, f"{aggregation} × {kl}": 30}, [])
    assert f"The main effect of {kl} is +35.0 points" in command("report", str(root)).out
    assert f"m,main,{kl},test,3,35.0," in (root / "report" / "effects.csv").read_text()
    assert (root / "report" / "forest.png").stat().st_size > 10_000
    assert 'class="ranking forest"' in (root / "report" / "index.html").read_text()


def test_the_objective_is_a_factor_and_levels_are_set_against_the_usual_one(root):
    crossed(root, lambda name, n: 100 - 2 * n * (name == "rgra"), ("grpo", "rgra"), train__group_size=(4, 8, 16))
    cell(root, "sft", test=first(200))  # it has no group size
    found, _ = sizes(root)
    assert found["objective: grpo → rgra"] == pytest.approx(-28 / 3)
    assert (found["group_size: 8 → 4"], found["objective: grpo → rgra × group_size: 8 → 16"]) == (2, -8)
    (factorial,), _ = factorials(Study.of(root))
    assert factorial.effects[0].verdict == "same gradient"


def test_a_grid_with_a_hole_gives_a_note_and_no_figure(root):
    axes = {"train__group_size": (4, 8), "train__temperature": (0.5, 1.0)}
    crossed(root, lambda *_: 100, without=[("grpo", 4, 0.5)], **axes)
    found, (note,) = sizes(root)
    assert (found, "every combination of group_size and temperature" in note) == ({}, True)


def test_an_objective_that_also_differs_in_something_else_is_left_out(root):
    for name, steps in (("grpo", 75), ("raft", 75), ("reinforce", 10)):
        crossed(root, lambda *_: 100, (name,), train__group_size=(4, 8), train__steps=(steps,))
    found, (note,) = sizes(root)
    assert ([name for name in found if "×" not in name], "leave out cells of reinforce" in note) == (
        ["objective: grpo → raft", "group_size: 8 → 4"],
        True,
    )


@pytest.mark.parametrize("stray", [{"train.steps": 500}, {"objective.kl_estimator": "k2"}])
def test_one_stray_setting_is_not_credited_to_the_objective(root, stray):
    for name, size, seed in product(("grpo", "reinforce"), (4, 8), range(2)):
        is_stray = name == "reinforce" and (size == 8 or "objective.kl_estimator" in stray)
        settings = {"train.group_size": size, "objective.kl_estimator": "k3"} | (stray if is_stray else {})
        cell(root, name, seed, settings=settings, test=first(100 + 50 * is_stray))
    found, (note,) = sizes(root)
    assert (found, "with all else the same" in note) == ({}, True)


def test_a_factor_counts_only_where_it_is_not_idle(root):
    for seed in range(2):
        cell(root, "grpo", seed, settings={"objective.surrogate": "log_prob"}, test=first(100))
        for width, right in ((0.2, 100), (0.28, 140)):
            cell(root, "grpo", seed, settings={"objective.clip_high": width}, test=first(right))
    assert sizes(root) == ({"surrogate: clipped_ratio → log_prob": -10, "clip_high: 0.2 → 0.28": 20}, [])


def test_a_users_part_against_ours_is_a_factor_and_a_longer_sweep_beside_it_does_not_hide_it(root):
    for own, size, seed in product(({}, {"objective.advantage_function": "f@1"}), (4, 8), range(2)):
        settings = {"reward.version": 1, "train.group_size": size, **own}
        cell(root, "grpo", seed, settings=settings, test=first(100 + 20 * len(own)))
    crossed(root, lambda *_: 0, ("dapo",), train__temperature=(0.2, 0.4, 0.6, 0.8, 0.9))
    found, (note,) = sizes(root)
    assert (found["advantage_function: null → f@1"], "dapo" in note) == (10, True)


def test_beside_a_large_grid_other_objectives_are_still_told(root, report):
    crossed(root, lambda *_: 50, seeds=(0, 1), train__group_size=range(2, 8), train__temperature=(0.5, 0.7, 1.0))
    for seed in range(2):
        cell(root, "mine", seed, test=first(190))
    sentences = report().findings.sentences["m"]
    assert (len(sentences) < 8, any(each.startswith("mine beats") for each in sentences)) == (True, True)


def test_only_the_seeds_that_all_variants_have_count_and_one_decides_nothing(root):
    axes = {"train__group_size": (4, 8), "train__temperature": (0.5, 1.0)}
    crossed(root, lambda _, size, __: 20 * size, seeds=(0,), **axes)
    crossed(root, lambda *_: 0, seeds=(1,), without=[("grpo", 4, 0.5)], **axes)
    (factorial,), (note,) = factorials(Study.of(root))
    assert (factorial.effects[0].gap.value, factorial.effects[0].verdict) == (pytest.approx(-0.4), "these runs only")
    assert "the 1 seed that all" in note


def test_objectives_can_be_compared_by_the_tokens_that_they_generated(root, command):
    for name, rounds, tokens in (("grpo", {}, 100), ("mine", {"objective.max_rounds": 10}, 250)):
        cell(
            root,
            name,
            settings=rounds,
            curves={"reward": [0, 1], "length": [5, 5], "tokens": [tokens] * 2},
            test=first(50),
        )
    assert "--by-tokens" in command("report", str(root)).out
    assert "m,mine,test,500,25.0" in (root / "report" / "tokens.csv").read_text()
    assert command("report", str(root), "--by-tokens").code == 0
    assert "Thousands of tokens generated" in (root / "report" / "figure1.svg").read_text()
