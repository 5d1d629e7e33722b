"""`specprof attach` on real SGLang and vLLM servers. Each configuration is started once."""

import json
import os
import re
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import specprof
from specprof.collectors.discovery.servers import find_server
from tests.rigs.base import PROMPTS, SLOTS
from tests.support import by_url, cli
from tests.support.rig import TRAFFIC, running_rig

# An idle process may run no Python, and then hooks itself only when a request wakes it.
READY = ("recording", "armed")
ADMIN_KEY = "not-a-real-key"  # without one, SGLang serves no /start_profile
TREE = ("--speculative-eagle-topk", "2", "--speculative-num-draft-tokens", "6")


@dataclass(frozen=True)
class Configuration:
    engine: str
    version: str
    method: str
    tp: int
    in_ci: bool = False
    is_tree: bool = False
    replicas: int = 1

    @property
    def flags(self):
        return TREE * self.is_tree + ("--data-parallel-size", "2") * (self.replicas == 2)

    def __str__(self):
        name = f"{self.engine}-{self.version}-{self.method}-tp{self.tp}"
        return name + "-tree" * self.is_tree + "-dp2" * (self.replicas == 2)


CONFIGURATIONS = [
    Configuration("sglang", "1.0.1", "eagle3", 2, in_ci=True),
    Configuration("sglang", "1.0.1", "ngram", 2),
    Configuration("sglang", "1.0.1", "draft", 2),
    Configuration("sglang", "1.0.1", "draft", 1, is_tree=True),
    Configuration("sglang", "1.0.1", "none", 1),
    Configuration("sglang", "1.0.1", "ngram-overlap", 1),
    Configuration("sglang", "1.0.1", "eagle-overlap", 2, in_ci=True),
    Configuration("sglang", "1.0.1", "mtp", 1, replicas=2),
    Configuration("sglang", "0.5.23", "eagle3", 2),
    Configuration("sglang", "0.5.23", "ngram", 2),
    Configuration("sglang", "0.5.23", "draft", 1),
    Configuration("vllm", "0.33.0", "draft", 2, in_ci=True),
    Configuration("vllm", "0.33.0", "ngram", 2),
    Configuration("vllm", "0.33.0", "none", 1),
    Configuration("vllm", "0.33.0", "eagle-compiled", 2),
    Configuration("vllm", "0.33.0", "eagle3", 1),
    Configuration("vllm", "0.33.0", "mtp", 1, replicas=2),
    # The V2 runner with async scheduling. On one rank the worker is inside EngineCore.
    Configuration("vllm", "0.35.0", "ngram", 1),
    Configuration("vllm", "0.35.0", "suffix", 1),
    Configuration("vllm", "0.35.0", "draft", 1),
    Configuration("vllm", "0.35.0", "eagle", 2),
    Configuration("vllm", "0.35.0", "eagle3", 1),
    Configuration("vllm", "0.35.0", "mtp", 1),
]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(c, id=str(c), marks=pytest.mark.engine(in_ci=c.in_ci)) for c in CONFIGURATIONS
    ],
)
def wanted(request):
    return request.param


@pytest.fixture(scope="module")
def traces(wanted, tmp_path_factory):
    """Where the engine's own profiler writes."""
    return tmp_path_factory.mktemp("traces")


@pytest.fixture(scope="module")
def rig(wanted, traces, tmp_path_factory):
    log = tmp_path_factory.mktemp("rig") / "server.log"
    profiler = {"profiler": "torch", "torch_profiler_dir": str(traces), "ignore_frontend": True}
    flags = {
        "sglang": ("--decode-log-interval", "1", "--admin-api-key", ADMIN_KEY),
        "vllm": ("--profiler-config", json.dumps(profiler)),
    }[wanted.engine] + wanted.flags
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VLLM_LOG_STATS_INTERVAL", "0.5")
            patch.setenv("SGLANG_TORCH_PROFILER_DIR", str(traces))
            rig = stack.enter_context(
                running_rig(wanted.engine, wanted.version, wanted.method, wanted.tp, flags, log)
            )
        yield rig


@pytest.fixture(scope="module")
def run(rig, tmp_path_factory):
    """The same traffic before, during and after an attach by pid and one by URL."""
    path = tmp_path_factory.mktemp("run") / "run.specprof"
    before, _ = rig.load()
    with by_url.beside_the_probe(rig, path, until=READY) as others:
        during, counts = rig.load()
    after, _ = rig.load()
    return {"texts": (before, during, after), "counts": counts, "path": path, **others}


