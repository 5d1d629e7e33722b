"""The command line's errors and its export."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import cli
from tests.support.machine import needs_injector, needs_root
from tests.support.recordings import Step, write_recording


@pytest.fixture
def recorded(path):
    return write_recording(path, [Step(transfer_ms=5, wait_ms=1)] * 30)


@pytest.mark.process
@pytest.mark.parametrize("pid", [0, -1, 2**22, 10**30])
def test_a_missing_pid(tmp_path, pid):
    cli.assert_user_error(cli.run("attach", "--pid", pid, cwd=tmp_path), f"no process {pid}")
    assert not os.listdir(tmp_path)


@pytest.mark.process
@pytest.mark.parametrize("command", [["sleep", "60"], [sys.executable, "-c", "input()"]])
def test_a_process_that_is_no_server_is_left_alone(tmp_path, command):
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        try:
            result = cli.run("attach", "--pid", process.pid, cwd=tmp_path)
            cli.assert_user_error(result, "is not a server", "SGLang, vLLM", "--adapter")
            assert process.poll() is None
        finally:
            process.kill()
    assert not os.listdir(tmp_path)


@pytest.mark.process
@needs_injector
@needs_root
def test_denied_ptrace_names_the_fixes_that_need_no_restart_first(planted, path):
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv, from util-linux")
    # With fewer capabilities than the server, as in a container, even root may not trace it.
    command = ("setpriv", "--bounding-set=-sys_ptrace", *cli.SPECPROF)
    result = cli.run("attach", "--pid", planted.pids[0], "-o", path, command=command)
    fixes = [
        "sudo ",
        "docker exec",
        "kubectl debug",
        "With a restart",
        "specprof run",
        "--cap-add",
        "securityContext",
    ]
    cli.assert_user_error(result, "ptrace", "denied", *fixes)
    assert sorted(fixes, key=result.stderr.index) == fixes
    assert not path.exists()


@pytest.mark.process
def test_no_file_is_overwritten_unasked_or_by_an_attach_that_fails(recorded):
    content = recorded.read_bytes()
    cli.assert_user_error(cli.run("attach", "--pid", 0, "-o", recorded), "exists", "--force")
    cli.assert_user_error(cli.run("attach", "--pid", 0, "-o", recorded, "--force"), "no process")
    cli.assert_user_error(cli.run("export", recorded, "-o", recorded, "--force"), "itself")
    assert recorded.read_bytes() == content


@pytest.mark.process
@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["report", "missing.specprof"], "does not exist"),
        (["report", "run.specprof", "sample:interconnect"], "is a recording"),
        (["view", "run.specprof"], "needs a terminal"),
        (["report", "run.specprof", "--good", "speed=1"], "link-latency-us"),
        (["report", "run.specprof", "--good", "host-share=1"], "below 1"),
        (["report", "run.specprof", "--baseline", "missing.log"], "does not exist"),
        (["export", "run.specprof", "-o", "no/such/trace.json"], "does not exist"),
    ],
)
def test_bad_input_gets_one_message(recorded, arguments, phrase):
    cli.assert_user_error(cli.run(*arguments, cwd=recorded.parent), phrase)


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf", "fast"])
def test_a_baseline_rate_must_be_a_positive_number(recorded, rate):
    result = cli.run("report", recorded, "--baseline-tps", rate)
    assert result.returncode == 2
    assert "--baseline-tps" in result.stderr


def test_options_reach_the_analysis(recorded):
    report = cli.report(recorded, "--baseline-tps", 100, "--good", "link-latency-us=500")
    assert report["baseline"] == {"step_ms": 10, "origin": "given"}
    assert report["what_if"]["interconnect"]["gain"] == 1


@pytest.mark.process
def test_output_that_cannot_be_written_gets_one_message(recorded):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*cli.SPECPROF, "report", recorded], stdout=full, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in result.stderr


@pytest.mark.process
def test_help_imports_nothing_heavy():
    result = cli.run("--help", command=(sys.executable, "-X", "importtime", "-m", "specprof"))
    assert "attach" in result.stdout
    assert not [name for name in ("numpy", "pandas", "textual", "torch") if name in result.stderr]


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_export_nests_collectives_in_phases_in_steps_on_each_ranks_track(recorded, name):
    trace = recorded.with_name(name)
    assert cli.run("export", recorded, "-o", trace).returncode == 0
    content = gzip.decompress(trace.read_bytes()) if name.endswith(".gz") else trace.read_bytes()
    events = json.loads(content)["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0", "rank 1"]
    spans = [event for event in events if event["ph"] == "X"]
    by_place = {(e["name"], e["pid"], e["args"]["step"]): e for e in spans}
    assert len(spans) == 30 * 2 * (4 + 10)
    assert by_place["step", 1, 3]["dur"] == 15_900
    assert by_place["step", 1, 3]["args"]["accepted"] == 2
    for span in spans:
        parent_name = "verify" if span["name"] == "all_reduce" else "step"
        parent = by_place[parent_name, span["pid"], span["args"]["step"]]
        assert (
            parent["ts"] <= span["ts"] <= span["ts"] + span["dur"] <= parent["ts"] + parent["dur"]
        )


@pytest.mark.process
@pytest.mark.parametrize("value", ["0", "201", "always", "2.5"])
def test_kernels_takes_a_number_of_steps_or_continuous(value):
    result = cli.run("attach", "--kernels", value)
    assert result.returncode == 2
    assert "give from 1 to 200 steps, or continuous" in result.stderr


@pytest.mark.process
def test_continuous_kernels_by_url_are_refused_before_any_request():
    result = cli.run("attach", "--url", "127.0.0.1:1", "--kernels", "continuous")
    cli.assert_user_error(result, "must enter the server", "--kernels 20")
