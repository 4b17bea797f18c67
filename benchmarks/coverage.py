"""`python -m benchmarks.coverage`: the table of docs/measurements.md."""

from dataclasses import replace

from tests.analysis.simulated import WORLDS, rates

TRIALS = 4000


def main() -> None:
    print("| World | Accuracy covered | Difference covered | Equals called different | 5 points found, 5 seeds |")
    print("|---|---|---|---|---|")
    for name, world in WORLDS.items():
        by_seeds = zip(*(rates(world, seeds, TRIALS) for seeds in (3, 10)), strict=True)
        entries = [f"{100 * three:.1f} / {100 * ten:.1f}" for three, ten in by_seeds]
        found = rates(replace(world, gap=0.05 if world.level < 0.9 else -0.05), 5, TRIALS)[2]
        print(f"| {name} | {' | '.join(entries)} | {100 * found:.1f} |", flush=True)


if __name__ == "__main__":
    main()
