"""The private names of Ray."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from ray._private import node, ray_constants


@contextmanager
def without_outside_contact() -> Iterator[None]:
    """Make a Ray that starts in the block keep to loopback, and do without its API server.

    That server asks clouds' metadata services where it runs, even with reports off. `patch` raises if a name is gone.
    """
    with patch.object(node.Node, "start_api_server"), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield
