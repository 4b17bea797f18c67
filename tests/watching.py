"""For tests of what follows a folder while it changes."""

import threading
import time
from contextlib import closing, contextmanager

from ablate.analysis.watching.server import Server
from ablate.analysis.watching.site import Site


def eventually(condition, seconds=120):
    """Return the condition's value as soon as that is true, or its last one."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value


@contextmanager
def watching(output_dir, port=0):
    """Serve a folder as `watch` does, and yield the server."""
    with Server(port) as server, closing(Site(output_dir)) as server.site:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
