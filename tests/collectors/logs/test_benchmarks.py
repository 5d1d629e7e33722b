"""What people have in place of a server's log: a benchmark's result, a reply, a trimmed line."""

import json

import pytest
from pytest import approx  # noqa: PT013

from tests.support.logs import DAMAGE, PASTES, figures, output_of, report, vllm_run, vllm_window
from tests.support.paths import CASES
from tests.support.shared_data import GPU_RUNS, needs_shared_data

pytestmark = pytest.mark.lengthy
INPUTS = CASES / "inputs"
VLLM = {"accept_length": 2, "accepted_by_position": [0.64, 0.36], "step_ms": 20}
RIGHT = {
    "vllm_bench_summary.txt": VLLM,
    "vllm_bench_result.json": VLLM,
    "sglang_bench_summary.txt": {"accept_length": 2.5, "step_ms": 20},
    "sglang_fragment.txt": {"accept_length": 3, "tokens_per_s": 150, "step_ms": None},
    "llamacpp_mtp_bench.txt": {"tokens_per_step": 2, "tokens_per_s": 50},
    "ollama_stats.log": {"tokens_per_step": 2.2, "accept_rate": 0.6, "tokens_per_s": None},
    "lmstudio_reply.json": {"tokens_per_step": 2, "accept_rate": 0.625, "tokens_per_s": None},
}
LABELS = {
    "completed": "Successful requests",
    "max_concurrency": "Maximum request concurrency",
    "request_rate": "Request rate configured (RPS)",
    "duration": "Benchmark duration (s)",
    "total_output_tokens": "Total generated tokens",
    "output_throughput": "Output token throughput (tok/s)",
    "mean_tpot_ms": "Mean TPOT (ms)",
    "mean_itl_ms": "Mean ITL (ms)",
    "spec_decode_num_drafts": "Drafts",
    "spec_decode_draft_tokens": "Draft tokens",
    "spec_decode_accepted_tokens": "Accepted tokens",
}


def result(step_ms, decoding, accepted=0, drafts=0, concurrency=8, rate=None):
    """Of 64 requests of 251 tokens, of which `decoding` are in a decode step on average."""
    token_ms = step_ms * (16_000 - accepted) / 16_000
    duration = 16_000 * token_ms / 1000 / decoding
    values = [64, concurrency, rate, duration, 16_064, 16_064 / duration, token_ms, step_ms]
    values += [drafts, 3 * drafts, accepted] if drafts else []
    return {name: value for name, value in zip(LABELS, values, strict=False) if value is not None}


def printed(values):
    rows = (f"{LABELS[name] + ':':<40} {round(value, 2):<10}\n" for name, value in values.items())
    return f"============ Serving Benchmark Result ============\n{''.join(rows)}{'=' * 50}\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="plain.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", RIGHT)
def test_a_case_gives_its_values(name):
    found = report((INPUTS / name).read_bytes())
    assert len(found["runs"]) == 1
    for key, value in RIGHT[name].items():
        assert found[key] == (value and approx(value)), key
    assert "not measured (" not in output_of("report", INPUTS / name, "--full")


@pytest.mark.parametrize(
    "damage",
    ["compose", "docker-json", "colour", "fenced", "quoted", "emphasised", "newlines-as-spaces"],
)
def test_a_pasted_case_gives_the_same(damage):
    for name in RIGHT:
        text = (INPUTS / name).read_text()
        assert figures(report(DAMAGE[damage](text))) == figures(report(text)), name


def test_a_result_gives_the_clients_throughput_and_marks_what_it_derives():
    found = report(printed(values := result(25, 6.5, accepted=9600, drafts=6400)))
    assert found["tokens_per_s"] == approx(values["output_throughput"], rel=0.001)
    assert (found["source"], found["batch"]) == ("benchmark", approx(6.5, rel=0.01))
    assert {"step_ms", "batch"} <= found["estimated"].keys()


