import json

import pytest

from ablate.store.folder import CellFolder
from ablate.store.state import update_state
from tests.support import ablate_process


def cell(tmp_path, name, steps_done, **state):
    folder = CellFolder(tmp_path / "outputs" / name)
    update_state(folder, **{"model": "tiny", "objective": "grpo", "seed": 0, "steps": 400} | state)
    for step in range(1, steps_done + 1):
        folder.record_step({"step": step, "reward": step / 1000, "seconds": 9.0 if step < 10 else 2.0}, [])
    return folder


def test_each_cell_has_its_state_step_reward_and_time_left(command, tmp_path):
    cell(tmp_path, "a", 0, state="queued")
    training = cell(tmp_path, "b", 300, state="running")
    evaluating = cell(tmp_path, "c", 0, state="running", steps=0, activity="eval math 256/5000", seconds_left=7)
    with (cell(tmp_path, "d", 5, state="running").path / "metrics.jsonl").open("a") as killed:
        killed.write('{"step": 6, "rew')
    cell(tmp_path, "e", 0, state="failed", error="Out of \x1b[2Jmemory.")
    cell(tmp_path, "f", 400, state="done")
    with training.locked(), evaluating.locked():
        rows, table = json.loads(command("status", "--json").out), command("status", "outputs").out
    assert [[row[key] for key in ("cell", "state", "step", "reward", "seconds_left", "activity")] for row in rows] == [
        ["a", "queued", 0, None, None, None],
        ["b", "running", 300, 0.3, 200, "training"],
        ["c", "running", 0, None, 7, "eval math 256/5000"],
        ["d", "interrupted", 5, 0.005, 395 * 9, None],
        ["e", "failed", 0, None, None, None],
        ["f", "done", 400, 0.4, 0, None],
    ]
    assert table.splitlines()[2].split() == ["b", "running", "300/400", "0.30", "0:03:20", "ok", "training"]
    assert "\x1b" not in table
    assert table.endswith("1 queued, 2 running, 1 interrupted, 1 failed, 1 done\n")


def test_it_imports_nothing_heavy_and_a_damaged_cell_hides_no_other(tmp_path):
    cell(tmp_path, "a", 1, state="done")
    (cell(tmp_path, "b", 1, state="done").path / "result.json").write_text("{")
    outcome = ablate_process(tmp_path, "status", PYTHONPROFILEIMPORTTIME="1")
    assert ("result.json is damaged" in outcome.out, outcome.out.endswith("1 failed, 1 done\n")) == (True, True)
    assert not any(f" {module}\n" in outcome.err for module in ("torch", "hydra", "numpy"))


@pytest.mark.parametrize("name", ["status", "upload"])
def test_a_wrong_folder_is_refused(command, name):
    command(name).assert_refused("no folder outputs")
