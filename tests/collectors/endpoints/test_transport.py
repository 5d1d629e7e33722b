"""Addresses, keys, and replies that are slow, large, cut or lead elsewhere."""

import gzip
import ssl

import pytest
import trustme

from specprof.collectors.endpoints.client import (
    ADMIN_KEY,
    KEY,
    LARGEST_REPLY_BYTES,
    NoReply,
    parse_address,
)
from specprof.errors import SpecprofError
from tests.support.replay import replay


@pytest.fixture
def server():
    with replay() as server:
        yield server


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("localhost:8000", "http://localhost:8000"),
        ("30000", "http://localhost:30000"),
        (" http://0.0.0.0:8000/v1/ ", "http://127.0.0.1:8000"),
        ("http://[::1]:8080/metrics", "http://[::1]:8080"),
        ("HTTPS://Example.test/llm/v1/chat/completions?key=secret", "https://example.test/llm"),
        ("me:secret@example.test/v1/llm/", "http://example.test/v1/llm"),
    ],
)
def test_a_url_is_taken_as_people_give_it(given, meant):
    assert str(parse_address(given)) == meant
    assert "secret" not in repr(parse_address(given))


@pytest.mark.parametrize(
    "given",
    [
        "",
        "ftp://a.test",
        "a.test:secret",
        "me:secret/1@a.test",
        "me:12/secret@a.test",
        "secret#@a.test",
    ],
)
def test_a_bad_url_is_refused_without_repeating_it(given):
    with pytest.raises(SpecprofError, match="not an http") as error:
        parse_address(given)
    assert "secret" not in str(error.value)


def test_only_our_own_variables_are_sent_as_keys(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY"):
        monkeypatch.setenv(name, "for another host")
    server.client().get("/")
    monkeypatch.setenv(KEY, "plain\n")
    server.client().post("/", {}, 10)
    monkeypatch.setenv(ADMIN_KEY, "admin")
    server.client().get("/")
    server.client().post("/", {}, 10)
    server.url = f"me:p%40ss@{server.url}"
    server.client().get("/")
    sent = [key for *_, key in server.requests]
    assert sent == [None, "Bearer plain", "Bearer plain", "Bearer admin", "Basic bWU6cEBzcw=="]


def test_a_key_that_http_cannot_carry_is_not_shown(server, monkeypatch):
    monkeypatch.setenv(KEY, "secret\nmore")
    with pytest.raises(SpecprofError, match=KEY) as error:
        server.client()
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "start", [None, b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.0 200 OK\r\n\r\n"], ids=str
)
def test_the_time_limit_holds_for_a_reply_that_trickles_or_never_comes(server, start):
    def trickle(request):
        request.wfile.write(start)
        while not server.closing.wait(0.02):
            request.wfile.write(b"x")

    server.routes["/"] = trickle if start else server.hang
    with pytest.raises(NoReply, match=r"did not answer within 0\.2 s"):
        server.client(timeout_s=0.2).get("/")


def test_the_size_limit_holds_also_after_unzipping(server):
    def endless(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while True:
            request.wfile.write(bytes(2**20))

    def zipped(body):
        return lambda request: request.answer(body, headers={"Content-Encoding": "gzip"})

    bomb = gzip.compress(bytes(2**24), 1) * 64
    server.routes = {"/endless": endless, "/bomb": zipped(bomb), "/broken": zipped(b"no gzip")}
    server.routes["/whole"] = zipped(gzip.compress(bytes(LARGEST_REPLY_BYTES), 1))
    for path in ("/endless", "/bomb"):
        with pytest.raises(NoReply, match="limit of 16 MiB"):
            server.client().get(path)
    with pytest.raises(NoReply, match="cannot be unzipped"):
        server.client().get("/broken")
    assert len(server.client().get("/whole").body) == LARGEST_REPLY_BYTES


@pytest.mark.parametrize(
    "raw", [b"", b"SSH-2.0\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nvllm:a 12"]
)
def test_a_cut_or_foreign_reply_is_no_reply(server, raw):
    server.routes["/"] = lambda request: request.wfile.writelines([raw])
    with pytest.raises(NoReply, match="broke off"):
        server.client().get("/")


def test_redirects_are_followed_only_within_the_server(server):
    def to(location):
        return lambda request: request.answer(b"", 307, {"Location": location})

    with replay() as other:
        server.routes = {"/metrics": to(f"http://{server.url}/metrics/"), "/metrics/": b"here"}
        server.routes |= {"/away": to(f"http://{other.url}/"), "/circle": to("circle")}
        assert server.client().get("/metrics").body == b"here"
        with pytest.raises(NoReply, match="another host"):
            server.client().get("/away")
        with pytest.raises(NoReply, match="circle"):
            server.client().get("/circle")
        assert other.requests == []


def test_a_certificate_counts_only_from_a_trusted_authority(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with replay(tls) as server:
        server.routes = {"/metrics": b"up 1", "/slow": server.hang}
        with pytest.raises(NoReply, match=r"not trusted.*SSL_CERT_FILE"):
            server.client().get("/metrics")
        assert server.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert server.client().get("/metrics").body == b"up 1"
        with pytest.raises(NoReply, match="did not answer within"):
            server.client(timeout_s=0.5).get("/slow")
