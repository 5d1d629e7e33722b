"""One saved scrape of /metrics."""

import pytest

from specprof.collectors.polling.scrape import read_scrape
from specprof.errors import SpecprofError
from tests.support.replay import saved


def read(*lines):
    return read_scrape("\n".join(lines).splitlines())


def last_scrape(engine):
    return saved(engine)["polls"][-1]["/metrics"]


@pytest.mark.parametrize("engine", ["vllm", "llamacpp"])
def test_a_scrape_holds_the_totals_since_the_start(engine):
    ((facts, (window,)),) = read(*last_scrape(engine))
    assert (facts.source, facts.engine) == ("metrics", engine)
    assert window.accepted == saved(engine)["counts"]["accepted"]
    assert window.step_ns > 0


def test_servers_are_told_apart_and_ranks_are_not_added_up():
    lines = last_scrape("sglang")
    ((_, (alone,)),) = read(*lines)
    second_rank = [line.replace('tp_rank="0"', 'tp_rank="1"') for line in lines]
    elsewhere = [line.replace("{", '{instance="b:30000",') for line in lines]
    runs = read(*lines, *second_rank, *elsewhere)
    assert [(facts.run, facts.label) for facts, _ in runs] == [
        (0, "llama"),
        (1, "llama at b:30000"),
    ]
    assert [(w.run, w.accepted) for _, (w,) in runs] == [(0, alone.accepted), (1, alone.accepted)]


def test_vllm_v0_counts_emitted_tokens_and_not_accepted_ones():
    ((facts, (window,)),) = read(
        "vllm:spec_decode_num_draft_tokens_total 5000",
        "vllm:spec_decode_num_accepted_tokens_total 2750",
        "vllm:spec_decode_num_emitted_tokens_total 1200",
        "vllm:spec_decode_efficiency 0.2",
    )
    assert (facts.draft_depth, window.accept_length_ppm, window.accepted) == (5, 1.2e6, None)


def test_llamacpps_own_draft_counters_are_taken_where_it_has_them():
    ((facts, (window,)),) = read(
        "llamacpp:tokens_predicted_total 100",
        "llamacpp:spec_decode_num_drafts_total 20",
        "llamacpp:spec_decode_num_draft_tokens_total 60",
        "llamacpp:spec_decode_num_accepted_tokens_total 30",
        'llamacpp:spec_decode_num_accepted_tokens_per_pos_total{position="0"} 15',
    )
    assert (window.drafts, window.accepted, window.request_steps) == (20, 30, 70)
    assert (window.by_position, "tokens_per_step" in facts.estimated) == ([0.75], True)


def test_more_than_a_token_a_step_is_speculation_even_without_its_series():
    lines = [line for line in last_scrape("vllm") if "spec_decode" not in line]
    ((facts, (window,)),) = read(*lines)
    assert facts.method == "unnamed drafter"
    assert window.accepted == window.delivered - window.request_steps > 0


@pytest.mark.parametrize("tokens", [100, 102, 104], ids=["behind", "in step", "ahead"])
def test_a_server_without_speculation_drafts_nothing_even_if_scraped_in_mid_step(tokens):
    ((facts, (window,)),) = read(
        f"vllm:generation_tokens_total {tokens}",
        "vllm:time_to_first_token_seconds_count 2",
        "vllm:inter_token_latency_seconds_count 100",
        "vllm:inter_token_latency_seconds_sum 2",
    )
    assert (facts.method, window.drafts, window.drafted, window.accepted) == (None, 0, 0, 0)
    assert window.step_ns == 20e6


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('vllm:spec_decode_num_accepted_tokens_per_pos_total{position="3"} 2', "num_drafts_total"),
        ("sglang:generation_tokens_total 40", "spec_verify_calls_total"),
        ("process_cpu_seconds_total 3", "--enable-metrics"),
    ],
)
def test_what_is_missing_is_named(line, named):
    with pytest.raises(SpecprofError, match=named):
        read(line)
