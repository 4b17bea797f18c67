"""`make test-processes`: every way to start two processes, with either killed."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import BRIEF, record

HALT = """
import os, pathlib, time

def halt(completions, trainer_state):
    if trainer_state.global_step == 2 and (order := pathlib.Path(__file__).with_name("halt")).exists():
        order.write_text(str(os.getpid()))
        order.rename(order.with_name("halted"))
        time.sleep(600)
    return [0.0] * len(completions)
"""
CELL = (*BRIEF, "train.steps=4", "train.prompts_per_step=3", "train.checkpoint_every=1", "device=cpu")
CELL += ("reward.functions=[halt.py:halt]", "wandb.mode=disabled")
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--master-addr=127.0.0.1",
    "--standalone",
    "--local-addr=127.0.0.1",
)


def killed(tmp_path, command, victim):
    """Kill rank 0 or rank 1 in step 3, and wait for all the others to end. Returns the output."""
    (tmp_path / "halt").touch()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *command], cwd=tmp_path, env=environment, **pipes) as process:
        while not (tmp_path / "halted").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.1)
        main = psutil.Process(int((tmp_path / "halted").read_text()))
        (tmp_path / "halted").unlink()
        everyone = [main, *psutil.Process(process.pid).children(recursive=True)]
        (other,) = [each for each in everyone if each != main and "grading" not in " ".join(each.cmdline())]
        try:
            {"main": main, "other": other}[victim].send_signal(signal.SIGKILL)
            output = process.communicate(timeout=60)[0]  # all hold the pipe, and rank 0 would sleep for 600 s
        finally:
            for each in everyone:
                if each.is_running():
                    each.kill()
    assert process.returncode != 0
    return output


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
    killed(tmp_path, started_by(launcher), "main")
    output = killed(tmp_path, started_by(launcher), "other")
    assert ("Rank 1 of the cell was killed" in output) == (launcher == "itself")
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
