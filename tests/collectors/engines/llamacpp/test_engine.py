"""`specprof attach` on a real llama-server, for each build and drafter. Each is started once."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import specprof
from tests.rigs.base import PROMPTS
from tests.support import by_url, cli
from tests.support.llamacpp import (
    NEWEST,
    SHORT_MOD,
    SMALL_TARGET,
    llama_rig,
    own_statistics,
)
from tests.support.rig import TRAFFIC

SECRET = "hf_not_a_real_token"
TOKENS = 24
# Its short repeats suit a lookup of short n-grams, where a longer one finds nothing.
PATTERN = "A cat is red. A dog is big. A hen is old. A fox is sly. A"
FIRST_PROMPTS = [*TRAFFIC, PATTERN]


@dataclass(frozen=True)
class Configuration:
    version: str
    drafters: tuple[str, ...]
    method: str  # the rig's
    flags: tuple[str, ...] = ()
    in_ci: bool = False

    def __str__(self):
        return f"{self.version}-{'+'.join(self.drafters) or 'none'}"


def ngrams(*types, flags=(), version=NEWEST, in_ci=False):
    flags = ("--spec-type", ",".join(types), *flags)
    return Configuration(version, types, "none", flags, in_ci)


def short(*kinds):
    sizes = (("n", "3"), ("m", "4"))
    return [w for kind in kinds for end, n in sizes for w in (f"--spec-{kind}-size-{end}", n)]


CONFIGURATIONS = [
    Configuration(NEWEST, ("draft-simple",), "draft", in_ci=True),
    ngrams("ngram-mod", "ngram-cache", flags=SHORT_MOD, in_ci=True),
    Configuration(NEWEST, (), "none"),
    Configuration(NEWEST, ("ngram-simple",), "ngram"),
    ngrams("ngram-cache"),
    ngrams("ngram-mod", flags=SHORT_MOD),
    ngrams("ngram-map-k", "ngram-map-k4v", flags=short("ngram-map-k", "ngram-map-k4v")),
    ngrams("ngram-map-k4v", flags=short("ngram-map-k4v")),
    Configuration(
        NEWEST, ("ngram-mod", "draft-simple"), "draft", ("--spec-type", "ngram-mod", *SHORT_MOD)
    ),
    Configuration("8646", ("draft-simple",), "draft"),
    Configuration("8646", ("ngram-simple",), "ngram"),
    Configuration("8646", (), "none"),
    Configuration("7880", ("draft-simple",), "draft"),
    Configuration("7880", ("ngram-simple",), "ngram"),
    Configuration("7423", ("draft-simple",), "draft"),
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
def rig(wanted, tmp_path_factory):
    target = () if wanted.method == "draft" else SMALL_TARGET
    flags = (*target, *wanted.flags, "--hf-token", SECRET)
    with llama_rig(tmp_path_factory.mktemp("rig"), wanted.method, flags, wanted.version) as rig:
        yield rig


@pytest.fixture(scope="module")
def run(wanted, rig, tmp_path_factory):
    """The server's very first requests, with idle time between them."""
    path, replies, busy_ns = tmp_path_factory.mktemp("run") / "run.specprof", [], 0
    with by_url.beside_the_probe(rig, path) as others:
        for prompt in FIRST_PROMPTS:
            started_ns = time.monotonic_ns()
            replies.append(rig.engine.generate(rig.port, prompt, TOKENS))
            # The last step reaches the file although no other follows it.
            delivered = sum(reply.counts.tokens - 1 for reply in replies)
            cli.wait_until(lambda n=delivered: specprof.load(path).steps["delivered"].sum() == n)
            busy_ns += time.monotonic_ns() - started_ns
            time.sleep(0.5)
    statistics = None
    if wanted.version == NEWEST and wanted.drafters:
        statistics = own_statistics(rig, len(FIRST_PROMPTS), len(wanted.drafters))
    own = {"replies": replies, "busy_ns": busy_ns, "statistics": statistics}
    return {"path": path, **others, **own}


def assert_requests_match(path, replies):
    requests = specprof.load(path).requests
    ours = requests.groupby("request")[["delivered", "drafted", "accepted"]].sum()
    theirs = [[r.counts.tokens - 1, r.counts.drafted, r.counts.accepted] for r in replies]
    print("delivered, drafted and accepted:", theirs)
    assert sorted(ours.to_numpy().tolist()) == sorted(theirs)
    before = requests.groupby("request")["delivered"].cumsum() - requests["delivered"]
    assert requests["generated_tokens"].tolist() == (before + 1).tolist()
    assert cli.report(path)["lost_steps"] == 0


def test_each_requests_counts_equal_the_engines_own(wanted, run):
    assert (run["replies"][0].counts.accepted > 0) == bool(wanted.drafters)
    assert_requests_match(run["path"], run["replies"])


