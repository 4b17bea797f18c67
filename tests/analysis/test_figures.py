from itertools import product

import numpy as np
import pytest
from matplotlib.text import Text

import ablate
from ablate.analysis.figures import canvas, forest, lines
from ablate.analysis.figures.curves import training_plots
from ablate.analysis.figures.layout import figures_of
from ablate.analysis.figures.styles import styles
from ablate.analysis.inference.training_curves import lines_by_model
from ablate.analysis.inference.working import shows_working
from ablate.analysis.study import Study
from tests.analysis.made_up import answers, cell, evaluate, first
from tests.analysis.made_up_runs import many_objectives, ramp, run


def test_curves_are_running_means_for_each_seed(root, report):
    for seed in (0, 1):
        cell(root, seed=seed, curves={"reward": np.arange(1, 13) + seed, "length": [5] * 12})
    cell(root, "sft", curves={"loss": [1.0] * 12})
    (line,) = report(smoothing=10).curves["m"]
    assert line.values["reward"][:, [0, 1, 9, 11]].tolist() == [[1, 1.5, 5.5, 7.5], [2, 2.5, 6.5, 8.5]]


def test_the_smoothing_suits_each_runs_length(root, report):
    run(root, "grpo", 0, {"reward": np.linspace(0.5, 0.975, 20), "length": [5] * 20})
    run(root, "raft", 0, {"reward": np.arange(100), "length": [5] * 100})
    made = report()
    short, long = made.plots[0].panels[0].series
    assert short.y[-1] == 0.975
    assert long.y[-1] == 97.5
    assert made.plots[0].caption.startswith("Running means of 1 to 4 steps")


def test_a_stage_without_rollouts_is_a_gap_and_stages_and_collapses_are_marked(root, report):
    before = [None] * 5
    curves = {"accuracy": ramp(0.6, 0, 20)[5:], "reward": ramp(0.7, 0.1, 20)[5:], "length": [5] * 35}
    curves = {metric: [*before, *values] for metric, values in curves.items()} | {"tokens": [1000] * 40}
    run(root, "grpo", 0, curves, settings={"then.0.after_step": 5, "then.0.train.learning_rate": 1})
    plot = report(smoothing=3).plots[0]
    (line,) = plot.panels[0].series
    assert np.isnan(line.y[:5]).all()
    assert line.y[5:8] == pytest.approx([0.7] * 3)
    assert line.stage_starts == [5]
    assert line.onsets == [20]
    assert "dotted line" in plot.caption
    assert report(by_tokens=True).plots[0].panels[0].series[0].onsets == [15]


def test_many_lines_are_shared_out_over_panels_with_the_same_axes(root):
    many_objectives(root, count=30)
    study = Study.of(root)
    (whole,) = training_plots(lines_by_model(study), styles(study), by_tokens=False)
    figures = figures_of(whole)
    assert [figure.name for figure in figures] == ["figure1", "figure1_2"]
    rewards = [panel for figure in figures for panel in figure.panels if panel.y_label == "Reward"]
    assert [len(panel.series) for panel in rewards] == [6] * 5
    assert [line.label for panel in rewards for line in panel.series] == list(whole.legend)
    assert len({panel.limits for panel in rewards}) == 1


def test_a_seed_that_is_still_training_does_not_bend_the_curve(root, report):
    for name, seed, steps in [("grpo", 0, 6), ("grpo", 1, 3), ("raft", 0, 3)]:
        cell(root, name, seed, settings={"train.steps": 6}, curves={"reward": [seed] * steps, "length": [5] * steps})
    assert [(line.label, line.values["reward"].tolist()) for line in report().curves["m"]] == [
        ("grpo (1 of 2 seeds)", [[0] * 6]),
        ("raft (unfinished)", [[0] * 3]),
    ]


