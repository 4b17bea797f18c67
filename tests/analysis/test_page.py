"""What the page holds. tests/browser/ checks what it does."""

import json

from ablate.analysis.page import answers as browser
from tests.analysis.made_up import answers, cell, evaluate, first


def test_within_its_budget_it_keeps_every_verdict_and_the_rare_disagreement(root, report, monkeypatch):
    monkeypatch.setattr(browser, "BUDGET", 40_000)
    rare = first(100, 1000)
    rare[777] = 1
    for name, verdicts in {"base": [0] * 1000, "grpo": first(100, 1000), "rgra": rare}.items():
        evaluate(
            cell(root, name), "test", answers(verdicts, response=lambda index, n=name: f"{n} {index} {'<好' * 40}")
        )
    text = browser.as_script(browser.browser_data(report().study))
    (found,) = json.loads(text)
    assert 30_000 < len(text.encode()) < 40_100
    assert [each["verdicts"].count("1") for each in found["objectives"]] == [0, 100, 101]
    (problem,) = (each for each in found["problems"] if each["index"] == 777)
    assert [each["text"][:8] for each in problem["answers"]] == ["base 777", "grpo 777", "rgra 777"]
