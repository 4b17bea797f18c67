"""What a cell asks of Ray. `make test-ray` has a real one run it."""

from contextlib import ExitStack

import pytest

from ablate.cell.plan import make_plan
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