def assert_counts_match(path, counts, requests):
    report = cli.report(path)
    print(report["counts"], counts)
    assert report["counts"]["drafted"] == counts.drafted
    assert report["counts"]["accepted"] == counts.accepted
    assert report["delivered"] == counts.tokens - requests  # each first token is the prefill's
    assert report["lost_steps"] == 0
    assert [notice for notice in report["notices"] if "replicas" not in notice] == []


def test_counts_equal_the_engines_own(wanted, run):
    assert (run["counts"].accepted > 0) == (wanted.method != "none")
    assert_counts_match(run["path"], run["counts"], len(TRAFFIC))
    engine = cli.report(run["path"])["engine"]
    assert (engine["name"], engine["version"]) == (wanted.engine, wanted.version)
    assert (engine["ranks"], engine["method"] is None) == (wanted.tp, wanted.method == "none")
    assert engine["replicas"] == wanted.replicas


def test_the_log_the_url_and_the_probe_agree(wanted, run):
    # With several API servers, vLLM logs no statistics.
    has_log = (wanted.engine, wanted.replicas) != ("vllm", 2)
    probe, url = cli.report(run["path"]), cli.report(run["url"])
    others = [url, cli.report(run["log"])] if has_log else [url]
    for report in (probe, *others):
        print([report[key] for key in ("source", "accept_length", "tokens_per_step", "step_ms")])
    # SGLang also counts the step that overlap runs for a request that has ended, and before
    # 1.0 it counts only what was delivered.
    is_exact = "overlap" not in wanted.method and wanted.version != "0.5.23"
    assert url["counts"] == probe["counts"] or not is_exact
    rounding = 1e-9 if is_exact else 0.1
    assert url["tokens_per_step"] == pytest.approx(probe["tokens_per_step"], rel=rounding)
    for report, tolerance in zip(others, (rounding, max(rounding, 0.005)), strict=False):
        if wanted.method == "none":
            assert report["accept_length"] is probe["accept_length"] is None
        else:
            assert report["accept_length"] == pytest.approx(probe["accept_length"], rel=tolerance)
    assert url["step_ms"] > 0


def test_the_url_describes_the_server_as_the_probe_does(run):
    probe, url = (specprof.load(run[source]).facts for source in ("path", "url"))
    for name in ("engine", "version", "method", "draft_depth", "model", "ranks"):
        assert getattr(url, name) == getattr(probe, name), name
    assert url.settings
    assert url.settings.keys() & {"tp_size", "tensor_parallel_size"} <= probe.settings.keys()


def test_greedy_output_is_the_same_before_during_and_after(run):
    before, during, after = run["texts"]
    assert before == during == after
    assert all(before)


def test_every_verify_has_the_models_all_reduces(wanted, rig, run):
    recording, tp = specprof.load(run["path"]), wanted.tp
    calls = recording.collectives.query("op == 'all_reduce' and phase == 'verify' and is_wait == 0")
    # Async scheduling runs one more step after the last reply, which detaching can cut.
    last = recording.steps.iloc[-1]
    steps = len(recording.steps) - (last["request_steps"] == 0)
    calls = calls[calls["step"] < steps]
    per_verify = calls.groupby(["step", "rank"]).size().tolist()
    expected = 2 * rig.engine.layers_of(wanted.method) + 1
    assert per_verify == [expected] * (steps * tp if tp > 1 else 0)


def test_the_budget_is_whole(wanted, run):
    report = cli.report(run["path"])
    print(report["budget_ms"], report["coverage"], report["verdict"]["summary"])
    assert report["timed_steps"] >= report["steps"] - 3 * len(TRAFFIC)
    budget = report["budget_ms"]
    assert sum(budget.values()) == pytest.approx(report["step_ms"])
    assert min(budget.values()) >= 0
    assert min(budget["verify"], budget["sample"]) > 0
    assert (budget["draft"] > 0) == (wanted.method != "none")
    assert (budget["transfer"] > 0) == (wanted.tp > 1)
    assert budget["host"] < report["step_ms"] / 2  # no phase and no idle time hides in it


def test_lookups_that_miss_do_not_count_as_coverage(wanted, run):
    coverage = cli.report(run["path"])["coverage"]
    if not wanted.method.startswith(("ngram", "suffix")):
        assert coverage == (0 if wanted.method == "none" else 1)
    elif wanted.version == "0.35.0":  # its lookups stay on the device
        assert coverage is None
    else:
        assert 0 < coverage < 1


