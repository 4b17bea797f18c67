"""Processes that take turns on the machine, a second or so each.

A shared machine's speed drifts by half within minutes. Sides that run one after the other therefore meet different
machines. Taking turns, they meet the same one. Each one's clock stands still while it waits.
"""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.speed.timing import WAITED


class Player:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path, cwd: Path) -> None:
        """It starts at its first turn. Its output goes to `log`."""
        self._command, self._cwd, self._waited_file = command, cwd, folder / "waited"
        self._environment = {**environment, WAITED: str(self._waited_file)}
        self._process: subprocess.Popen[bytes] | None = None
        self._waited, self._since, self._stopped = 0.0, 0.0, []
        self.log = folder / "log"

    @property
    def code(self) -> int | None:
        return self._process.poll() if self._process else None

    def play(self, seconds: float | None) -> None:
        """None is until it ends."""
        self._waited += time.perf_counter() - self._since if self._process else 0.0
        self._waited_file.write_text(repr(self._waited))
        self._signal("resume")
        if not self._process:
            with self.log.open("wb") as log:
                self._process = subprocess.Popen(
                    self._command, cwd=self._cwd, env=self._environment, stdout=log, stderr=log
                )
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        if self.code is None:
            self._stopped = [own := psutil.Process(self._process.pid), *own.children(recursive=True)]
            self._signal("suspend")
            self._since = time.perf_counter()

    def end(self) -> None:
        """A process that waits for its turn would otherwise wait for ever."""
        if self.code is None:
            self._signal("kill")

    def _signal(self, name: str) -> None:
        for process in self._stopped:
            with suppress(psutil.NoSuchProcess):
                getattr(process, name)()


def take_turns(players: Mapping[Player, float]) -> None:
    """By the seconds of a turn, until all have ended or one has failed."""
    try:
        while going := [player for player in players if player.code is None]:
            for player in going:
                player.play(players[player] if len(going) > 1 else None)
                if player.code:
                    return
    finally:
        for player in players:
            player.end()
