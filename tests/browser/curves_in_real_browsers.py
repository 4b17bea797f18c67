"""`make test-browser`: the curves, and the view of one run."""

import csv
from statistics import fmean

import pytest
from playwright.sync_api import expect

from ablate import load_mean_curves
from ablate.analysis import page as page_module
from ablate.analysis.options import Options
from ablate.analysis.publishing import table_files
from ablate.analysis.report import make_report
from ablate.store.folder import CellFolder
from tests.analysis.made_up import HOSTILE
from tests.analysis.made_up_runs import BARE, WORKED, run
from tests.browser.pages import chart, choose, lines, point_at, position, settled


@pytest.fixture
def logged(sweeps):
    """A metric's value at each step, for a row and a seed of the eventful sweep."""

    def values(objective, seed, metric):
        (path,) = sweeps["eventful"].glob(f"m-{objective}-s{seed}-*")
        return [row[metric] for row in CellFolder(path).metrics()]

    return values


@pytest.fixture
def page_of(visit, tmp_path):
    """Open the saved page of the cells in tmp_path."""

    def open_page(**options):
        report = make_report([tmp_path], Options(**options))
        (tmp_path / "index.html").write_text(page_module.saved_page(report, table_files(report)), encoding="utf-8")
        return visit((tmp_path / "index.html").as_uri())

    return open_page


