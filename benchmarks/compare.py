"""`python -m benchmarks.compare [TRIALS]`: the table of simulations in docs/measurements.md."""

import sys

from tests.questions.simulated import WORLDS, record

TRIALS = 500


def main() -> None:
    trials = int(sys.argv[1]) if sys.argv[1:] else TRIALS
    print("| World | Equals called different | Covered | Pairs decided | Runs |")
    print("|---|---|---|---|---|")
    for name, world in WORLDS.items():
        apart = record(world, trials)
        equal = apart if world.among_equals() == world else record(world.among_equals(), trials)
        false, covered = max(equal.false, apart.false), min(equal.covered, apart.covered)
        figures = f"{100 * false:.1f} | {100 * covered:.1f} | {100 * apart.decided:.0f} | {apart.runs:.1f}"
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
