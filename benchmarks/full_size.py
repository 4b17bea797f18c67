"""`python -m benchmarks.full_size [overrides]`: a short cell of each of the paper's architectures, with random weights.

It sets what `check` estimates beside what the cell takes.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open

from ablate.cell.planning import make_plan
from ablate.models.tiny import byte_tokenizer
from ablate.sweep.costs.estimates import estimate
from benchmarks.architectures import ARCHITECTURES, saved
from benchmarks.memory import peak_memory
from benchmarks.speed.side import composed

ALTERNATING = f"reward.functions=['{Path(__file__).parent}/speed/reward.py:alternating']"
# Two steps, since Adam's moments come with the first. The reward makes sure of a gradient.
SHORT = (
    *("data=toy", "prompt=bare", "eval=none", "wandb.mode=disabled", "engine=native"),
    *("train.steps=2", "train.prompts_per_step=1", "train.group_size=8", "train.max_new_tokens=16"),
    ALTERNATING,
)


def measure(name: str, scratch: Path, overrides: list[str]) -> None:
    model = saved(name, byte_tokenizer(), scratch / name)
    cell = [f"model.path='{model}'", f"output_dir='{scratch}'", *SHORT, *overrides]
    plan = make_plan(composed(cell))
    with peak_memory() as on_the_gpu:
        _, status, usage = os.wait4(
            subprocess.Popen([sys.executable, "-m", "ablate", *cell], stdout=subprocess.DEVNULL).pid, 0
        )
    if status or not all(row["grad_norm"] > 0 for row in plan.folder.metrics()):
        sys.exit(f"{name} failed, or had no gradient.")
    with safe_open(next(plan.weights().glob("*.safetensors")), "pt") as adapter:
        trained = sum(adapter.get_tensor(key).numel() for key in adapter.keys())  # noqa: SIM118
    cost, disk = estimate(plan), sum(file.stat().st_size for file in plan.folder.path.rglob("*"))
    peak = on_the_gpu() if cost.on_gpu else usage.ru_maxrss * 1024
    sizes = " | ".join(f"{size / 1e9:.1f}" for size in (cost.memory, peak, cost.disk, disk))
    print(f"| `{name}` | {trained / 1e6:.1f}M | {sizes} |", flush=True)


if __name__ == "__main__":
    print("| | Trainable | Estimated GB | Peak GB | Estimated disk, GB | Disk, GB |\n" + "|---" * 6 + "|")
    for architecture in ARCHITECTURES:
        with TemporaryDirectory() as folder:
            measure(architecture, Path(folder), sys.argv[1:])
