"""The port that Prometheus scrapes. Its clients get a fixed share of threads, memory and time."""

from __future__ import annotations

import errno
import io
import ipaddress
import re
import socket
import socketserver
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from specprof.errors import SpecprofError

LOOPBACK = "127.0.0.1"
ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^\[\]]+)\]|(?P<host>[^\[\]:/\s]*)):)?(?P<port>[0-9]{1,5})")
MOST_CLIENTS = 32  # one more takes the place of the oldest, so that idle ones cannot shut it out
PAUSE_S = 0.02  # after each connection: the recorder runs in this interpreter too
TIMEOUT_S = 10
MOST_REQUEST_BYTES = 16_384


def parse_address(text: str) -> tuple[str, int]:
    found = ADDRESS.fullmatch(text.strip())
    if found is None or int(found["port"]) > 65535:
        raise SpecprofError(
            "--prometheus takes PORT or HOST:PORT, with a port up to 65535: "
            "9464, 0.0.0.0:9464, or for IPv6 [::1]:9464."
        )
    return found["ipv6"] or found["host"] or LOOPBACK, int(found["port"])


class _ScrapeHandler(MetricsHandler):
    timeout = TIMEOUT_S

    def handle(self) -> None:
        head = bytearray()
        while not head.endswith((b"\n\r\n", b"\n\n")):
            line = self.rfile.readline(MOST_REQUEST_BYTES - len(head))
            if not line:
                return
            head += line
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        super().handle()

    def do_GET(self) -> None:
        if self.path.partition("?")[0] in ("/metrics", "/"):
            super().do_GET()
        else:
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")


class MetricsServer(socketserver.ThreadingTCPServer):
    """It answers from the moment that it is made until `close`."""

    allow_reuse_address = sys.platform != "win32"  # where that would share a port in use
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: str, registry: CollectorRegistry) -> None:
        host, port = parse_address(address)
        self._clients: dict[Any, None] = {}  # oldest first
        self._lock = threading.Lock()
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            # A name with both kinds of address, such as localhost, is reached by more over IPv4.
            self.address_family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
            super().__init__(place, _ScrapeHandler.factory(registry))  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            raise SpecprofError(
                f"--prometheus cannot listen on {_joined(host, port)}: {_cause_and_fix(error)}"
            ) from None
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://{_joined(*self.socket.getsockname()[:2])}/metrics"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            if len(self._clients) >= MOST_CLIENTS:
                oldest = next(iter(self._clients))
                del self._clients[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._clients[request] = None
        super().process_request(request, client_address)

    def service_actions(self) -> None:
        time.sleep(PAUSE_S)  # also where accepting fails, as it does without a free descriptor

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that left is no news, and a traceback would tear the dashboard."""


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _cause_and_fix(error: OSError | UnicodeError) -> str:
    if isinstance(error, (UnicodeError, socket.gaierror)):
        return "that host's name is not known. Give one of this machine's addresses."
    if error.errno == errno.EADDRINUSE:
        return "the port is in use. Give another, or 0 for any free one."
    if error.errno == errno.EACCES:
        return "that port needs privileges. Give one from 1024 up."
    if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
        return "this machine has no such address. Give one of its own, or only a port."
    return f"{error.strerror}. Give another address."
