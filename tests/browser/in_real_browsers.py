"""`make test-browser`: the layout, the tables and the answers. Screenshots go to outputs/screenshots/."""

import csv
import re

import pytest
from playwright.sync_api import expect

from ablate.system.files import read_jsonl
from tests.analysis.made_up import HOSTILE
from tests.browser.pages import SCREENSHOTS, choose, needs_chromium, settled


def filter_by(page, table="differences", **choices):
    for name, value in choices.items():
        choose(page, f"{table}.{name}", value)


def visible_rows(page, table="differences"):
    return [row.locator("td").all_text_contents() for row in page.locator(f"#{table} tbody tr:visible").all()]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["grid", "hostile", "eventful", "two_folders"])
def test_it_fits_the_screen_in_light_and_dark(opened, browser, name, width, scheme):
    page = opened(name, width)
    if scheme == "dark":
        needs_chromium(browser)
        page.emulate_media(color_scheme=scheme)
    page.screenshot(path=SCREENSHOTS / f"{name}-{browser.browser_type.name}-{width}-{scheme}.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
    assert (red < 128) == (scheme == "dark")


def test_the_browser_shows_where_two_objectives_disagree(opened, sweeps):
    a, b = (read_jsonl(next(sweeps["grid"].glob(f"llama1b-{name}-s0-*/eval/cmath-*"))) for name in ("rgra", "sft"))
    page = opened("grid")
    for control, value in {"model": "llama1b", "benchmark": "cmath", "first": "rgra", "second": "sft"}.items():
        page.select_option(f"#{control}", value)
    pairs = [f"{x['correct']:d}{y['correct']:d}" for x, y in zip(a, b, strict=True)]
    for choice, fitting in {"disagree": ("10", "01"), "all": pairs, "11": ("11",), "10": ("10",)}.items():
        page.select_option("#show", choice)
        indices = [index for index, pair in enumerate(pairs) if pair in fitting]
        expect(page.locator("#count")).to_have_text(f"{len(indices)} of 120 problems.")
        shown = page.locator(".problem").first.locator("pre").all_text_contents()
        assert shown == [a[indices[0]]["response"], b[indices[0]]["response"]]
    assert page.locator(".problem").first.locator(".badge").all_text_contents() == ["right", "wrong"]

    page.select_option("#show", "all")
    page.click("#more")
    expect(page.locator(".problem")).to_have_count(30)
    page.fill("#search", "CMATH 77:")
    expect(page.locator(".problem")).to_have_count(1)
    expect(page.locator("#more")).to_be_hidden()


def test_a_tables_filters_leave_the_rows_that_fit(opened, sweeps):
    rows = list(csv.DictReader((sweeps["grid"] / "report" / "differences.csv").read_text("utf-8-sig").splitlines()))
    page, chosen = opened("grid"), {"benchmark": "mean of 9 benchmarks"}
    for more in ({}, {"model": "qwen05"}, {"benchmark": ""}):
        filter_by(page, **more)
        chosen |= more
        fitting = [row for row in rows if all(value in ("", row[name]) for name, value in chosen.items())]
        assert fitting
        expect(page.locator("#differences tbody tr:visible")).to_have_count(len(fitting))


def test_a_pair_is_found_in_either_order_and_an_empty_result_is_said(opened):
    page = opened("grid")
    filter_by(page, model="qwen05", objective="raft", against="grpo")
    (stored,) = visible_rows(page)
    filter_by(page, objective="grpo", against="raft")
    (mirrored,) = visible_rows(page)
    value, low, high = re.fullmatch(r"−(\S+) \(−(\S+) to −(\S+)\)", stored[5]).groups()
    assert mirrored == [stored[0], "grpo", "raft", *stored[3:5], f"+{value} (+{high} to +{low})", *stored[6:]]
    filter_by(page, against="")
    assert len(visible_rows(page)) == 6
    filter_by(page, against="grpo")
    expect(page.locator("#differences-filtered")).to_contain_text(
        "There is no row where model is qwen05 and objective is"
    )


def test_the_address_holds_the_view_for_back_and_for_a_link(opened, sweeps):
    def view(page):
        choices = page.evaluate("[...document.querySelectorAll('[data-choice]')].map(own => own.value)")
        return choices, visible_rows(page), page.locator(".problem .question").all_text_contents()

    page = opened("grid")
    usual = view(page)
    filter_by(page, model="llama1b", objective="sft")
    page.select_option("#model", "llama1b")
    page.select_option("#second", "raft")
    page.fill("#search", "gsm8k 1")
    page.click("#more")
    settled(page)
    chosen, query = view(page), page.evaluate("location.search")
    assert [each != other for each, other in zip(chosen, usual, strict=True)] == [True] * 3
    page.goto((sweeps["hostile"] / "report" / "index.html").as_uri())
    page.evaluate("history.back()")
    expect(page.locator("h1")).to_contain_text("qwen05")
    settled(page)
    assert view(page) == chosen
    assert view(opened("grid", query=query)) == chosen
    assert view(opened("grid", query="?differences.model=<b>&answers.model=gone&answers.limit=x")) == usual


def test_on_a_phone_a_rows_names_and_its_mean_show_together(opened):
    row = opened("grid", 390).locator("#table1 tbody tr").nth(2)
    name, mean = row.locator("td").nth(1).bounding_box(), row.locator(".mean").bounding_box()
    assert 0 < name["x"] < mean["x"] < mean["x"] + mean["width"] < 390
    assert abs(name["y"] - mean["y"]) < 5


def test_show_more_gives_the_focus_to_the_first_new_problem(opened):
    page = opened("grid")
    page.select_option("#show", "all")
    for shown in range(10, 120, 20):  # until the button itself is gone
        page.focus("#more")
        page.keyboard.press("Enter")
        assert page.evaluate("[...problems.children].indexOf(document.activeElement)") == shown
    expect(page.locator("#more")).to_be_hidden()


def test_a_filtered_table_says_so_also_in_print(opened, browser):
    page = opened("grid")
    filter_by(page, model="qwen05")
    note = page.locator("#differences-filtered")
    expect(note).to_have_text("Showing 21 of 420 rows, where model is qwen05 and benchmark is mean of 9 benchmarks.")
    if browser.browser_type.name == "chromium":
        page.emulate_media(media="print")
    else:  # the print rules are made to apply to the screen
        page.evaluate(
            "[...document.styleSheets[0].cssRules].find(r => r.media?.mediaText == 'print').media.mediaText = 'all'"
        )
    expect(page.locator("[data-table=differences]")).to_be_hidden()
    expect(note).to_be_visible()


def test_the_search_finds_an_id_and_ignores_spaces_and_verdicts(opened):
    page = opened("grid")
    for problem in (7, 10, 11, 12):  # whether or not the two objectives disagree on it
        for typed in (str(problem), f"Problem {problem}", f"gsm8k{problem} :"):
            page.fill("#search", typed)
            expect(page.locator(".problem .note").first).to_contain_text(f"Problem {problem} ·")
    page.fill("#search", "nowhere")
    expect(page.locator("#count")).to_have_text("The search finds none of all 120 problems.")


def test_a_table_is_saved_from_the_page(opened, sweeps):
    page = opened("hostile")
    for name in ("benchmarks.csv", "figure2.tex"):
        with page.expect_download() as download:
            page.click(f"[download='{name}']")
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == (sweeps["hostile"] / "report" / name).read_bytes()


def test_text_stays_text_and_chinese_has_a_font(opened, browser):
    page = opened("hostile")
    assert set(page.locator("pre, .question").all_text_contents()) == {HOSTILE}
    page.fill("#search", "<img src")
    expect(page.locator("mark").first).to_have_text("<img src")
    page.locator("#curves .u-over").first.hover()
    expect(page.locator(".readout:visible")).to_contain_text("_raft<b>")
    assert (page.locator("img, td b").count(), page.title() == "run") == (0, False)
    needs_chromium(browser)
    tools = page.context.new_cdp_session(page)
    for domain in ("DOM", "CSS"):
        tools.send(f"{domain}.enable")
    root = tools.send("DOM.getDocument")["root"]["nodeId"]
    node = tools.send("DOM.querySelector", {"nodeId": root, "selector": ".problem pre"})
    fonts = [font["familyName"] for font in tools.send("CSS.getPlatformFontsForNode", node)["fonts"]]
    assert len(fonts) > 1, "Install a Chinese font, such as fonts-noto-cjk."


def test_rows_that_lack_a_benchmark_are_ranked_and_their_pairs_are_found(opened):
    page = opened("two_folders")
    expect(page.locator("#answer")).to_contain_text("That leaves out raft and")
    assert [figure.locator(".name").count() for figure in page.locator("#findings .ranking").all()] == [2, 4]
    filter_by(page, objective="raft", against="grpo")
    (row,) = visible_rows(page)
    assert row[3] == "The test"


def test_a_baselines_figure_comes_first_and_names_reach_the_list_of_benchmarks(opened):
    page = opened("two_folders")
    expect(page.locator("#answer")).to_contain_text("the baseline, grpo, scores 50.0%")
    assert page.locator("#benchmark option").all_text_contents() == ["other", "The test"]


def test_save_takes_the_rows_that_the_filters_leave(opened, sweeps, saved):
    stored = list(csv.DictReader((sweeps["grid"] / "report" / "differences.csv").read_text("utf-8-sig").splitlines()))
    page = opened("grid")
    filter_by(page, model="qwen05", objective="raft", against="grpo", benchmark="")
    rows = list(csv.DictReader(saved(page, "[download='differences.csv']").splitlines()))
    names = {"model": "qwen05", "objective": "raft", "against": "grpo"}
    assert rows == [row for row in stored if names.items() <= row.items()]
    filter_by(page, objective="grpo", against="raft")
    mirrored = list(csv.DictReader(saved(page, "[download='differences.csv']").splitlines()))
    assert [float(row["difference"]) for row in mirrored] == [-float(row["difference"]) for row in rows]
    filter_by(page, objective="", against="")
    latex = saved(page, "[download='differences.tex']")
    assert latex.count("\nqwen05 &") == 210
    assert "llama1b" not in latex
    assert latex.count("\\begin{table") == latex.count("\\end{table") > 1
    assert latex.count("\\label") == 1


def test_a_copied_address_opens_at_the_list_that_was_filtered(opened):
    for choice, value, title in [
        ("answers.second", "raft", "#answers h2"),
        ("differences.model", "llama1b", "#table-differences h3"),
    ]:
        page = opened("grid")
        choose(page, choice, value)
        copy = opened("grid", query=page.evaluate("location.search + location.hash"))
        expect(copy.locator(title)).to_be_in_viewport()


def test_back_undoes_a_whole_search_and_then_the_choice_before(opened):
    page = opened("grid")
    choose(page, "answers.show", "11")
    before = page.locator("#count").text_content()
    page.locator("#search").press_sequentially("gsm8k 1")
    expect(page.locator("#count")).to_contain_text("The search finds")
    page.evaluate("history.back()")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#count")).to_have_text(before)
    page.evaluate("history.back()")
    expect(page.locator("#show")).to_have_value("disagree")


def test_a_search_is_combined_with_show_and_is_highlighted(opened):
    page = opened("grid")
    page.fill("#search", "GSM8K1")
    expect(page.locator("#count")).to_contain_text("of all 120 problems")
    choose(page, "answers.show", "00")
    expect(page.locator("#count")).to_contain_text("problems that Show leaves")
    assert set(page.locator(".problem .badge").all_text_contents()) == {"wrong"}
    assert page.locator(".problem mark").all_text_contents() == ["gsm8k 1"] * page.locator(".problem").count()


def test_show_more_is_the_next_tab_stop_after_the_search(opened):
    page = opened("grid")
    choose(page, "answers.show", "all")
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_have_count(30)


def test_on_a_phone_a_jump_ends_below_the_links(opened):
    page = opened("eventful", 390)
    for link in page.locator("nav a").all():
        link.click()
        links, heading = page.locator("nav").bounding_box(), page.locator(f"{link.get_attribute('href')} h2")
        assert heading.bounding_box()["y"] >= links["y"] + links["height"]


BROKEN_WORDS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest("script, pre, .code")) continue;
    for (const word of node.data.matchAll(/[a-z]{2,}/gi)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const boxes = [...range.getClientRects()];
      const isOnTwoLines = new Set(boxes.map((box) => box.top)).size > 1;
      if (isOnTwoLines || boxes.some((box) => box.right > innerWidth)) broken.push(word[0]);
    }
  }
  return broken;
}"""


def test_on_a_phone_a_long_name_shows_whole_and_breaks_between_its_words(opened):
    page = opened("two_folders", 390)
    choose(page, "answers.benchmark", "The test")
    name = page.locator("#first option").last.text_content()
    choose(page, "answers.first", name)
    assert len(name) > 60
    expect(page.locator(".list:has(#first) > span")).to_have_text(name)
    assert page.evaluate(BROKEN_WORDS) == []


def test_the_answers_of_questions_and_what_training_changed_are_on_the_page(opened):
    page = opened("eventful")
    expect(page.locator("#question-compare-1 .sentence")).to_have_text(f"On test, grpo is better than raft. {HOSTILE}")
    shares = page.locator("#question-why-1 .value").all_text_contents()
    assert shares == ["+39.5 (+28.0 to +51.0)", "+35.0 (+20.0 to +50.0)", "+4.5 (−3.0 to +12.0)"]
    expect(page.locator("#changes tr", has_text="reinforce")).to_contain_text(
        "from step 25, in 1 of 2 seeds, accuracy fell from 50% to 1%, length fell from 30 to"
    )


def test_a_test_answer_of_several_turns_is_a_conversation_that_can_be_searched(opened):
    page = opened("eventful")
    choose(page, "answers.second", "rgra")
    page.fill("#search", "17*23")
    answer = page.locator(".problem .answer").nth(1)
    expect(answer.locator(".call mark")).to_have_text("17*23")
    expect(answer.locator(".note")).to_contain_text("2 turns · ending: answered")
