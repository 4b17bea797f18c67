"""`python -m benchmarks.page [FOLDER]`: the page and `watch` on 63 made-up cells of 2,000 steps.

It needs the extra `browser` and Chromium, which `make test-browser` installs.
"""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from ablate.config.metric_names import METRICS
from ablate.store.folder import cell_folders
from benchmarks.report import measure_report
from tests.analysis.made_up import answers, evaluate
from tests.analysis.made_up_runs import ramp, run, sample
from tests.browser.pages import CHROMIUM_FLAGS, chart, settled

ROWS, SEEDS, STEPS, SAMPLES, PROBLEMS, CHARACTERS = 21, 3, 2000, 4, 1319, 1200
REPEATS, IDLE_SECONDS = 5, 20
# What is clicked, and the section that is then on the screen.
CLICKS = {
    "hide or show a row": ("#curves", "#curves-legend input", None),
    "a line for each seed": ("#curves", "[data-choice='curves.seeds']", ["each", "mean"]),
    "another smoothing": ("#curves", "[data-choice='curves.smoothing']", ["100", "1", "20", "3", "fitting"]),
    "against tokens": ("#curves", "[data-choice='curves.axis']", ["tokens", "steps"]),
    "another run": ("#run", "[data-choice='run.row']", [f"method_{row}" for row in range(5, 10)]),
    "another step": ("#run-early", "#run-early [type=number]", ["500", "900"]),
    "filter the differences": ("#evidence", "[data-choice='differences.objective']", ["method_3", ""]),
    "search the answers": ("#answers", "#search", ["abc", "zzzz"]),
}
# Returns the milliseconds from an input until the frame after the page has drawn its answer.
TIMED = """async (control, value) => {
  const started = performance.now();
  if (value === null) control.click();
  else Object.assign(control, { value }).dispatchEvent(new Event("input", { bubbles: true }));
  while (document.body.hasAttribute("aria-busy")) await new Promise((resolve) => setTimeout(resolve));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - started;
}"""


def make_cells(folder: Path) -> None:
    """Every built-in metric is noisy at every step, which compresses worse than a real run's."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghijklmnop0123456789+="), size)) for size in random.integers(1, 8, 3000)]
    corpus = " ".join(random.choice(words, 400_000))

    def text(size: int = CHARACTERS) -> str:
        start = int(random.integers(len(corpus) - size))
        return corpus[start : start + size]

    for row in range(ROWS):
        for seed in range(SEEDS):
            rising = ramp(0.3, 0.5 + row / 50, 10, STEPS, width=800)
            curves = {name: rising + random.normal(0, 0.03, STEPS) for name in METRICS if name != "step"}
            curves |= {name: np.zeros(STEPS) for name in ("grader_errors", "grader_timeouts", "nan_rewards")}
            curves |= {"length": 400 * curves["length"], "tokens": (80_000 * curves["tokens"]).round()}
            curves["truncated_share"] /= 10

            def samples(step: int) -> list[dict[str, object]]:
                return [sample(step, text(), question=text(200)) for _ in range(SAMPLES)]

            cell = run(folder, f"method_{row}", seed, curves, samples, settings={"objective.trick": row})
            evaluate(cell, "gsm8k", answers(random.random(PROBLEMS) < rising[-1], response=lambda index: text()))


def measure_clicks(page: Page, folder: Path) -> None:
    started = time.monotonic()
    page.goto((folder / "report" / "index.html").as_uri())
    settled(page)
    print(f"The page opens in {time.monotonic() - started:.1f} s")
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_milliseconds() -> float:
        """Return the CPU time of the page's thread, which other work on the machine does not inflate."""
        metrics = {metric["name"]: metric["value"] for metric in tools.send("Performance.getMetrics")["metrics"]}
        return 1000 * metrics["TaskDuration"]

    for name, (section, control, values) in CLICKS.items():
        page.evaluate("section => document.querySelector(section).scrollIntoView()", section)
        target, times, busy = page.locator(control).first.element_handle(), [], []
        for repeat in range(REPEATS + 1):
            page.wait_for_timeout(500)
            before = busy_milliseconds()
            times.append(target.evaluate(TIMED, values and values[repeat % len(values)]))
            busy.append(busy_milliseconds() - before)
        print(
            f"{name}: {median(times):.0f} ms, at most {max(times):.0f}; CPU {median(busy):.0f}, at most {max(busy):.0f}"
        )


def measure_watch(page: Page, folder: Path) -> None:
    command = [sys.executable, "-m", "ablate", "watch", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(re.findall(r"http://\S+", process.stdout.readline())[0] + "?curves.seeds=0#curves")
            settled(page)
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            before = sum(sum(own.cpu_times()[:2]) for own in family)
            page.wait_for_timeout(1000 * IDLE_SECONDS)
            share = (sum(sum(own.cpu_times()[:2]) for own in family) - before) / IDLE_SECONDS
            print(f"While nothing changes, watch takes {share:.1%} of a core with one page open")
            delays = [_delay_of_a_step(page, folder) for _ in range(REPEATS)]
            print(f"A new step is drawn after {median(delays):.1f} s, and at most {max(delays):.1f} s")
        finally:
            process.terminate()


def _delay_of_a_step(page: Page, folder: Path) -> float:
    reward, cell = chart(page, "reward"), cell_folders(folder)[0]
    last = cell.metrics()[-1]
    cell.record_step({**last, "step": last["step"] + 1}, [])
    started = time.monotonic()
    while reward.evaluate("({ chart }) => chart.plot.scales.x.max") <= last["step"]:
        page.wait_for_timeout(50)
    return time.monotonic() - started


def measure(folder: Path) -> None:
    if not any(folder.glob("*/result.json")):
        make_cells(folder)
    measure_report(folder)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        measure_clicks(page, folder)
        measure_watch(page, folder)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())
