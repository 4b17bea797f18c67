"""`make test-ray`, which gives it a network of loopback alone. The file's name keeps it out of `make test`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import BRIEF, CALLBACK, NOTING, WHY, ablate_process, record, steps_taken_by_forks

PAUSE = """
import os, pathlib, time

def pause(completions, trainer_state):
    here = pathlib.Path(__file__).parent
    if trainer_state.global_step == 3 and (here / "crash").exists() and os.environ.get("LABEL") == "b":
        os._exit(1)
    if trainer_state.global_step == 3:
        try:
            (here / "pause").rename(here / "pausing")
        except FileNotFoundError:
            return [0.0] * len(completions)
        (here / "pausing").write_text(str(os.getpid()))
        (here / "pausing").rename(here / "paused")
        for _ in range(6000):
            time.sleep(0.1)
    return [0.0] * len(completions)
"""
SWEEP = ("-m", *BRIEF, "train.steps=5", "train.checkpoint_every=2", "reward.functions=[pause.py:pause]", "device=cpu")
SWEEP += ("wandb.mode=disabled",)
PORT = 6379  # the network is this test's own
CLUSTER = f"""
import json, pathlib, sys
from ray.cluster_utils import Cluster

small = dict(object_store_memory=10**8, include_dashboard=False)
cluster = Cluster(initialize_head=True, head_node_args=dict(num_cpus=0, gcs_server_port={PORT}, **small))
nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
cluster.wait_for_nodes()
pathlib.Path(sys.argv[1]).write_text(json.dumps([node.all_processes["raylet"][0].process.pid for node in nodes]))
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture(autouse=True)
def own_network_and_home(tmp_path, monkeypatch):
    """All that a test starts has a mark in its environment, and must be gone when it ends."""
    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"], "Use `make test-ray`."
    (tmp_path / "pause.py").write_text(PAUSE)
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        for name, value in {"HOME": short, "RAY_TMPDIR": short, "TEST_OF_RAY": short}.items():
            monkeypatch.setenv(name, value)
        yield
        try:
            wait_for(lambda: not marked(short), 30)
        finally:
            kill(marked(short))


def marked(mark):
    """Ray's workers overwrite their environment with a title, so they are found through their parents."""
    everyone = psutil.process_iter(["environ"])
    found = [each for each in everyone if (each.info["environ"] or {}).get("TEST_OF_RAY") == mark]
    with suppress(psutil.Error):
        found += [child for each in found for child in each.children(recursive=True)]
    return [each for each in found if each.pid != os.getpid() and not has_ended(each)]


def kill(processes):
    for each in processes:
        with suppress(psutil.Error):
            each.kill()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def cluster(monkeypatch, folder):
    """A head without cores, and two nodes with one core each. Yields a function that lists each node's processes."""
    # With this file, the head does not ask clouds' metadata services where it runs.
    Path("~/ray_bootstrap_config.yaml").expanduser().write_text("{}")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # it keeps to loopback
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    file = folder / "raylets.json"
    with subprocess.Popen([sys.executable, "-c", CLUSTER, file], cwd="/", stdin=subprocess.PIPE) as process:
        wait_for(lambda: (file.exists() and file.read_text()) or process.poll() is not None)
        raylets = list(map(psutil.Process, json.loads(file.read_text())))
        yield lambda: [[raylet, *raylet.children(recursive=True)] for raylet in raylets]


@contextmanager
def paused_sweep(folder, *arguments):
    """Yield the command's process, and that of a cell which waits in its fourth step."""
    (folder / "pause").touch()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-m", "ablate", *SWEEP, "hydra/launcher=ray", *arguments], **pipes) as sweep:
        try:
            wait_for(lambda: (folder / "paused").exists() or sweep.poll() is not None)
            assert sweep.poll() is None, sweep.stdout.read()
            cell = psutil.Process(int((folder / "paused").read_text()))
            (folder / "paused").unlink()
            yield sweep, cell
        finally:
            sweep.kill()


def records(folder):
    return {cell.name: record(cell) for cell in folder.glob("tiny-*")}


