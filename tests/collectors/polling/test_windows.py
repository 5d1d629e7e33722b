"""From replayed replies of the real engines to windows, across resets and outages."""

import re
import time
from contextlib import suppress
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof.collectors.endpoints.client import NoReply
from specprof.collectors.engines.llamacpp import slots
from specprof.collectors.engines.llamacpp.slots import Ledger, Slot
from specprof.collectors.polling.server import MOST_QUICK_RESETS, NotOneServer, PolledServer
from specprof.collectors.windows import window_tables
from tests.support.replay import ENGINES, as_bytes, replay, saved

POLLS = range(1, 5)


@pytest.fixture(scope="module")
def server():
    with replay() as server:
        yield server


def watched(server, engine, first=0, **changes):
    server.show(engine, first, **changes)
    return PolledServer(server.client())


def windows_of(server, watch, engine, polls=POLLS, **changes):
    windows = []
    for poll in polls:
        server.show(engine, poll, **changes)
        windows += watch.poll()
    return windows


def fail_a_poll(server, watch):
    server.routes = {}
    with pytest.raises(NoReply):
        watch.poll()


def total(windows, name):
    return sum(getattr(window, name) or 0 for window in windows)


def without(lines, pattern):
    return [line for line in lines if not re.search(pattern, line)]


@pytest.mark.parametrize("engine", ENGINES)
def test_windows_add_up_to_the_engines_own_counts_and_idling_gives_none(server, engine):
    counts, watch = saved(engine)["counts"], watched(server, engine)
    assert watch.poll() == []
    windows = windows_of(server, watch, engine)
    assert watch.poll() == []
    assert len(windows) > 2
    assert total(windows, "accepted") == counts["accepted"]
    assert total(windows, "drafted") == (0 if engine == "llamacpp" else counts["drafted"])
    if engine != "sglang":  # which counts the drafts accepted past a request's end
        assert total(windows, "delivered") == counts["tokens"] - counts["requests"]
    assert total(windows, "steps") == total(windows, "request_steps")  # one request at a time
    assert any(window.step_ns for window in windows)
    method = {"vllm": "unnamed drafter", "sglang": "eagle", "llamacpp": "ngram-simple"}[engine]
    assert (watch.run.engine, watch.run.method, watch.run.source) == (engine, method, "url")
    assert "/" not in watch.run.model


def test_sglangs_step_time_is_its_own_timers(server):
    first, *_, last = (
        p["/v1/loads"]["loads"][0]["decode_moments"] for p in saved("sglang")["polls"]
    )
    watch = watched(server, "sglang")
    (window,) = windows_of(server, watch, "sglang", [-1])
    assert window.step_ns == pytest.approx(1000 * (last[2] - first[2]) / (last[0] - first[0]))
    assert "step_ms" not in watch.run.estimated


@pytest.mark.parametrize(
    ("lacking", "has_loads", "basis"),
    [
        (".", True, "steps that SGLang times"),
        ("realtime_spec", False, "requests that ended"),
        ("spec_verify", False, "gauge"),
        ("spec_verify|realtime|graph_passes", False, "gauge"),
    ],
)
def test_sglang_falls_back_on_what_it_has_and_says_so(server, lacking, has_loads, basis):
    replies, watch, windows = saved("sglang"), None, []
    for at, poll in enumerate(replies["polls"]):
        changes = {"metrics": without(poll["/metrics"], lacking) or 404}
        server.show("sglang", at, **changes, **({} if has_loads else {"v1/loads": 404}))
        watch = watch or PolledServer(server.client())
        windows += watch.poll()
    assert watch.poll() == []  # a gauge that stays the same is stale
    counts = replies["counts"]
    if basis == "gauge":
        length = total(windows, "accept_length_ppm") / len(windows) / 1e6
    else:
        length = 1 + total(windows, "accepted") / total(windows, "drafts")
    assert length == pytest.approx(1 + 4 * counts["accepted"] / counts["drafted"], rel=0.1)
    assert basis in watch.run.estimated["accept_length"]


