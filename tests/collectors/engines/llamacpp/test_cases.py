"""A real llama-server in harder circumstances: lost hits, missing symbols, containers, devices."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

import specprof
from specprof.collectors.discovery.servers import find_server
from specprof.collectors.engines.llamacpp.uprobes import plan
from specprof.collectors.engines.llamacpp.uprobes.collector import UprobeCollector
from specprof.collectors.engines.llamacpp.uprobes.examination import open_binaries
from tests.rigs import control
from tests.rigs.base import HOST, PROMPTS, post, request
from tests.rigs.llamacpp import LlamaCpp
from tests.support import cli
from tests.support.llamacpp import (
    NEWEST,
    SMALL_MODEL,
    SMALL_TARGET,
    assert_counts_match,
    attached_here,
    llama_rig,
    needs_uprobes,
)
from tests.support.rig import TRAFFIC, Rig, free_port

pytestmark = [pytest.mark.engine(in_ci=False), needs_uprobes]
COUNTED = ["tokens", "request_steps", "drafted", "accepted", "delivered"]
SOFTWARE_VULKAN = Path("/usr/share/vulkan/icd.d/lvp_icd.x86_64.json")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with llama_rig(tmp_path_factory.mktemp("rig"), "ngram", SMALL_TARGET) as rig:
        yield rig


@pytest.fixture(scope="module")
def drafting_rig(tmp_path_factory):
    with llama_rig(tmp_path_factory.mktemp("rig"), "draft", SMALL_TARGET) as rig:
        yield rig


@pytest.fixture(scope="module")
def engine():
    engine = LlamaCpp(NEWEST)
    control.install(engine)
    return engine


@contextmanager
def serving(engine, command, port, folder):
    """A server that the rig's own command line cannot express."""
    log = folder / "server.log"
    environment = os.environ | {"HOME": str(folder), "LD_LIBRARY_PATH": str(libraries(engine))}
    with log.open("w") as file:
        server = psutil.Popen(command, stdout=file, stderr=file, env=environment)
    try:
        control.wait(engine, port, pid=server.pid)
        yield Rig(engine, server.pid, port, log)
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


def libraries(engine):
    return engine.program.parents[1] / "lib"


def patched_sites(pid):
    """How many of the probes' places differ, in the server's memory, from its files."""
    with ExitStack() as files, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        chosen = plan.choose_probes(open_binaries(pid, files), ["ngram-simple"])
        return sum(
            os.pread(memory.fileno(), 1, binary.load_bias + address) != binary.code(address, 1)
            for _, (binary, address, _), _ in chosen.probes
        )


@pytest.mark.engine(in_ci=True)
@pytest.mark.parametrize("dropped", ["-sys_admin", "-all"])
def test_without_the_privilege_it_says_what_it_takes(rig, path, dropped):
    command = ("setpriv", f"--bounding-set={dropped}", *cli.SPECPROF)
    result = cli.run("attach", "--pid", rig.pid, "-o", path, command=command)
    cli.assert_user_error(result, "CAP_SYS_ADMIN", "sudo", "--url")
    assert not path.exists()


@pytest.mark.engine(in_ci=True)
def test_a_killed_specprof_leaves_the_code_and_the_output_as_they_were(rig, path):
    before, _ = rig.load([PROMPTS["open"]], tokens=8)
    with cli.attached(rig.pid, path) as attach:
        during, _ = rig.load([PROMPTS["open"]], tokens=8)
        assert patched_sites(rig.pid) > 10
        attach.process.send_signal(signal.SIGKILL)
        attach.process.wait()
    assert patched_sites(rig.pid) == 0
    assert before == during == rig.load([PROMPTS["open"]], tokens=8)[0]


@pytest.mark.parametrize("is_stripped", [False, True])
def test_tokens_accepted_past_a_stop_are_not_delivered(rig, path, monkeypatch, is_stripped):
    if is_stripped:
        monkeypatch.setattr(plan, "PROCESS_TOKEN", "stripped")
    body = {"n_predict": 32, "temperature": 0, "return_tokens": True, "n_probs": 3}
    with attached_here(rig.pid, path):
        reply = post(rig.port, "/completion", prompt=PROMPTS["copy"], stop=[" dusk"], **body)
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["timings"]["draft_n_accepted"]
    assert report["delivered"] == len(reply["tokens"]) - 1 < report["counts"]["accepted"] + 1