def colour_at_the_top(panel, x):
    """Return the colour that is painted just above the axes, where the onset of a collapse is marked."""
    script = """({ chart: { plot } }, x) => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(plot.ctx.canvas, -Math.round(plot.valToPos(x, "x", true)), 6 * devicePixelRatio - plot.bbox.top);
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    return bytes(panel.evaluate(script, x)).hex().upper()


def test_the_values_at_a_step_are_read_with_the_pointer_and_with_the_keys(opened, logged):
    page = opened("eventful")
    choose(page, "curves.seeds", "0")
    reward = chart(page, "reward")
    readout = point_at(reward, 17)
    expect(readout.locator("strong")).to_have_text("Step 17")
    expect(readout.locator("div", has_text="grpo, seed 0").locator("b")).to_have_text(
        f"{logged('grpo', 0, 'reward')[16]:.5g}"
    )
    reward.locator(".chart").focus()
    for key, step in (("End", 40), ("ArrowLeft", 39), ("Home", 1)):
        page.keyboard.press(key)
        expect(readout.locator("strong")).to_have_text(f"Step {step}")


def test_the_curves_are_those_of_the_static_figures_and_a_short_run_is_not_smoothed(opened, sweeps, logged):
    page = opened("eventful")
    seeds = zip(logged("grpo", 0, "reward"), logged("grpo", 1, "reward"), strict=True)
    assert list(lines(chart(page, "reward"))["grpo"].values()) == pytest.approx(list(map(fmean, seeds)), rel=1e-4)
    choose(page, "curves.smoothing", "10")
    frame = load_mean_curves(sweeps["eventful"], smoothing=10).query("variant == 'reinforce' and metric == 'length'")
    assert list(lines(chart(page, "length"))["reinforce"].values()) == pytest.approx(frame["mean"].tolist(), rel=1e-4)
    expect(point_at(chart(page, "length"), 30)).to_contain_text("logged")
    expect(opened("grid").locator("#curves-note")).to_contain_text("the mean of the last 3 steps")


def test_lines_are_hidden_and_shown_and_each_seed_has_its_own(opened):
    page = opened("eventful")
    legend = page.locator("#curves-legend")
    legend.get_by_label("raft").uncheck()
    assert [label.split()[0] for label in lines(chart(page, "reward"))] == ["grpo", "rgra", "reinforce"]
    legend.get_by_text("None").click()
    assert lines(chart(page, "reward")) == {}
    legend.get_by_label("grpo").check()
    choose(page, "curves.seeds", "each")
    assert list(lines(chart(page, "reward"))) == ["grpo, seed 0", "grpo, seed 1"]
    copy = opened("eventful", query=page.evaluate("location.search + location.hash"))
    assert list(lines(chart(copy, "reward"))) == ["grpo, seed 0", "grpo, seed 1"]


def test_pointing_at_the_legend_fades_the_other_lines(opened):
    page = opened("eventful")
    reward = chart(page, "reward")
    page.locator("#curves-legend").get_by_text("rgra").hover()
    assert reward.evaluate("({ chart }) => chart.plot.series.slice(1).map(own => own.alpha)") == [0.15, 1, 0.15, 0.15]


def test_any_logged_metric_is_drawn_against_steps_or_tokens_and_is_saved(opened, logged, saved):
    page = opened("eventful")
    page.click("#curves-metrics summary")
    page.locator("#curves-metrics").get_by_label("my_own_metric").check()
    choose(page, "curves.seeds", "1")
    assert lines(chart(page, "my_own_metric")) == {"grpo, seed 1": {step: step for step in range(1, 41)}}
    choose(page, "curves.axis", "tokens")
    spent = sum(logged("grpo", 1, "tokens")[:7])
    assert lines(chart(page, "my_own_metric"))["grpo, seed 1"][spent] == 7
    expect(point_at(chart(page, "my_own_metric"), spent)).to_contain_text("step 7")
    page.locator("#curves-legend").get_by_label("rgra").uncheck()
    rows = list(csv.DictReader(saved(page, "#curves-save").splitlines()))
    assert len(rows) == 3 * 40
    assert [rows[6][name] for name in ("objective", "seed", "step", "my_own_metric")] == ["grpo", "1", "7", "7"]
    assert float(rows[6]["tokens_so_far"]) == spent
    assert float(rows[6]["reward"]) == pytest.approx(logged("grpo", 1, "reward")[6], rel=1e-4)


def test_a_name_that_starts_like_a_formula_is_saved_as_text(page_of, tmp_path, saved):
    run(tmp_path, "grpo", 0, {"reward": [-1], "length": [1]})
    (row,) = csv.DictReader(saved(page_of(names=['grpo==SUM(1,"2")']), "#curves-save").splitlines())
    assert row["objective"] == '\'=SUM(1,"2")'
    assert row["reward"] == "-1"


def test_collapses_and_stages_are_marked(opened):
    reward = chart(opened("eventful"), "reward")
    assert colour_at_the_top(reward, 25) == "CC79A7FF"
    assert colour_at_the_top(reward, 15) == "00000000"
    expect(point_at(reward, 25)).to_contain_text("reinforce, seed 1, collapsed from step 25")
    expect(point_at(reward, 20)).to_contain_text("after step 20: train.learning_rate=0.5")


def test_a_drag_zooms_all_charts_and_a_button_undoes_it(opened):
    def x_range(title):
        settled(page)
        return chart(page, title).evaluate("({ chart: { plot } }) => [plot.scales.x.min, plot.scales.x.max]")

    page = opened("eventful")
    reward = chart(page, "reward")
    point_at(reward, 10)
    page.mouse.down()
    page.mouse.move(*position(reward, 30), steps=3)
    page.mouse.up()
    assert x_range("length") == pytest.approx([10, 30], abs=0.2)
    page.click("#curves-unzoom")
    assert x_range("length") == [1, 40]


def test_a_seed_that_lags_does_not_bend_the_mean_and_a_stage_of_sft_is_a_gap(page_of, tmp_path):
    for seed, rewards in enumerate([[None, 1, 1, 1], [None, 3, 3, 3], [None, 100]]):
        curves, state = {"reward": rewards, "length": rewards}, "done" if seed < 2 else "interrupted"
        run(tmp_path, "grpo", seed, curves, settings={"train.steps": 4}, state=state)
    assert lines(chart(page_of(smoothing=2), "reward")) == {
        "grpo (2 of 3 seeds)": {1: None, 2: 2, 3: 2, 4: 2},
        "grpo, seed 2": {1: None, 2: 100},
    }


def test_a_running_mean_does_not_mix_the_loss_of_sft_with_that_of_rl(page_of, tmp_path, saved):
    rollouts = [None, None, 1, 1, None]
    run(tmp_path, "grpo", 0, {"loss": [8, 6, 0, -1, 5], "reward": rollouts, "length": rollouts})
    page = page_of(smoothing=3)
    assert list(lines(chart(page, "loss"))["grpo"].values()) == [8, 7, 0, -0.5, 5]
    rows = csv.DictReader(saved(page, "#curves-save").splitlines())
    assert [float(row["loss_smoothed"]) for row in rows] == [8, 7, 0, -0.5, 5]


def test_accuracy_in_training_and_pass_at_k_are_read_with_their_intervals(opened, page_of, tmp_path):
    accuracy = chart(opened("eventful"), "Accuracy (%) of m: test", "#plot-accuracy_by_step")
    expect(point_at(accuracy, 40).locator("div", has_text="grpo").locator("b")).to_contain_text("89.5 (")
    run(tmp_path, "grpo", 0, {"reward": [1], "length": [1]}, test=[[1, 0, 0, 0]] * 20)
    passes = chart(page_of(), "pass@k (%) of m: test")
    expect(point_at(passes, 2).locator("b")).to_contain_text("50 (")


def test_a_run_shows_early_and_late_completions_side_by_side(opened, logged):
    page = opened("eventful")
    early, late = page.locator("#run-early"), page.locator("#run-late")
    expect(page.locator("#run-facts")).to_contain_text("This run collapsed from step 25")
    assert early.bounding_box()["y"] == late.bounding_box()["y"]
    assert early.locator("pre").all_text_contents() == [WORKED] * 4
    assert late.locator("pre").all_text_contents() == [BARE] * 4
    expect(late.locator(".facts").first).to_have_text("reward 0.1 · advantage −0.75 · 12 tokens not trained on")
    late.locator("[type=number]").fill("24")
    expect(late.locator(".question")).to_have_text("Question of step 24")
    expect(late.locator("dt:has-text('grad_norm') + dd")).to_have_text(f"{logged('reinforce', 1, 'grad_norm')[23]:.5g}")
    page.mouse.click(*position(chart(page, "grad_norm", "#run"), 7))
    expect(early.locator(".question")).to_have_text("Question of step 7")
    early.locator("[type=range]").press("ArrowRight")
    expect(early.locator(".question")).to_have_text("Question of step 8")


def test_an_episode_is_a_conversation_whose_text_stays_text(opened):
    page = opened("eventful")
    choose(page, "run.row", "rgra")
    early = page.locator("#run-early")
    roles = early.locator(".message small").all_text_contents()
    assert roles == ["user", "assistant, calling a tool", "tool", "assistant"]
    assert early.locator("pre").all_text_contents()[1:3] == ['calculate({"expression": "17*23"})', f"391 {HOSTILE}"]
    assert page.locator("img").count() == 0


def test_a_page_that_cannot_hold_every_step_says_which_it_shows(page_of, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_COMPLETION_BYTES", 0)
    run(tmp_path, "grpo", 0, {"reward": [1] * 40, "length": [1] * 40})
    page = page_of()
    page.locator("#run-early [type=number]").fill("9")
    expect(page.locator("#run-early .warning")).to_have_text("These are of step 1, the nearest that this page holds.")
    expect(page.locator("#run-note")).to_contain_text("the completions of 2 of 40 steps")


def test_a_long_run_keeps_its_spikes_and_a_huge_value_leaves_no_trace_in_later_means(page_of, tmp_path):
    norms = [0.25] * 3000
    norms[1234] = 1e30
    run(tmp_path, "grpo", 0, {"reward": [1] * 3000, "length": [1] * 3000, "grad_norm": norms})
    page = page_of()
    assert lines(chart(page, "grad_norm"))["grpo"][3000] == 0.25
    choose(page, "curves.smoothing", "1")
    drawn = lines(chart(page, "grad_norm"))["grpo"]
    assert len(drawn) < 1000
    assert drawn[1235] == 1e30
    choose(page, "curves.scale", "log")
    height = "({ chart: { plot } }) => 1 - plot.valToPos(1e15, 'y') / plot.over.clientHeight"
    assert chart(page, "grad_norm").evaluate(height) == pytest.approx(0.5, abs=0.05)
