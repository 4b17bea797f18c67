"""Randomness as a function of its purpose, such as (seed, step, prompt, sample), never of a generator's history.

It rests on SHA-256 alone, so draws do not move with the version of Python or of a library.
"""

import hashlib

Key = int | str


def derive_seed(*key: Key) -> int:
    """Return a 63-bit seed."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8]) >> 1


def uniform(*key: Key) -> float:
    """Return a draw from [0, 1)."""
    return (derive_seed(*key) >> 10) / 2**53


def permutation(n: int, *key: Key) -> list[int]:
    """Return the numbers below `n` in a seeded order. Its first k are a fair sample of size k."""
    return sorted(range(n), key=lambda index: derive_seed(*key, index))