@pytest.mark.parametrize(
    ("server", "prompt", "most_hits"),
    [("rig", "open", 14), ("rig", "copy", 28), ("drafting_rig", "copy", 50)],
)
def test_a_step_takes_few_hits(server, request, prompt, most_hits):
    rig = request.getfixturevalue(server)
    attachment = UprobeCollector(psutil.Process(rig.pid))
    try:
        _, counts = rig.load([PROMPTS[prompt]], tokens=26)
        hits = sum(map(attachment._uprobes.count, range(len(attachment._plan.probes))))
    finally:
        steps = len(attachment.detach()["steps"])
    print(f"{hits / steps:.1f} hits a step, in {steps} steps: {counts}")
    assert hits / steps <= most_hits


def test_attaching_in_mid_request_gives_only_true_steps(drafting_rig, tmp_path):
    rig, whole, late = drafting_rig, tmp_path / "whole", tmp_path / "late"
    with cli.attached(rig.pid, whole), ThreadPoolExecutor() as pool:
        job = pool.submit(rig.load, [PROMPTS["open"]], tokens=100)
        cli.wait_until(lambda: len(specprof.load(whole).steps) > 1)
        with attached_here(rig.pid, late):
            job.result()
    all_steps, steps = (specprof.load(path).steps[COUNTED] for path in (whole, late))
    assert 0 < len(steps) < len(all_steps)
    assert steps.to_numpy().tolist() == all_steps.tail(len(steps)).to_numpy().tolist()
    assert specprof.load(late).requests["generated_tokens"].isna().all()
    assert cli.report(late)["lost_steps"] == 0


@pytest.mark.parametrize("server", ["rig", "drafting_rig"])
def test_a_full_ring_loses_whole_steps_and_counts_them(server, request, tmp_path):
    rig, whole, lossy = request.getfixturevalue(server), tmp_path / "whole", tmp_path / "lossy"
    with cli.attached(rig.pid, whole), attached_here(rig.pid, lossy, ring_bytes=16384) as poll:
        for _ in range(2):
            rig.load([PROMPTS["open"]], tokens=40)
            poll()
    all_steps, steps = (specprof.load(path).steps[COUNTED] for path in (whole, lossy))
    assert 0 < len(steps) < len(all_steps)
    assert len(steps) + cli.report(lossy)["lost_steps"] == len(all_steps)
    assert len(steps.merge(all_steps.drop_duplicates())) == len(steps)


def test_a_plain_recording_is_a_baseline_and_both_export(rig, tmp_path):
    plain, fast = tmp_path / "plain", tmp_path / "fast"
    with llama_rig(tmp_path, "none", SMALL_TARGET) as other, cli.attached(other.pid, plain) as run:
        cli.outlast_first_moments(plain, other.load)
        assert patched_sites(rig.pid) == 0  # although it runs the same files
        os.kill(other.pid, signal.SIGKILL)
        assert run.process.wait(60) == 0
        assert "exited" in run.stderr
    with cli.attached(rig.pid, fast):
        rig.load()
    report = cli.report(fast, "--baseline", plain)
    assert report["baseline"]["origin"] == "recording"
    assert report["baseline"]["step_ms"] == pytest.approx(cli.report(plain)["step_ms"])
    assert report["what_if"]["verify-cost"] is not None
    assert any("batch size alone" in notice for notice in report["notices"])
    assert cli.run("export", fast, "-o", tmp_path / "trace.json").returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"step", "draft", "verify", "sample"} <= {event["name"] for event in events}


