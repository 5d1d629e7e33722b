"""Debian's llama-server for aarch64, with every count checked against its own replies."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from specprof import load
from tests.rigs.base import HOST, Counts, options, request
from tests.rigs.llamacpp import LlamaCpp
from tests.support import cli
from tests.support.llamacpp import assert_counts_match, attached_here, needs_uprobes
from tests.support.rig import free_port

pytestmark = [
    pytest.mark.process,
    needs_uprobes,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server on PATH"),
]

PROMPTS = ("one", "another prompt", "and a third")
TOKENS = 60


@contextmanager
def llama_server(folder, method):
    pytest.importorskip("gguf")
    from tests.arm.tiny_llama import write

    port, log = free_port(), folder / "server.log"
    flags = options(model=write(folder / "target.gguf", noise=0), host=HOST, port=port, threads=1)
    flags += options(ctx_size=1024, parallel=len(PROMPTS), offline=True, spec_type=method)
    if method == "draft-simple":
        draft = write(folder / "draft.gguf", noise=0.1)
        flags += options(model_draft=draft, spec_draft_n_max=4, spec_draft_p_min=0)
    else:
        flags += options(spec_ngram_simple_size_n=2, spec_ngram_simple_size_m=4)

    def is_ready():
        time.sleep(0.3)  # the server needs the CPU more than this does
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            return json.loads(request(port, "/health"))["status"] == "ok"

    with log.open("w") as file:
        server = subprocess.Popen(["llama-server", *flags], stdout=file, stderr=file)
    try:
        cli.wait_until(is_ready, 300)
        yield server.pid, lambda prompt: LlamaCpp(None).generate(port, prompt, TOKENS)
        assert server.poll() is None, log.read_text()
    finally:
        server.kill()
        server.wait()


def total(replies):
    names = ("tokens", "drafted", "accepted")
    counts = Counts(*(sum(getattr(reply.counts, name) for reply in replies) for name in names))
    assert 0 < counts.accepted < counts.drafted
    return counts


def test_the_command_counts_what_the_server_does_and_changes_no_reply(tmp_path, path):
    with llama_server(tmp_path, "ngram-simple") as (pid, generate):
        unwatched = list(map(generate, PROMPTS))
        with cli.attached(pid, path):
            replies = list(map(generate, PROMPTS))
        assert replies == unwatched == list(map(generate, PROMPTS))
    report = assert_counts_match(path, total(replies), len(PROMPTS))
    assert report["engine"]["method"] == "ngram-simple"
    assert min(report["budget_ms"][part] for part in ("draft", "verify", "sample")) > 0


def test_a_draft_model_with_several_slots_at_once_over_several_attaches(tmp_path):
    with llama_server(tmp_path, "draft-simple") as (pid, generate), ThreadPoolExecutor() as pool:
        for cycle in range(3):
            path = tmp_path / f"{cycle}.specprof"
            with attached_here(pid, path):
                counts = total(list(pool.map(generate, PROMPTS)))
            recording = load(path)
            seen = recording.steps[["drafted", "accepted"]].sum().tolist()
            assert seen == [counts.drafted, counts.accepted]
            assert recording.steps["batch"].max() > 1
    assert_counts_match(path, counts, len(PROMPTS))
