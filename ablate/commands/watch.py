"""`python -m ablate watch [OUTPUT_DIR] [--port N]`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ablate.system.errors import AblateError
from ablate.system.progress import say

PORT = 8642


def run(arguments: Sequence[str]) -> None:
    description = "Serve the report's page on this machine, and keep it current while cells run. Writes nothing."
    parser = ArgumentParser("python -m ablate watch", description=description)
    parser.add_argument("folder", nargs="?", default="outputs", type=Path, help="an output folder, or one cell's")
    parser.add_argument("--port", type=int, default=PORT, metavar="N", help=f"{PORT} by default; 0 takes a free one")
    options = parser.parse_args(arguments)
    output_dir = options.folder.expanduser()
    if not 0 <= options.port < 2**16:
        raise AblateError(f"--port {options.port} is not allowed. Give a number from 1024 to 65535, or 0 for any.")
    if not output_dir.is_dir():
        raise AblateError(f"There is no folder {output_dir}. Give the output_dir of a sweep, or one cell's folder.")

    from ablate.analysis.watching.server import ADDRESS, Server  # kept out of --help
    from ablate.analysis.watching.site import Site

    with Server(options.port) as server, closing(Site(output_dir)) as server.site:
        say(f"Watching {output_dir} at http://{ADDRESS}:{server.port}/ (Ctrl-C stops this, and no cell)")
        say(f"From another machine, first run: ssh -N -L {server.port}:{ADDRESS}:{server.port} THIS_MACHINE")
        server.serve_forever()
