"""`python -m benchmarks.why [TRIALS]`: the tables of docs/measurements.md, from attributions on made-up runs."""

import sys
from math import isnan

from tests.questions.simulated_why import FRESH_WORLDS, WORLDS, rates

SETTINGS = (2, 3, 6, 12)
BUDGETS = (30, 64, 104, 200)  # for six settings: the least, the default, every mixture, and every mixture twice


def percent(share: float) -> str:
    return "–" if isnan(share) else f"{100 * share:.1f}"


def main(trials: int) -> None:
    print("False shares / covered / found, at the default budget.\n")
    print(f"| World | {' | '.join(f'{count} settings' for count in SETTINGS)} |\n{'|---' * (len(SETTINGS) + 1)}|")
    everything = {}
    for name, world in (WORLDS | FRESH_WORLDS).items():
        row = [rates(world, count, trials) for count in SETTINGS]
        entries = [" / ".join(percent(found[key]) for key in ("false", "covered", "found")) for found in row]
        print(f"| {name} | {' | '.join(entries)} |", flush=True)
        everything |= {(name, count): found for count, found in zip(SETTINGS, row, strict=True)}

    print("\nSix settings with a strong three-way interaction.\n")
    keys = ("false", "worst covered", "found", "interactions false", "interactions covered")
    print(f"| Runs | {' | '.join(keys)} |\n{'|---' * (len(keys) + 1)}|")
    for budget in BUDGETS:
        found = rates(WORLDS["A strong three-way interaction"], 6, trials, budget)
        print(f"| {budget} | {' | '.join(percent(found[key]) for key in keys)} |", flush=True)

    print("\nThe worst of the first table.\n")
    worst = {"worst covered": min, "falsely blamed": max, "interactions false": max, "interactions covered": min}
    for key, extreme in worst.items():
        measured = [(found[key], *case) for case, found in everything.items() if not isnan(found[key])]
        share, name, count = extreme(measured)
        print(f"{key}: {percent(share)} ({name}, {count} settings)")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
