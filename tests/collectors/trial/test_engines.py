"""`attach --trial` on real vLLM servers. Each configuration is started once."""

import json
import signal
from typing import NamedTuple

import psutil
import pytest

import specprof
from specprof.model.commands import FEWEST_TRIAL_ROUNDS
from tests.rigs.vllm import Vllm
from tests.soak.footprint import holds_probe
from tests.support import cli
from tests.support.rig import running_rig

READY = ("recording", "armed")  # an idle server hooks itself only when a request wakes it
TOKENS, MOST_LOADS = 48, 40
OWN_TABLE = [[1, 1, 2], [2, 4, 4]]


class Server(NamedTuple):
    version: str
    method: str
    tp: int = 1
    has_table: bool = False
    flags: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.version}-{self.method}-tp{self.tp}" + "-table" * self.has_table

    def running(self, folder):
        flags = self.flags
        if self.has_table:  # of two such flags, the last counts
            flag, config = Vllm(self.version).command(self.method, self.tp, 4, 1)[-2:]
            config = json.loads(config) | {"num_speculative_tokens_per_batch_size": OWN_TABLE}
            flags += (flag, json.dumps(config))
        return running_rig("vllm", self.version, self.method, self.tp, flags, folder / "log")


IN_CI = Server("0.33.0", "eagle")
# A suffix drafter learns from each load, so its counts could not show which length it has.
SERVERS = [
    IN_CI,
    Server("0.33.0", "ngram"),
    Server("0.33.0", "draft"),
    Server("0.33.0", "eagle3", tp=2),
    Server("0.33.0", "mtp", has_table=True),
    Server("0.35.0", "eagle"),
    Server("0.35.0", "ngram"),
]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(s, id=str(s), marks=pytest.mark.engine(in_ci=s == IN_CI)) for s in SERVERS
    ],
)
def server(request):
    return request.param


@pytest.fixture(scope="module")
def rig(server, tmp_path_factory):
    with server.running(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture(scope="module")
def untouched(rig):
    """The answers, and vLLM's own counts. As many drafted tokens mean the same draft length."""
    return rig.load(tokens=TOKENS)


def has_probe(rig):
    return any(holds_probe(each.pid) for each in psutil.Process(rig.pid).children(recursive=True))


def load_until(rig, is_enough):
    """Each load's answers and counts."""
    loads = []
    while not loads or not is_enough(loads[-1][1]):
        assert len(loads) < MOST_LOADS
        loads.append(rig.load(tokens=TOKENS))
    return loads


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSTOP], ids=lambda each: each.name)
def test_the_server_returns_to_its_own_length_when_specprof_dies(rig, untouched, death, tmp_path):
    texts, counts = untouched
    path = tmp_path / "killed.specprof"
    with cli.started("attach", "--pid", rig.pid, "-o", path, "--trial") as attach:
        attach.wait_for(*READY)
        during = load_until(rig, lambda seen: seen.drafted < counts.drafted)
        cli.wait_until(lambda: len(specprof.load(path).trial_steps))
        assert has_probe(rig)
        assert "trial: finished" not in attach.stderr
        attach.process.send_signal(death)
        cli.wait_until(lambda: not has_probe(rig))
        assert rig.load(tokens=TOKENS) == untouched
    assert all(answers == texts for answers, _ in during)
    assert specprof.load(path).facts.trial["ended"] == "the recording ended before the trial did"


def test_a_second_attach_is_refused_and_detaching_ends_the_trial(rig, untouched, tmp_path):
    path = tmp_path / "first.specprof"
    with cli.attached(rig.pid, path, "--trial", until=READY) as first:
        load_until(rig, lambda seen: seen.drafted < untouched[1].drafted)
        arguments = ("attach", "--pid", rig.pid, "-o", tmp_path / "second.specprof", "--trial")
        with cli.started(*arguments) as second:
            load_until(rig, lambda _: second.process.poll() is not None)
        assert second.process.returncode == 2
        assert "another specprof" in second.stderr
        assert first.process.poll() is None
    assert rig.load(tokens=TOKENS) == untouched


def test_greedy_output_is_the_same_before_during_and_after(server, rig, untouched, tmp_path):
    path, own = tmp_path / "trial.specprof", 2 if server.has_table else 4
    flags = ("--trial", "--trial-rounds", FEWEST_TRIAL_ROUNDS)
    with cli.attached(rig.pid, path, *flags, until=READY) as attach:
        during = load_until(rig, lambda _: "its own length again" in attach.stderr)
        assert rig.load(tokens=TOKENS) == untouched  # while specprof is still attached
    assert all(answers == untouched[0] for answers, _ in during)
    assert attach.stderr.startswith("--trial: A trial changes the draft length")
    assert "trial: finished" in attach.stderr

    recording, report = specprof.load(path), cli.report(path)
    rows = recording.requests.merge(recording.trial_steps, on="step")
    assert (rows["drafted"] <= rows["length"]).all()
    settled = rows[rows["is_settled"] == 1]
    longest_drafts = settled.groupby("length")["drafted"].max()
    assert longest_drafts.to_dict() == {k: k for k in (0, 1, 2, own)}
    assert [arm["k"] for arm in report["trial"]["arms"]] == longest_drafts.index.tolist()
    assert report["baseline"]["origin"] == "trial"
    ordinary = recording.steps[~recording.steps["step"].isin(recording.trial_steps["step"])]
    assert report["counts"]["drafted"] == ordinary["drafted"].sum()
    if server.method != "ngram":  # a head always fills its draft
        decoded = ordinary[ordinary["drafts"] > 0]
        assert (decoded["drafted"] == own * decoded["drafts"]).all()


@pytest.mark.engine(in_ci=False)
@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (Server("0.33.0", "none"), "speculation is off"),
        (Server("0.33.0", "mtp", flags=("--data-parallel-size", "2")), "data parallelism"),
    ],
    ids=["plain", "replicas"],
)
def test_a_server_that_is_refused_is_still_recorded(refused, reason, tmp_path):
    path = tmp_path / "refused.specprof"
    with (
        refused.running(tmp_path) as rig,
        cli.attached(rig.pid, path, "--trial", until=READY) as attach,
    ):
        load_until(rig, lambda _: "trial: not measured" in attach.stderr)
    report = cli.report(path)
    assert report["trial"] is None
    assert reason in report["not_measured"]["trial"]
    assert "specprof tune" in report["not_measured"]["trial"]
    assert report["timed_steps"] > 0
    assert specprof.load(path).trial_steps.empty
