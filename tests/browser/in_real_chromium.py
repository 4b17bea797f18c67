"""`make test-browser`: the report's page in Chromium, opened from its file. Screenshots go to outputs/screenshots/."""

import csv
import os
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


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    roots = {name: tmp_path_factory.mktemp(name) for name in ("grid", "hostile")}
    grid(roots["grid"], ["qwen05", "llama1b"], seed_count=3, problems=120)
    hostile_sweep(roots["hostile"])
    for root in roots.values():
        write_folder(root / "report", report_files(make_report([root], Options())))
    return roots


@pytest.fixture(scope="module")
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(chromium, sweeps):
    """Whatever a test does, the page must not complain, raise a dialog or ask for anything but itself."""
    context, faults = chromium.new_context(offline=True), []

    def open_page(name, width=1280, scheme="light"):
        page, address = context.new_page(), (sweeps[name] / "report" / "index.html").as_uri()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: faults.extend({request.url} - {address}))
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize("name", ["grid", "hostile"])
def test_it_fits_the_screen_in_light_and_dark(opened, name, width, scheme):
    page = opened(name, width, scheme)
    page.screenshot(path=SCREENSHOTS / f"{name}-{width}-{scheme}.png", full_page=True)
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
    for more in ({}, {"model": "qwen05"}, {"against": "rgra"}, {"benchmark": ""}):
        for name, value in more.items():
            page.select_option(f"[data-table=differences] [name={name}]", value)
        chosen |= more
        fitting = [row for row in rows if all(value in ("", row[name]) for name, value in chosen.items())]
        assert fitting
        expect(page.locator("#differences tbody tr:visible")).to_have_count(len(fitting))


def test_text_stays_text_and_chinese_has_a_font(opened):
    page = opened("hostile")
    assert set(page.locator("pre, .question").all_text_contents()) == {HOSTILE}
    assert (page.locator("img, td b").count(), page.title() == "run") == (0, False)
    tools = page.context.new_cdp_session(page)
    for domain in ("DOM", "CSS"):
        tools.send(f"{domain}.enable")
    root = tools.send("DOM.getDocument")["root"]["nodeId"]
    node = tools.send("DOM.querySelector", {"nodeId": root, "selector": ".problem pre"})
    fonts = [font["familyName"] for font in tools.send("CSS.getPlatformFontsForNode", node)["fonts"]]
    assert len(fonts) > 1, "Install a Chinese font, such as fonts-noto-cjk."