def test_a_sweep_that_loses_a_node_ends_with_the_bytes_of_an_unbroken_local_one(tmp_path, monkeypatch):
    cells, address = "objective=grpo,raft,rloo", f"hydra.launcher.address=127.0.0.1:{PORT}"
    assert ablate_process(tmp_path, *SWEEP, cells, "output_dir=unbroken").code == 0
    joining = *SWEEP, "hydra/launcher=ray", address
    ablate_process(tmp_path, *joining).assert_refused("Cannot join the Ray cluster at 127.0.0.1")
    with cluster(monkeypatch, tmp_path) as nodes:
        ablate_process(tmp_path, *joining, "device=auto").assert_refused("has no GPU now", "device=cuda")
        with paused_sweep(tmp_path, cells, address) as (sweep, cell):
            kill(next(node for node in nodes() if cell in node))
            output = sweep.communicate(timeout=600)[0]
        assert sweep.returncode == 0, output
        assert len(records(tmp_path / "outputs")) == 3
        assert records(tmp_path / "outputs") == records(tmp_path / "unbroken")
        assert "Its Ray node was lost. It goes on from what it has stored." in output
        assert "resuming after step 2" in output

        for number in (signal.SIGTERM, signal.SIGKILL):  # the cluster stays, and the cell must not
            with paused_sweep(tmp_path, address, f"output_dir={number.name}") as (sweep, cell):
                sweep.send_signal(number)
                wait_for(lambda cell=cell: has_ended(cell), 120)
        assert [file.stem for file in sorted(tmp_path.glob("SIGTERM/*/checkpoints/*"))] == ["step-2", "step-3"]


def test_a_local_ray_keeps_to_loopback_and_ctrl_c_stops_and_saves_its_cells(tmp_path):
    cells = "seed=0,1,2"
    assert ablate_process(tmp_path, *SWEEP, cells, "output_dir=unbroken").code == 0
    with paused_sweep(tmp_path, cells) as (sweep, cell):
        listening = {each.laddr.ip for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
        commands = [" ".join(each.cmdline()) for each in psutil.Process(sweep.pid).children()]
        sweep.send_signal(signal.SIGINT)
        output = sweep.communicate(timeout=120)[0]
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
    assert [each for each in commands if "dashboard/dashboard.py" in each] == []  # it would ask metadata services
    assert sweep.returncode == 130, output
    wait_for(lambda: has_ended(cell), 10)
    assert "Traceback" not in output
    resumed = ablate_process(tmp_path, *SWEEP, cells, "hydra/launcher=ray")
    assert "resuming after step 3" in resumed.out
    assert records(tmp_path / "outputs") == records(tmp_path / "unbroken")


def test_a_cell_that_always_dies_is_given_up_and_the_others_finish(tmp_path):
    (tmp_path / "crash").touch()
    (tmp_path / "notes.py").write_text(CALLBACK)
    cells = "label=a,b", "+hydra.job.env_set.LABEL=${label}", "hydra.launcher.retries=1"
    outcome = ablate_process(tmp_path, *SWEEP, "hydra/launcher=ray", *cells, NOTING)
    assert outcome.code == 1
    assert "Its process died, and hydra.launcher.retries=1 allows no more" in outcome.err
    assert outcome.out.count("It goes on from what it has stored") == 2  # its first attempt stored a checkpoint
    assert [json.loads((cell / "state.json").read_text())["state"] for cell in outcome.cells] == ["done", "failed"]
    notes = sorted((tmp_path / "notes.txt").read_text().splitlines())
    assert notes == ["end a COMPLETED", "end b FAILED", "start a", "start b"]


def test_the_private_names_of_ray_are_still_there():
    from ray._private import node, ray_constants

    from ablate.internals.of_ray import without_outside_contact

    real = node.Node.start_api_server
    with without_outside_contact():
        assert node.Node.start_api_server is not real
        assert not ray_constants.ENABLE_RAY_CLUSTER


def test_a_question_has_the_same_answer_as_with_the_local_launcher(tmp_path):
    here, there = (ablate_process(tmp_path, *WHY, each) for each in ("output_dir=here", "hydra/launcher=ray"))
    assert (there.code, "Sending 4 cells to Ray" in there.err) == (0, True), there.err
    assert json.loads(there.out) | {"command": ""} == json.loads(here.out) | {"command": ""}


def test_forks_train_their_shared_steps_once(tmp_path):
    assert steps_taken_by_forks(tmp_path, 5, 3, 2, "hydra/launcher=ray") == 3 + 2 * 2
