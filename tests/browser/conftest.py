import os
import shutil

import pytest

from ablate.analysis.options import Options
from ablate.analysis.publishing import report_files, write_folder
from ablate.analysis.report import make_report
from tests.analysis.made_up import first, grid, hostile_sweep, seeds
from tests.analysis.made_up_runs import eventful_sweep, run
from tests.watching import eventually

OFFLINE = {"network.dns.disabled": True, "network.connectivity-service.enabled": False}
OFFLINE["browser.sessionhistory.max_total_viewers"] = 0  # Back then loads the page anew, as it does after a while


def two_folders(root):
    """One folder has a benchmark more than the other, where a row has a long name."""
    for name, rights in {"grpo": [100, 101, 99], "rgra": [90, 91, 92]}.items():
        seeds(root / "mine", name, rights, other=first(100), settings={"objective.trick": name})
    seeds(root / "theirs", "raft", [20, 21, 19])
    settings = {"objective.aggregation": "constant", "objective.negatives": "zero", "objective.kl_coef": 0}
    run(root / "theirs", "reinforce", 0, {"reward": [1], "length": [1]}, settings=settings, test=first(180))
    return make_report([root / "mine", root / "theirs"], Options(names=["test=The test"], baseline="grpo"))


class Sweeps(dict):
    """The folders of made-up sweeps by name. Each is made, with its report, when it is first asked for."""

    def __init__(self, factory):
        self._factory = factory

    def __missing__(self, name):
        root = self._factory.mktemp(name)
        makers = {
            "grid": lambda root: grid(root, ["qwen05", "llama1b"], seed_count=3, problems=120),
            "hostile": hostile_sweep,
            "eventful": eventful_sweep,
            "two_folders": two_folders,
        }
        report = makers[name](root) or make_report([root], Options())
        write_folder(root / "report", report_files(report))
        self[name] = root
        return root


@pytest.fixture(scope="session")
def sweeps(tmp_path_factory):
    return Sweeps(tmp_path_factory)


@pytest.fixture(scope="session")
def playwright():
    from playwright.sync_api import sync_playwright  # `make test` reads this file too, without the extra

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def saved(downloads):
    """Click something that saves a file, and return the file's text. Firefox does not announce each to Playwright."""

    def click(page, selector):
        def finished():
            new = list(set(downloads.iterdir()) - earlier)
            is_whole = len(new) == 1 and new[0].suffix not in (".part", ".crdownload") and new[0].stat().st_size
            return new[0] if is_whole else None

        earlier = set(downloads.iterdir())
        page.click(selector)
        return eventually(finished, seconds=30).read_text(encoding="utf-8-sig")

    return click


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request, playwright, downloads):
    """Playwright drives the system's own Firefox through WebDriver BiDi."""
    from tests.browser.pages import CHROMIUM_FLAGS

    name = request.param
    program = os.environ.get(name.upper()) or shutil.which(name) or shutil.which(f"{name}-esr")
    assert program, f"Install {name}, or set {name.upper()} to its path."
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": OFFLINE}
    options = {"args": CHROMIUM_FLAGS} if name == "chromium" else firefox
    launched = getattr(playwright, name).launch(executable_path=program, downloads_path=downloads, **options)
    yield launched
    launched.close()


@pytest.fixture
def faults():
    return []


@pytest.fixture
def visit(browser, faults):
    """Whatever a test does, the page must not complain, raise a dialog or ask for anything but its own address."""
    from tests.browser.pages import settled

    context = browser.new_context()

    def open_page(address, width=1280, query=""):
        page, own = context.new_page(), (address, "data:", "about:", "blob:", "file:")
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(address + query)
        settled(page)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture
def opened(visit, sweeps):
    """Open the saved page of one of the made-up sweeps."""
    return lambda name, width=1280, query="": visit((sweeps[name] / "report" / "index.html").as_uri(), width, query)