@pytest.mark.parametrize("engine", ENGINES)
def test_after_a_reset_the_run_goes_on_from_zero(server, engine):
    once = windows_of(server, watched(server, engine), engine)
    watch = watched(server, engine)
    twice = windows_of(server, watch, engine, [*POLLS, *POLLS])
    warm_up = 6 if engine == "sglang" else 0  # accepted before the first poll
    assert total(twice, "accepted") == 2 * total(once, "accepted") + warm_up
    assert {window.run for window in twice} == {0}
    assert any("restarted" in notice for notice in watch.facts({}).notices)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_outage_loses_no_count_and_its_window_has_no_time(server, engine):
    watch = watched(server, engine)
    windows = windows_of(server, watch, engine, [1])
    server.routes = dict.fromkeys(server.routes, 503)
    for _ in range(2):
        with pytest.raises(NoReply, match="503"):
            watch.poll()
    after = windows_of(server, watch, engine, [-1])
    assert total(windows + after, "accepted") == saved(engine)["counts"]["accepted"]
    assert [window.step_ns for window in after] == [None]
    assert not any("restarted" in notice for notice in watch.facts({}).notices)


def test_a_scrape_that_lacks_series_is_no_reset(server):
    watch = watched(server, "vllm")
    windows = windows_of(server, watch, "vllm", [2])
    partial = without(saved("vllm")["polls"][3]["/metrics"], "spec_decode")
    windows += windows_of(server, watch, "vllm", [3], metrics=partial)
    windows += windows_of(server, watch, "vllm", [4])
    assert total(windows, "accepted") == saved("vllm")["counts"]["accepted"]


def test_another_engine_after_an_outage_is_another_run(server):
    watch = watched(server, "sglang")
    windows = windows_of(server, watch, "sglang")
    fail_a_poll(server, watch)
    windows += windows_of(server, watch, "llamacpp", range(5))
    facts = watch.facts({})
    assert [(run.run, run.engine) for run in facts.runs] == [(0, "sglang"), (1, "llamacpp")]
    later = [window for window in windows if window.run == facts.run == 1]
    assert total(later, "accepted") == saved("llamacpp")["counts"]["accepted"]


def show_started(server, engine, poll, age_s, boot_s=10**6):
    """As a server that started `age_s` ago, and at `boot_s` by its machine's clock since boot."""
    replies, unix_s = saved(engine)["polls"][poll], time.time() - age_s
    server.show(engine, poll)
    if engine == "vllm":
        created = f'vllm:generation_tokens_created{{engine="0",model_name="target"}} {unix_s}'
        server.routes["/metrics"] = [*without(replies["/metrics"], "_created"), created]
    elif engine == "sglang":
        server.routes["/v1/loads"] = replies["/v1/loads"] | {"process_start_time": unix_s}
    else:
        busy = f"llamacpp:tokens_predicted_seconds_total {age_s}"
        body = as_bytes([*without(replies["/metrics"], "predicted_seconds"), busy])
        header = {"Process-Start-Time-Unix": round(boot_s * 1e6)}
        server.routes["/metrics"] = lambda request: request.answer(body, headers=header)


# After 1,500 s of uptime, llama.cpp's start in microseconds looks like a Unix time in 2017.
@pytest.mark.parametrize(
    ("engine", "boot_s"), [*((engine, 10**6) for engine in ENGINES), ("llamacpp", 1500)]
)
@pytest.mark.parametrize("is_outage_seen", [False, True])
def test_a_restart_is_counted_from_zero_though_no_counter_fell(
    server, engine, boot_s, is_outage_seen
):
    show_started(server, engine, -1, age_s=3600, boot_s=boot_s - 1)
    watch = PolledServer(server.client())
    if is_outage_seen:
        fail_a_poll(server, watch)
    show_started(server, engine, -1, age_s=0, boot_s=boot_s)
    warm_up = 6 if engine == "sglang" else 0
    assert total(watch.poll(), "accepted") == saved(engine)["counts"]["accepted"] + warm_up
    assert watch.poll() == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("is_outage_seen", [False, True])
def test_the_past_of_a_server_that_takes_over_is_not_counted(server, engine, is_outage_seen):
    show_started(server, engine, -1, age_s=3600)
    watch = PolledServer(server.client())
    if is_outage_seen:
        fail_a_poll(server, watch)
    show_started(server, engine, 2, age_s=1800, boot_s=10**6 + 1800)
    assert watch.poll() == []


def test_sglangs_http_workers_are_one_server_though_each_has_its_own_start(server):
    info = saved("sglang")["constant"]["/server_info"] | {"tokenizer_worker_num": 2}
    watch, windows = None, []
    for poll in range(5):
        show_started(server, "sglang", poll, age_s=poll % 2)
        server.routes["/server_info"] = info
        watch = watch or PolledServer(server.client())
        windows += watch.poll()
    assert total(windows, "accepted") == saved("sglang")["counts"]["accepted"]
    assert not any("restarted" in notice for notice in watch.facts({}).notices)