@pytest.mark.parametrize(
    ("moved", "absent"),
    [
        (["CATCH_UP"], {"draft"}),
        (["DRAFT_ALL_SLOTS"], {"draft", "drafters"}),
        (["DRAFTER"], {"drafters"}),
        (["UPDATE_SLOTS"], set()),
        (["UPDATE_SLOTS", "PROCESS_TOKEN"], set()),
        (["UPDATE_SLOTS", "DRAFT_ALL_SLOTS"], {"draft", "drafters"}),
        (["CALLED_TO_WAIT", "SYNCHRONIZE"], {"verify", "sample"}),
    ],
)
def test_with_a_function_moved_the_counts_stay_exact(
    drafting_rig, path, monkeypatch, moved, absent
):
    for name in moved:
        monkeypatch.setattr(plan, name, "moved")
    with attached_here(drafting_rig.pid, path):
        _, counts = drafting_rig.load([PROMPTS["open"]] * 2, tokens=12, concurrency=2)
    report = assert_counts_match(path, counts, 2)
    assert report["not_measured"].keys() & {"draft", "verify", "sample", "drafters"} == absent


def test_the_probes_for_a_batch_behind_a_pointer_count_exactly(drafting_rig, path, monkeypatch):
    """Newer builds need them. This one has the same function, for another type of batch."""
    monkeypatch.setattr(plan, "DECODE_BY_POINTER", "_ZN13llama_context6decodeERK11llama_batch")
    rig = drafting_rig
    with attached_here(rig.pid, path) as poll, ThreadPoolExecutor() as pool:
        job = pool.submit(rig.engine.generate, rig.port, PROMPTS["open"], 40)
        cli.wait_until(lambda: poll() or len(specprof.load(path).steps))
        replies = [rig.engine.generate(rig.port, PROMPTS["copy"], 8), job.result()]
    steps = specprof.load(path).steps
    for name in ("drafted", "accepted"):
        assert steps[name].sum() == sum(getattr(reply.counts, name) for reply in replies) > 0
    assert steps["kind"].value_counts()[["prefill", "mixed"]].tolist() == [1, 1]
    assert steps["tokens"].isna().all()


def test_a_long_prompt_is_prefill_in_all_its_parts(tmp_path, path):
    flags = (*SMALL_TARGET, "--batch-size", "32")
    with llama_rig(tmp_path, "ngram", flags) as rig, cli.attached(rig.pid, path):
        body = {"n_predict": 8, "temperature": 0, "n_cmpl": 2}
        replies = post(rig.port, "/completion", prompt=PROMPTS["copy"], **body)
    steps = specprof.load(path).steps
    prefill = steps[steps["kind"] == "prefill"]
    assert len(prefill) == 3
    assert prefill["tokens"].sum() == replies[0]["timings"]["prompt_n"]
    assert steps["drafted"].sum() == sum(reply["timings"]["draft_n"] for reply in replies)
    assert steps["delivered"].sum() == 2 * 7


def test_where_tensors_are_split_the_report_says_why_collectives_are_absent(tmp_path, path):
    flags = (*SMALL_TARGET, "--split-mode", "row")  # `tensor` does not load without a GPU
    with llama_rig(tmp_path, "none", flags) as rig, attached_here(rig.pid, path):
        rig.load([PROMPTS["open"]], tokens=4)
    report = cli.report(path)
    assert (report["collectives"], report["budget_ms"]["transfer"]) == (None, None)
    assert "--split-mode row" in report["not_measured"]["collectives"]
    assert report["budget_ms"]["verify"] > 0


def test_a_stripped_renamed_and_deleted_server_in_a_container(engine, tmp_path, path):
    folder, port = tmp_path / "only in here", free_port()
    folder.mkdir()
    _, *arguments = engine.command("ngram", 1, 4, port)
    inside = 'mount -t tmpfs none "$1" && strip -o "$1/my model" "$2" && p="$1/my model" && shift 2'
    # OpenMP registers each pid in /dev/shm, and aborts if /proc is another namespace's.
    script = f'mount -t tmpfs none /dev/shm && {inside} && exec "$p" "$@"'
    command = ["unshare", "--mount-proc", "--pid", "--fork", "sh", "-c", script]
    command += ["sh", folder, engine.program, *arguments, *SMALL_TARGET]
    with serving(engine, command, port, tmp_path) as rig:
        (server,) = psutil.Process(rig.pid).children()
        os.unlink(f"/proc/{server.pid}/root{folder}/my model")
        with cli.attached(rig.pid, path):
            _, counts = rig.load()
            delivered = counts.tokens - len(TRAFFIC)
            cli.wait_until(lambda: specprof.load(path).steps["delivered"].sum() == delivered)
    report = assert_counts_match(path, counts, len(TRAFFIC))
    assert report["timed_steps"] == report["steps"] - len(TRAFFIC)


