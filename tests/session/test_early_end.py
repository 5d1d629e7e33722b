"""A server that ends within moments of an attach is an error that says so."""

import re
from types import SimpleNamespace

import pytest

import specprof
from specprof.model.state import State
from specprof.session.live import run
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.toy import ADAPTER, ADAPTER_FILE, toy_server

ARMED, LOADING, RECORDING = State.ARMED, State.LOADING, State.RECORDING
ENDS_IN_ITS_SIXTH_STEP = """
    import itertools, os
    turns = itertools.count(1)
    yield Watch(engine, "draft", lambda: next(turns) == 6 and os._exit(0))
"""


@pytest.mark.process
@needs_injector
def test_it_exits_with_2_and_keeps_the_steps(tmp_path, path):
    adapter = tmp_path / "fatal.py"
    adapter.write_text(ADAPTER + ENDS_IN_ITS_SIXTH_STEP)
    with toy_server("busy", exit_code=0) as toy:
        result = cli.run("attach", "--pid", toy.pid, "--adapter", adapter, "-o", path)
    assert result.returncode == 2
    ended = rf"specprof: the server ended about [\d.]+ s after specprof attached.*{toy.pid} exited"
    assert re.search(f"{ended}.*specprof may be the cause", result.stderr)
    assert "tokens per step" in result.stdout
    assert len(specprof.load(path).steps) >= 5


@pytest.mark.process
@needs_injector
def test_a_server_that_ends_while_armed_leaves_no_empty_file(path):
    with toy_server("join", exit_code=0) as toy:
        cli.wait_until(lambda: toy.ask(run=1)["steps"])
        with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE, until=["armed"]) as attach:
            toy.process.stdin.close()
            assert attach.process.wait(60) == 2
    assert "specprof may be the cause" in attach.stderr
    assert not path.exists()


@pytest.mark.parametrize(
    ("polls", "gone_at_s", "opening"),
    [
        ({}, 0.1, "0.1 s after specprof attached: "),
        ({0: RECORDING, 2.8: RECORDING}, 3.05, "3.0 s after specprof attached: "),
        ({0: RECORDING}, 20, "20.0 s after specprof attached: "),  # nobody looked meanwhile
        ({0: ARMED, 60: ARMED}, 60.2, "60.2 s after specprof attached, with the probe still"),
        ({0: ARMED, 60: RECORDING, 61: RECORDING}, 61.2, "61.2 s after specprof attached, just"),
        ({0: LOADING, 60: RECORDING}, 60.2, "60.2 s after specprof attached, just"),
        ({0: RECORDING, 3.1: RECORDING}, 3.3, None),
        ({0: LOADING, 60: LOADING}, 60.2, None),
        ({0: ARMED, 60: RECORDING, 64: RECORDING}, 64.2, None),
    ],
)
def test_which_ends_are_early(monkeypatch, polls, gone_at_s, opening):
    now_s = 0
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: now_s))
    watch = run.EarlyEnd()
    for at_s, state in (polls | {gone_at_s: State.SERVER_GONE}).items():
        now_s = at_s
        watch.after_poll(SimpleNamespace(state=state, cause="it exited"), {})
    if opening is None:
        assert watch.error is None
    else:
        assert str(watch.error).startswith(f"the server ended about {opening}")
