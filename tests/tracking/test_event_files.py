"""TensorBoard's event files, read back by TensorBoard's own reader."""

import sys

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugin_util import markdown_to_safe_html

from ablate.store.folder import CellFolder
from ablate.tracking import event_files
from ablate.tracking.event_files import EventFile, events_written, write_events
from tests.analysis.made_up import HOSTILE, answers, evaluate, first
from tests.analysis.made_up_runs import run, sample
from tests.support import BRIEF
from tests.watching import eventually


def values(folder, tag):
    """Return each step and value of a tag in all of a cell's event files, with nothing purged."""
    files = sorted(folder.path.glob("tensorboard/*"))
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    return [(event.step, value) for event in events for value in event.summary.value if value.tag == tag]


def scalars(folder, tag):
    return [(step, value.simple_value) for step, value in values(folder, tag)]


def test_it_holds_the_steps_the_evaluations_and_the_samples_as_text(tmp_path):
    response = f"# Title\r<b>bold</b>\n\n![](http://localhost/x.png)\n{HOSTILE}"
    curves = {"reward": [0.25, None, 0.75], "my_own": [1, 2, 3]}
    folder = run(tmp_path, "grpo", 0, curves, lambda step: [sample(step, response)], test=first(100))
    evaluate(folder, "test", answers(first(50)), step=2)
    write_events(folder)
    assert scalars(folder, "train/reward") == [(1, 0.25), (3, 0.75)]
    assert scalars(folder, "train/my_own") == [(1, 1), (2, 2), (3, 3)]
    assert scalars(folder, "eval_steps/test") == [(2, 0.25)]
    assert scalars(folder, "eval/test/accuracy") == [(3, 0.5)]
    assert [step for step, _ in values(folder, "samples")] == [1, 2, 3]
    shown = markdown_to_safe_html(values(folder, "samples")[0][1].tensor.string_val[0])
    assert shown.startswith("<pre><code>")
    assert shown.count("<") == 4
    assert "&lt;b&gt;bold" in shown


def test_each_step_is_there_once_after_a_resume(tmp_path):
    folder = run(tmp_path, "grpo", 0, {"reward": [1, 2, 3]})
    write_events(folder)
    resumed = EventFile(folder)
    resumed.catch_up()
    folder.rewind(1, {"metrics.jsonl": 1, "samples.jsonl": 1})
    for step in (2, 3):
        folder.record_step({"step": step, "reward": 10.0 * step}, [sample(step)])
    resumed.catch_up()
    (file,) = folder.path.glob("tensorboard/*")
    folder.record_step({"step": 4, "reward": 40.0}, [sample(4)])
    resumed.finish()
    assert list(folder.path.glob("tensorboard/*")) == [file]
    assert scalars(folder, "train/reward") == [(1, 1), (2, 20), (3, 30), (4, 40)]
    assert [step for step, _ in values(folder, "samples")] == [1, 2, 3, 4]


def test_it_follows_a_cell_that_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(event_files, "POLL_SECONDS", 0.01)
    folder = run(tmp_path, "grpo", 0, {"reward": [1]})
    with events_written(folder):
        folder.record_step({"step": 2, "reward": 2.0}, [])
        assert eventually(lambda: scalars(folder, "train/reward") == [(1, 1), (2, 2)])


def test_a_file_that_cannot_be_written_does_not_fail_the_cell(tmp_path, capsys):
    folder = run(tmp_path, "grpo", 0, {"reward": [1]})
    (folder.path / "tensorboard").touch()
    write_events(folder)
    assert "TensorBoard's file was not written" in capsys.readouterr().err


def test_the_key_writes_it_for_a_new_cell_and_for_a_finished_one(ablate, tmp_path):
    cell = *BRIEF, "eval=none"
    assert ablate(*cell, "seed=0").code == 0
    assert list(tmp_path.glob("outputs/*/tensorboard")) == []
    assert "finished already" in ablate(*cell, "seed=0", "tensorboard=true").out
    assert ablate(*cell, "seed=1", "tensorboard=true").code == 0
    first_seed, second_seed = map(CellFolder, sorted(tmp_path.glob("outputs/tiny-*")))
    for folder in (first_seed, second_seed):
        logged = [(row["step"], pytest.approx(row["reward"])) for row in folder.metrics()]
        assert scalars(folder, "train/reward") == logged


def test_without_the_extra_the_key_is_refused_before_any_work(ablate, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.record_writer", None)
    assert "pip install '.[tensorboard]'" in ablate(*BRIEF, "tensorboard=true").err
    assert list(tmp_path.glob("outputs/tiny-*")) == []
