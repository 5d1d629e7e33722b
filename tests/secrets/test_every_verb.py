"""A marker in command lines, the environment, URLs, models' names and paths is in no output."""

import json
import re
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

import specprof
from specprof.cli import verbs
from tests.secrets.support import (
    KEYS,
    MARK,
    OTHER_HOME,
    URL,
    Planted,
    as_an_older_release_left_it,
    assert_clean,
    content_of,
)
from tests.support import cli, logs, nodes
from tests.support.machine import needs_injector
from tests.support.recordings import Step, accepting, write_recording
from tests.support.replay import ENGINES, replay, saved
from tests.support.run import launched
from tests.support.terminal import in_terminal
from tests.support.tuning_runs import SmallSweep

pytestmark = [needs_injector, pytest.mark.slow]
CASES = Path(__file__).parents[1] / "fixtures/secrets"
MODEL = "llama.gguf"
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with NO_PROXY.open(url, timeout=60) as reply:
        return reply.read().decode("latin-1")


def old_recording(planted):
    steps = accepting(Step(), 0, 1, 2, 3)
    return as_an_older_release_left_it(write_recording(planted.home / "old.specprof", steps))


def vllm_log(planted):
    prompt = re.search(".*Received request.*\n", (CASES / "prompt_leak.log").read_text())[0]
    text = (CASES / "model_url.log").read_text() + prompt
    text = text.replace("SECRET", MARK).replace("/home/user", OTHER_HOME)
    by_grep = "".join(f"{OTHER_HOME}/vllm.log:{line}\n" for line in text.splitlines())
    return planted.file("vllm.log", by_grep)


def has_steps(path):
    recording = specprof.load(path)
    return len(recording.step_times) > 40 or len(recording.windows)


def meet_attach(planted):
    with ExitStack() as stack:
        for _ in range(2):
            server = subprocess.Popen(planted.server, stdout=subprocess.PIPE, **planted.options)
            stack.enter_context(server)
            stack.callback(server.kill)
            assert MARK.encode() in server.stdout.readline()
        listed = f"serve.py --model {MODEL} ..."
        planted.run("attach", "--adapter", planted.adapter, shows=listed, exit_code=2)
        path, adapter = planted.out / "pid.specprof", ("--adapter", planted.adapter)
        baseline = ("--baseline", old_recording(planted))
        with in_terminal(
            "attach", "--pid", server.pid, "-o", path, *adapter, *baseline, **planted.environment
        ) as terminal:
            terminal.wait_for(MODEL)
            cli.wait_until(lambda: has_steps(path))
            assert_clean(terminal.text())
            terminal.press("q")
            assert terminal.exit_code() == 0
            assert_clean(terminal.text(), "~/")
        assert_clean(content_of(path), "~/tok")
    for engine in ENGINES:
        attach_by_url(planted, engine)


def attach_by_url(planted, engine):
    def routes(poll):
        text = json.dumps(saved(engine)["constant"] | saved(engine)["polls"][poll])
        return json.loads(re.sub(r'(?<=")[\w/]*(target|llama|eagle)(\.gguf)?(?=\\?")', URL, text))

    path = planted.out / f"{engine}.specprof"
    with replay() as server:
        server.routes = routes(0)
        url = f"http://me:{quote(f'{MARK}/', safe='')}@{server.url}/v1?key={MARK}"
        options = ("--url", url, "-o", path, "--prometheus", "0")
        with cli.started("attach", *options, **planted.options) as attach:
            attach.wait_for("recording")
            server.routes = routes(-1)
            cli.wait_until(lambda: has_steps(path))
            metrics = re.search(r"http://\S+/metrics", attach.stderr)[0]
            cli.wait_until(lambda: MODEL in fetch(metrics))
            assert_clean(fetch(metrics), MODEL)
            attach.stop()
    assert_clean(attach.stdout + attach.stderr, MODEL)


def meet_run(planted):
    path, command = planted.out / "run.specprof", ("--adapter", planted.adapter, *planted.server)
    with launched(path, *command, umask=0, **planted.options) as run:
        run.wait_for("recording")
        cli.wait_until(lambda: has_steps(path))
        run.stop()
    assert_clean(run.stdout, MODEL)
    assert_clean(run.stderr, "Received request")
    assert MARK in content_of(planted.out / "run.log")
    planted.run("run", f"vllm serve {URL} {KEYS[0]} {KEYS[1]}", shows=MODEL, exit_code=2)


