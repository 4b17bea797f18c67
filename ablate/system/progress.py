"""What a user sees while waiting: bars on a terminal, plain lines anywhere else."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

SECONDS_BETWEEN_LINES = 10
MANY_CELLS = 100  # from this many on, the work before a sweep shows its progress

# Called with the amount of work just finished and a note on it.
Advance = Callable[[int, str], None]


def printable(text: str) -> str:
    """Return the text with its control characters escaped, so that it cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def say(message: str) -> None:
    print(printable(message), flush=True)


def warn(message: str) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr, flush=True)


@contextmanager
def track(label: str, total: int, done: int = 0, show: bool = True) -> Iterator[Advance]:
    """Show the progress and the time left of `total` units of work, of which `done` are finished already."""
    if not show:
        yield lambda amount, note: None
        return
    from rich.console import Console  # kept out of --help and the grader's processes
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn
    from rich.table import Column

    started = monotonic()
    printed = started
    before = done
    console = Console()
    bar = Progress(
        TextColumn("  {task.description}", markup=False),
        SpinnerColumn(),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[status]}", markup=False, table_column=Column(no_wrap=True)),
        console=console,
    )
    task = bar.add_task(label, total=total, completed=done, status="")
    on_terminal = console.is_interactive

    def advance(amount: int, note: str) -> None:
        nonlocal done, printed
        done += amount
        now = monotonic()
        elapsed = now - started
        left = elapsed * (total - done) / (done - before)
        clock = f"took {duration(elapsed)}" if done == total else f"{duration(left)} left"
        status = f"{clock}  {note}".rstrip()
        if on_terminal:
            bar.update(task, completed=done, status=status)
        elif done == total or now - printed >= SECONDS_BETWEEN_LINES:
            say(f"  {label} {done}/{total}  {status}")
            printed = now

    if on_terminal:
        with bar:
            yield advance
    else:
        yield advance


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