def test_a_reply_that_fails_as_an_outage_ends_does_not_count_the_past_again(server):
    watch = watched(server, "vllm", -1)
    fail_a_poll(server, watch)
    assert windows_of(server, watch, "vllm", [-1], version=503) == []


def test_a_proxys_404_is_an_outage_and_does_not_turn_llamacpps_metrics_off(server):
    watch = watched(server, "llamacpp")
    fail_a_poll(server, watch)
    windows = windows_of(server, watch, "llamacpp")
    assert total(windows, "accepted") == saved("llamacpp")["counts"]["accepted"]


def test_llamacpp_that_restarts_without_metrics_is_followed_by_its_slots(server):
    watch = watched(server, "llamacpp", -1)
    fail_a_poll(server, watch)
    assert windows_of(server, watch, "llamacpp", [0], metrics=501) == []
    assert "/slots" in watch.run.estimated["tokens_per_step"]


def test_llamacpp_is_not_described_while_it_loads_its_model(server):
    watch = watched(server, "llamacpp")
    fail_a_poll(server, watch)
    with pytest.raises(NoReply, match="/props answers with status 503"):
        windows_of(server, watch, "llamacpp", [0], props=503)
    assert windows_of(server, watch, "llamacpp")
    assert (watch.run.run, watch.run.model) == (0, "target.gguf")


@pytest.mark.parametrize("engine", ENGINES)
def test_servers_that_take_turns_at_one_url_add_nothing_and_end_it(server, engine):
    def show(turn):
        show_started(server, engine, 4 - 2 * (turn % 2), age_s=3600, boot_s=turn % 2)

    show(0)
    watch = PolledServer(server.client())
    for turn in range(1, MOST_QUICK_RESETS + 1):
        show(turn)
        assert watch.poll() == []
    show(MOST_QUICK_RESETS + 1)
    with pytest.raises(NotOneServer, match="several servers"):
        watch.poll()


def test_polls_in_mid_step_do_not_make_a_plain_server_speculate(server):
    def scrape(steps, tokens_ahead):
        return [
            f"vllm:generation_tokens_total {8 + steps + tokens_ahead}",
            "vllm:time_to_first_token_seconds_count 8",
            f"vllm:inter_token_latency_seconds_count {steps}",
        ]

    watch, windows = watched(server, "vllm", metrics=scrape(8, 0)), []
    for steps, tokens_ahead in [(24, 8), (48, -8), (64, 0)]:
        windows += windows_of(server, watch, "vllm", [1], metrics=scrape(steps, tokens_ahead))
        assert watch.run.method is None
    assert [(w.accepted, w.drafts) for w in windows] == [(0, 0)] * 3
    assert total(windows, "delivered") == total(windows, "request_steps") == 56


def test_a_series_without_a_models_name_is_no_second_server(server):
    lines = [*saved("vllm")["polls"][0]["/metrics"], 'vllm:cache_config_info{engine="0"} 1']
    assert watched(server, "vllm", metrics=lines).run.engine == "vllm"


def test_replicas_get_windows_of_their_own(server):
    def doubled(poll):
        lines = saved("vllm")["polls"][poll]["/metrics"]
        return lines + [line.replace('engine="0"', 'engine="1"') for line in lines]

    watch = watched(server, "vllm", metrics=doubled(0))
    windows = windows_of(server, watch, "vllm", [4], metrics=doubled(4))
    accepted = saved("vllm")["counts"]["accepted"]
    assert [(w.replica, w.accepted) for w in windows] == [(0, accepted), (1, accepted)]
    assert watch.run.replicas == 2


def test_a_sleeping_llamacpp_is_not_woken_and_its_past_is_not_counted(server):
    props = saved("llamacpp")["constant"]["/props"] | {"is_sleeping": True}
    server.requests.clear()
    watch = watched(server, "llamacpp", 4, props=props)
    assert watch.poll() == []
    assert {path for _, path, _ in server.requests} == {"/v1/models", "/props"}
    assert windows_of(server, watch, "llamacpp", [4]) == []