def test_steps_without_a_draft_count_in_a_results_tokens_per_step():
    found = report(printed(result(25, 1, accepted=3200, drafts=1600, concurrency=1)))
    assert (found["accept_length"], found["tokens_per_step"]) == approx((3, 1.25))
    assert found["coverage"] == approx(0.125)


def test_a_result_without_counts_shows_speculation_by_its_gaps():
    found = report(printed(result(25, 1, accepted=9600, concurrency=1)))
    assert (found["tokens_per_step"], found["step_ms"]) == approx((2.5, 25))
    assert "tokens_per_step" in found["estimated"]
    assert not report(printed(result(25, 1)))["runs"][0]["is_speculative"]


@pytest.mark.parametrize("form", [printed, json.dumps])
@pytest.mark.parametrize(
    ("decoding", "rate", "speedup"),
    [(7.5, None, 2), (5, None, 4 / 3), (2.5, None, 2 / 3), (3.75, 2, 2)],
    ids=["like-batch", "more-prefill", "lost-capacity", "set-rate"],
)
def test_the_same_benchmark_is_a_baseline_whatever_batches_it_made(
    form, decoding, rate, speedup, saved
):
    plain = saved(form(result(20, 7.5, rate=rate)))
    drafting = form(result(25, decoding, accepted=9600, drafts=6400, rate=rate))
    found = report(drafting, "--baseline", plain)
    assert (found["speedup"], found["verdict"]["pays"]) == (approx(speedup, rel=0.005), speedup > 1)
    assert "batch size alone" not in " ".join(found["notices"])
    if rate is None:
        compared = json.loads(output_of("compare", plain, saved(drafting, "b.txt"), "--json"))
        assert compared["like_load"]["ratio"] == approx(speedup, rel=0.005)
        assert "room for requests" not in compared["summary"]


def test_of_a_sweep_the_baseline_is_the_plain_run_at_the_same_concurrency(saved):
    sweep = "".join(printed(result(20 + n, n, concurrency=n)) for n in (1, 4, 16))
    drafting = printed(result(30, 4, accepted=9600, drafts=6400, concurrency=4))
    both = saved(sweep + drafting)
    found = json.loads(output_of("report", both, "--baseline", both, "--json"))
    assert [run["label"] for run in found["runs"]] == [f"concurrency {n}" for n in (1, 4, 16, 4)]
    assert found["speedup"] == approx(2, rel=0.005)
    assert (
        report(drafting, "--baseline", saved(printed(result(20, 16, concurrency=16))))["speedup"]
        is None
    )


def test_a_result_and_a_log_are_each_others_baseline(saved):
    log = saved(vllm_run(step_ms=20, shares=()))
    drafting = printed(result(25, 1, accepted=9600, drafts=6400, concurrency=1))
    assert report(drafting, "--baseline", log)["speedup"] == approx(2)
    plain = saved(printed(result(20, 1, concurrency=1)))
    assert report(vllm_run(), "--baseline", plain)["speedup"] == approx(2)


def test_sglangs_saved_results_give_its_server_and_none_of_its_answers():
    def line(algorithm, length, token_ms):
        server = {"model_path": "org/m", "tp_size": 2, "speculative_algorithm": algorithm}
        server |= {"speculative_num_draft_tokens": 4, "api_key": "MARK"}
        own = {"backend": "sglang", "request_rate": float("inf"), "max_concurrency": 1}
        own["server_info"] = server | {"internal_states": [server | {"avg_spec_accept_length": 9}]}
        own |= {"completed": 4, "total_output_tokens": 4004, "output_throughput": 1000 / token_ms}
        own |= {"mean_tpot_ms": token_ms, "mean_itl_ms": token_ms, "accept_length": length}
        return json.dumps(own | {"generated_texts": [f"MARK {vllm_run(2)}"], "itls": [[0.1] * 999]})

    for text in (f"{line(None, None, 16)}\n{line('EAGLE3', 2.5, 8)}\n", line("EAGLE3", 2.5, 8)):
        found = report(text)
        engine = [
            found["engine"][key] for key in ("name", "model", "method", "draft_depth", "ranks")
        ]
        assert engine == ["sglang", "org/m", "eagle3", 3, 2]
        assert (found["step_ms"], len(found["runs"])) == (approx(20), len(text.splitlines()))
        assert "MARK" not in json.dumps(found)


