"""`make test-browser`: the report's page in Chromium and Firefox. Screenshots go to outputs/screenshots/."""

import csv
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from ablate.analysis.options import Options
from ablate.analysis.publishing import report_files, write_folder
from ablate.analysis.report import make_report
from ablate.system.files import read_jsonl
from tests.analysis.made_up import HOSTILE, grid, hostile_sweep

SCREENSHOTS = Path(__file__).parents[2] / "outputs" / "screenshots"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
OFFLINE = {"network.dns.disabled": True, "network.connectivity-service.enabled": False}
OFFLINE["browser.sessionhistory.max_total_viewers"] = 0  # Back then loads the page anew, as it does after a while


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    roots = {name: tmp_path_factory.mktemp(name) for name in ("grid", "hostile")}
    grid(roots["grid"], ["qwen05", "llama1b"], seed_count=3, problems=120)
    hostile_sweep(roots["hostile"])
    for root in roots.values():
        write_folder(root / "report", report_files(make_report([root], Options())))
    return roots


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    """Playwright drives the system's own Firefox through WebDriver BiDi."""
    name = request.param
    program = os.environ.get(name.upper()) or shutil.which(name) or shutil.which(f"{name}-esr")
    assert program, f"Install {name}, or set {name.upper()} to its path."
    options = {"args": QUIET} if name == "chromium" else {"channel": "moz-firefox", "firefox_user_prefs": OFFLINE}
    with sync_playwright() as playwright:
        yield getattr(playwright, name).launch(executable_path=program, **options)


@pytest.fixture
def opened(browser, sweeps):
    """Whatever a test does, the page must not complain, raise a dialog or ask for anything but itself."""
    context, faults = browser.new_context(), []

    def open_page(name, width=1280, query=""):
        page, address = context.new_page(), (sweeps[name] / "report" / "index.html").as_uri()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url.startswith(("file:", "data:", "about:")) or faults.append(asked.url))
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(address + query)
        return page

    yield open_page
    context.close()
    assert faults == []


def needs_chromium(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright cannot ask this of the system's Firefox")


def filter_by(page, table="differences", **choices):
    for name, value in choices.items():
        page.select_option(f"[data-table={table}] [name={name}]", value)


def visible_rows(page, table="differences"):
    return [row.locator("td").all_text_contents() for row in page.locator(f"#{table} tbody tr:visible").all()]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["grid", "hostile"])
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
    rows = list(csv.DictReader((sweeps["grid"] / "report" / "differences.csv").read_text().splitlines()))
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
        choices = [each.input_value() for each in page.locator("select, input").all()]
        return choices, visible_rows(page), page.locator(".problem .question").all_text_contents()

    page = opened("grid")
    usual = view(page)
    filter_by(page, model="llama1b", objective="sft")
    page.select_option("#model", "llama1b")
    page.select_option("#second", "raft")
    page.fill("#search", "gsm8k 1")
    page.click("#more")
    chosen, query = view(page), page.evaluate("location.search")
    assert [each != other for each, other in zip(chosen, usual, strict=True)] == [True] * 3
    page.goto((sweeps["hostile"] / "report" / "index.html").as_uri())
    page.evaluate("history.back()")
    expect(page.locator("h1")).to_contain_text("qwen05")
    expect(page.locator("#count")).not_to_be_empty()  # its script has run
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
    assert (page.locator("img, td b").count(), page.title() == "run") == (0, False)
    needs_chromium(browser)
    tools = page.context.new_cdp_session(page)
    for domain in ("DOM", "CSS"):
        tools.send(f"{domain}.enable")
    root = tools.send("DOM.getDocument")["root"]["nodeId"]
    node = tools.send("DOM.querySelector", {"nodeId": root, "selector": ".problem pre"})
    fonts = [font["familyName"] for font in tools.send("CSS.getPlatformFontsForNode", node)["fonts"]]
    assert len(fonts) > 1, "Install a Chinese font, such as fonts-noto-cjk."
