"""`python -m benchmarks.sharding [overrides]`: each rank's peak memory in full fine-tuning, sharded and not."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from ablate.cell.planning import make_plan
from ablate.sweep.costs.estimates import estimate
from benchmarks.full_size import SHORT
from benchmarks.speed.side import composed

CELL = (*SHORT, "model=smol135", "model.finetune=full", "processes=2", "device=cpu", "train.prompts_per_step=2")


def peak_of(process: psutil.Process) -> int:
    """Return the most resident memory that the kernel has seen a process hold, in bytes."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), default=0)


def measure(overrides: list[str]) -> str:
    plan, peaks = make_plan(composed(overrides)), dict[int, int]()
    with psutil.Popen([sys.executable, "-m", "ablate", *overrides], stdout=subprocess.DEVNULL) as cell:
        while cell.poll() is None:
            with suppress(psutil.Error, OSError):
                for rank in (cell, *(each for each in cell.children() if "ablate.cell.ranks" in each.cmdline())):
                    peaks[rank.pid] = max(peaks.get(rank.pid, 0), peak_of(rank))
            time.sleep(0.05)
    steps = plan.folder.metrics()
    if cell.returncode or not all(row["grad_norm"] > 0 for row in steps):
        sys.exit("The cell failed, or had no gradient.")
    sizes = " | ".join(f"{size / 1e9:.2f}" for size in (estimate(plan).memory, *peaks.values()))
    return f"| `{plan.config.train.sharding}` | {sizes} | {steps[0]['grad_norm']:.5g} |"


if __name__ == "__main__":
    print("| Sharding | Estimated GB | Peak GB of each rank | The first gradient's norm |")
    for sharding in ("none", "fsdp"):
        with TemporaryDirectory() as folder:
            print(measure([*CELL, *sys.argv[1:], f"output_dir='{folder}'", f"train.sharding={sharding}"]), flush=True)