def test_a_result_that_was_cut_among_its_positions_gives_none():
    text = (INPUTS / "vllm_bench_summary.txt").read_text().partition("  Position 1")[0]
    found = report(text)
    assert (found["accept_length"], found["accepted_by_position"]) == (2, None)


def test_each_of_llamacpps_tables_is_a_run(saved):
    def rows(draft, acc, rate):
        row = f"pred= 101 draft={draft:4} acc={acc:4} rate=n/a tok/s={rate:.1f}\n"
        return f"  code-1 {row}  qa_2 {row}"

    both = saved(f"Without:\n{rows(0, 0, 40)}With:\n{rows(80, 50, 50)}")
    found = json.loads(output_of("report", both, "--baseline", both, "--json"))
    assert [run["tokens_per_s"] for run in found["runs"]] == approx([40, 50])
    assert found["speedup"] == approx(1.25)


def test_lm_studios_sdk_gives_a_speed_and_each_model_is_a_run():
    def reply(model, accepted):
        stats = {"tokensPerSecond": 40, "predictedTokensCount": 101, "totalDraftTokensCount": 80}
        stats |= {"timeToFirstTokenSec": 0.1, "acceptedDraftTokensCount": accepted}
        return json.dumps({"modelIdentifier": model, "output": "ok", "stats": stats}) + "\n"

    runs = report(reply("a", 50) * 2 + reply("b", 20))["runs"]
    assert [run["tokens_per_step"] for run in runs] == approx([2, 1.25])
    assert [run["tokens_per_s"] for run in runs] == approx([40, 40])


def test_ollamas_speed_can_be_a_baseline_and_it_is_not_told_to_attach(saved):
    verbose = saved("prompt eval rate:  900.00 tokens/s\neval rate:   25.00 tokens/s\n")
    reply = json.dumps({"response": "ok", "eval_count": 100, "eval_duration": 2_000_000_000})
    found = report(reply, "--baseline", verbose)
    assert (found["tokens_per_s"], found["speedup"], found["verdict"]["pays"]) == (50, 2, None)
    assert found["tokens_per_step"] is None
    assert "--pid" not in output_of("report", INPUTS / "ollama_stats.log")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#running-req: 2, accept len: 2.5, gen throughput (token/s): 250.00\n", (2.5, 250, 20)),
        ("Mean acceptance length: 2.50, Accepted throughput: 300.00 tokens/s\n", (2.5, None, None)),
        (
            "Per-position acceptance rate: 0.700, 0.500, Avg Draft acceptance rate: 60.0%\n",
            (2.2, None, None),
        ),
        ("Avg generation throughput: 80.0 tokens/s\n", (None, 80, None)),
    ],
)
def test_a_line_that_was_trimmed_gives_what_is_left(text, expected):
    found = report(text)
    assert (found["accept_length"], found["tokens_per_s"], found["step_ms"]) == approx(expected)


def test_a_figure_that_prose_repeats_counts_once():
    prose = "Why is Mean acceptance length: 1.10, so low?\n"
    assert figures(report(prose + vllm_run())) == figures(report(vllm_run()))


def test_the_one_timed_window_of_a_short_log_takes_the_acceptance_of_all():
    log = vllm_window(0, 1, 100, [50, 25]) + vllm_window(10, 1, 400, [300, 75])
    found = report(log + vllm_window(20, 0, 100, [20, 10]))
    assert (found["step_ms"], found["tokens_per_s"]) == approx((25, 1.8 / 0.025))


def test_a_short_baseline_that_always_prefills_is_compared_with_like_windows(saved):
    plain = saved(vllm_run(2, step_ms=20, shares=(), prompt=18))
    found = report(vllm_run(2) + vllm_run(1, start_s=20, prompt=18), "--baseline", plain)
    assert found["speedup"] == approx(2)
    assert "also hold prefill" in found["estimated"]["step_ms"]


