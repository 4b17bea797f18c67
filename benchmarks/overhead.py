"""`python -m benchmarks.overhead [FOLDER]`: what a sweep of 10 and one of 1,000 cells take besides their training."""

import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
import yaml

from ablate.cell.planning import make_plans
from ablate.config.private_hydra import Arguments
from ablate.store.state import update_state
from ablate.sweep.compose import compose_sweep

CELLS = ("model=tiny", "objective=grpo,rgra,raft,reinforce,sft", "wandb.mode=disabled")


def sweep(cells: int, folder: Path) -> list[str]:
    return [*CELLS, f"seed=range({cells // 5})", f"output_dir={folder}"]


def timed(*arguments: str) -> str:
    """The command's seconds, and the largest resident set of its process."""
    started, peak = perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "ablate", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        try:
            process.wait(0.05)
        except psutil.TimeoutExpired:
            continue
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed.")
    return f"{perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB"


def finish(cells: int, folder: Path) -> None:
    """Train the first seed, and copy its cells for the others."""
    timed("-m", *sweep(5, folder))
    jobs = compose_sweep(Arguments(overrides=sweep(cells, folder)))
    plans = make_plans([job.config for job in jobs])
    trained = {plan.config.variant: plan.folder for plan in plans if plan.config.seed == 0}
    for plan in plans:
        if not (cell := plan.folder).path.exists():
            shutil.copytree(trained[plan.config.variant].path, cell.path)
            (cell.path / "config.yaml").write_text(yaml.safe_dump(asdict(plan.config)))
            cell.write_json("provenance.json", cell.provenance() | {"identity": plan.identity})
            cell.write_json("result.json", cell.result() | plan.labels)
            update_state(cell, seed=plan.config.seed)


def main(folder: Path) -> None:
    if not (full := folder / "finished").exists():
        finish(1000, full)
    print("| Cells | `check` | A finished sweep, making its summary | Again |\n|---|---|---|---|")
    for cells in (10, 1000):
        shutil.rmtree(full / "sweeps", ignore_errors=True)
        times = [timed("check", *sweep(cells, folder / "empty")), *(timed("-m", *sweep(cells, full)) for _ in range(2))]
        print(f"| {cells:,} | {' | '.join(times)} |", flush=True)
    print(f"\n`status` on 1,000 cells: {timed('status', str(full))}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
