"""`make test-processes`: every way to start two processes, with either killed. `make test` has one of these."""

import os
import socket
import subprocess
import sys

import pytest

from tests.support import record
from tests.team.test_processes import CELL, HALT, TORCHRUN, killed


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def started_by(launcher):
    meeting = "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"
    accelerate = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", *meeting
    before = {"torchrun": TORCHRUN, "accelerate": accelerate, "itself": ()}[launcher]
    return *before, "-m", "ablate", *CELL, *(() if before else ("processes=2",))


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate", "itself"])
def test_the_same_command_finishes_a_killed_cell(ablate, tmp_path, launcher):
    (tmp_path / "halt.py").write_text(HALT)
    unbroken = ablate("-m", *CELL, "processes=2").cell.rename(tmp_path / "unbroken")
    killed(tmp_path, started_by(launcher), "leader")
    output = killed(tmp_path, started_by(launcher), "helper")
    assert ("Process 1 of the cell was killed" in output) == (launcher == "itself")
    for expected in ("resuming after step 2", "finished already"):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(
            [sys.executable, *started_by(launcher)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert (done.returncode, done.stdout.count(expected)) == (0, 1), done.stdout + done.stderr
    assert [record(cell) for cell in tmp_path.glob("outputs/tiny-*")] == [record(unbroken)]
