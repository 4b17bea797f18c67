import re

import pytest

from ablate.system import progress


@pytest.fixture
def work(monkeypatch, capsys):
    """Four units of work that take six seconds each, by a clock that we move."""
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])

    def run():
        with progress.track("train [bold]", 4) as advance:
            for _ in range(4):
                now[0] += 6
                advance(1, "note")
        return capsys.readouterr().out

    return run


def test_a_log_gets_a_plain_line_now_and_then(work):
    assert work() == "  train [bold] 2/4  0:00:12 left  note\n  train [bold] 4/4  took 0:00:24  note\n"


def test_a_terminal_gets_a_bar(work, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert re.search(r"train \[bold\].*━+.*4/4.*took 0:00:24", work())
