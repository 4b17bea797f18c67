"""Serve a site on loopback: its page at /, its blocks at /data, and nothing else."""

import errno
import gzip
import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from ablate.analysis.watching.site import Site
from ablate.system.errors import AblateError

ADDRESS = "127.0.0.1"
# Any other name is that of a web site which has pointed itself at this machine. A tunnel may change the port.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Server(ThreadingTCPServer):
    """It takes its port when it is made, and needs a `site` before it serves."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
    site: Site

    def __init__(self, port: int) -> None:
        try:
            super().__init__((ADDRESS, port), _Handler)
        except OSError as error:
            cause = "is in use, perhaps by another watch" if error.errno == errno.EADDRINUSE else "cannot be used"
            raise AblateError(f"Port {port} {cause}. Choose another with --port, or --port 0 for any.") from error

    @property
    def port(self) -> int:
        return int(self.server_address[1])


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab or the tunnel was closed
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page as localhost")
        elif path == "/":
            self._send_page()
        elif path == "/data" and (block := self._block(dict(parse_qsl(query)))):
            self._send(block, {"Content-Type": "application/gzip"})
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing: a page asks every second."""

    def _block(self, query: dict[str, str]) -> bytes | None:
        step = query.get("step", "0")
        return self.server.site.block(query.get("name", ""), int(step)) if re.fullmatch(r"[0-9]{1,9}", step) else None

    def _send_page(self) -> None:
        page, kind = self.server.site.page(), {"Content-Type": "text/html; charset=utf-8"}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            self._send(page, kind | {"Content-Encoding": "gzip"})
        else:
            self._send(gzip.decompress(page), kind)

    def _send(self, content: bytes, headers: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in (_HEADERS | headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
