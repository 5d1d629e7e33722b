"""The exporter's port."""

import errno
import gzip
import socket
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from specprof.errors import SpecprofError
from specprof.session.sinks import metrics_server
from specprof.session.sinks.exporter import Exporter
from specprof.session.sinks.metrics_server import MOST_CLIENTS, MOST_REQUEST_BYTES, parse_address
from tests.support.cli import wait_until
from tests.support.prometheus import get, scrape


@pytest.fixture
def server():
    exporter = Exporter("0", 60)
    with closing(exporter.server):
        yield exporter.server


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("9464", ("127.0.0.1", 9464)),
        (":9464", ("127.0.0.1", 9464)),
        ("0.0.0.0:80", ("0.0.0.0", 80)),
        ("localhost:0", ("localhost", 0)),
        ("[::1]:65535", ("::1", 65535)),
    ],
)
def test_an_address_without_a_host_is_loopback(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "localhost", "65536", "-1", "::1:9464", "[::1]", "http://localhost:1", "²", "9" * 5000],
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(SpecprofError, match=r"\[::1\]:9464"):
        parse_address(text)


@pytest.mark.parametrize(
    ("error", "phrase"),
    [
        (socket.gaierror(socket.EAI_NONAME, "unknown"), "name is not known"),
        (UnicodeError("label too long"), "name is not known"),
        (OSError(errno.EADDRNOTAVAIL, "no"), "has no such address"),
        (OSError(errno.EACCES, "no"), "needs privileges"),
    ],
)
def test_a_place_that_cannot_be_had_is_explained(monkeypatch, error, phrase):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(metrics_server.socket, "getaddrinfo", fail)
    with pytest.raises(SpecprofError, match=f"localhost:80: .*{phrase}"):
        Exporter("localhost:80", 60)


def test_it_listens_on_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    exporter = Exporter("[::1]:0", 60)
    with closing(exporter.server):
        assert exporter.server.url.startswith("http://[::1]:")
        assert scrape(exporter.server.url)["state{state=starting}"] == 1


def test_its_port_can_be_used_again_at_once():
    first = Exporter("0", 60)
    with closing(first.server):
        scrape(first.server.url)
    second = Exporter(str(first.server.server_address[1]), 60)
    with closing(second.server):
        assert scrape(second.server.url)


def test_it_speaks_both_formats_and_knows_no_other_page(server):
    assert server.server_address[0] == "127.0.0.1"
    headers = {"Accept": "application/openmetrics-text; version=1.0.0", "Accept-Encoding": "gzip"}
    assert gzip.decompress(get(server.url, **headers)[1]).endswith(b"# EOF\n")
    assert get(server.url.replace("metrics", "other"))[0] == 404


def test_clients_that_never_finish_hold_few_threads_and_shut_nobody_out(server, monkeypatch):
    monkeypatch.setattr(metrics_server._ScrapeHandler, "timeout", 600)
    before = threading.active_count()
    with ExitStack() as stack:
        for _ in range(MOST_CLIENTS + 10):
            slow = stack.enter_context(socket.create_connection(server.server_address))
            slow.sendall(b"GET /met")
        assert scrape(server.url)["window_seconds"] == 60
        wait_until(lambda: threading.active_count() <= before + MOST_CLIENTS)


@pytest.mark.parametrize("head", [b"\xff\x00\n\n", b"GET /" + b"a" * MOST_REQUEST_BYTES])
def test_a_request_that_is_garbled_or_endless_is_ended_quietly(server, head, monkeypatch, capfd):
    monkeypatch.setattr(metrics_server._ScrapeHandler, "timeout", 600)
    with socket.create_connection(server.server_address, 60) as client, suppress(ConnectionError):
        client.sendall(head)
        while reply := client.recv(65536):
            assert b"specprof_" not in reply
    assert scrape(server.url)
    assert capfd.readouterr().err == ""
