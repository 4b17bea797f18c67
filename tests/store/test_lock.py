"""Other machines are stood in for by real processes in which a kind of lock does nothing, as between two nodes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from ablate.store.folder import CellFolder
from ablate.store.lock import is_locked, locked
from ablate.store.state import update_state
from ablate.store.status import status
from ablate.system import claims
from ablate.system.claims import BusyError
from ablate.system.errors import AblateError
from ablate.system.files import write_json

OTHER_NODE = """
import fcntl, os, pathlib, sys, time
from ablate.store.lock import locked
from ablate.system import claims, files
folder, local, script = pathlib.Path(sys.argv[1]), sys.argv[2].split(), sys.argv[3]
for name in local:
    setattr(fcntl, name, lambda *_: None)
claims._machine = lambda: f"node{os.getpid()}"
claims.TOUCH_SECONDS = 0.05
exec(script)
"""
HOLD = """
with locked(folder, wait=False):
    print("mine", flush=True)
    input()
    files.append_jsonl(folder / "metrics.jsonl", [{"step": 1}])
"""
COUNT = """
for _ in range(150):
    try:
        with locked(folder, wait=False):
            count = int((folder / "count").read_text())
            time.sleep(0.001)
            (folder / "count").write_text(str(count + 1))
            print("counted")
    except claims.BusyError:
        time.sleep(0.002)
"""


def other_node(folder, local, script):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", OTHER_NODE, folder, local, script], text=True, **pipes)


def holder(folder, local):
    process = other_node(folder, local, HOLD)
    assert process.stdout.readline() == "mine\n"
    return process


def fall_silent(process, folder):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    for claim in folder.glob(".claim-*"):
        os.utime(claim, (time.time() - claims.EXPIRY_SECONDS - 1,) * 2)


def test_a_fork_neither_frees_the_lock_nor_keeps_it_after_its_owner(tmp_path):
    folder, (started, starting), (ended, ending) = tmp_path, os.pipe(), os.pipe()
    with locked(folder, wait=False):
        if not (worker := os.fork()):
            os.write(starting, b".")
            os.read(ended, 1)
            os._exit(0)
        os.read(started, 1)
        during = is_locked(folder)
    after = is_locked(folder)
    os.write(ending, b".")
    os.waitpid(worker, 0)
    for descriptor in (started, starting, ended, ending):
        os.close(descriptor)
    assert (during, after) == (True, False)


@pytest.mark.parametrize("local", ["flock", "flock lockf"])
def test_a_cell_on_another_node_is_running_and_refuses_a_second_owner(tmp_path, local):
    update_state(CellFolder(tmp_path), state="running")
    with holder(tmp_path, local) as process:
        (claim,) = tmp_path.glob(".claim-*")
        os.utime(claim, (1, 1))
        deadline = time.monotonic() + 60
        while claim.stat().st_mtime == 1 and time.monotonic() < deadline:  # its owner touches it again
            time.sleep(0.01)
        assert status(CellFolder(tmp_path)).state == "running"
        with pytest.raises(BusyError), locked(tmp_path, wait=False):
            pass
        process.communicate("\n")
    assert process.returncode == 0
    assert status(CellFolder(tmp_path)).state == "interrupted"
    assert list(tmp_path.glob(".claim-*")) == []


def test_the_posix_lock_keeps_a_suspended_owners_cell_where_flock_is_local(tmp_path):
    with holder(tmp_path, "flock") as process:
        fall_silent(process, tmp_path)
        is_kept = is_locked(tmp_path)
        process.kill()
    assert is_kept
    assert not is_locked(tmp_path)


def test_without_locks_a_silent_owner_is_replaced_and_writes_nothing_when_it_wakes(tmp_path):
    with holder(tmp_path, "flock lockf") as process:
        fall_silent(process, tmp_path)
        with locked(tmp_path, wait=False):
            process.send_signal(signal.SIGCONT)
            assert "has another owner now" in process.communicate("\n")[1]
            assert is_locked(tmp_path)
    assert not (tmp_path / "metrics.jsonl").exists()


def test_the_claim_of_a_killed_process_on_this_machine_is_void_at_once(tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    (tmp_path / f".claim-{claims._machine()}-{ended.pid}").touch()
    assert not is_locked(tmp_path)
    with locked(tmp_path, wait=False):
        assert len(list(tmp_path.glob(".claim-*"))) == 1


def test_without_locks_racing_processes_never_own_a_folder_together(tmp_path):
    (tmp_path / "count").write_text("0")
    outputs = [each.communicate() for each in [other_node(tmp_path, "flock lockf", COUNT) for _ in range(4)]]
    assert [errors for _, errors in outputs] == [""] * 4
    assert json.loads((tmp_path / "count").read_text()) == sum(out.count("counted") for out, _ in outputs) > 0


@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_renamed_output_folder_is_not_taken_for_another_owner(tmp_path, is_made_again):
    (cell := tmp_path / "outputs" / "cell").mkdir(parents=True)
    with locked(cell, wait=False):
        cell.parent.rename(tmp_path / "renamed")
        if is_made_again:
            cell.mkdir(parents=True)
        with pytest.raises(AblateError, match="was renamed, moved or deleted"):
            write_json(cell / "result.json", {})
