"""Every verb, from the wheel alone: with the lowest dependencies, and with the newest.

The other tests run beside transformers, which holds some dependencies back.
"""

import gzip
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import urljoin

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from pytest import approx  # noqa: PT013

import specprof
from specprof.cli import verbs
from tests.rigs.base import PROMPTS
from tests.support import cli
from tests.support.host_stacks import HOST_BOUND, serving
from tests.support.installs import install_wheel, site_packages
from tests.support.llamacpp import SMALL_TARGET, assert_counts_match, llama_rig
from tests.support.logs import PASTES, vllm_run
from tests.support.machine import PYTHON_VERSIONS, find_python, needs_injector
from tests.support.nodes import Part, S, run_of
from tests.support.nvml import build_stub, stub_environment
from tests.support.packing import PACKERS, tar_of
from tests.support.paths import CASES, FIXTURES
from tests.support.perfetto import served
from tests.support.prometheus import get, scrape_when, url_of
from tests.support.replay import replay, saved
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER, assert_counts_are_the_scripts_own
from tests.support.terminal import in_terminal
from tests.support.tokenizer import DESCRIPTION, UNKNOWN_PART, WORDS, write_tokenizer
from tests.support.toy import toy_server
from tests.support.tuning_runs import SmallSweep

pytestmark = [pytest.mark.alone]
RECORDING = FIXTURES / "format-2.specprof"  # of a real server with two ranks, with a burst
RECORDED = json.loads(RECORDING.with_suffix(".json").read_text())["report"]
A_LIBRARY_COMPLAINS = re.compile("Warning|Traceback")