def test_an_objective_keeps_its_colour_and_no_two_lines_look_alike_without_it(root, report):
    curves = {"reward": [1], "length": [1]}
    cell(root, "rgra", curves=curves)
    (alone,) = report().plots[0].legend.values()
    for name, settings in [("grpo", {}), ("rgra", {"train.learning_rate": 1}), ("mine", {"objective.kl_coef": 1})]:
        cell(root, name, settings=settings, curves=curves)
    assert [style.colour == alone.colour for style in report().plots[0].legend.values()] == [False, True, False, False]
    for rate in range(8):
        cell(root, "raft", settings={"train.learning_rate": rate}, curves=curves)
    assert len({(style.dashes, style.marker) for style in report().plots[0].legend.values()}) == 12
    assert len({style.colour for style in report().plots[0].legend.values()}) == 12


def test_entropy_and_kl_have_t_intervals_and_the_smoothing_can_be_chosen(root, report):
    for seed in range(3):
        rising = np.arange(4.0) + seed + 10
        cell(root, seed=seed, curves={"reward": [1] * 4, "length": [5] * 4, "entropy": rising, "kl": [0.1] * 4})
        cell(root, "raft", seed, curves={"reward": [1] * 4, "length": [5] * 4, "entropy": rising})
    entropy, kl = report(smoothing=2).plots[1].panels
    assert ([each.label for each in entropy.series], [each.label for each in kl.series]) == (["grpo", "raft"], ["grpo"])
    assert entropy.series[0].y.tolist() == [11, 11.5, 12.5, 13.5]
    assert entropy.series[0].band[1][0] == pytest.approx(11 + 4.3027 / 3**0.5, abs=1e-3)
    assert entropy.series[0].band[0][0] == pytest.approx(11 - 4.3027 / 3**0.5, abs=1e-3)
    frame = ablate.load_mean_curves(root, smoothing=2).query("variant == 'grpo' and metric == 'entropy'")
    assert frame[["mean", "mean_high"]].to_numpy().T.tolist() == [[*entropy.series[0].y], [*entropy.series[0].band[1]]]
    assert frame.mean_low.tolist() == [*entropy.series[0].band[0]]


def with_evaluations_in_training(root, objective, seed, rights, **more):
    """The cell has two steps for each evaluation and one more, and 10 tokens in each step."""
    steps = 2 * len(rights) - 1
    folder = cell(
        root, objective, seed, curves={"reward": [0] * steps, "length": [1] * steps, "tokens": [10] * steps}, **more
    )
    for step, right in enumerate(rights[:-1], 1):
        evaluate(folder, "test", answers(first(right)), step=2 * step)
    evaluate(folder, "test", answers(first(rights[-1])))


def test_accuracy_runs_from_the_untrained_model_to_the_last_step(root, report):
    evaluate(cell(root, "base"), "test", answers(first(20)))
    evaluate(cell(root, "base", settings={"prompt.system": "Another prompt."}), "test", answers(first(2)))
    for seed in (0, 1):
        with_evaluations_in_training(root, "grpo", seed, [40 + 20 * seed, 80, 100])
    frame = ablate.load_accuracy_curves(root)
    assert frame[["step", "tokens", "seeds"]].to_numpy().tolist() == [[0, 0, 1], [2, 20, 2], [4, 40, 2], [5, 50, 2]]
    assert frame.accuracy.tolist() == pytest.approx([0.1, 0.25, 0.4, 0.5])
    assert frame.accuracy_low.iloc[0] == pytest.approx(0.0622, abs=1e-4)  # Clopper and Pearson's, for 20 of 200
    by_step, by_tokens = (plot.panels[0].series[0] for plot in report(rows=["grpo"]).plots[:2])
    assert (list(by_step.x), list(by_tokens.x)) == ([0, 2, 4, 5], [0, 0.02, 0.04, 0.05])
    assert list(by_tokens.y) == pytest.approx([10, 25, 40, 50])


def test_a_seed_that_lags_behind_ends_the_curve_and_does_not_bend_it(root, report):
    with_evaluations_in_training(root, "grpo", 0, [40, 80, 100])
    folder = cell(root, seed=1, settings={"train.steps": 5}, curves={"reward": [0] * 3}, state="running")
    evaluate(folder, "test", answers(first(0)), step=2)
    assert ablate.load_accuracy_curves(root)[["step", "accuracy"]].to_numpy().tolist() == [[2, 0.1]]
    assert "Step 0 needs objective=base" in report().plots[0].caption


