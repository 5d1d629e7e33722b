"""`--adapter`: reading the file, finding its server, and its mistakes."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from specprof.collectors.attach.adapter_file import read_adapter
from specprof.collectors.discovery.servers import SIGNATURES, servers_among, unsigned_at
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.collectors.probe.declare import Signature
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.records import ABSENT
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.run import SAMPLE_ADAPTER, SAMPLE_SERVER
from tests.support.toy import Probed, toy_server

SAMPLE = SAMPLE_ADAPTER.read_text()
TOY = """\
from toy import engine
from specprof.adapter import Idle, Phase, Step, Timed, Watch
def locate(): return engine
def describe(engine): return {"method": "toy"}
def hooks(engine, installer):
    steps = installer.tracker
    def count(drafted, accepted):
        steps.add_request(drafted=drafted, accepted=accepted, context_tokens=9)
    yield Step(engine, "step")
    yield Timed(engine, "verify", Phase.VERIFY)
    yield Watch(engine, "finish", count)
"""
ADD = "steps.add_request(drafted=drafted, accepted=accepted, context_tokens=9)"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mine.py"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.replace("\n", "\r\n").encode("utf-16"),
        SAMPLE.replace("\n", "  \r\n").encode(),
        f"# coding: latin-1\n# é\n{SAMPLE}".encode("latin-1"),
        f"```python\n{SAMPLE}```\n\n".encode(),
        re.sub(r"(?m)^", "    ", SAMPLE).encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF and blanks", "coding line", "fence", "indented"],
)
def test_a_file_as_people_save_it(file, saved):
    file.write_bytes(saved)
    adapter = read_adapter(file)
    assert adapter.signature == Signature(r".*custom_server\.py")
    assert re.sub(r" +\n", "\n", adapter.source).endswith(SAMPLE)


@pytest.mark.parametrize("engine", SIGNATURES)
def test_a_built_in_adapter_is_a_valid_file(file, engine):
    file.write_text(adapter_source(engine))
    assert read_adapter(file).signature == SIGNATURES[engine]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOY.replace("locate():", "locate()"), "mine.py:3: syntax error"),
        (TOY.replace("def describe", "def about"), "no function describe(server)"),
        (TOY.replace(", installer", ""), "mine.py:5: this must be `def hooks(server, installer)`"),
        (TOY.replace("Idle", "Idel"), "mine.py:2: specprof.adapter has no `Idel`"),
        (TOY.replace("Timed, ", ""), "mine.py:10: the name `Timed`"),
        (f"from specprof.cli import main\n{TOY}", "mine.py:1: specprof.cli does not exist inside"),
        (SAMPLE.replace('r".*', 'r"(.*'), "not a regular expression"),
        (SAMPLE.replace('r".*custom_server\\.py"', "Engine.title"), "without running the file"),
        (f"{TOY}#{'-' * 200_000}", "too large"),
        (f"{TOY}\n\n# \udce9", "mine.py:14: this is not utf-8 text"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_that_shows_in_the_file(file, text, message):
    file.write_text(text, errors="surrogateescape")
    with pytest.raises(SpecprofError, match=re.escape(message)):
        read_adapter(file)


@pytest.fixture(scope="module")
def toy():
    with toy_server("busy", has_door=True) as toy:
        yield toy
        assert toy.ask()["wrong"] == 0


@pytest.mark.process
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from toy ", "from tyo ", "mine.py:1: ModuleNotFoundError: the server has no module"),
        ('{"method": "toy"}', "None", "mine.py:4: describe() must return a dict"),
        ('"method"', '"metod"', "mine.py:4: describe() has no key 'metod'"),
        ('Step(engine, "step")', '"step"', "mine.py:9: hooks() gave a str"),
        ('"finish"', '"moved"', "mine.py:11: this version of the engine has no Engine.moved"),
        ("count(drafted, accepted)", "count()", "takes 0 positional arguments but 2 were given"),
        ("accepted=accepted", "accepted=4", "mine.py:8: `accepted` is above `drafted`"),
        ("accepted=accepted", "accepted=1.0", "mine.py:8: `accepted` is a float"),
        (ADD, "steps.count(1, 0, 1, 4, 9, (1, 2, 3))", "mine.py:8: 3 numbers do not make rows"),
        (ADD, "raise SystemExit", "mine.py:8: a callback raised SystemExit"),
        (ADD, "steps.begin(1.0)", "mine.py:8: a step's key is a float"),
        (ADD, "steps.add_prefill(tokens=-1)", "mine.py:8: `tokens` is negative"),
        ('"step")', '"step", lambda: None)', "mine.py:9: the hook on Engine.step failed"),
        ('"toy"}', '"toy", "ranks": 2}', "mine.py:9: the hook on Engine.step failed (on several"),
        ("yield Step(", "yield Idle(", "mine.py:8: a request can be added only where a Step"),
        (ADD, "int('a PROMPT'.lower())", "mine.py:8: ValueError"),
        (ADD, "getattr(engine, 'a PROMPT'.lower())", "mine.py:8: AttributeError"),
    ],
)
def test_a_mistake_that_shows_in_the_server(core, toy, old, new, message):
    with Probed(toy.pid, Adapter(TOY.replace(old, new), "mine.py")) as probed:
        probed.wait_for(State.FAILED)
        assert not toy.ask()["hooked"]
    assert message in probed.attachment.cause
    assert "prompt" not in probed.attachment.cause
    assert probed.table("steps").empty


@pytest.mark.process
def test_a_part_without_a_hook_is_absent_and_not_zero(core, toy):
    with Probed(toy.pid, Adapter(TOY, "mine.py")) as probed:
        probed.wait_for_steps(5)
    times = probed.table("step_times")
    assert set(times["draft_ns"]) == set(times["sample_ns"]) == {ABSENT}
    assert times["verify_ns"].min() > 0
    assert "no hook" in probed.attachment.facts.absent["draft"]


@pytest.mark.process
def test_a_gpu_that_is_taken_after_hooking_is_not_timed_on_the_host(core):
    take_gpu = "sys.modules['torch.cuda'] = types.SimpleNamespace(is_initialized=lambda: True)"
    adapter = Adapter(f"import sys, types\n{TOY}    {take_gpu}\n", "mine.py")
    with toy_server("busy", has_door=True) as toy, Probed(toy.pid, adapter) as probed:
        probed.wait_for_steps(5)
    assert set(probed.table("step_times")["verify_ns"]) == {ABSENT}
    assert "CUDA events failed" in probed.attachment.facts.absent["verify"]


@contextmanager
def running(*command, **variables):
    environment = {**os.environ, **variables}
    with psutil.Popen(command, env=environment, stdin=subprocess.PIPE) as process:
        try:
            cli.wait_until(process.environ)  # it is empty until the exec is over
            yield process
        finally:
            process.kill()


@pytest.mark.process
@needs_injector
def test_the_documented_example_attaches(path):
    with running(sys.executable, SAMPLE_SERVER) as server:
        arguments = ("--pid", server.pid, "--adapter", SAMPLE_ADAPTER, "--duration", 0.5)
        result = cli.run("attach", *arguments, "-o", path)
        assert "recording custom, 1 rank" in result.stderr
        assert re.search(r"accepted +[1-9]\d* of", result.stdout)
        assert server.poll() is None


@pytest.mark.process
def test_without_a_signature_the_server_must_be_named(file, path):
    file.write_text(TOY)
    cli.assert_user_error(cli.run("attach", "--adapter", file, "-o", path), "SIGNATURE", "--pid")


@pytest.mark.process
def test_without_a_signature_a_rank_leads_to_its_siblings_in_order():
    # They need a parent of their own, since pytest may have started another server's ranks too.
    script = 'exec 3<&0; for n in 1 0; do RANK=$n "$0" -c "$1" <&3 & echo $!; done; wait'
    command = ["sh", "-c", script, sys.executable, "import sys; sys.stdin.read()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"WORLD_SIZE": "2"}, **pipes) as launcher:
        second, first = (psutil.Process(int(launcher.stdout.readline())) for _ in range(2))
        cli.wait_until(lambda: all("RANK" in rank.environ() for rank in (first, second)))
        (found,) = unsigned_at("mine", second.pid)
        assert found.server.processes == [first, second]


@pytest.mark.process
def test_mpi_ranks_group_by_job_and_belong_to_the_first_engine_that_matches():
    signatures = {name: Signature(libraries=("python",)) for name in ("first", "second")}
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(
                running(sys.executable, "-c", "input()", PMIX_RANK=rank, PMIX_NAMESPACE=job)
            )
            for job in "ab"
            for rank in "01"
        ]
        pids = [rank.pid for rank in ranks]
        servers = servers_among(map(psutil.Process, pids), signatures)
    found = [(server.engine, [p.pid for p in server.processes]) for server in servers]
    assert found == [("first", pids[:2]), ("first", pids[2:])]
