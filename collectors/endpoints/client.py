"""A server's URL as people give it, and requests to it, each bounded in time and size."""

from __future__ import annotations

import http.client
import json
import os
import re
import socket
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import DecodeError, HTTPError, LocationParseError, NewConnectionError
from urllib3.exceptions import TimeoutError as PoolTimeout
from urllib3.util import make_headers, parse_url

from specprof.errors import SpecprofError
from specprof.version import __version__

DEFAULT_PORTS = {"http": 80, "https": 443}
# Endpoints that people paste in place of the server's root. What comes before is a proxy's prefix.
ENDPOINT = re.compile(
    r"(/v1(/(chat/completions|completions|responses|messages|models|loads))?"
    r"|/(metrics|health|generate|completion|slots|props|docs|(get_)?server_info))?/*$"
)
ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}  # as servers print where they listen
TIMEOUT_S = 10.0  # for the whole of a reply
LARGEST_REPLY_BYTES = 16 * 2**20  # after decompression
MOST_REDIRECTS = 3
# The engines' own variables and OPENAI_API_KEY may be meant for another host, so none is sent.
KEY, ADMIN_KEY = "SPECPROF_API_KEY", "SPECPROF_ADMIN_API_KEY"
DENIED = (401, 403)
FAULTS = (OSError, HTTPError, http.client.HTTPException, ValueError)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str
    login: str | None = field(default=None, repr=False)  # user:password

    def __str__(self) -> str:
        port = "" if self.port == DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}{self.prefix}"


def parse_address(text: str) -> Address:
    """No message repeats the text, which may hold a password."""
    text = re.sub(r"^:?(?=\d{1,5}(/|$))", "localhost:", text.strip())
    try:
        url = parse_url(text if "://" in text else f"http://{text}")
    except LocationParseError:
        url = None
    # A password with / or # in it would pass for a host and a path.
    is_misread = url and "@" in f"{url.request_uri}{url.fragment}"
    if not url or url.scheme not in DEFAULT_PORTS or not url.host or is_misread:
        raise SpecprofError(
            "--url is not an http or https address. Give one like http://localhost:8000, "
            "with any special character in a password percent-encoded."
        )
    return Address(
        url.scheme,
        ANY_ADDRESS.get(url.host, url.host),
        DEFAULT_PORTS[url.scheme] if url.port is None else url.port,
        ENDPOINT.sub("", url.path or "", count=1),
        url.auth and unquote(url.auth),
    )


class NoReply(SpecprofError):
    """Nothing usable came back. It says nothing that the server wrote."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}.")
        self.cause = cause


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        """None unless it succeeded and is JSON."""
        with suppress(ValueError, RecursionError):
            return json.loads(self.body) if self.status == 200 else None
        return None


class Client:
    """It keeps no connection open: llama.cpp would set a thread aside for it."""

    def __init__(self, address: Address, timeout_s: float = TIMEOUT_S) -> None:
        self.address, self._timeout_s = address, timeout_s
        self._key = _key(KEY)
        self._admin_key = _key(ADMIN_KEY) or self._key

    def get(self, path: str) -> Reply:
        target = self.address.prefix + path
        for _ in range(MOST_REDIRECTS + 1):
            reply = self._request("GET", target, self._key, None, self._timeout_s)
            if not (300 <= reply.status < 400 and "Location" in reply.headers):
                return reply
            target = self._redirected(target, reply.headers["Location"])
        raise NoReply(f"{self.address}{path} redirects in a circle", "Give the server's own URL")

    def post(self, path: str, body: Mapping[str, Any], timeout_s: float) -> Reply:
        target, data = self.address.prefix + path, json.dumps(body).encode()
        return self._request("POST", target, self._admin_key, data, timeout_s)

    def refusal(self, path: str, reply: Reply) -> NoReply:
        cause = f"{self.address}{path} answers with status {reply.status}"
        if reply.status in DENIED:
            was_sent = self._key or self.address.login
            fix = f"It refused the key: check {KEY}" if was_sent else f"Set {KEY} to its API key"
        elif reply.status == 200:
            cause = f"{self.address}{path} answers with something else than an engine does"
            fix = "Give the server's own URL"
        else:
            fix = "If the server is starting, wait until it is ready"
        return NoReply(cause, fix)

    def _redirected(self, target: str, location: str) -> str:
        own = self.address
        with suppress(ValueError, LocationParseError):
            url = parse_url(urljoin(f"{own.scheme}://{own.host}:{own.port}{target}", location))
            port = url.port or DEFAULT_PORTS.get(url.scheme or "")
            if (url.scheme, url.host, port) == (own.scheme, own.host, own.port):
                return url.request_uri
        raise NoReply(
            f"{own} redirects to another host, port or scheme, which is not followed",
            "Give the server's own URL",
        )

    def _request(
        self, method: str, target: str, key: str, body: bytes | None, timeout_s: float
    ) -> Reply:
        address, expired = self.address, threading.Event()
        headers = make_headers(
            accept_encoding="gzip",
            user_agent=f"specprof/{__version__}",
            basic_auth=address.login,
            basic_auth_encoding="utf-8",
        )
        headers |= {"authorization": f"Bearer {key}"} if key and not address.login else {}
        headers |= {"content-type": "application/json"} if body else {}
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        try:
            with closing(kind(address.host.strip("[]"), address.port, timeout=timeout_s)) as link:
                link.connect()
                # A socket's own time-out starts again with every byte that trickles in.
                timer = threading.Timer(timeout_s, _cut, (link.sock, expired))
                timer.daemon = True
                timer.start()
                try:
                    link.request(method, target, body, headers, preload_content=False)
                    with closing(link.getresponse()) as response:
                        data = response.read(LARGEST_REPLY_BYTES + 1)
                        data += response.read(1)  # which raises if the reply was cut short
                finally:
                    timer.cancel()
            if expired.is_set():
                raise TimeoutError
        except FAULTS as error:
            fault = TimeoutError() if expired.is_set() else error
            raise _described(address, fault, timeout_s) from None
        if len(data) > LARGEST_REPLY_BYTES:
            cause = f"a reply of {address} is over the limit of {LARGEST_REPLY_BYTES >> 20} MiB"
            raise NoReply(cause, "Give the URL of one server")
        return Reply(response.status, response.headers, data)


def _key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SpecprofError(f"{variable} has characters that HTTP cannot carry. Set it again.")
    return key


def _cut(link: socket.socket, expired: threading.Event) -> None:
    expired.set()
    with suppress(OSError):
        socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath TLS, which the reader is using


def _described(address: Address, error: Exception, timeout_s: float) -> NoReply:
    check = "Check that the server runs, and its host, port and scheme"
    if isinstance(error, NewConnectionError):
        why = getattr(error.__cause__, "strerror", None) or "no connection"
        return NoReply(f"cannot reach {address} ({why})", check)
    if isinstance(error, TimeoutError | PoolTimeout):
        return NoReply(f"{address} did not answer within {timeout_s:g} s", check)
    if why := getattr(error, "verify_message", None):
        fix = "Set SSL_CERT_FILE to its authority's certificate"
        return NoReply(f"the certificate of {address} is not trusted ({why})", fix)
    if isinstance(error, DecodeError):
        return NoReply(f"{address} sent a reply that cannot be unzipped", check)
    return NoReply(f"{address} broke off, or does not speak {address.scheme}", check)