@pytest.fixture(scope="module")
def commands(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("installs")
    oldest, latest = map(find_python, (PYTHON_VERSIONS[0], PYTHON_VERSIONS[-1]))
    return {
        "lowest": install_wheel(folder / "lowest", wheel, oldest, "lowest-direct"),
        "newest": install_wheel(folder / "newest", wheel, latest, "highest"),
    }


@pytest.fixture(autouse=True)
def _cached_bytecode(monkeypatch):
    """uv compiles nothing, so without this every command would compile pandas anew."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(params=["lowest", "newest"])
def command(request, commands):
    return commands[request.param]


@pytest.fixture
def in_both(commands, tmp_path):
    """Runs the same words in both environments, each in its own folder. Gives the results."""

    def run_one(name, arguments, options):
        (tmp_path / name).mkdir(exist_ok=True)
        result = cli.run(*arguments, command=commands[name], cwd=tmp_path / name, **options)
        assert not A_LIBRARY_COMPLAINS.search(result.stderr), f"{name}: {result.stderr}"
        return result

    def run(*arguments, **options):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda name: run_one(name, arguments, options), commands))

    return run


@pytest.fixture
def agreed(in_both):
    """What both environments print, parsed if it is JSON."""

    def run(*arguments, **options):
        results = in_both(*arguments, **options)
        assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
        read = parsed if "--json" in arguments else str
        lowest, newest = (read(each.stdout) for each in results)
        assert lowest == newest
        return newest

    return run


class Float(float):
    """The order in which numpy adds, and so a sum's last digits, varies by release."""

    def __eq__(self, other):
        return float(self) == approx(other, rel=1e-9)


def parsed(text):
    return json.loads(text, parse_float=Float)


def installed(command):
    found = distributions(path=[str(site_packages(command))])
    return {canonicalize_name(each.name): each for each in found}


def test_each_verb_has_a_test_here_that_starts_with_its_name():
    tested = {name.split("_")[1] for name in globals() if name.startswith("test_")}
    assert set(verbs.commands) - tested == set()


def test_the_lowest_environment_has_each_floor_that_we_declare(commands):
    packages = installed(commands["lowest"])
    assert packages["specprof"].metadata["Requires-Python"] == f">={PYTHON_VERSIONS[0]}"
    needs = [each for each in map(Requirement, packages["specprof"].requires) if not each.marker]
    assert needs
    for need in needs:
        floors = [each.version for each in need.specifier if each.operator == ">="]
        assert floors, f"{need} has no floor"
        assert packages[canonicalize_name(need.name)].version in Specifier(f"=={floors[0]}.*"), need


def test_the_two_environments_have_both_interfaces_of_tokenizers(commands):
    lowest, newest = (installed(each)["tokenizers"].version for each in commands.values())
    assert lowest in Specifier("<1")
    assert newest in Specifier(">=1")


@needs_injector
def test_attach_by_pid_with_the_dashboard_and_py_spy(command, any_server_adapter, path):
    def host_functions():
        assert terminal.process.poll() is None, terminal.text()
        terminal.text()  # a full terminal would block it
        return specprof.load(path).facts.host_functions

    with serving(*HOST_BOUND) as pid:
        words = ("attach", "--pid", pid, "-o", path, *any_server_adapter)
        with in_terminal(*words, command=command, cwd=path.parent) as terminal:
            terminal.wait_for("recording", "tok/s", "verify")
            for key, phrase in [("2", "sort by"), ("3", "accepted"), ("?", "Choose a tab")]:
                terminal.press(key)
                terminal.wait_for(phrase)
            cli.wait_until(lambda: "detokenize" in str(host_functions()))
            terminal.press("\x03")
            assert terminal.exit_code() == 0
            assert not A_LIBRARY_COMPLAINS.search(terminal.text())
    report = cli.report(path)
    assert report["tokens_per_step"] == 2
    assert report["phase_ms"]["verify"] >= 12


def test_attach_by_url_with_prometheus(command, path):
    counts = saved("vllm")["counts"]
    with replay() as server:
        server.show("vllm", 0)
        words = ("attach", "--url", server.url, "--prometheus", 0, "-o", path)
        with cli.started(*words, command=command, cwd=path.parent) as attach:
            attach.wait_for("recording")
            server.show("vllm", -1)
            values = scrape_when(url_of(attach), lambda values: "tokens_per_step" in values)
            attach.stop()
    assert values["accepted_tokens_total"] == counts["accepted"]
    assert f"{counts['accepted']} of {counts['drafted']} drafted" in attach.stdout
    assert not A_LIBRARY_COMPLAINS.search(attach.stderr)


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    with llama_rig(tmp_path_factory.mktemp("llama"), "ngram", SMALL_TARGET) as rig:
        yield rig


@pytest.mark.engine(in_ci=True)
def test_attach_to_llama_cpp_with_uprobes(command, llama_server, path):
    with cli.attached(llama_server.pid, path, command=command, cwd=path.parent) as attach:
        reply = llama_server.engine.generate(llama_server.port, PROMPTS["copy"], 24)
    assert reply.counts.accepted > 0
    assert_counts_match(path, reply.counts, requests=1)
    assert not A_LIBRARY_COMPLAINS.search(attach.stderr)


def test_run_counts_what_the_server_counts(in_both):
    words = ("run", "--adapter", SAMPLE_ADAPTER, "--", sys.executable, SAMPLE_SERVER, 1)
    for result in in_both(*words):
        assert_counts_are_the_scripts_own(result)


def test_report_of_a_recording(agreed):
    report = agreed("report", RECORDING, "--json", "--baseline-tps", 20)
    assert report["counts"].items() >= RECORDED["counts"].items()
    assert report["budget_ms"] == RECORDED["budget_ms"]
    assert "92 of 120 drafted tokens" in agreed("report", RECORDING)
    assert "| accept length | 4.07" in agreed("report", RECORDING, "--markdown")


@pytest.mark.parametrize("name", ["vllm_ngram.log", "vllm_ngram.prom"])
def test_report_of_a_log_and_of_saved_metrics(agreed, name):
    counts = agreed("report", PASTES / name, "--json")["counts"]
    assert [counts[key] for key in ("drafts", "drafted", "accepted")] == [47, 188, 141]


def test_report_of_a_trace(agreed):
    report = agreed("report", CASES / "inputs/trace_pcie_oneshot.json", "--json")
    assert report["collectives"]["all_reduce"]["calls"] == 96
    assert report["budget_ms"]["transfer"] == 7.6


def test_view_shows_every_tab(command, tmp_path):
    with in_terminal("view", RECORDING, command=command, cwd=tmp_path) as terminal:
        terminal.wait_for("The interconnect", "3.56")
        for keys, phrase in [
            ("2", "sort by"),
            ("\r", "rank 1"),
            ("3", "accepted 92 of"),
            ("4", "all-reduce"),
            ("5", "by draft length"),
            ("6", "1. interconnect"),
        ]:
            terminal.press(keys)
            terminal.wait_for(phrase)
        terminal.press("q")
        assert terminal.exit_code() == 0
        assert not A_LIBRARY_COMPLAINS.search(terminal.text())


def test_export_writes_every_step(agreed, commands, tmp_path):
    agreed("export", RECORDING, "-o", "trace.json.gz")
    files = (tmp_path / name / "trace.json.gz" for name in commands)
    lowest, newest = (parsed(gzip.decompress(file.read_bytes())) for file in files)
    assert lowest == newest
    steps = [event for event in newest["traceEvents"] if event["name"] == "step"]
    assert len(steps) == 2 * RECORDED["steps"]


def test_export_serves_the_viewer(command, tmp_path):
    trace = tmp_path / "trace.json"
    with served(RECORDING, "-o", trace, command=command) as (export, url):
        url = urljoin(url, "/")  # our own user needs no token
        assert get(f"{url}localtrace") == (200, trace.read_bytes())
        page = get(f"{url}?startupCommands=")[1].decode()
        version = re.search(r'"stable": ?"(v[^"]+)"', page)[1]
        status, script = get(f"{url}{version}/frontend_bundle.js")
    assert status == 200
    assert b"/localtrace" in script
    assert b"ExpandTracksByRegex" in script
    assert not A_LIBRARY_COMPLAINS.search(export.stderr)


def test_compare_splits_the_change(agreed):
    change = agreed("compare", RECORDING, "sample:healthy", "--json")
    assert change["tokens_per_s"]["a"] == RECORDED["tokens_per_s"]
    effects = [part["effect"] for part in change["parts"].values()]
    assert sum(effects) == approx(change["tokens_per_s"]["b"] - change["tokens_per_s"]["a"])


def test_merge_gives_the_recording_of_the_whole_server(agreed, tmp_path):
    events = run_of()
    parts = [Part("a", [0]), Part("b", [1], ahead_ns=5 * S), Part("whole", [0, 1])]
    *nodes, whole = (part.write(tmp_path, events) for part in parts)
    agreed("merge", *nodes, "-o", "merged.specprof")
    merged, expected = agreed("report", "merged.specprof", "--json"), cli.report(whole)
    for key in ("steps", "counts", "step_ms", "budget_ms"):
        assert merged[key] == expected[key]


@pytest.mark.parametrize("name", PACKERS)
def test_report_of_a_compressed_archive(agreed, tmp_path, name):
    (tmp_path / "logs").write_bytes(PACKERS[name](tar_of({"a.log": vllm_run().encode()})))
    assert agreed("report", tmp_path / "logs", "--json")["accept_length"] == 2.5


def test_replay_with_a_tokenizer_from_the_hub(agreed, tmp_path):
    pair = CASES / "inputs/replay_text_pair.jsonl"
    words = ("replay", pair, "--tokenizer", "openai-community/gpt2", "--json")
    empty_cache = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    result = agreed(*words, env=empty_cache)
    assert (result["prompt_tokens"], result["completion_tokens"]) == (5, 7)
    assert max(each["tokens_per_step"] for each in result["per_request"]) == 3.5


@pytest.mark.parametrize("name", ["", "tokenizer.json"], ids=["folder", "file"])
def test_replay_of_text_equals_that_of_its_token_ids(agreed, tmp_path, name):
    def ids(text):
        return [WORDS.index(word) for word in text.split()]

    def replayed(lines, *options):
        traffic = "\n".join(map(json.dumps, lines))
        return agreed("replay", "-", "--ngram", "1-3", "--json", *options, input=traffic)

    chat = [{"role": "user", "content": "a b c"}, {"role": "assistant", "content": "a b c</s>é"}]
    texts = [{"prompt": "a b c a", "completion": "b c unknown a b"}, {"messages": chat}]
    tokens = [
        {"prompt": ids("<s> a b c a"), "completion": ids("b c ? a b")},
        {"prompt": ids("<s> user a b c </s> assistant"), "completion": ids("a b c </s> é </s>")},
    ]
    assert replayed(texts, "--tokenizer", Path(write_tokenizer(tmp_path), name)) == replayed(tokens)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (json.dumps(DESCRIPTION)[:99], "not a readable tokenizer.json"),
        (json.dumps(DESCRIPTION | UNKNOWN_PART), "server's release of tokenizers"),
    ],
    ids=["cut", "unknown part"],
)
def test_replay_refuses_a_bad_tokenizer(in_both, tmp_path, content, phrase):
    (tmp_path / "tokenizer.json").write_text(content)
    for result in in_both("replay", "-", "--tokenizer", tmp_path, input="{}"):
        cli.assert_user_error(result, phrase)


