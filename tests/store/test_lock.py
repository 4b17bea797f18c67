"""Other machines are stood in for by real processes whose locks may do nothing, as between some nodes."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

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
folder, locks, script = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3]
if locks == "local":
    fcntl.lockf = lambda *_: None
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


def other_node(folder, locks, script):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", OTHER_NODE, folder, locks, script], text=True, **pipes)


def holder(folder, locks):
    process = other_node(folder, locks, HOLD)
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


@pytest.mark.parametrize("locks", ["shared", "local"])
def test_a_cell_on_another_node_is_running_and_refuses_a_second_owner(tmp_path, locks):
    update_state(CellFolder(tmp_path), state="running")
    with holder(tmp_path, locks) as process:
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


def test_the_posix_lock_keeps_a_suspended_owners_cell(tmp_path):
    with holder(tmp_path, "shared") as process:
        fall_silent(process, tmp_path)
        is_kept = is_locked(tmp_path)
        process.kill()
    assert is_kept
    assert not is_locked(tmp_path)


def test_a_second_thread_is_refused_under_any_name_of_the_folder_and_the_owner_keeps_its_lock(tmp_path):
    folder, link = tmp_path / "cell", tmp_path / "link"
    link.symlink_to(folder)

    def intrude():
        with pytest.raises(BusyError), locked(link, wait=False):
            pass
        return is_locked(link)

    with locked(folder, wait=False), ThreadPoolExecutor() as threads:
        (claim,) = folder.glob(".claim-*")
        claim.unlink()  # so that only the POSIX lock is left to keep another process out
        assert threads.submit(intrude).result()
        assert "BusyError" in other_node(folder, "shared", HOLD).communicate("\n")[1]
    assert not is_locked(folder)


def test_without_locks_a_silent_owner_is_replaced_and_writes_nothing_when_it_wakes(tmp_path):
    with holder(tmp_path, "local") as process:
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
    outputs = [each.communicate() for each in [other_node(tmp_path, "local", COUNT) for _ in range(4)]]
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
