"""`export --open`: the real viewer in a real browser, and the server that brings it."""

import http.client
import json
import signal
import socket
from contextlib import closing
from urllib.parse import urljoin, urlsplit

import psutil
import pytest

import specprof
from specprof.session.viewer import tunnel_command
from tests.support import cli
from tests.support.paths import FIXTURES
from tests.support.perfetto import Page, chromium, served

pytestmark = pytest.mark.process
RECORDING = FIXTURES / "format-2.specprof"
OVER_SSH = "192.0.2.7 51000 192.0.2.1 2222"
PARENTS = """SELECT slice.name, parent.name, count(*) FROM slice
    LEFT JOIN slice parent ON parent.id = slice.parent_id GROUP BY 1, 2"""
ARROWS = """SELECT a.name, b.name, count(*) FROM flow
    JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in GROUP BY 1, 2"""
ACCEPTED_BY_RANK = """SELECT process.name, sum(extract_arg(slice.arg_set_id, 'args.accepted'))
    FROM slice JOIN thread_track ON thread_track.id = track_id JOIN thread USING (utid)
    JOIN process USING (upid) WHERE slice.name = 'step' GROUP BY 1"""


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    trace = tmp_path_factory.mktemp("viewer") / "trace.json"
    trace.with_name("private.txt").write_text("not for the browser")
    with served(RECORDING, "-o", trace, SSH_CONNECTION=OVER_SSH, SUDO_USER="me") as (command, url):
        yield command, url, trace


def get(url, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read(), reply.headers


@pytest.mark.slow
def test_perfetto_imports_it_without_errors_and_shows_every_slice(tmp_path):
    recording = specprof.load(RECORDING)
    with chromium() as browser, served(RECORDING, TMPDIR=str(tmp_path)) as (_, url):
        page = Page(browser, url)
        assert (page.import_errors(), page.errors, page.refused) == ([], [], [])
        slices = {(name, parent): count for name, parent, count in page.query(PARENTS)}
        arrows, accepted = page.query(ARROWS), dict(page.query(ACCEPTED_BY_RANK))
        counters = {name for (name,) in page.query("SELECT name FROM counter_track")}
        page.page.get_by_text("accepted tokens in the step").wait_for()  # its group is open
    assert not list(tmp_path.iterdir())

    expected = {("step", None): len(recording.rank_steps)}
    for phase, count in recording.spans.groupby("phase", observed=True).size().items():
        expected[phase, "step"] = count
    calls = recording.collectives.groupby(["op", "is_wait", "phase"], observed=True).size()
    for (op, is_wait, phase), count in calls.items():
        expected[op + "_wait" * is_wait, phase.replace("host", "step")] = count
    for name, count in recording.kernels.groupby("name", observed=True).size().items():
        expected[name, None] = count
    assert slices == expected
    assert {"draft", "verify", "sample", "all_reduce", "gloo:all_reduce"} <= {n for n, _ in slices}
    assert arrows == [("draft", "verify", 2 * (recording.steps["drafts"] > 0).sum())]
    assert accepted == dict.fromkeys(("rank 0", "rank 1"), recording.steps["accepted"].sum())
    assert {"tok/s over all requests", "accepted tokens in the step"} <= counters


def test_it_listens_on_loopback_alone_and_prints_the_tunnel(viewer):
    command, url, _ = viewer
    port, sockets = urlsplit(url).port, psutil.Process(command.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", port)]
    assert f"ssh -L {port}:127.0.0.1:{port} -N -p 2222 me@192.0.2.1\n" in command.stderr


def test_it_serves_the_viewer_and_the_trace_and_nothing_else(viewer):
    _, url, trace = viewer
    status, content, headers = get(url, "/localtrace")
    assert (status, content) == (200, trace.read_bytes())
    assert json.loads(content)["traceEvents"]
    assert "Access-Control-Allow-Origin" not in headers
    assert b"Perfetto" in get(url, get(url, "/")[2]["Location"])[1]
    beside_the_trace = (
        "/private.txt",
        "/localtrace/../private.txt",
        f"/{trace.parent}/private.txt",
    )
    for path in (*beside_the_trace, "/../viewer.py", "/%2e%2e/viewer.py", "/trace_processor"):
        assert get(url, path)[0] == 404, path
    assert get(url, "/localtrace", Host="localhost:8080")[0] == 200
    assert get(url, "/localtrace", Host="site.example:8080")[0] == 403


def test_a_taken_port_is_an_error_before_anything_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli.run("export", RECORDING, "-o", tmp_path / "t.json", "--open", "--port", port)
    cli.assert_user_error(result, f"cannot listen on port {port}", "--port")
    assert not list(tmp_path.iterdir())


def test_it_starts_the_users_browser_and_a_hang_up_leaves_no_file(tmp_path):
    browser, temporary = tmp_path / "browser", tmp_path / "tmp"
    browser.write_text('#!/bin/sh\necho "$1" > "$0.url"\n')
    browser.chmod(0o755)
    temporary.mkdir()
    with served(RECORDING, BROWSER=str(browser), TMPDIR=str(temporary)) as (command, url):
        told = browser.with_suffix(".url")
        cli.wait_until(lambda: told.exists() and told.read_text() == f"{urljoin(url, '/')}\n")
        assert list(temporary.iterdir())
        command.stop(signal.SIGHUP)
    assert not list(temporary.iterdir())


def test_the_tunnel_is_left_out_only_where_there_is_a_screen():
    assert tunnel_command(9, {"DISPLAY": ":0"}) is None
    assert tunnel_command(9, {"DISPLAY": ":10", "SSH_CONNECTION": "a 1 b 22"}).endswith("@b")
    under_sudo = tunnel_command(9, {"SUDO_USER": "me"})
    assert under_sudo == f"ssh -L 9:127.0.0.1:9 -N me@{socket.gethostname()}"