def test_a_second_attach_counts_more_requests_than_slots(wanted, rig, run, path):
    prompts = [f"{n}. {TRAFFIC[n % 2]}" for n in range(SLOTS + 1)]
    rank = find_server(rig.pid).processes[-1]
    with cli.attached(rank.pid, path, until=READY):
        _, counts = rig.load(prompts, tokens=24, concurrency=len(prompts))
    assert_counts_match(path, counts, len(prompts))
    steps = specprof.load(path).steps
    if wanted.replicas > 1:
        assert set(steps["replica"]) == {0, 1}
        return
    assert steps["batch"].max() == SLOTS
    queued = steps[(steps["waiting"] > 0) & (steps["batch"] == SLOTS)]
    assert len(queued)
    assert queued["kv_permille"].between(1, 500).fillna(False).all()
    assert steps["waiting"].iloc[-1] == 0


def test_a_burst_sees_the_all_reduces_that_the_hooks_see(wanted, rig, run, path):
    if wanted.tp == 1:
        pytest.skip("one rank has no all-reduce")
    with cli.attached(rig.pid, path, "--kernels", 4, until=READY) as attach:
        texts, counts = rig.load()
        attach.wait_for("burst: 4 steps", "burst: not")
    print(attach.stderr, attach.stdout)
    recording, keys = specprof.load(path), ["step", "rank", "phase"]
    traced = recording.traced_calls.query("op == 'all_reduce'")
    assert traced["step"].nunique() == 4
    hooked = recording.collectives.query("op == 'all_reduce' and is_wait == 0")
    hooked = hooked[hooked["step"].isin(traced["step"])]
    assert Counter(traced[keys].itertuples(index=False)) == Counter(
        hooked[keys].itertuples(index=False)
    )
    assert_counts_match(path, counts, len(TRAFFIC))
    assert texts == run["texts"][0]


def test_a_burst_by_url_times_the_all_reduces(wanted, rig, run, traces, path):
    environment = os.environ | {"SPECPROF_ADMIN_API_KEY": ADMIN_KEY}
    (traces / "earlier.trace.json").write_text("not ours")
    # That rig has a launcher of its own, by which specprof does not know the server.
    folder = ("--trace-dir", traces) * ("overlap" in wanted.method)
    with by_url.attached(rig.port, path, "--kernels", 4, *folder, env=environment) as attach:
        deadline_s = time.monotonic() + 300
        while not re.search(r"burst: (\d|not)", attach.stderr):
            assert time.monotonic() < deadline_s, attach.stderr
            assert attach.process.poll() is None, attach.stderr
            # `rig.load` would wait for the engine's counters, and a burst ends on an idle server.
            assert rig.engine.generate(rig.port, TRAFFIC[1], 32).text == run["texts"][0][1]
    print(attach.stderr, attach.stdout)
    recording = specprof.load(path)
    assert recording.facts.burst["problem"] == ""
    assert recording.facts.burst["steps"] == len(recording.steps) >= 4
    assert [file.name for file in traces.iterdir()] == ["earlier.trace.json"]
    assert ADMIN_KEY.encode() not in path.read_bytes()
    if wanted.tp > 1:
        calls = recording.traced_calls.query("op == 'all_reduce' and phase == 'verify'")
        assert set(calls["rank"]) == {0, 1}
        per_verify = calls.groupby(["step", "rank"]).size()
        assert per_verify.median() == 2 * rig.engine.layers_of(wanted.method) + 1
        assert cli.report(path)["burst"]["collectives"]["all_reduce"]["transfer_ms"] > 0


def test_positions_are_depths(wanted, run):
    report = cli.report(run["path"])
    drafted_at_once = report["counts"]["drafted"] / max(report["counts"]["drafts"], 1)
    assert (drafted_at_once == 5) == wanted.is_tree
    assert len(report["accepted_by_position"] or ()) == (0 if wanted.method == "none" else 4)


def test_every_process_of_the_server_leads_to_the_same_ranks(rig):
    expected = find_server(rig.pid)
    for process in psutil.Process(rig.pid).children(recursive=True):
        assert find_server(process.pid) == expected, process.cmdline()


def test_no_prompt_or_path_is_stored(run):
    stored = run["path"].read_bytes() + run["url"].read_bytes()
    assert ADMIN_KEY.encode() not in stored
    assert b"keeper" not in stored
    assert os.fsencode(Path.home()) not in stored


def test_an_installed_wheel_attaches(rig, installed_from_wheel, path):
    with cli.attached(rig.pid, path, until=READY, command=installed_from_wheel, cwd=path.parent):
        _, counts = rig.load([PROMPTS["copy"]], tokens=12)
    assert_counts_match(path, counts, 1)
