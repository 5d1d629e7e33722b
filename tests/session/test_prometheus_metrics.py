"""The exporter's figures, on steps with known contents and a clock that the test moves."""

import itertools
from contextlib import closing
from dataclasses import replace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import specprof
from specprof.analysis.references import References
from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.windows import Window, facts_of_runs, window_tables
from specprof.model.facts import Facts, Node
from specprof.model.state import State
from specprof.recording.writer import Writer
from specprof.reports.prometheus import window_metrics
from specprof.session.analyser import Analyser
from specprof.session.sinks.exporter import Exporter, window_analysis
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.prometheus import assert_promtool_accepts, by_series
from tests.support.recordings import MS, Step
from tests.support.traces import Model

FACTS = Facts(engine="toy", method="ngram", draft_depth=3, device="cpu", ranks=2)
WINDOW_S = 60


class Watched:
    """What the recorder and the exporter's thread do, one call at a time."""

    def __init__(self, path):
        self.now_s, self._key, self._now_ns = 0.0, 0, 1000 * MS
        self.exporter = Exporter("0", WINDOW_S, lambda: self.now_s)
        self.analyse = window_analysis(path, Analyser(None, References()))
        self._writer, self._assembler = Writer(path), Assembler()
        self._assembler.rank_count = 2

    def write(self, tables, facts=FACTS, state=State.RECORDING):
        self._writer.append(tables, facts)
        self.exporter.take(tables, facts, state)

    def take(self, steps, facts=FACTS):
        for step in steps:
            self._assembler.add_counts(step.counts(self._key, self._now_ns))
            for rank in range(2):
                self._assembler.add_timing(rank, step.timing(self._key, self._now_ns, rank))
            self._key, self._now_ns = self._key + 1, self._now_ns + step.step_ns
        self.write(self._assembler.take(), facts)

    def scraped(self):
        return by_series(self.exporter.collect())

    def refreshed(self):
        assert self.exporter.refresh(self.analyse) is None
        return self.scraped()

    def close(self):
        self.exporter.server.close()
        self._writer.close()


@pytest.fixture
def watched(path):
    with closing(Watched(path)) as watched:
        yield watched


def named(values, name):
    return {key[len(name) :]: v for key, v in values.items() if key.partition("{")[0] == name}


def chosen(values, name):
    (key,) = (key for key, value in named(values, name).items() if value)
    return key.removeprefix(f"{{{name}=").removesuffix("}")


def test_gauges_are_the_budget_in_seconds_and_counters_are_exact(watched):
    step = Step(verify_ms=4, transfer_ms=4, wait_ms=1, sample_ms=0.3, batch=2)
    watched.take([step] * 30)
    values = watched.refreshed()

    parts_ms = {
        "draft": 0.5,
        "verify": 4,
        "transfer": 4,
        "rank_wait": 1,
        "sample": 0.3,
        "host": 0.2,
    }
    expected = {f"{{part={part}}}": ms / 1000 for part, ms in parts_ms.items()}
    assert named(values, "step_part_seconds") == pytest.approx(expected)
    gauges = {"step_seconds": 0.01, "tokens_per_step": 3, "coverage_ratio": 1, "batch_size": 2}
    gauges |= {"tokens_per_second": 600, "request_tokens_per_second": 300, "timed_steps": 30}
    assert {name: values[name] for name in gauges} == pytest.approx(gauges)
    counts = {"steps": 30, "request_steps": 60, "drafts": 60, "drafted_tokens": 180}
    counts |= {"accepted_tokens": 120, "delivered_tokens": 180, "lost_steps": 0}
    assert {name: values[f"{name}_total"] for name in counts} == counts
    assert list(named(values, "accepted_by_position_ratio").values()) == [1, 1, 0]
    assert values["gain_ratio{cause=interconnect,estimated=true}"] == pytest.approx(10 / 6.1, 0.01)
    assert (chosen(values, "limit"), chosen(values, "state")) == ("interconnect", "recording")
    assert named(values, "waited_for_seconds") == {"{rank=1}": pytest.approx(0.002)}
    assert not named(values, "speedup_ratio") | named(values, "replica_step_seconds")


def test_data_parallel_replicas_are_kept_apart(watched):
    numbers, facts = itertools.count(), replace(FACTS, ranks=1, replicas=2)
    for replica, step in enumerate([Step(accepted=0), Step(accepted=2, verify_ms=19)]):
        assembler = Assembler(replica, numbers)
        assembler.rank_count = 1
        for key in range(1, 11):
            assembler.add_counts(step.counts(key, key * step.step_ns))
            assembler.add_timing(replica, step.timing(key, key * step.step_ns, 0, 1))
        watched.write(assembler.take(), facts)
    values = watched.refreshed()
    assert named(values, "replica_tokens_per_step") == {"{replica=0}": 1, "{replica=1}": 3}
    assert [*named(values, "replica_step_seconds").values()] == pytest.approx([0.01, 0.02])


