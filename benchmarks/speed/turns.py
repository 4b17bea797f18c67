"""Processes that take turns on the machine, a second or so each.

A shared machine's speed drifts by half within minutes. Sides that run one after the other therefore meet different
machines. Taking turns, they meet the same one. Each one's clock stands still while it waits.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.speed.timing import WAITED


class Player:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path, cwd: Path) -> None:
        """Returns once it has stopped itself at the start of its timed work, or has ended. Its output goes to `log`."""
        self.log, self._waited_file, self._waited = folder / "log", folder / "waited", 0.0
        self._waited_file.write_text("0")
        with self.log.open("wb") as log:
            environment = {**environment, WAITED: str(self._waited_file)}
            self._process = psutil.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
        try:
            while self.code is None and self._process.status() != psutil.STATUS_STOPPED:
                time.sleep(0.1)
        except BaseException:
            self.end()
            raise
        self._since = time.perf_counter()

    @property
    def code(self) -> int | None:
        return self._process.poll()

    def play(self, seconds: float | None) -> None:
        """None is until it ends."""
        self._waited += time.perf_counter() - self._since
        self._waited_file.write_text(repr(self._waited))
        self._signal("resume")
        with suppress(psutil.TimeoutExpired):
            self._process.wait(seconds)
        self._signal("suspend")
        self._since = time.perf_counter()

    def end(self) -> None:
        """A process that waits for its turn would otherwise wait for ever."""
        self._signal("kill")

    def _signal(self, name: str) -> None:
        if self.code is None:
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    getattr(process, name)()


def take_turns(players: Mapping[Player, float]) -> Player | None:
    """By the seconds of a turn, until all have ended. Returns the first that fails."""
    while not (failed := [player for player in players if player.code]):
        if not (going := [player for player in players if player.code is None]):
            return None
        for player in going:
            player.play(players[player] if len(going) > 1 else None)
    return failed[0]
