"""`python -m benchmarks.coverage`: the table of docs/statistics.md, and with `compare` that of docs/questions.md."""

import sys
from dataclasses import replace

from tests.analysis.simulated import WORLDS, rates
from tests.questions import simulated

TRIALS, COMPARISONS = 4000, 1000


def main() -> None:
    print("| World | Accuracy covered | Difference covered | Equals called different | 5 points found, 5 seeds |")
    print("|---|---|---|---|---|")
    for name, world in WORLDS.items():
        by_seeds = zip(*(rates(world, seeds, TRIALS) for seeds in (3, 10)), strict=True)
        entries = [f"{100 * three:.1f} / {100 * ten:.1f}" for three, ten in by_seeds]
        found = rates(replace(world, gap=0.05 if world.level < 0.9 else -0.05), 5, TRIALS)[2]
        print(f"| {name} | {' | '.join(entries)} | {100 * found:.1f} |", flush=True)


def of_compare() -> None:
    print("| World | Equals called different | Called equal | Gap covered | A gap found | Covered | Runs to find it |")
    print("|---" * 7 + "|")
    for name, world in simulated.WORLDS.items():
        null = simulated.rates(world, COMPARISONS)
        apart = simulated.rates(replace(world, gap=0.1 if world.level < 0.9 else -0.05), COMPARISONS // 2)
        found = apart["better" if world.level < 0.9 else "worse"]
        shares = null["better"] + null["worse"], null["equal"], null["covered"], found, apart["covered"]
        print(f"| {name} | {' | '.join(f'{100 * each:.1f}' for each in shares)} | {apart['runs']:.0f} |", flush=True)


if __name__ == "__main__":
    of_compare() if sys.argv[1:] == ["compare"] else main()