def test_a_llamacpp_step_between_two_reads_is_not_taken_for_an_accepted_token(server):
    def slots(task, is_busy, tokens):
        slot = {"id_task": task, "is_processing": is_busy, "next_token": [{"n_decoded": tokens}]}
        return [slot | {"speculative": True}]

    def metrics(batches, ended_tokens, prompt_tokens, running):
        values = {
            "n_decode_total": batches,
            "tokens_predicted_total": ended_tokens,
            "prompt_tokens_total": prompt_tokens,
            "requests_processing": running,
            "n_busy_slots_per_decode": 1,
        }
        return [f"llamacpp:{name} {value}" for name, value in values.items()]

    watch = watched(server, "llamacpp", metrics=metrics(9, 9, 5, 0), slots=slots(1, False, 9))
    assert watch.poll() == []
    reads = iter([metrics(9 + 11, 9, 10, 1), metrics(9 + 12, 9, 10, 1)])
    during = {"metrics": lambda _: next(reads), "slots": slots(2, True, 12)}
    after = {"metrics": metrics(9 + 20, 9 + 20, 10, 0), "slots": slots(2, False, 20)}
    windows = [
        w for now in (during, after) for w in windows_of(server, watch, "llamacpp", [0], **now)
    ]
    assert (total(windows, "delivered"), total(windows, "accepted")) == (19, 0)


def test_llamacpps_ledger_with_a_long_prompt_and_a_cancelled_request():
    ledger = Ledger()
    ledger.add({0: Slot(1, False, 50)}, {"ended_tokens": 50, "prompt_tokens": 10}, 0)
    ledger.add({0: Slot(2, True, 50)}, {"ended_tokens": 50, "prompt_tokens": 10}, 1)
    assert ledger.counters["tokens"] == 50  # the slot still shows the request before
    ledger.add({0: Slot(2, True, 7)}, {"ended_tokens": 50, "prompt_tokens": 5010}, 2)
    ledger.add({0: Slot(2, False, 20)}, {"ended_tokens": 50, "prompt_tokens": 5010}, 3)
    counted = [ledger.counters[key] for key in ("tokens", "requests", "prompt_batches")]
    assert counted == [70, 2, 2]


@pytest.mark.parametrize(("round_trip_s", "is_seen"), [(0.001, True), (0.03, False)])
def test_slots_give_steps_only_where_replies_are_faster(monkeypatch, round_trip_s, is_seen):
    now_s, steps = [0.0], count(1)

    def look():
        now_s[0] += 0.02 + round_trip_s / 100  # as a step ends
        return {0: Slot(1, True, 3 * next(steps))}

    clock = type("Clock", (), {"monotonic": lambda: now_s[0], "sleep": lambda _: None})
    monkeypatch.setattr(slots, "time", clock)
    counts = slots.sample_steps(look, round_trip_s)
    assert counts["tokens"] == 3 * counts["steps"]
    assert (counts["steps"] > 0, counts["blurred"] > 0) == (is_seen, not is_seen)
    assert counts["ns"] == pytest.approx(20e6 * counts["steps"], rel=0.01)


ODD = ["NaN", "+Inf", "-1", "0", "1e308", "1e-320", "4e18", "9" * 400, "", "x", '"', "{", "} 1"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def damaged(data, value):
    if isinstance(value, (dict, list)) and value and data.draw(st.integers(0, 7)):
        value = value.copy()
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in data.draw(st.lists(st.sampled_from(keys), min_size=1, max_size=3)):
            value[key] = damaged(data, value[key])
        return value
    if isinstance(value, str) and value:
        cut = data.draw(st.just(value.rfind(" ") + 1) | st.integers(0, len(value)))
        return value[:cut] + data.draw(st.sampled_from(ODD))
    return data.draw(JSON)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(ENGINES), st.data())
def test_no_reply_gives_a_traceback_or_a_hang(server, engine, data):
    watch = None
    for poll in data.draw(st.lists(st.integers(0, 4), min_size=2, max_size=4)):
        server.show(engine, poll)
        path = data.draw(st.sampled_from(sorted(server.routes)))
        whole = st.sampled_from([204, 401, 404, 500]) | st.binary(max_size=40)
        route = data.draw(whole) if data.draw(st.integers(0, 3)) == 3 else None
        if route is None:
            route = damaged(data, server.routes[path])
            route = route if isinstance(route, (dict, list)) else [route]
        server.routes[path] = route
        with suppress(NoReply, NotOneServer):
            watch = watch or PolledServer(server.client())
            for rows in window_tables(watch.poll()).values():
                assert rows[0].min() >= -1
            assert watch.facts({}).engine in ENGINES