@needs_injector
def test_doctor_reads_nvml_and_a_server(in_both, tmp_path):
    environment = stub_environment(build_stub(tmp_path), "narrow no_p2p")
    with toy_server("queue") as toy:
        results = in_both("doctor", "--pid", toy.pid, "--json", env=environment)
    texts = (re.sub(r"Python 3[.\d]+", "Python", result.stdout) for result in results)
    lowest, newest = map(json.loads, texts)
    assert lowest == newest
    details = " ".join(check["detail"] for check in newest["machine"])
    for phrase in ("driver 999.1, 4 GPUs", "link Gen4 x4 now", "P2P is off"):
        assert phrase in details


def test_demo_says_that_it_needs_torch(in_both):
    for result in in_both("demo"):
        cli.assert_user_error(result, "needs torch", ".[demo]")


def test_linkbench_says_that_it_needs_torch(in_both):
    for result in in_both("linkbench", "--device", "cpu"):
        cli.assert_user_error(result, "torch")


def test_tune_reads_benchmark_results(agreed):
    results = (PASTES / f"benchmarks/vllm_{method}_1.json" for method in ("plain", "ngram"))
    cells = agreed("tune", *results, "--json")["cells"]
    assert {cell["k"] for cell in cells} >= set(range(9))
    assert sum(not cell["is_estimate"] for cell in cells) == 2


def test_tune_makes_runs_with_the_client_library(command, tmp_path):
    sweep, key = SmallSweep(tmp_path), "not-a-real-key"
    sweep.write_traffic([*(f"question {n}" for n in range(5)), "a private one, too long"])
    options = ("--lengths", 2, "--concurrency", 2, "--max-tokens", 9, "--json")
    keys = {"SPECPROF_API_KEY": key, "OPENAI_ORG_ID": "private", "OPENAI_LOG": "debug"}
    how = {"command": command, "cwd": tmp_path, "env": os.environ | keys}
    result = sweep.run(*options, server=("--api-key", key), **how)
    assert result.returncode == 0, result.stderr
    assert not A_LIBRARY_COMPLAINS.search(result.stderr)
    assert "private" not in result.stderr + str([e["headers"] for e in sweep.entries("headers")])
    assert sweep.recording("k2-c2").facts.client["requests"] == 5
    assert [c["k"] for c in json.loads(result.stdout)["cells"] if not c["is_estimate"]] == [0, 2]
