"""`specprof attach --url` against replayed replies."""

import itertools
import json
import os
import re
import sys

import pytest
from click.testing import CliRunner

import specprof
from specprof.collectors.endpoints.profiler import TracePlace
from specprof.collectors.polling import burst as engine_burst
from specprof.collectors.polling.collector import UrlCollector
from specprof.collectors.polling.server import PolledServer
from specprof.commands.attach import attach
from specprof.errors import SpecprofError
from specprof.model.commands import KernelBurst
from tests.support import by_url, cli
from tests.support.replay import replay, saved
from tests.support.rig import free_port

SECRET = "not-a-real-key"
ON_A_MAC = (
    "import sys, click, pandas, psutil, urllib.request; sys.platform = 'darwin'; "
    "import specprof.__main__"
)


@pytest.fixture
def server():
    with replay() as server:
        yield server


def assert_refused(path, *arguments, match):
    result = CliRunner().invoke(attach, [*map(str, arguments), "-o", str(path)])
    assert isinstance(result.exception, SpecprofError), result.output
    assert match in str(result.exception)
    assert not path.exists()


@pytest.mark.process
def test_the_last_poll_makes_counts_exact_on_any_os_and_no_key_is_kept(server, path):
    info = saved("sglang")["constant"]["/server_info"] | {"api_key": SECRET}
    server.show("sglang", 0, server_info=info)
    options = {"env": os.environ | {"SPECPROF_API_KEY": SECRET}}
    options["command"] = (sys.executable, "-c", ON_A_MAC)
    with by_url.attached(server.server_port, path, **options) as recording:
        server.show("sglang", -1, server_info=info)
    assert {key for *_, key in server.requests} == {f"Bearer {SECRET}"}
    assert SECRET not in recording.stdout + recording.stderr
    assert SECRET.encode() not in path.read_bytes()
    report, counts = cli.report(path), saved("sglang")["counts"]
    assert report["counts"]["accepted"] == counts["accepted"]
    assert report["accept_length"] == pytest.approx(1 + 4 * counts["accepted"] / counts["drafted"])
    assert (report["engine"]["name"], report["engine"]["method"]) == ("sglang", "eagle")


@pytest.mark.process
def test_an_outage_is_shown_and_ctrl_c_does_not_wait_for_a_reply(server, path):
    server.show("vllm", 0)
    with by_url.attached(server.server_port, path) as recording:
        server.show("vllm", -1)
        cli.wait_until(lambda: len(specprof.load(path).windows))
        server.show("vllm", -1, metrics=503)
        recording.wait_for("waiting for the server to answer again")
        server.show("vllm", -1, metrics=server.hang)
    facts = specprof.load(path).facts
    assert facts.ended == "stopped by the user"
    assert any("last poll" in notice for notice in facts.notices)


def test_what_cannot_be_recorded_is_refused_and_leaves_no_file(server, path):
    assert_refused(path, "--url", f"127.0.0.1:{free_port()}", match="cannot reach")
    cases = {
        "no metrics of vLLM": {"/metrics": b"<html>"},
        "Set SPECPROF_API_KEY": {"/metrics": 401},
        "status 403": {"/v1/models": 403},
        "--disable-log-stats": saved("vllm")["constant"] | {"/metrics": b"python_info 1\n"},
        "Start it with --metrics": saved("llamacpp")["constant"] | {"/metrics": 501, "/slots": 501},
    }
    for message, server.routes in cases.items():
        assert_refused(path, "--url", server.url, match=message)


def test_tensorrt_llms_metrics_are_not_drained(server, path):
    server.routes = {"/v1/models": {"data": [{"id": "m", "owned_by": "tensorrt_llm"}]}}
    assert_refused(path, "--url", server.url, match="TensorRT-LLM")
    assert [asked for _, asked, _ in server.requests] == ["/v1/models"]


@pytest.mark.parametrize("flags", ["--pid 1", "--container c", "--adapter a.py", "--wake"])
def test_url_conflicts_with_what_enters_the_server(server, path, flags):
    assert_refused(path, "--url", server.url, *flags.split(), match=flags.split()[0])
    assert server.requests == []


@pytest.mark.parametrize(("engine", "why"), [("sglang", "--trace-dir"), ("llamacpp", "no torch")])
def test_a_burst_whose_traces_cannot_be_read_is_refused_before_it_stalls(server, path, engine, why):
    server.show(engine, 0)
    assert_refused(path, "--url", server.url, "--kernels", 4, match=why)
    assert "POST" not in {method for method, *_ in server.requests}


def test_a_burst_that_could_trip_a_time_out_is_refused_before_it_stalls(server, path):
    info = saved("sglang")["constant"]["/server_info"] | {"moe_a2a_backend": "mooncake"}
    server.show("sglang", 0, server_info=info)
    flags = ["--kernels", 4, "--trace-dir", path.parent]
    assert_refused(path, "--url", server.url, *flags, match="gives up on a rank after 10 s")
    assert "POST" not in {method for method, *_ in server.requests}


