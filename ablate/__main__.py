"""The command line. Each command imports only what it needs, so that the light ones answer at once."""

import signal
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from ablate.system.errors import fail

QUESTIONS = ("compare", "why")
TOOLS = (
    *("check", "dashboard", "download", "explain", "export", "grade"),
    *("import", "regrade", "report", "status", "upload", "watch"),
)
SUBCOMMANDS = ("fork", *QUESTIONS, *TOOLS)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # compute nodes often have an ASCII locale
    command, *arguments = sys.argv[1:] or [""]
    try:
        if command in SUBCOMMANDS:
            import_module(f"ablate.commands.{command}").run(arguments)
        else:
            import_module("ablate.commands.train").run(sys.argv[1:])
    except KeyboardInterrupt as stop:
        number = getattr(stop, "number", signal.SIGINT)
        kept = "" if command in TOOLS else " Run the same command to go on: all finished work is kept."
        print(f"\nInterrupted by {signal.Signals(number).name}.{kept}", file=sys.stderr)
        sys.exit(128 + number)
    except Exception as error:
        fail(error)


def command() -> None:
    """Run the `ablate` command. Like `python -m ablate`, it finds a user's modules in the working folder."""
    sys.path.insert(0, str(Path.cwd()))
    main()


if __name__ == "__main__":
    main()
