"""`python -m benchmarks.forecast OUTPUT_DIR [WORLD ...]`: `explain`'s forecast, held against trained results.

Both sides run in this process, one cell after another, and their cost is its CPU time. Finished cells are kept, and so
is the time that they took.
"""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from importlib import import_module
from io import StringIO
from pathlib import Path
from statistics import fmean
from time import process_time

import pandas as pd
from scipy.stats import spearmanr

import ablate
from ablate.store.folder import CellFolder
from ablate.system.errors import AblateError

ROOT = Path(__file__).parents[1]
NAMES = "grpo,grpo_pos,grpo_neg,raft,raft_pp,reinforce,reinforce_rej,dr_grpo,maxrl,top_entropy"
OBJECTIVES, SEEDS = f"objective={NAMES}", (0, 1, 2)
SHARED = ("model=tiny", "threads=1", "wandb.mode=disabled", "hydra/launcher=basic")
SHORT = (f"reward.verifier={ROOT}/benchmarks/short_answers.py:a_little_high", "data.validation=1000")
AFTER_SFT = ("train.learning_rate=2e-3", "restart=[optimizer,reference]")  # as in examples/games/
SFT_STEPS, GAME_STEPS = 200, 40


@dataclass(frozen=True)
class World:
    """A task, with a test that is sampled as training is."""

    overrides: tuple[str, ...]
    is_game: bool = False  # if so, each seed's objectives are forks of its own SFT cell


WORLDS = {
    "toy": World(("eval.benchmarks=[toy]",)),
    "short": World((*SHORT, "eval.benchmarks=[validation]", "eval.temperature=1")),
    "calculator": World(("env=calculator", "eval.limit=500"), is_game=True),
    "guess": World(("env=guess", "eval.limit=500"), is_game=True),
}


def command(name: str, *words: str) -> tuple[str, float]:
    """Run one of ablate's commands, and return what it printed and its CPU time."""
    started = process_time()
    with redirect_stdout(StringIO()) as printed, suppress(AblateError):  # a diverged cell counts as failed
        import_module(f"ablate.commands.{name}").run(words)
    return printed.getvalue(), process_time() - started


def sft_cells(world: World, folder: Path) -> list[Path]:
    with redirect_stdout(StringIO()):
        recipe = f"recipe={ROOT}/examples/games/sft.yaml"
        rows = ablate.run(*SHARED, *world.overrides, recipe, "seed=0,1,2", f"output_dir='{folder}'")
    return [folder / name for name in rows.sort_values("seed").cell]


def train(world: World, folder: Path) -> float:
    """Train every objective with every seed, and return the CPU time of that, without any SFT before it."""
    record = folder / "seconds.json"
    if not record.exists():
        if world.is_game:
            steps = "--step", str(SFT_STEPS), f"train.steps={SFT_STEPS + GAME_STEPS}"
            forks = [(str(cell), *steps, OBJECTIVES, *AFTER_SFT, SHARED[-1]) for cell in sft_cells(world, folder)]
            seconds = sum(command("fork", *words)[1] for words in forks)
        else:
            words = "-m", *SHARED, *world.overrides, OBJECTIVES, "seed=0,1,2", f"output_dir='{folder}'"
            seconds = command("train", *words)[1]
        record.write_text(json.dumps(seconds))
    return float(json.loads(record.read_text()))


def trained(folder: Path) -> pd.DataFrame:
    """Return each objective's test accuracy in percent, and the length in its last five steps, over its seeds."""
    rows = ablate.load_results(folder)
    rows["objective"] = rows.cell.map(lambda cell: last_objective(folder / cell))
    rows = rows[rows.objective != "sft"].copy()
    rows["length"] = rows.cell.map(
        lambda cell: fmean(step["length"] for step in CellFolder(folder / cell).metrics()[-5:])
    )
    assert (rows.groupby("objective").size() == len(SEEDS)).all(), "a cell has failed"
    return rows.groupby("objective")[["accuracy", "length"]].mean() * [100, 1]


def last_objective(cell: Path) -> str:
    config = CellFolder(cell).config()
    return str((config.get("then") or [{}])[-1].get("objective.name", config["objective"]["name"]))


def forecast(world: World, folder: Path, seed: int, options: Sequence[str] = ()) -> tuple[pd.DataFrame, float]:
    """Return the forecast of one seed with the default budget, and its CPU time."""
    if world.is_game:
        words = "--from", str(sft_cells(world, folder)[seed]), *AFTER_SFT
    else:
        words = (*SHARED, *world.overrides, f"seed={seed}")
    printed, seconds = command("explain", *words, OBJECTIVES, "--json", *options)
    rows = json.loads(printed)["forecast"]
    values = {row["objective"]: {key: row[key]["value"] for key in ("accuracy", "length")} for row in rows}
    return pd.DataFrame(values).T, seconds


def main(output_dir: Path, names: list[str]) -> None:
    for name in names or WORLDS:
        world, folder = WORLDS[name], output_dir / name
        training_seconds, results = train(world, folder), trained(folder)
        table, correlations, costs = results.add_prefix("trained "), {"accuracy": [], "length": []}, []
        for seed in SEEDS:
            forecasts, seconds = forecast(world, folder, seed)
            table = table.join(forecasts.add_suffix(f" {seed}"))
            costs.append(seconds)
            for outcome, found in correlations.items():
                found.append(spearmanr(forecasts[outcome][results.index], results[outcome]).statistic)
        print(f"\n## {name}\n\n{table.sort_values('trained accuracy', ascending=False).round(2).to_string()}\n")
        for outcome, found in correlations.items():
            print(f"Rank correlation in {outcome}, for the forecast of each seed:", *(f"{rho:.2f}" for rho in found))
        cost, share = fmean(costs), f"1/{training_seconds / fmean(costs):.0f}"
        print(f"A forecast takes {cost:.1f} s, and the training {training_seconds:.0f} s: {share}.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