def meet_demo(planted):
    planted.run("demo", "--model", URL, shows="did not start", exit_code=2)


def meet_report(planted):
    metrics = (logs.PASTES / "vllm_ngram.prom").read_text().replace('"target"', f'"{URL}"')
    planted.run("report", vllm_log(planted), planted.file("a.prom", metrics), "--json", shows=MODEL)
    recording = old_recording(planted)
    for view in ("--markdown", "--html"):
        planted.run("report", recording, view, shows="~/plain.log")


def meet_view(planted):
    with in_terminal("view", old_recording(planted), **planted.environment) as terminal:
        terminal.wait_for(MODEL)
        assert_clean(terminal.text())
        terminal.press("q")
        assert terminal.exit_code() == 0


def meet_export(planted):
    path = planted.out / "trace.json.gz"
    planted.run("export", vllm_log(planted), "-o", path, shows="~/out/trace.json.gz")
    assert_clean(content_of(path), MODEL)
    options = (old_recording(planted), "--open", "-o", "served.json")
    with cli.started("export", *options, **planted.options) as export:
        export.wait_for("serving")
        origin = re.search(r"http://127[\d.:]+/", export.stderr)[0]
        assert_clean(fetch(f"{origin}localtrace"), MODEL)
        export.stop()
    assert_clean(export.stdout + export.stderr)


def meet_compare(planted):
    other = write_recording(planted.home / "b.specprof", accepting(Step(), 0, 1, 1, 3), model="b")
    planted.run("compare", old_recording(planted), other, shows=MODEL)


def meet_tune(planted):
    sweep = SmallSweep(planted.home)
    sweep.folder = planted.out / "runs"
    sweep.write_traffic({"prompt": f"{MARK} {number}", "max_tokens": 9} for number in range(6))
    server = ("--model", URL, *KEYS[2:], "--exits-at", 1)
    words = sweep.words("--lengths", "1,2", "--concurrency", 1, server=server)
    planted.run(*words, shows="saved ~/out/runs/k2-c1.specprof")
    planted.run("tune", sweep.folder, "--html", shows="<table")
    words = words[: words.index("--") + 1]
    planted.run(*words, f"vllm serve {URL} {KEYS[0]} {KEYS[1]}", shows=MODEL, exit_code=2)


def meet_merge(planted):
    events, path = nodes.run_of(), planted.out / "merged.specprof"
    parts = [nodes.Part(name, [at]).write(planted.home, events) for at, name in enumerate("ab")]
    planted.run("merge", *map(as_an_older_release_left_it, parts), "-o", path, shows="~/plain.log")
    assert_clean(content_of(path), MODEL)


def meet_replay(planted):
    line = {"model": URL, "prompt": MARK, "prompt_token_ids": [1, 2] * 9, "token_ids": [1, 2] * 9}
    traffic = planted.file("traffic.jsonl", json.dumps(line))
    options = ("--recording", old_recording(planted), "--json")
    planted.run("replay", traffic, *options, shows='"prompt_tokens": 18')
    planted.run("replay", traffic, "--tokenizer", URL, shows=MODEL, exit_code=2)


def meet_linkbench(planted):
    options = ("--like", old_recording(planted), "--ranks", 1, "--hidden-size", 8)
    planted.run("linkbench", *options, "-o", planted.out / "link.txt", shows="~/out/link.txt")


def meet_doctor(planted):

    with subprocess.Popen(
        ["sglang::scheduler", "-c", "print(flush=True); input()", "--model-path", URL, *KEYS],
        executable=planted.server[0],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        **planted.options,
    ) as server:
        server.stdout.readline()
        planted.run("doctor", "--pid", server.pid, "--json", shows=f"--model-path {MODEL}")
        server.kill()


@pytest.mark.parametrize("verb", verbs.commands)
def test_no_verb_lets_a_marker_out(verb, tmp_path):
    assert f"meet_{verb}" in globals(), "a new verb needs a function that makes it meet the marker"
    planted = Planted(tmp_path)
    globals()[f"meet_{verb}"](planted)
    planted.assert_files_are_clean()
