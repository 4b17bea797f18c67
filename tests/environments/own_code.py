"""Environments as users write them."""

import asyncio
import os
import random
import time

import numpy as np
import torch


class Counter:
    """Written for TRL's `environment_factory`."""

    def reset(self, target=3, **kwargs):
        self.value, self.target = 0, target
        return f" Count to {target}."

    def add(self, amount: int) -> int:
        """Add to the counter.

        Args:
            amount: What to add.
        """
        if amount < 0:
            raise ValueError("only upwards")
        self.value += amount
        return self.value

    async def peek(self) -> str:
        """Read the counter."""
        await asyncio.sleep(0)
        return f"It is {self.value}."

    def get_reward(self):
        return 1 - abs(self.target - self.value) / 4

    def _private(self):
        raise AssertionError


class Stepper:
    """It is TRL's kind, although it has a `step` and its `reset` takes any keyword."""

    def reset(self, **row):
        self.place = row["start"]

    def step(self) -> int:
        """Go on."""
        self.place += 1
        return self.place


def reached(environments, completions, **kwargs):
    return [instance.place + len(messages) / 10 for instance, messages in zip(environments, completions, strict=True)]


def double(number: int) -> int:
    """Double a number.

    Args:
        number: Which one.
    """
    return 2 * number


def broken() -> str:
    """Fail."""
    raise ConnectionError(f"no server for {os.environ.get('TOOL_KEY')}")


def hang() -> str:
    """Take too long, and catch what would stop it."""
    for _ in range(2):
        try:  # noqa: SIM105
            time.sleep(30)
        except BaseException:
            pass
    time.sleep(30)


async def wait() -> str:
    """Take too long."""
    await asyncio.sleep(30)


async def roll() -> float:
    """Draw a number, while other episodes do."""
    first = random.random()
    await asyncio.sleep(0)
    return first + random.random()


def undocumented(number):
    return number


class Drawn:
    """Like most of TRL's examples, it draws its task without a seed."""

    def reset(self, **kwargs):
        return f"Find {random.random()}, {np.random.rand()} and {torch.rand(1).item()}."

    def get_reward(self):
        return 0.0


class Unseeded(Drawn):
    def reset(self, **kwargs):
        return f"Find {random.Random().random()}."


class Dice:
    """Like GEM's games, it seeds the global generators, and draws from them at every step."""

    def __init__(self, turns=3):
        self._turns = turns

    def reset(self, seed=None):
        random.seed(seed)
        np.random.seed(seed)
        self._left = self._turns
        return "Roll", {}

    def step(self, action):
        self._left -= 1
        draws = [random.randrange(10) for _ in range(sum(action.encode()) % 3)] + [
            np.random.randint(10),
            torch.randint(10, ()).item(),
        ]
        return "".join(map(str, draws)), sum(draws) / 50, not self._left, False, {}


class Obedient:
    """It does what each move says."""

    def reset(self, seed=None):
        self.is_closed = False
        return "Go", {}

    def step(self, action):
        if action == "crash":
            raise RuntimeError("off the board")
        if action == "old":
            return "text", 0.0, True, {}
        reward = {"win": 1.0, "step": -0.25, "nan": float("nan"), "lucky": 5.0}.get(action, 0.0)
        info = {"lucky": {"is_success": False}, "foul": {"is_action_valid": False}}.get(action, {})
        return f"After {action}", reward, action in ("win", "lucky"), action == "late", info

    def close(self):
        self.is_closed = True


def solver(messages, environment):
    if environment.value == environment.target:
        return "Done."
    return {"tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {"amount": 1}}}]}


class Board(Obedient):
    """Like GEM's Sudoku, it shows its board in `info` alone. Its `get_reward` is only a helper."""

    def reset(self, seed=None):
        return "Rules.", {"prefix": "Easy. ", "suffix": " Board 0"}

    def step(self, action):
        text = "Wrapped. Board 1" if action == "wrapped" else "Moved."
        return text, self.get_reward(), action == "win", False, {"suffix": " Board 1"}

    def get_reward(self):
        return 0.5


class SeededStepper(Stepper):
    """It is TRL's kind too, and its `reset` fails without a row."""

    def reset(self, seed=None, start=None):
        self.place = int(start)

    def get_reward(self):
        return self.place


class Seedless(Obedient):
    def reset(self):
        return "Go", {}


ONLY_GAME = Obedient()


def the_only_game():
    return ONLY_GAME
