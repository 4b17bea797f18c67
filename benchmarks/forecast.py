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
EARLY = slice(2, 8)  # steps 3 to 8
FORECAST_OF = {"accuracy": "accuracy", "early accuracy": "accuracy", "length": "length"}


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


def trained(world: World, folder: Path) -> pd.DataFrame:
    """Return a row for each run: its final test accuracy and length, and its training accuracy in its early steps."""
    rows = []
    for cell, seed, accuracy in ablate.load_results(folder)[["cell", "seed", "accuracy"]].itertuples(index=False):
        if (objective := last_objective(folder / cell)) != "sft":
            steps = CellFolder(folder / cell).metrics()[SFT_STEPS if world.is_game else 0 :]
            early, length = (
                fmean(step["accuracy"] for step in steps[EARLY]),
                fmean(step["length"] for step in steps[-5:]),
            )
            rows.append((objective, seed, 100 * accuracy, 100 * early, length))
    assert len(rows) == len(NAMES.split(",")) * len(SEEDS), "a cell has failed"
    return pd.DataFrame(rows, columns=["objective", "seed", *FORECAST_OF])


def last_objective(cell: Path) -> str:
    config = CellFolder(cell).config()
    return str((config.get("then") or [{}])[-1].get("objective.name", config["objective"]["name"]))


def forecast(world: World, folder: Path, seed: int) -> tuple[pd.DataFrame, float]:
    """Return the forecast of one seed with the default budget, and its CPU time."""
    if world.is_game:
        words = "--from", str(sft_cells(world, folder)[seed]), *AFTER_SFT
    else:
        words = (*SHARED, *world.overrides, f"seed={seed}")
    printed, seconds = command("explain", *words, OBJECTIVES, "--json")
    rows = json.loads(printed)["forecast"]
    values = {row["objective"]: (row["accuracy"]["value"], row["length"]["value"], row["ahead_of"]) for row in rows}
    return pd.DataFrame.from_dict(values, orient="index", columns=["accuracy", "length", "ahead_of"]), seconds


def summary(correlations: Sequence[float]) -> str:
    return f"{fmean(correlations):.2f} ({min(correlations):.2f} to {max(correlations):.2f})"


def print_agreement(runs: pd.DataFrame, forecasts: Sequence[pd.DataFrame]) -> None:
    results = runs.drop(columns="seed").groupby("objective").mean()
    table = results.join([own.drop(columns="ahead_of").add_suffix(f" {seed}") for seed, own in enumerate(forecasts)])
    print(table.sort_values("accuracy", ascending=False).round(2).to_string(), end="\n\n")
    for outcome, column in FORECAST_OF.items():
        found = summary([own[column].corr(results[outcome], "spearman") for own in forecasts])
        by_seed = runs.pivot(index="objective", columns="seed", values=outcome)
        of_a_seed = summary([by_seed[seed].corr(by_seed.drop(columns=seed).mean(axis=1), "spearman") for seed in SEEDS])
        print(f"Rank correlation in {outcome}: {found}. Of a trained seed with the others: {of_a_seed}.")
    pairs = [(name, behind) for own in forecasts for name, ahead_of in own.ahead_of.items() for behind in ahead_of]
    held = sum(results.accuracy[name] > results.accuracy[behind] for name, behind in pairs)
    print(f"Of the {len(pairs)} pairs that the forecasts set apart, {held} end in that order.")


def main(output_dir: Path, names: list[str]) -> None:
    command("explain", "objective=grpo", "--batches=4")  # so that neither side pays for the imports
    for name in names or WORLDS:
        world, folder = WORLDS[name], output_dir / name
        training_seconds = train(world, folder)
        forecasts, costs = zip(*(forecast(world, folder, seed) for seed in SEEDS), strict=True)
        print(f"\n## {name}\n")
        print_agreement(trained(world, folder), forecasts)
        cost, share = fmean(costs), f"1/{training_seconds / fmean(costs):.0f}"
        print(f"A forecast takes {cost:.1f} s, and the training {training_seconds:.0f} s: {share}.", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
