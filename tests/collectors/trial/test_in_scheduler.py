"""A trial's own logic, from the runner through the ring to the hooks, on a stand-in scheduler.

That vLLM obeys its table is shown in test_engines.py.
"""

import os
import sys
from collections import Counter
from itertools import groupby
from types import SimpleNamespace as Bag

import pytest

from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts, decode_trial_label
from specprof.collectors.engines.vllm.trial import SchedulerTable
from specprof.collectors.probe import ring
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.trial import orders
from specprof.collectors.probe.trial.plan import BLOCK_STEPS, LEAD_IN_STEPS, arm_lengths
from specprof.collectors.trial.runner import TrialRunner
from specprof.model.commands import CommandStage, CommandStatus, DraftTrial
from specprof.model.facts import Facts

SLOTS, ROUNDS, ROUND_STEPS = 8, 6, 4 * BLOCK_STEPS
WHOLE_TRIAL = LEAD_IN_STEPS + (1 + ROUNDS) * ROUND_STEPS


class Scheduler:
    __module__ = "vllm.v1.core.sched.scheduler"

    def __init__(self):
        self.num_spec_tokens, self.dynamic_sd_lookup, self.batch = 4, None, 1
        self.meanwhile = bool

    def schedule(self):
        self.meanwhile()
        table = self.dynamic_sd_lookup
        return Bag(
            num_scheduled_tokens=dict.fromkeys(range(self.batch)),
            num_spec_tokens_to_schedule=table[self.batch] if table else self.num_spec_tokens,
        )

    def update_from_output(self, scheduled):
        pass


class OwnChannel(Channel):
    is_alive = close = staticmethod(lambda: True)


class Bench:
    """Its results come a step late, as with async scheduling."""

    def __init__(self, memory, core):
        self.scheduler = Scheduler()
        self.config = Bag(
            speculative_config=Bag(method="eagle", rejection_sample_method="standard"),
            scheduler_config=Bag(max_num_seqs=SLOTS),
            device_config=Bag(device_type="cpu"),
            compilation_config=Bag(cudagraph_mode=Bag(name="FULL_AND_PIECEWISE")),
        )
        self.hooks, self.channel = Hooks(Tracker(memory, core)), OwnChannel("it", memory)
        self.hooks.tracker.stamper.active = True
        self.hooks.tracker.trial.control = SchedulerTable(self.config, self.scheduler)
        self.runner, self.facts = TrialRunner(lambda: self.channel), Facts()
        self.runner.status = CommandStatus(DraftTrial(ROUNDS))
        self.step_ms = lambda length: 10
        self.drafted, self.labels = [], []
        self._earlier, self._now_ns = None, 0

    def exchange(self):
        """What the probe's thread and the recorder's do between steps."""
        for _ in range(2):
            self.hooks.tracker.trial.tend()
            self.channel.receive(messages := [])
            for counts in (each for each in messages if isinstance(each, Counts)):
                start_ns = self._now_ns
                self._now_ns += self.step_ms(counts.trial.length if counts.trial else 4) * 10**6
                self.labels.append(counts.trial)
                timed = counts._replace(previous_at_ns=start_ns, at_ns=self._now_ns)
                self.runner.see_step(0, timed, {})
            _, self.facts = self.runner.poll({0: self.channel}, self.facts)

    def run(self, steps):
        """Gives the lengths that these steps drafted."""
        for _ in range(steps):
            self.exchange()
            scheduled = self.scheduler.schedule()
            self.drafted.append(scheduled.num_spec_tokens_to_schedule)
            if self._earlier is not None:
                self.scheduler.update_from_output(self._earlier)
                self.hooks.tracker.count(0, 0, 1, 1, 1, [7, 1, 1, 0, 0, 0, 1])
            self._earlier = scheduled
        self.exchange()
        return self.drafted[-steps:]

    def run_into_short_block(self):
        self.run(LEAD_IN_STEPS)
        while self.run(1) == [4]:
            pass