def test_the_log_the_url_and_the_probe_agree(wanted, run):
    probe, url, log = (cli.report(run[source]) for source in ("path", "url", "log"))
    for name, report in {"probe": probe, "url": url, "log": log}.items():
        print(name, [report[key] for key in ("accept_length", "tokens_per_step", "step_ms")])
    if wanted.version == NEWEST:  # older builds count a last draft that they never deliver
        assert url["delivered"] == probe["delivered"]
        assert url["tokens_per_step"] == pytest.approx(probe["tokens_per_step"], rel=0.02)
        if wanted.drafters:
            assert probe["accept_length"] > 1
            assert log["accept_length"] == pytest.approx(probe["accept_length"], rel=0.005)
        else:
            assert log["accept_length"] is probe["accept_length"] is None
        assert url["engine"]["method"] == probe["engine"]["method"]
    else:
        assert url["tokens_per_step"] == pytest.approx(probe["tokens_per_step"], rel=0.1)
    assert url["accept_length"] is None  # these builds publish no drafts
    assert url["engine"]["model"] == probe["engine"]["model"]
    assert url["step_ms"] > 0


def test_the_server_is_described(wanted, run):
    engine = cli.report(run["path"])["engine"]
    assert (engine["name"], engine["ranks"], engine["device"]) == ("llamacpp", 1, "cpu")
    assert engine["model"] == ("target.gguf" if wanted.method == "draft" else "draft.gguf")
    assert set(filter(None, (engine["method"] or "").split(","))) == set(wanted.drafters)
    assert engine["version"].split()[0].isdecimal()


def test_each_drafters_counts_equal_the_engines_own(wanted, run):
    report = cli.report(run["path"])
    ours = report["drafters"]
    print(ours, run["statistics"])
    if not wanted.drafters or wanted.version == "7423":
        assert ours is None
        assert ("drafters" in report["not_measured"]) == bool(wanted.drafters)
        return
    assert list(ours) == list(wanted.drafters)
    if "ngram-mod" in wanted.drafters:
        assert all(total["accepted"] for total in ours.values())
    for name in ("drafts", "drafted", "accepted"):
        assert sum(total[name] for total in ours.values()) == report["counts"][name]
    for drafter, theirs in zip(ours, run["statistics"] or [], strict=False):
        for name in ("calls", "drafts", "drafted", "accepted"):
            assert ours[drafter][name] == theirs[name], (drafter, name)


def test_a_draft_models_time_without_catch_up_equals_the_engines_timer(wanted, run):
    report = cli.report(run["path"])
    if wanted.version != NEWEST or wanted.method != "draft":
        assert report["catch_up_ms"] is None
        return
    theirs_ms = run["statistics"][-1]["draft_ms"]
    ours_ms = report["draft_without_catch_up_ms"] * report["timed_steps"]
    print(f"draft time: {ours_ms:.3f} ms, and {theirs_ms:.3f} ms by the server's timer")
    assert ours_ms == pytest.approx(theirs_ms, rel=0.01)
    assert report["drafters"]["draft-simple"]["draft_ms"] == pytest.approx(theirs_ms, rel=0.01)
    assert report["catch_up_ms"] > 0
    both_ms = report["catch_up_ms"] + report["draft_without_catch_up_ms"]
    assert report["budget_ms"]["draft"] == pytest.approx(both_ms)


def test_the_budget_is_whole_and_holds_no_idle_time(wanted, run):
    report, recording = cli.report(run["path"]), specprof.load(run["path"])
    budget = report["budget_ms"]
    assert sum(budget.values()) == pytest.approx(report["step_ms"])
    assert min(budget["verify"], budget["sample"], budget["host"]) > 0
    assert (budget["draft"] > 0) == bool(wanted.drafters)
    assert recording.step_times["step_ns"].sum() < run["busy_ns"]
    assert recording.steps["kind"].value_counts()[["prefill", "mixed"]].tolist() == [3, 0]
    assert recording.steps["context_tokens"].isna().all()


def test_three_slots_are_counted_apart_also_in_mixed_steps(rig, run, path):
    first, *later = [PROMPTS["copy"], PROMPTS["copy"] + " the", PROMPTS["open"]]
    with cli.attached(rig.pid, path), ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(rig.engine.generate, rig.port, first, 3 * TOKENS)]
        cli.wait_until(lambda: len(specprof.load(path).steps))
        jobs += [pool.submit(rig.engine.generate, rig.port, prompt, TOKENS) for prompt in later]
        replies = [job.result() for job in jobs]
    assert_requests_match(path, replies)
    steps = specprof.load(path).steps
    assert steps["request_steps"].max() == 3
    assert "mixed" in set(steps["kind"])
    is_all_decoding = steps["tokens"] == steps["request_steps"] + steps["drafted"]
    assert is_all_decoding.tolist() == (steps["kind"] == "decode").tolist()


def test_no_prompt_key_or_path_is_stored(run):
    stored = run["path"].read_bytes() + run["url"].read_bytes()
    for private in (b"keeper", SECRET.encode(), os.fsencode(Path.home())):
        assert private not in stored
