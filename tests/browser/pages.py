"""What the tests in real browsers do with a page."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

SCREENSHOTS = Path(__file__).parents[2] / "outputs" / "screenshots"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def needs_chromium(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright cannot ask this of the system's Firefox")


def settled(page):
    """Wait until every view has drawn itself."""
    expect(page.locator("body[aria-busy]")).to_have_count(0, timeout=30_000)


def choose(page, name, value):
    page.select_option(f'select[data-choice="{name}"]', value)
    settled(page)


def chart(page, title, within="#curves"):
    """Return the chart of that title, once it is on the screen and drawn."""
    found = page.locator(
        f"{within} .panel", has=page.locator("figcaption", has_text=re.compile(f"^{re.escape(title)}$"))
    )
    found.scroll_into_view_if_needed()
    while found.evaluate("own => Boolean(own.chart.wanted)"):
        page.wait_for_timeout(20)
    return found


def lines(panel):
    """Return the points that uPlot has been given, by the line's label."""
    labels, data = panel.evaluate("({ chart }) => [chart.shown.lines.map(line => line.label), chart.plot?.data ?? []]")
    return {label: dict(zip(*points, strict=True)) for label, points in zip(labels, data[1:], strict=True)}


def position(panel, x):
    """Return where on the screen a value of the x axis lies, halfway up the chart."""
    box = panel.locator(".u-over").bounding_box()
    left = panel.evaluate("({ chart }, x) => chart.plot.valToPos(x, 'x')", x)
    return round(box["x"] + min(max(left, 2), box["width"] - 2)), round(box["y"] + box["height"] / 2)


def point_at(panel, x):
    """Move the pointer to a value of the x axis, and return what the chart reads out."""
    panel.page.mouse.move(*position(panel, x))
    return panel.locator(".readout")
