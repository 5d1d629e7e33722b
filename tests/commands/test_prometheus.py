"""`--prometheus`, `--max-size` and `--no-recording` on the command line."""

import os
import re
import socket
import sys

import pytest
from click.testing import CliRunner

import specprof
from specprof.commands.attach import attach
from specprof.commands.options import size_in_bytes
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.prometheus import scrape, scrape_when, url_of
from tests.support.replay import replay, saved
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER, assert_counts_are_the_scripts_own
from tests.support.terminal import in_terminal
from tests.support.toy import ADAPTER_FILE, toy_server

# The toy would take half a minute to fill the smallest cap.
WITH_SMALL_CAPS = (
    sys.executable,
    "-c",
    "from specprof.commands import options; options.SMALLEST_CAP_BYTES = 0; "
    "import specprof.__main__",
)


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [("1MB", 10**6), ("2.5 gb", 25 * 10**8), ("2GiB", 2**31), ("1T", 10**12)],
)
def test_sizes(text, size_bytes):
    assert size_in_bytes(text) == size_bytes


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--max-size 500", "a number and a unit"),
        ("--max-size nanMB", "a number and a unit"),
        ("--max-size 999kB", "1MB or more"),
        ("--no-recording -o x", "not both"),
        ("--prometheus-window 5", "needs --prometheus"),
        ("--prometheus 0 --prometheus-window nan", "not a finite number"),
        ("--prometheus=", "PORT or HOST:PORT"),
    ],
)
def test_bad_options_are_refused(arguments, phrase):
    result = CliRunner().invoke(attach, ["--pid", str(os.getpid()), *arguments.split()])
    assert result.exit_code
    assert phrase in f"{result.output}{result.exception}"


@pytest.mark.process
@needs_injector
def test_a_port_in_use_is_refused_before_any_server_is_touched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, replay() as server:
        port = ("--prometheus", taken.getsockname()[1])
        server.show("vllm", 0)
        for words in (("attach", "--url", server.url, *port), ("run", *port, "--", "touch", "ran")):
            cli.assert_user_error(cli.run(*words, cwd=tmp_path), "the port is in use")
    assert (server.requests, os.listdir(tmp_path)) == ([], [])


@pytest.mark.process
def test_a_url_is_exported_with_no_file(tmp_path):
    counts = saved("vllm")["counts"]
    with replay() as server:
        server.show("vllm", 0)
        flags = ("--url", server.url, "--prometheus", 0, "--no-recording")
        with cli.started("attach", *flags, cwd=tmp_path) as command:
            command.wait_for("recording")
            server.show("vllm", -1)
            values = scrape_when(url_of(command), lambda values: "tokens_per_step" in values)
            server.routes = {}
            scrape_when(url_of(command), lambda values: values["state{state=unreachable}"])
            assert os.listdir(tmp_path) == []
            command.stop()
    assert values["accepted_tokens_total"] == counts["accepted"]
    assert values["drafted_tokens_total"] == counts["drafted"]
    assert "step_seconds{estimated=true}" in values
    assert not [key for key in values if key.startswith(("step_part", "lost_steps"))]
    assert f"{counts['accepted']} of {counts['drafted']} drafted" in command.stdout
    assert ("no recording was written" in command.stderr, os.listdir(tmp_path)) == (True, [])


@pytest.mark.process
@needs_injector
def test_run_reports_without_a_file(tmp_path):
    flags = ("--prometheus", 0, "--no-recording", "--adapter", SAMPLE_ADAPTER)
    result = cli.run("run", *flags, "--", sys.executable, SAMPLE_SERVER, 1, cwd=tmp_path)
    assert_counts_are_the_scripts_own(result)
    assert [file.suffix for file in tmp_path.iterdir()] == [".log"]


@pytest.mark.process
@needs_injector
def test_the_dashboard_works_without_a_file():
    flags = ("--adapter", ADAPTER_FILE, "--prometheus", 0, "--no-recording")
    with toy_server("busy") as toy, in_terminal("attach", "--pid", toy.pid, *flags) as terminal:
        terminal.wait_for("tok/s", "verify")
        terminal.press("q")
        assert terminal.exit_code() == 0


@pytest.mark.slow
@needs_injector
@pytest.mark.parametrize("is_killed", [False, True])
def test_counters_outlast_the_cap_and_the_file_outlasts_specprof(path, is_killed):
    flags = ("--adapter", ADAPTER_FILE, "--prometheus", 0, "--max-size", "260kB")
    with (
        toy_server("busy") as toy,
        cli.attached(toy.pid, path, *flags, command=WITH_SMALL_CAPS) as command,
    ):
        url, counted = url_of(command), [0]

        def has_trimmed():
            counted.append(scrape(url)["steps_total"])
            recording = specprof.load(path)
            assert not recording.damaged
            assert path.stat().st_size <= 260_000
            return recording.facts.trimmed_steps > len(recording.steps)

        cli.wait_until(has_trimmed)
        scrape_when(url, lambda values: "step_part_seconds{part=verify}" in values)
        counted.append(scrape(url)["steps_total"])
        if is_killed:
            command.process.kill()
            command.process.wait()
    report = cli.report(path)
    assert counted == sorted(counted)
    assert report["trimmed_steps"] + report["steps"] >= counted[-1] > report["steps"] > 0
    assert (report["damaged"], report["lost_steps"]) == (False, 0)
    assert report["tokens_per_step"] == pytest.approx(2.5, abs=0.1)
    if not is_killed:
        said = " ".join(command.stdout.split())
        assert f"oldest {report['trimmed_steps']:,} steps were left out" in said
        assert re.search(rf"the last {report['steps']:,} steps", said)
        assert os.listdir(path.parent) == [path.name]