def test_a_stripped_older_build_is_refused_with_the_way_out(tmp_path, path):
    engine, port = LlamaCpp("8646"), free_port()
    control.install(engine)
    program = tmp_path / "llama-server"
    subprocess.run(["strip", "-o", program, engine.program], check=True)
    command = [program, *engine.command("ngram", 1, 4, port)[1:], *SMALL_TARGET]
    with serving(engine, command, port, tmp_path) as rig:
        result = cli.run("attach", "--pid", rig.pid, "-o", path)
    cli.assert_user_error(result, "common_sampler_sample", "not stripped", "--url")


def test_a_routers_pid_leads_to_the_child_with_the_model(engine, tmp_path, path):
    models, port = tmp_path / "models", free_port()
    models.mkdir()
    (models / "small.gguf").symlink_to(SMALL_MODEL)
    command = [engine.program, "--host", HOST, "--port", str(port), "--models-dir", models]
    command += ["--offline", "--threads", "1", "--ctx-size", "1024", "--spec-type", "ngram-cache"]
    body = {"model": "small", "prompt": PROMPTS["copy"], "n_predict": 16, "temperature": 0}
    with serving(engine, command, port, tmp_path) as rig:
        request(port, "/completion", body | {"n_predict": 1})
        assert find_server(rig.pid).processes == psutil.Process(rig.pid).children()
        with cli.attached(rig.pid, path):
            timings = post(port, "/completion", **body)["timings"]
    assert cli.report(path)["counts"]["drafted"] == timings["draft_n"] > 0


@pytest.mark.skipif(not SOFTWARE_VULKAN.exists(), reason="needs Mesa's Vulkan drivers")
@pytest.mark.parametrize("wait_probe", ["in sampling", "in llama_context::synchronize"])
def test_on_an_asynchronous_device_the_wait_is_verify(tmp_path, path, monkeypatch, wait_probe):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(SOFTWARE_VULKAN))
    if wait_probe != "in sampling":
        monkeypatch.setattr(plan, "CALLED_TO_WAIT", "moved")
    flags = (*SMALL_TARGET, "--device", "Vulkan0", "--gpu-layers", "1", "--no-op-offload")
    with llama_rig(tmp_path, "ngram", flags) as rig, attached_here(rig.pid, path):
        _, counts = rig.load(["one two three four one two three four one two three"], tokens=8)
    report = assert_counts_match(path, counts, 1)
    assert (report["engine"]["device"], counts.drafted > 0) == ("vulkan", True)
    recording = specprof.load(path)
    decoding = recording.spans.merge(recording.steps.query("kind == 'decode'"), on="step")
    waits_ns = decoding.query("phase == 'verify'").groupby("step")["duration_ns"].nth(1)
    print(f"the mean wait is {waits_ns.mean() / 1e6:.1f} ms")
    assert len(waits_ns) == report["timed_steps"]
    assert waits_ns.mean() / 1e6 > report["budget_ms"]["sample"] + report["budget_ms"]["host"]


def test_a_recurrent_models_replays_are_counted_once(engine, tmp_path, path):
    subprocess.run([engine.python, engine.kit / "recurrent.py", tmp_path], check=True)
    flags = ("--model", str(tmp_path / "target.gguf"), "-md", str(tmp_path / "draft.gguf"))
    with llama_rig(tmp_path, "draft", flags) as rig, cli.attached(rig.pid, path):
        _, counts = rig.load([*TRAFFIC, "a third"], tokens=200, concurrency=3)
    report, requests = cli.report(path), specprof.load(path).requests
    replays = int((requests["delivered"] == 0).sum())
    print(report["counts"], counts, replays)
    assert 0 < replays < report["counts"]["drafts"]
    assert (report["counts"]["drafted"], report["lost_steps"]) == (counts.drafted, 0)
    assert report["counts"]["accepted"] == counts.accepted - replays
    assert report["delivered"] == counts.tokens - 3
    assert report["tokens_per_step"] == pytest.approx(report["delivered"] / len(requests))
    assert requests["request"].nunique() == 3
    assert report["drafters"]["draft-simple"]["accepted"] == report["counts"]["accepted"]