def test_pass_at_k_shows_a_model_that_was_only_sharpened(root, report):
    """Before, each problem has one right sample of four. After, half of them have four, and the others none."""
    for seed in range(3):
        cell(root, "base", seed, test=[np.roll([1, 0, 0, 0], index + seed) for index in range(100)])
        cell(root, "grpo", seed, test=[[1] * 4] * 50 + [[0] * 4] * 50)
    curves = ablate.load_pass_at_k(root)
    assert curves[["variant", "k", "pass_at_k"]].to_numpy().tolist() == [
        *(["base", k, chance] for k, chance in ((1, 0.25), (2, 0.5), (4, 1.0))),
        *(["grpo", k, 0.5] for k in (1, 2, 4)),
    ]
    tests = ablate.load_comparisons(root, pass_at_k=True)
    assert tests[["variant", "k", "difference", "verdict"]].to_numpy().tolist() == [
        ["grpo", 2, 0.0, "not shown"],
        ["grpo", 4, -0.5, "real"],
    ]
    assert tests.difference_high.iloc[1] == pytest.approx(-0.5 + 1.96 * (0.25 / 100 + 2 / 100**2) ** 0.5, abs=1e-3)
    assert [each.label for each in report().plots[0].panels[0].series] == ["base", "grpo"]


def test_no_label_is_cut_and_no_caption_is_in_the_picture(root, report, monkeypatch):
    pictures = []

    def render(figure, format):
        canvas.render(figure, format)
        texts = [text for text in figure.findobj(Text) if text.get_visible() and len(text.get_text()) > 20]
        drawn, boxes = figure.get_tightbbox(), [text.get_window_extent() for text in texts]
        assert min(drawn.x0, drawn.y0, figure.get_figwidth() - drawn.x1, figure.get_figheight() - drawn.y1) >= 0
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
        pictures.append("".join("".join(text.get_text().split()) for text in texts))

    for module in (lines, forest):
        monkeypatch.setattr(module, "render", render)
        monkeypatch.setattr(module, "FORMATS", ["png"])
    long = "an_objective_" * 6
    for name, system in product(["grpo", long], ["Think it through.", "Answer at once."]):
        settings = {"prompt.system": system}
        cell(root, name, model="m" * 70, settings=settings, curves={"reward": [1], "length": [1]}, test=first(9))
    made = report()
    lines.draw(made.plots[0], ["png"])
    forest.draw_forest(made.findings.factorials)
    for written in pictures:
        assert (long in written, "m" * 70 in written) == (True, True)
        assert ("seed" in written, "interval" in written) == (False, False)
    assert len(pictures) == 2


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("7 - 3 = 4\n4 * 9 = 36\n\\boxed{(7 - 3) * 9}", True),
        (r"Try $7 \times 3 = 21$, no. Then \frac{9}{3} = 3.", True),
        ("<think>(7-3)=4, 4×9=36</think><answer>(7-3)*9</answer>", True),
        ("\\boxed{(7 - 3) * 9 = 36}", False),
        ("(7 - 3) * 9 = 36, so \\boxed{(7 - 3) * 9 = 36}", False),
        ("<think>Let me think hard about it.</think><answer>7 - 3 = 4, 4 * 9 = 36</answer>", False),
        ("", False),
    ],
)
def test_what_counts_as_working(response, expected):
    assert shows_working(response) == expected


def test_each_objective_answers_the_same_puzzle(root, report):
    for name, working in [("grpo", 3), ("raft", 0)]:
        rows = answers([1, 0, 0, 0], response=lambda index, n=working: "1+2=3, 3*4=12" if index < n else "\\boxed{1}")
        evaluate(cell(root, name), "countdown", rows)
    puzzle = report().countdown
    assert puzzle.question == "Question 0"
    assert [(each.response, each.working.values[""]) for each in puzzle.answers] == [
        ("1+2=3, 3*4=12", 75),
        ("\\boxed{1}", 0),
    ]