def test_gauges_forget_what_left_the_window_and_an_idle_server_has_none(watched):
    watched.take([Step(accepted=0)] * 30)
    watched.now_s = 40
    watched.take([Step(accepted=2)] * 10)
    assert watched.refreshed()["tokens_per_step"] == 1.5
    watched.now_s = 70
    values = watched.refreshed()
    assert (values["tokens_per_step"], chosen(values, "state")) == (3, "idle")

    watched.now_s = 101
    idle = watched.scraped()  # without a refresh, as when that is stuck
    assert idle == watched.refreshed()
    assert not [key for key in idle if key.startswith(("tokens_per", "step_", "limit", "gain"))]
    assert idle["accepted_tokens_total"] == 20

    watched.take([Step(accepted=1)] * 5)
    assert watched.refreshed()["tokens_per_step"] == 2


def test_nothing_is_counted_before_the_server_is_hooked(watched):
    assert chosen(watched.scraped(), "state") == "starting"
    watched.write({}, state=State.LOADING)
    values = watched.refreshed()
    assert (chosen(values, "state"), "steps_total" in values) == ("loading", False)
    watched.write({}, replace(FACTS, lost_steps=7))
    watched.write({}, replace(FACTS, lost_steps=3, ended="stopped by the user"))
    values = watched.refreshed()
    assert chosen(values, "state") == "ended"
    assert (values["steps_total"], values["lost_steps_total"]) == (0, 7)


def test_a_lost_node_shows(watched):
    watched.write({}, replace(FACTS, nodes=[Node("a", [0]), Node("b", [1], lost="it died")]))
    assert named(watched.scraped(), "node_up") == {"{node=a}": 1, "{node=b}": 0}


def test_a_failed_refresh_takes_the_gauges_away_and_is_counted(watched):
    watched.take([Step()] * 5)
    assert "step_seconds" in watched.refreshed()
    watched.take([Step()] * 5)
    assert isinstance(watched.exporter.refresh(lambda rows: 1 / 0), ZeroDivisionError)
    values = watched.scraped()
    assert "step_seconds" not in values
    assert (values["analysis_failures_total"], values["steps_total"]) == (1, 10)
    assert watched.refreshed()["timed_steps"] == 10


def test_what_is_not_measured_has_no_series(recorded):
    values = by_series(window_metrics(analyse(recorded([Step(measured=0, real_drafted=-1)] * 30))))
    assert values["step_seconds"] == pytest.approx(0.01)
    assert not named(values, "step_part_seconds") | named(values, "coverage_ratio")
    assert not [key for key in named(values, "gain_ratio") if "interconnect" in key]


def test_estimates_and_bounds_say_so(path, recorded):
    write_gpu_recording(path, [GpuStep()] * 60, Model(gemm_us=2000), ranks=2)
    parts = named(by_series(window_metrics(analyse(specprof.load(path)))), "step_part_seconds")
    assert parts["{estimated=true,part=transfer}"] == pytest.approx(0.016)
    assert {"{part=draft}", "{estimated=true,part=verify}"} < parts.keys()

    one_of_two = analyse(recorded([Step(transfer_ms=5)] * 30, seen_ranks=1))
    values = by_series(window_metrics(one_of_two))
    assert values["step_part_seconds{bound=upper,part=transfer}"] == pytest.approx(0.005)
    assert "gain_ratio{bound=upper,cause=interconnect,estimated=true}" in values


def test_a_url_gives_only_what_its_engine_counts_and_follows_a_restart(watched):
    first = replace(FACTS, source="url", estimated={"tokens_per_step": "batches"})
    window = Window(at_ns=1e9, running=1, request_steps=50, accepted=100, step_ns=1e7)
    watched.write(window_tables([window]), first)
    values = watched.refreshed()
    counters = {key: value for key, value in values.items() if "_total" in key}
    assert counters == {
        "request_steps_total{estimated=true}": 50,
        "accepted_tokens_total": 100,
        "analysis_failures_total": 0,
    }
    assert values["tokens_per_step{estimated=true}"] == 3

    plain = replace(FACTS, source="url", method=None, run=1)
    window = replace(window, run=1, at_ns=2e9, accepted=0, drafts=0, drafted=0)
    watched.write(window_tables([window], 1), facts_of_runs([first, plain], [True, False]))
    values = watched.refreshed()
    assert (values["tokens_per_step"], values["accepted_tokens_total"]) == (1, 100)
    assert "server_info{device=cpu,engine=toy}" in values


def odd_text(watched):
    model = "x" * 300 + '"} 1\\n#{<µ'
    watched.take([Step(drafted=40, accepted=40)] * 30, replace(FACTS, model=model, draft_depth=40))
    watched.refreshed()
    return model, generate_latest(watched.exporter)


def test_labels_are_bounded_and_a_servers_text_stays_text(watched):
    model, body = odd_text(watched)
    families = {family.name: family for family in text_string_to_metric_families(body.decode())}
    assert families["specprof_server_info"].samples[0].labels["model"] == model[-100:]
    assert len(families["specprof_accepted_by_position_ratio"].samples) == 16


@pytest.mark.slow
def test_promtool_accepts_a_servers_text(watched):
    assert_promtool_accepts(odd_text(watched)[1])