@pytest.fixture
def bench(core, monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", Bag(__version__="0.35.0"))
    with os.fdopen(os.memfd_create("ring"), "wb") as file:
        file.truncate(ring.RING_OFFSET + ring.RING_BYTES)
        memory = ring.Ring(file.fileno())
    yield (bench := Bench(memory, core))
    bench.hooks.tracker.stamper.close()
    memory.close()


@pytest.mark.parametrize(
    ("longest", "lengths"), [(1, [0, 1]), (2, [0, 1, 2]), (3, [0, 1, 2, 3]), (8, [0, 1, 4, 8])]
)
def test_the_arms_are_none_one_half_and_all(longest, lengths):
    assert arm_lengths(longest) == lengths


def test_each_round_has_a_block_of_each_length_and_then_the_trial_ends(bench):
    assert set(bench.run(LEAD_IN_STEPS)) == {4}
    rounds = [tuple(bench.run(ROUND_STEPS)) for _ in range(1 + ROUNDS)]
    for lengths in rounds:
        assert Counter(lengths) == dict.fromkeys([0, 1, 2, 4], BLOCK_STEPS)
        assert len(list(groupby(lengths))) == 4
    assert len(set(rounds)) > 1
    assert set(bench.run(20)) == {4}
    assert bench.runner.status.line == "trial: finished; the server drafts at its own length again"
    assert bench.facts.trial["ended"] == ""


def test_a_step_is_labelled_with_the_length_that_it_verified(bench):
    drafted = bench.run(WHOLE_TRIAL + 10)
    labelled = {at: label for at, label in enumerate(bench.labels) if label is not None}
    assert list(labelled) == list(range(LEAD_IN_STEPS, WHOLE_TRIAL + 2))
    for at, label in labelled.items():
        assert label.length == drafted[at - 1]
        assert label.is_settled == (len(set(drafted[at - 2 : at + 1])) == 1 and at < WHOLE_TRIAL)


def test_the_table_is_the_servers_own_between_steps(bench):
    bench.run_into_short_block()
    assert bench.scheduler.dynamic_sd_lookup is None


def test_the_table_is_restored_when_the_scheduler_raises(bench):
    bench.run_into_short_block()
    bench.scheduler.meanwhile = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        bench.scheduler.schedule()
    assert bench.scheduler.dynamic_sd_lookup is None


def test_a_probe_that_leaves_in_mid_call_does_not_pull_the_table_away(bench):
    bench.run_into_short_block()
    bench.scheduler.meanwhile = lambda: bench.hooks.stop("")
    assert bench.scheduler.schedule().num_spec_tokens_to_schedule < 4
    assert bench.scheduler.dynamic_sd_lookup is None
    assert "schedule" not in vars(bench.scheduler)


def test_a_failing_hook_ends_the_trial_and_never_reaches_the_server(bench, monkeypatch):
    bench.run_into_short_block()
    monkeypatch.setattr(orders.Plan, "took_step", lambda *_: 1 / 0)
    bench.run(1)
    assert "ZeroDivisionError" in bench.hooks.stop_note
    assert set(bench.run(ROUND_STEPS)) == {4}


def test_a_hook_that_the_server_kept_changes_nothing_after_detaching(bench):
    bench.run_into_short_block()
    kept = bench.scheduler.schedule
    bench.hooks.stop("")
    assert {kept().num_spec_tokens_to_schedule for _ in range(ROUND_STEPS)} == {4}


def test_it_waits_for_traffic_but_ends_when_that_stops(bench, monkeypatch):
    monkeypatch.setattr(orders, "LONGEST_IDLE_S", 0)
    bench.run(LEAD_IN_STEPS)
    assert bench.runner.status.stage is CommandStage.RUNNING
    bench.run(1)
    assert "stopped early, because the server was idle" in bench.runner.status.line
    assert set(bench.run(ROUND_STEPS)) == {4}


@pytest.mark.parametrize(("short_ms", "is_stopped"), [(20, False), (30, True)])
def test_it_stops_if_throughput_halves(bench, short_ms, is_stopped):
    bench.step_ms = lambda length: 10 if length == 4 else short_ms
    bench.run(WHOLE_TRIAL - ROUND_STEPS)
    assert (set(bench.run(ROUND_STEPS)) == {4}) == is_stopped
    assert ("halved" in bench.facts.trial["ended"]) == is_stopped


def test_no_arm_is_longer_than_the_servers_own_table_allows(bench):
    own = bench.scheduler.dynamic_sd_lookup = [0, 1, *[4] * (SLOTS - 1)]
    assert set(bench.run(WHOLE_TRIAL)) == {0, 1}
    assert {label.own_length for label in filter(None, bench.labels)} == {1}
    assert bench.scheduler.dynamic_sd_lookup is own


WITH_EVERY_LENGTH = [0, 4, 4, 4, 4, 2, 1, 0, 4]


@pytest.mark.parametrize(
    ("device", "graphs", "is_v2", "table", "batch", "lacking"),
    [
        ("cpu", "FULL", True, None, 1, set()),
        ("cuda", "NONE", True, None, 1, set()),
        ("cuda", "FULL", True, None, 1, {0, 1, 2}),
        ("cuda", "FULL", True, WITH_EVERY_LENGTH, 4, set()),
        ("cuda", "FULL", True, WITH_EVERY_LENGTH, 8, {0, 1, 2}),
        ("cuda", "PIECEWISE", False, WITH_EVERY_LENGTH, 1, {0, 1, 2}),
    ],
)
def test_a_length_lacks_a_graph_unless_one_was_captured_for_it(
    bench, device, graphs, is_v2, table, batch, lacking
):
    bench.config.device_config.device_type = device
    bench.config.compilation_config.cudagraph_mode.name = graphs
    vars(bench.scheduler).update(use_v2_model_runner=is_v2, dynamic_sd_lookup=table, batch=batch)
    bench.run(LEAD_IN_STEPS + 2 * ROUND_STEPS)
    assert {label.length for label in bench.labels if label and label.lacks_graph} == lacking


@pytest.mark.parametrize(
    ("section", "name", "value", "reason"),
    [
        ("speculative_config", "method", None, "speculation is off"),
        ("speculative_config", "method", "dflash", "the method dflash"),
        ("speculative_config", "enable_adaptive_verification", True, "adaptive verification"),
        ("speculative_config", "rejection_sample_method", "fly", "sampling method fly"),
        ("parallel_config", "data_parallel_size", 2, "data parallelism"),
        ("parallel_config", "pipeline_parallel_size", 2, "pipeline parallelism"),
        ("model_config", "is_hybrid", True, "a hybrid model"),
        ("kv_transfer_config", "kv_connector", "NixlConnector", "disaggregated"),
        ("device_config", "device_type", "tpu", "the device tpu"),
        *(("vllm", "__version__", v, f"this is {v}") for v in ("0.30.0", "0.36.0", "0.35.1.dev3")),
    ],
)
def test_what_is_not_known_to_be_safe_is_refused(bench, section, name, value, reason):
    owner = sys.modules.get(section) or vars(bench.config).setdefault(section, Bag())
    setattr(owner, name, value)
    assert set(bench.run(LEAD_IN_STEPS + ROUND_STEPS)) == {4}
    assert "schedule" not in vars(bench.scheduler)
    assert bench.runner.status.stage is CommandStage.REFUSED
    assert reason in bench.facts.trial["problem"]
    assert "specprof tune" in bench.runner.status.line


@pytest.mark.parametrize(
    ("facts", "reason"),
    [(Facts(replicas=2), "data parallelism"), (Facts(ranks=2), "other machines")],
)
def test_a_server_that_is_more_than_one_scheduler_here_gets_no_order(bench, facts, reason):
    bench.facts = facts
    assert set(bench.run(LEAD_IN_STEPS + ROUND_STEPS)) == {4}
    assert reason in bench.runner.status.line


def test_the_older_runner_is_refused_with_a_drafter_that_asserts_its_length(bench):
    bench.config.speculative_config.method, bench.scheduler.use_v2_model_runner = "suffix", False
    assert set(bench.run(LEAD_IN_STEPS + ROUND_STEPS)) == {4}
    assert "the method suffix in the V1 model runner" in bench.runner.status.line


@pytest.mark.parametrize("body", [b"", b"\0" * 41, b"\xff" * 40])
def test_a_label_of_garbage_is_an_error(body):
    with pytest.raises(ValueError, match=r"impossible|multiple"):
        decode_trial_label(body)
