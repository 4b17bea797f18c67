"""A task and its benchmark: sums of five large digits."""

import random
from collections.abc import Iterator
from itertools import product


def large_digits(split: str) -> Iterator[dict[str, str]]:
    sums = list(product(range(6, 10), repeat=5))
    random.Random(0).shuffle(sums)
    for digits in sums[:200] if split == "test" else sums[200:]:
        yield {"question": "+".join(map(str, digits)), "answer": str(sum(digits))}
