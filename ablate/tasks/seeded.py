"""The problems of an environment that makes its own. Each is a seed, and no two splits share one."""

from functools import lru_cache

from ablate.system.seeds import derive_seed
from ablate.tasks.problems import Problem

SEEDED = "seed"  # the kind of such a problem
TRAINING_SIZE, VALIDATION_SIZE, TEST_SIZE = 1800, 500, 500
MOST_PROBLEMS = 1_000_000  # of a split
# A game may take 0 for no seed, and NumPy's legacy generator takes 32 bits.
_FIRST_SEEDS = {"test": 1, "validation": MOST_PROBLEMS + 1, "train": 2 * MOST_PROBLEMS + 1}
_DRAWS = 1000


@lru_cache(maxsize=8)
def problems(split: str, count: int, draw: int = 0) -> tuple[Problem, ...]:
    """Return a split's first problems. `draw` is `data.seed`, which chooses among ranges of training seeds."""
    first = _FIRST_SEEDS[split] + (draw % _DRAWS * MOST_PROBLEMS if split == "train" else 0)
    return tuple(Problem(str(seed), f"seed {seed}", gold="", kind=SEEDED) for seed in range(first, first + count))


def reset_seed(problem: Problem) -> int:
    """Return the seed from which all episodes of a problem start, whatever the cell and the step."""
    if problem.kind == SEEDED:
        return int(problem.id)
    return derive_seed("reset", problem.id, problem.question) % 2**31
