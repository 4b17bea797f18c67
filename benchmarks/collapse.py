"""`python -m benchmarks.collapse OUTPUT_DIR [NAME ...]`: the table on collapses in docs/measurements.md.

It drives runs of the tiny model to collapse from a known step, and trains healthy ones. Finished runs are kept.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import ablate
from ablate.analysis.reading.cells import Cell, read_cells
from ablate.config.timeline import Stage
from ablate.store.folder import cell_folders
from ablate.system.errors import AblateError

REWARDS = Path(__file__).with_name("collapse_rewards.py")
SHARED = ("model=tiny", "eval=none", "wandb.mode=disabled", "train.prompts_per_step=8", "hydra/launcher=basic")
DRIVEN_FROM = {seed: 4 + 2 * (seed % 5) for seed in range(10)}  # the rule's constants were set on seeds 0 to 4
STEPS_DRIVEN = 10


@dataclass(frozen=True)
class Drive:
    """What changes from a known step on."""

    factor: float  # of the learning rate
    growth: float = 1.0  # of that factor in each further step
    reward: str | None = None


DRIVES = {
    "rambling, by the rate": Drive(factor=40),
    "rambling, by a reward": Drive(factor=8, reward="longer"),
    "slow shortening, by a reward": Drive(factor=4, reward="shorter"),
    "divergence, at once": Drive(factor=1e30),
    "divergence, by a growing rate": Drive(factor=100, growth=1e4),
    "shortening, by a reward": Drive(factor=12, reward="shorter"),
}
HEALTHY = {
    "learning": ("objective=grpo,dr_grpo,rloo,dapo,maxrl", "seed=0,1,2"),
    "slow": ("objective=raft,reinforce,grpo_pos,raft_pp", "seed=0,1,2"),
    "off-policy": ("objective=grpo,cispo", "train.updates_per_rollout=2", "seed=0,1,2"),
    "noisy": ("objective=grpo,reinforce", "train.prompts_per_step=2", "train.steps=40", "seed=0,1,2"),
    "placebo": ("reward.control=random", "seed=0,1,2"),
    "shortening": (f"reward.verifier={REWARDS}:has_a_box", f"reward.functions=[{REWARDS}:shorter]", "seed=0,1,2,3"),
    "sft": ("objective=sft", "seed=0,1,2,3"),
}


def train(folder: Path, *overrides: str) -> list[Cell]:
    with redirect_stdout(sys.stderr), suppress(AblateError):  # a diverged cell counts as failed
        ablate.run(*SHARED, f"output_dir='{folder}'", *overrides)
    cells = read_cells(cell_folders(folder))[0]
    assert all(cell.state == "done" or cell.diverged for cell in cells)
    return cells


def driven(folder: Path, drive: Drive) -> Iterator[tuple[int, Cell]]:
    """Yield each run with its true onset: the first step whose samples come from driven weights."""
    usual_rates = Stage.learning_rates_at

    def rates(stage: Stage, step: int) -> list[float]:
        since = step - DRIVEN_FROM[stage.settings["seed"]]
        factor = min(drive.factor * drive.growth**since, 1e30) if since >= 0 else 1
        return [rate * factor for rate in usual_rates(stage, step)]

    rewards = [f"reward.functions=[{REWARDS}:{drive.reward}]"] if drive.reward else []
    for seed, first in DRIVEN_FROM.items():
        with patch.object(Stage, "learning_rates_at", rates), patch.dict(os.environ, DRIVEN_FROM=str(first)):
            cells = train(folder, f"seed={seed}", f"train.steps={first + STEPS_DRIVEN}", *rewards)
        yield first + 1, next(cell for cell in cells if cell.seed == seed)


def main(output_dir: Path, names: list[str]) -> None:
    for index, (name, drive) in enumerate(DRIVES.items()):
        if not names or name in names:
            for onset, cell in driven(output_dir / f"driven-{index}", drive):
                collapse = cell.health().collapse
                print(f"{name}, from step {onset}: {collapse.text if collapse else 'no collapse'}", flush=True)
    for name, overrides in HEALTHY.items():
        if not names or name in names:
            cells = train(output_dir / name, *overrides)
            collapsed = [cell.name for cell in cells if cell.health().collapse]
            print(f"healthy, {name}: {len(collapsed)} of {len(cells)} are called collapsed", *collapsed, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
