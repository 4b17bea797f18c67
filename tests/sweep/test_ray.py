"""What a cell asks of Ray. `make test-ray` has a real one run it."""

from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from ablate.cell.planning import make_plan
from ablate.sweep.launchers.ray import RayLauncher
from tests.support import BRIEF, compose

WITH_GPUS, WITHOUT = [{"CPU": 0}, {"CPU": 32, "GPU": 8}], [{"CPU": 4}]


@pytest.mark.parametrize(
    ("overrides", "nodes", "cores", "gpus"),
    [
        ("processes=1", WITH_GPUS, 1, 1),
        ("processes=4", WITH_GPUS, 4, 4),
        ("cells_per_gpu=4", WITH_GPUS, 1, 0.25),
        ("device=cpu threads=3", WITH_GPUS, 3, 0),
        ("threads=8", WITHOUT, 4, 0),
        ("device=cuda processes=2", [{}], 2, 2),
    ],
)
def test_a_cell_asks_for_its_gpus_and_cores(overrides, nodes, cores, gpus):
    options = RayLauncher(ExitStack(), None, None, 3)._options(make_plan(compose(*BRIEF, *overrides.split())), nodes)
    assert (options["num_cpus"], options["num_gpus"]) == (cores, gpus)


@pytest.fixture
def without_gpus(monkeypatch):
    """A stand-in for a Ray whose only node has no GPU. It runs nothing."""
    ray = SimpleNamespace(nodes=lambda: [{"Alive": True, "Resources": WITHOUT[0]}])
    monkeypatch.setattr("ablate.sweep.launchers.ray.connected", lambda _: nullcontext(ray))
    monkeypatch.setattr(RayLauncher, "launch", lambda _, sweep: sweep.end(sweep.pending, ["done"]))


@pytest.mark.usefixtures("without_gpus")
def test_a_cluster_without_gpus_is_not_taken_for_one_of_cpus(ablate):
    cell = "-m", *BRIEF, "hydra/launcher=ray", "hydra.launcher.address=auto"
    ablate(*cell).assert_refused("has no GPU now", "device=cuda", "device=cpu")
    assert "It waits until one joins" in ablate(*cell, "device=cuda").err


@pytest.mark.usefixtures("without_gpus")
def test_the_driver_of_a_local_ray_takes_no_hold_on_the_gpu(ablate, gpu):
    assert ablate("-m", *BRIEF, "hydra/launcher=ray").code == 0
    assert not gpu.operations