@needs_shared_data
@pytest.mark.parametrize("length", range(1, 9))
def test_a_real_servers_log_and_its_clients_result_agree(length):
    def speedup(name, plain):
        paths = (GPU_RUNS / f"{name}-sd-32b-1.7b-k{length}.log", "--baseline", GPU_RUNS / plain)
        return json.loads(output_of("report", *paths, "--json"))["speedup"]

    by_client = speedup("bench", "bench-nosd-32b.log")
    assert speedup("serve", "serve-32B.log") == approx(by_client, rel=0.05)


REAL = PASTES / "benchmarks"
# One request's tok/s is 1000 over its `Mean TPOT`; that of several is the printed throughput.
OF_CLIENTS = {
    "vllm_ngram_1": {"tokens_per_s": 1000 / 55.90, "step_ms": 170.40, "accept_length": 4.94},
    "vllm_ngram_4": {"tokens_per_s": 33.29, "step_ms": 290.14, "accept_length": 4.82},
    "vllm_plain_1": {"tokens_per_s": 1000 / 100.84, "step_ms": 100.84, "accept_length": None},
    "vllm_plain_4": {"tokens_per_s": 20.47, "step_ms": 192.85, "accept_length": None},
    "vllm_eagle_sweep": {"tokens_per_s": 298.69, "step_ms": 43.74, "accept_length": 3.57},
    "sglang_ngram_1": {"tokens_per_s": 1000 / 33.51, "accept_length": 2.38},
    "sglang_plain_4": {"tokens_per_s": 21.83, "step_ms": 174.88, "accept_length": None},
    "sglang_eagle3_1": {"tokens_per_s": 1000 / 59.04, "accept_length": 3.40},
}


@pytest.mark.parametrize("form", ["txt", "json"])
@pytest.mark.parametrize("name", OF_CLIENTS)
def test_a_real_result_gives_its_clients_figures_as_printed_and_as_saved(name, form):
    found = report((REAL / f"{name}.{form}").read_bytes())
    for key, value in OF_CLIENTS[name].items():
        assert found[key] == (value and approx(value, rel=0.005)), key
    assert found["engine"]["model"] == "target"
    loads = (1, 4) if name.endswith("sweep") else name[-1]
    assert [run["label"] for run in found["runs"]] == [f"concurrency {n}" for n in loads]


def test_tokens_that_were_accepted_past_a_replys_end_do_not_shorten_the_count_of_steps():
    deliveries = sum(map(len, json.loads((REAL / "vllm_ngram_1.json").read_text())["itls"]))
    found = report((REAL / "vllm_ngram_1.txt").read_bytes())
    assert found["counts"]["request_steps"] == deliveries == 62


def test_sglangs_step_time_says_that_it_rests_on_the_servers_accept_length():
    found = report((REAL / "sglang_ngram_1.txt").read_bytes())
    assert "may hold other traffic" in found["estimated"]["step_ms"]


@pytest.mark.parametrize(
    ("plain", "drafting", "speedup"),
    [
        ("vllm_plain_1.json", "vllm_ngram_1.txt", 100.84 / 55.90),
        ("vllm_plain_4.txt", "vllm_ngram_4.json", 33.29 / 20.47),
        ("sglang_plain_1.txt", "sglang_ngram_1.json", 81.79 / 33.51),
        ("sglang_plain_4.json", "sglang_ngram_4.txt", 69.53 / 21.83),
    ],
)
def test_a_real_plain_result_is_a_baseline_and_can_be_compared(plain, drafting, speedup):
    found = report((REAL / drafting).read_bytes(), "--baseline", REAL / plain)
    compared = json.loads(output_of("compare", REAL / plain, REAL / drafting, "--json"))
    assert (found["speedup"], compared["like_load"]["ratio"]) == approx((speedup,) * 2, rel=0.01)