class Burst:
    """A burst that is ordered from a replayed vLLM."""

    def __init__(self, server, folder, **routes):
        self._server, self._routes = server, {"stop_profile": 200} | routes
        server.show("vllm", 0, **self._routes)
        self.collector = UrlCollector(server.client(), [KernelBurst(4)], TracePlace(folder), 0.01)
        self.collector.give(KernelBurst(4))

    def send_traffic(self):
        self._server.show("vllm", 1, **self._routes)
        cli.wait_until(lambda: self.posts)

    @property
    def posts(self):
        return [path for method, path, _ in self._server.requests if method == "POST"]

    def result(self):
        cli.wait_until(
            lambda: self.collector.poll() is None or not self.collector.statuses[0].is_open
        )
        self.collector.detach()
        return self.collector.facts.burst


def test_a_burst_waits_for_traffic_and_a_detach_stops_the_profiler(server, tmp_path, monkeypatch):
    monkeypatch.setattr(engine_burst, "LATE_FILES_S", 0)
    burst = Burst(server, tmp_path, start_profile=200)
    cli.wait_until(lambda: burst.collector.statuses[0].line == "burst: waiting for traffic")
    assert burst.posts == []
    burst.send_traffic()
    burst.collector.detach()
    assert burst.posts == ["/start_profile", "/stop_profile"]
    assert "no trace appeared" in burst.collector.facts.burst["problem"]


def test_a_burst_starts_before_sglang_has_counted_a_request(server, tmp_path):
    server.show("sglang", 0, start_profile=409)
    lines, tokens = server.routes["/metrics"], itertools.count(10)
    decoded = re.compile(r'(sglang:realtime_tokens_total.*mode="decode".*) .*')
    server.routes["/metrics"] = lambda _: [decoded.sub(rf"\1 {next(tokens)}", s) for s in lines]
    collector = UrlCollector(server.client(), [KernelBurst(4)], TracePlace(tmp_path), 0.01)
    collector.give(KernelBurst(4))
    cli.wait_until(lambda: any(path == "/start_profile" for _, path, _ in server.requests))
    assert collector.detach() == {}


@pytest.mark.parametrize("holds_tokens", [True, False])
def test_a_slow_step_of_sglang_is_not_taken_for_an_idle_server(server, holds_tokens):
    loads = saved("sglang")["polls"][0]["/v1/loads"]
    loads["loads"][0] |= {"num_running_reqs": 0, "token_usage": 0.003 if holds_tokens else 0}
    server.show("sglang", 0, **{"v1/loads": loads})
    assert PolledServer(server.client()).latest.has_requests is holds_tokens


@pytest.mark.lengthy
def test_a_poll_that_waits_for_a_slow_step_does_not_end_a_burst(server, tmp_path, monkeypatch):
    def start(_request):
        server.routes["/metrics"] = server.hang
        return 200

    for name, seconds in (("IDLE_S", 1), ("LONGEST_BURST_S", 1.5), ("LATE_FILES_S", 0)):
        monkeypatch.setattr(engine_burst, name, seconds)
    burst = Burst(server, tmp_path, start_profile=start)
    burst.send_traffic()
    assert burst.result()["ended"] == "1.5 s passed"


def test_a_profiler_that_someone_else_runs_is_not_stopped(server, tmp_path):
    burst = Burst(server, tmp_path, start_profile=409)
    burst.send_traffic()
    assert "409" in burst.result()["problem"]
    assert burst.posts == ["/start_profile"]
    assert burst.collector.can_take(KernelBurst())


def test_a_start_without_an_answer_is_followed_by_a_stop(server, tmp_path):
    burst = Burst(server, tmp_path, start_profile=lambda request: None)
    burst.send_traffic()
    assert "broke off" in burst.result()["problem"]
    assert burst.posts == ["/start_profile", "/stop_profile"]


def test_a_bad_trace_is_a_problem_and_only_our_own_files_are_removed(server, tmp_path):
    def start(request):
        mark = json.loads(request.body)["profile_prefix"]
        (tmp_path / f"{mark}_rank1.pt.trace.json").symlink_to(tmp_path / "earlier.trace.json")
        (tmp_path / f"{mark}_rank0.pt.trace.json").write_text('{"traceEvents": [{"ph"')
        (tmp_path / "theirs.pt.trace.json").write_text("{}")
        return 200

    (tmp_path / "earlier.trace.json").write_text("{}")
    burst = Burst(server, tmp_path, start_profile=start)
    burst.send_traffic()
    assert "rank0" in burst.result()["problem"]
    kept = sorted(file.name for file in tmp_path.iterdir() if not file.is_symlink())
    assert kept == ["earlier.trace.json", "theirs.pt.trace.json"]


@pytest.mark.parametrize("busy", [0, 1])
def test_of_several_replicas_the_one_that_traced_most_is_read(server, tmp_path, busy):
    def start(request):
        mark = json.loads(request.body)["profile_prefix"]
        for replica in (0, 1):
            cut = '{"traceEvents": [{"ph"' + " " * 100 * (replica == busy)
            (tmp_path / f"{mark}_dp{replica}_rank0.pt.trace.json").write_text(cut)
        return 200

    burst = Burst(server, tmp_path, start_profile=start)
    burst.send_traffic()
    assert f"_dp{busy}_" in burst.result()["problem"]
