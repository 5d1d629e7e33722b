"""`specprof tune` from start to end on real engines. Its cells must agree with the client."""

import itertools
import json
import re
import sys

import psutil
import pytest

import specprof
from specprof.collectors.endpoints.client import parse_address
from specprof.collectors.load.readiness import is_taken
from specprof.session.sweep.folder import Run
from tests.rigs import control
from tests.rigs.base import HOST, SLOTS
from tests.support import cli
from tests.support.llamacpp import SMALL_TARGET, needs_uprobes
from tests.support.machine import needs_injector
from tests.support.rig import ROOT, free_port, serve_command
from tests.support.toy import SERVERS
from tests.support.tuning_runs import living

pytestmark = needs_injector
LENGTH, TOKENS, TOLERANCE = 3, 24, 0.05
RUNS = list(itertools.product((0, LENGTH), (1, SLOTS)))
FLAGS = {
    "llamacpp": "--spec-type ngram-simple --spec-ngram-simple-size-n 2 "
    "--spec-ngram-simple-size-m {k}",
    "vllm": '--speculative-config {"method": "ngram", "prompt_lookup_min": 2, '
    '"prompt_lookup_max": 4, "num_speculative_tokens": {k}}',
    "sglang": "--speculative-algorithm NGRAM --speculative-num-draft-tokens {k+1} "
    "--speculative-ngram-max-bfs-breadth 1 --speculative-ngram-capacity 100000",
}
WHO = ("keeper", "baker", "pilot", "nurse")
DID = ("lit the lamp", "rang the bell", "read the map", "fed the horses")


def on_each_engine(in_ci=None):
    marks = {name: [pytest.mark.engine(in_ci=name == in_ci)] for name in FLAGS}
    marks["llamacpp"].append(needs_uprobes)
    return pytest.mark.parametrize("name", [pytest.param(n, marks=m) for n, m in marks.items()])


def write_traffic(path, prompts):
    settings = {"max_tokens": TOKENS, "temperature": 0, "ignore_eos": True}
    texts = (f"The {who} {did}. The {who} {did}. The" for who in WHO for did in DID)
    lines = (json.dumps({"prompt": text, **settings}) for text in itertools.islice(texts, prompts))
    path.write_text("\n".join(lines))
    return path


def tune_words(name, port, folder, *load):
    engine = control.ENGINES[name](None)
    control.install(engine)
    plain = SMALL_TARGET if name == "llamacpp" else ()
    options = ("--url", f"{HOST}:{port}", "--with", FLAGS[name], "-o", folder, "--json")
    options += ("--lengths", LENGTH, "--concurrency", f"1,{SLOTS}")
    server = serve_command(name, engine.version, "none", 1, port, plain)
    return ("tune", *options, *load, "--", *server)


def tuned(name, port, folder, *load, command=cli.SPECPROF):
    """Returns the measured cells in the order of RUNS, and how often a server was started."""
    result = cli.run(*tune_words(name, port, folder, *load), cwd=ROOT, command=command)
    print(result.stderr)
    assert result.returncode == 0
    assert not is_taken(parse_address(f"{HOST}:{port}"))
    cells = {(c["k"], c["batch"]): c for c in json.loads(result.stdout)["cells"] if c["source"]}
    assert sorted(cells) == RUNS
    return [cells[run] for run in RUNS], len(re.findall("(?m)^starting", result.stderr))


def recordings_in(folder):
    return [specprof.load(folder / f"{Run(*run).name}.specprof") for run in RUNS]


def assert_agree(cells, clients):
    gaps = {
        (run, figure): cell[figure] / client[figure] - 1
        for run, cell, client in zip(RUNS, cells, clients, strict=True)
        for figure in ("tokens_per_s", "token_ms")
    }
    print(*(f"{what}: {gap:+.1%}" for what, gap in gaps.items()), sep="\n")
    assert max(map(abs, gaps.values())) < TOLERANCE


@on_each_engine(in_ci="llamacpp")
def test_with_traffic_the_cells_agree_with_the_client(name, tmp_path):
    traffic, folder, requests = (
        write_traffic(tmp_path / "t.jsonl", 16),
        tmp_path / "runs",
        2 * SLOTS,
    )
    cells, starts = tuned(name, free_port(), folder, "--traffic", traffic, "--requests", requests)
    assert starts == 2
    recordings = recordings_in(folder)
    assert_agree(cells, [recording.facts.client for recording in recordings])
    for (k, _), cell, recording in zip(RUNS, cells, recordings, strict=True):
        assert 0 < cell["first_token_ms"] == pytest.approx(recording.facts.client["first_token_ms"])
        assert not recording.facts.has_windows  # so the cell is from the steps, not the client
        assert bool(recording.steps["accepted"].sum()) == bool(k)
        # With none of the warm-up. A request's first token comes from its prefill.
        assert recording.steps["delivered"].sum() == requests * (TOKENS - 1)


@on_each_engine()
def test_with_a_load_command_the_cells_agree_with_its_own_figures(name, tmp_path):
    traffic, figures, port = write_traffic(tmp_path / "t.jsonl", 12), tmp_path / "own", free_port()
    client = f"{sys.executable} {SERVERS / 'timing_client.py'}"
    load = f"{client} {port} {traffic} {{concurrency}} {figures}"
    cells, starts = tuned(name, port, tmp_path / "runs", "--load", load)
    assert starts == (3 if name == "sglang" else 2)  # its lookup keeps a cache
    assert_agree(cells, list(map(json.loads, figures.read_text().splitlines())))


@needs_uprobes
@pytest.mark.engine(in_ci=False)
def test_without_privileges_llamacpp_is_recorded_through_its_url(tmp_path):
    traffic, folder = write_traffic(tmp_path / "t.jsonl", 16), tmp_path / "runs"
    unprivileged = ("setpriv", "--bounding-set=-sys_admin", *cli.SPECPROF)
    load = ("--traffic", traffic, "--requests", 2 * SLOTS, "--chat")
    cells, _ = tuned("llamacpp", free_port(), folder, *load, command=unprivileged)
    recordings = recordings_in(folder)
    assert {recording.facts.source for recording in recordings} == {"url"}
    assert_agree(cells, [recording.facts.client for recording in recordings])


@on_each_engine()
def test_killing_specprof_in_mid_run_leaves_nothing_of_the_engine(name, tmp_path):
    began, folder = tmp_path / "began", tmp_path / "runs"
    load = ("--load", f"sh -c 'touch {began}; sleep 600' {{concurrency}}")
    with cli.started(*tune_words(name, free_port(), folder, *load), cwd=ROOT) as tune:
        cli.wait_until(began.exists, 600)
        pids = [each.pid for each in psutil.Process(tune.process.pid).children(recursive=True)]
    print(f"{len(pids)} processes ran below specprof")
    cli.wait_until(lambda: not living(pids))
    assert [each.name for each in folder.glob("[!.]*")] == ["logs"]
