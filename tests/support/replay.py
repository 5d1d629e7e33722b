"""A local HTTP server with the replies that the rigs gave, cut down to the series that are read."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from specprof.collectors.endpoints.client import Client, parse_address

FIXTURES = Path(__file__).parents[1] / "fixtures/endpoints"
ENGINES = ("vllm", "sglang", "llamacpp")


def saved(engine):
    """`counts` are the engine's own, for the traffic between the first of `polls` and the last."""
    return json.loads((FIXTURES / f"{engine}.json").read_text())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path, self.headers.get("Authorization")))
        route = self.server.routes.get(path, 404)
        with suppress(OSError):
            route = route(self) if callable(route) else route
            if isinstance(route, int):
                self.answer(b"", route)
            elif route is not None:
                self.answer(as_bytes(route))

    do_POST = do_GET

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def as_bytes(route):
    if isinstance(route, bytes):
        return route
    is_lines = isinstance(route, list) and route and all(isinstance(line, str) for line in route)
    return ("\n".join([*route, ""]) if is_lines else json.dumps(route)).encode()


class Replay(ThreadingHTTPServer):
    """A route is a status, bytes, lines, JSON, or a function of the request that gives one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.requests = {}, []
        self.url = f"127.0.0.1:{self.server_port}"
        self.closing = threading.Event()

    def show(self, engine, poll, **changes):
        replies = saved(engine)
        changed = {f"/{name}": route for name, route in changes.items()}
        self.routes = replies["constant"] | replies["polls"][poll] | changed

    def client(self, **options):
        return Client(parse_address(self.url), **options)

    def hang(self, _request):
        self.closing.wait(60)


@contextmanager
def replay(tls=None):
    with Replay() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = f"https://{server.url}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
