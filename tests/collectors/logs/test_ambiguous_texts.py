"""Texts that look like another kind, and exports or pastes that hide a part of what they mean."""

import json
import re

import pytest
from pytest import approx  # noqa: PT013

from specprof.collectors.logs.scanning.exports import plain
from specprof.errors import SpecprofError
from tests.support.exports import (
    EXPORTS,
    TWO_PODS,
    by_pod,
    each,
    grafana,
    json_lines,
    records,
    table,
)
from tests.support.llamacpp_lines import request
from tests.support.logs import figures, report, sglang_line, vllm_run
from tests.support.paths import CASES

INPUTS = CASES / "inputs"
pytestmark = pytest.mark.lengthy
BOTH_PODS = [("aaa", approx((3, 25, 8))), ("bbb", approx((1.5, 25, 8)))]


def with_last_commas(text):
    return text.replace('"}', '",}').replace("]]", "],]")


MORE_EXPORTS = {
    "filebeat": json_lines(
        lambda _, p, x: {
            "message": x,
            "host": {"name": "n1"},
            "kubernetes": {"pod": {"name": p}, "container": {"name": "llm"}},
        }
    ),
    "elasticsearch-fields": lambda rows: json.dumps(
        {"hits": [{"fields": {"message": [x], "kubernetes.pod.name": [p]}} for _, p, x in rows]}
    ),
    "datadog": json_lines(
        lambda _, p, x: {"host": "n1", "tags": ["env:prod", f"pod_name:{p}"], "message": x}
    ),
    "journald-in-colour": json_lines(
        lambda _, p, x: {"_SYSTEMD_UNIT": p, "MESSAGE": list(f"\x1b[36m{x}".encode())}
    ),
    "many-columns": lambda rows: table(
        ["pod", *(f"kubernetes.annotations.example_{n}" for n in range(200)), "message"],
        [(p, *"-" * 200, x) for _, p, x in rows],
    ),
    "capitals": lambda rows: EXPORTS["grafana-csv"](rows).replace("labels", "LABELS", 1),
    "nul": lambda rows: EXPORTS["insights-csv"](rows).replace("llm-aaa", "llm-aaa\0", 1),
    "among-prose": lambda rows: f"Slow:\n{json.dumps(grafana(rows), indent=2)}\nWhy?\n",
    "below-a-comment": lambda rows: f"// Tuesday\n{json.dumps(grafana(rows))}\n",
    "last-commas": lambda rows: with_last_commas(EXPORTS["loki"](rows)),
    "last-commas-in-lines": lambda rows: with_last_commas(EXPORTS["fluent-bit"](rows)),
}


@pytest.mark.parametrize("export", MORE_EXPORTS)
def test_each_pod_is_one_run(export):
    assert by_pod(report(MORE_EXPORTS[export](TWO_PODS[::-1]))) == BOTH_PODS


def test_kibanas_dates_give_the_order_of_lines_that_have_no_time():
    rows = [(f"{t:%b %d, %Y @ %X}.000", x.split("] ")[1]) for t, _, x in records(llm=vllm_run())]
    assert figures(report(table(["@timestamp", "message"], rows[::-1]))) == figures(
        report(vllm_run())
    )


@pytest.mark.parametrize("offset_s", [0, 3, 5])
def test_servers_that_nothing_names_give_only_their_acceptance(offset_s):
    log = "".join(
        vllm_run(1, 10 * n, shares=(0.8, 0.2)) + vllm_run(1, 10 * n + offset_s, shares=(0.2, 0.2))
        for n in range(8)
    )
    result = report(log)
    assert (result["accept_length"], result["step_ms"]) == (approx(1.7), None)
    assert result["tokens_per_step"] is None
    assert "several servers" in " ".join(result["notices"])


def test_plain_servers_that_nothing_names_give_no_speed():
    pair = ({"start_s": 0, "step_ms": 25}, {"start_s": 4, "step_ms": 50})
    log = "".join(
        vllm_run(1, 10 * n + own["start_s"], step_ms=own["step_ms"], shares=())
        for n in range(8)
        for own in pair
    )
    result = report(log)
    assert result["tokens_per_s"] is None
    assert "several servers" in " ".join(result["notices"])


def sglang_lines(seconds, step_ms, running=1, steps_a_line=40, ranks="TP0"):
    lines = round(seconds * 1000 / step_ms / steps_a_line)
    return [sglang_line(n * seconds // lines, running, step_ms, 2, ranks) for n in range(lines)]


def seems_mixed(*servers, start=""):
    result = report(start + "".join(sorted(line for lines in servers for line in lines)))
    return "several servers" in " ".join(result["notices"])


def test_sglang_servers_that_nothing_names_are_said_to_be_pooled():
    assert seems_mixed(sglang_lines(30, 25), sglang_lines(30, 50, running=16))
    assert not seems_mixed(sglang_lines(30, 25))
    assert not seems_mixed(*(sglang_lines(30, 25, ranks=f"DP{n} TP{n}") for n in range(4)))


def test_an_sglang_server_that_logs_often_or_was_idle_is_one_server():
    start = "server_args=ServerArgs(model_path='m', decode_log_interval=4)\n"
    assert not seems_mixed(sglang_lines(30, 25, steps_a_line=4), start=start)
    assert not seems_mixed([sglang_line(0, 1, 90_000, 2)], sglang_lines(30, 25))


@pytest.mark.parametrize("prose", ["model, host", "Setup:\nGPU, node", "date, time, log"])
def test_prose_above_a_log_is_no_header(prose):
    assert report(f"{prose}\n{vllm_run()}") == report(vllm_run())


@pytest.mark.parametrize("start", ['{\n "port": 80\n}', '["python", "-m", "llm"]', '{"log": "cu'])
def test_a_long_log_may_begin_with_json(start, monkeypatch):
    clean = report(vllm_run())
    monkeypatch.setattr(plain, "HEAD_CHARACTERS", 1000)
    assert report(f"{start}\n{vllm_run()}") == clean


@pytest.mark.parametrize("depth", [200, 950, 990, 5000])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ('[{"a":', "}]")])
def test_deep_json_hides_no_line(opening, closing, depth):
    deep = f"{opening * depth}1{closing * depth}\n"
    assert report(deep + vllm_run())["step_ms"] == approx(25)


@pytest.mark.parametrize("remark", ["run-1 ", "docker logs llm-1 "])
def test_a_name_before_only_one_line_is_no_server(remark):
    assert report(remark + vllm_run()) == report(vllm_run())


def test_neither_the_id_of_a_record_nor_a_python_task_is_a_server():
    lines = list(enumerate(vllm_run().splitlines()))
    with_ids = "".join(f"a{n:012x} {line}\n" for n, line in lines)
    with_tasks = "".join(f"{json.dumps({'taskName': f'Task-{n}', 'msg': x})}\n" for n, x in lines)
    assert report(with_ids) == report(with_tasks) == report(vllm_run())


def test_many_short_runs_that_count_their_uptime_are_not_taken_as_shuffled():
    launch = "0.01.000.000 I slot launch_slot_: id  0 | task 0 | processing task\n"
    log = "".join(
        launch + request("slot-always", 0, 50, 10 * n, 50, uptime_s=9) for n in range(1, 9)
    )
    lengths = [run["accept_length"] for run in report(log)["runs"]]
    assert lengths == approx([1 + n / 5 for n in range(1, 9)])


def test_a_separator_of_thousands_does_not_end_a_number():
    line = "#running-req: 4, accept len: 3.00, gen throughput (token/s): 1,150.00, #queue-req: 0\n"
    result = report(line)
    assert (result["accept_length"], result["tokens_per_s"]) == (3, None)


def test_trimmed_throughputs_with_and_without_drafts_are_not_averaged():
    line = "Avg generation throughput: {}.0 tokens/s\n"
    runs = report(f"{line.format(40)}With MTP:\n{line.format(80)}Mean acceptance length: 2.50\n")
    assert [run["tokens_per_s"] for run in runs["runs"]] == [40, 80]


def test_one_prompts_row_under_two_settings_is_two_runs():
    row = "code pred= 101 draft= 80 acc= 50 rate=0.625 tok/s={}.0\n"
    runs = report(f"n=2\n{row.format(60)}n=3\n{row.format(70)}")["runs"]
    assert [run["tokens_per_s"] for run in runs] == approx([60, 70])


COMPARED = [
    ("Metric", "Plain", "MTP", "Speed-up"),
    ("---", "---", "---", "---"),
    ("Output token throughput (tok/s)", "50.00", "100.00", "2.00"),
    ("**Mean TPOT (ms)**", "20.00", "10.00", "0.50"),
    ("Acceptance length", "-", "2.50", ""),
]


@pytest.mark.parametrize(
    "row",
    [
        "| {} | {} | {} | {} |\n",
        "\t| {}\t\t| {}\t| {} | {} |\n",
        "| {} \u2193 | {} | {} | {} |\n",
        "{}\t{}\t{}\t{}\n",
        "\t{}:\t{}\t{}\t{}\t\n",
    ],
)
@pytest.mark.parametrize("end", ["\n", ""])
def test_each_column_of_a_table_of_results_is_a_run(row, end):
    runs = report("".join(row.format(*cells) for cells in COMPARED)[:-1] + end)["runs"]
    assert [(run["accept_length"], run["step_ms"]) for run in runs] == [(None, 20), (2.5, 25)]


@pytest.mark.parametrize(
    ("result", "comparison"),
    [
        ("Configuration B", "Ratio"),
        ("Iteration 2", "tpot_diff"),
        ("MTP again", "Gains"),
        ("Diffusion drafter", "Difference"),
        ("MTP, cache unchanged", "Improvement"),
        ("MTP (80% hits)", "B over A (%)"),
        ("MTP", "B/A"),
        ("MTP", "x faster"),
        ("MTP", ""),
    ],
)
def test_a_comparison_is_left_out_whatever_its_heading(result, comparison):
    rows = [("Metric", "Plain", result, comparison), *COMPARED[1:]]
    runs = report("".join(f"| {' | '.join(cells)} |\n" for cells in rows))["runs"]
    assert [(run["accept_length"], run["step_ms"]) for run in runs] == [(None, 20), (2.5, 25)]


def steps_ms_of(*rows):
    rows = (*rows, "Maximum request concurrency" + " | 1" * rows[0].count("|"))
    return [run["step_ms"] for run in report("".join(f"{row}\n" for row in rows))["runs"]]


@pytest.mark.parametrize(
    ("throughput", "time"),
    [("1.3", "0.8"), ("1.33", "1.33"), ("16.67", "5.00"), ("33", "25"), ("133.3", "75.0")],
)
def test_a_difference_ratio_or_percentage_is_told_by_its_figures(throughput, time):
    assert steps_ms_of(
        "Metric | A | B | C",
        f"Output token throughput (tok/s) | 50.00 | 66.67 | {throughput}",
        f"Mean TPOT (ms) | 20.00 | 15.00 | {time}",
    ) == [20, 15]


@pytest.mark.parametrize("other", ["Output token throughput (tok/s) | 50 | 66 | 200", "GPU | | |"])
def test_a_result_whose_time_is_a_difference_by_chance_stays(other):
    assert steps_ms_of("Metric | A | B | C", other, "Mean TPOT (ms) | 20 | 15 | 5") == [20, 15, 5]


def test_a_result_that_is_near_a_percentage_in_every_row_stays():
    rows = ("Mean TPOT (ms) | 40.00 | 25.00 | 37.60", "Median TPOT (ms) | 39.00 | 24.40 | 37.30")
    assert steps_ms_of("Metric | A | B | C", *rows) == approx([40, 25, 37.6])


def test_a_comparison_with_a_run_that_the_table_lacks_is_left_out():
    assert steps_ms_of("Metric | B | Speed-up (x)", "Mean TPOT (ms) | 15.00 | 1.33") == [15]


@pytest.mark.parametrize("heading", ["MTP (vs plain)", "High gain"])
def test_a_column_that_may_be_a_result_or_a_comparison_is_refused(heading):
    with pytest.raises(SpecprofError, match=r"column 3 .* headed like a comparison"):
        steps_ms_of(f"Metric | Plain | {heading}", "Mean TPOT (ms) | 20.00 | 15.00")


def test_a_tab_or_a_remark_after_one_label_moves_no_figure():
    assert steps_ms_of("Metric | A | B", "Mean TPOT (ms)\tlower is better | 20 | 15") == [20, 15]


def test_columns_that_tabs_align_only_for_the_eye_are_refused():
    with pytest.raises(SpecprofError, match="do not line up"):
        report("Output token throughput (tok/s)\t50\t100\nMean TPOT (ms)\t\t20\t10\n")


def test_a_table_of_too_many_results_is_refused():
    with pytest.raises(SpecprofError, match="over 24 columns"):
        steps_ms_of("Mean TPOT (ms)" + " | 20" * 25)


@pytest.mark.parametrize("row", ["| {} | {} | {} |\n", "{} | {} | {}\n", "{}\t{}\t{}\n"])
def test_rows_of_any_width_are_not_joined_as_folded_lines(row):
    for width in range(1, 45):
        rows = [("Metric", "Plain", "B" * width), *COMPARED[1:]]
        runs = report("".join(row.format(*cells).replace("*", "") for cells in rows))["runs"]
        found = [(run["accept_length"], run["step_ms"]) for run in runs]
        assert found == [(None, 20), (2.5, 25)], width


@pytest.mark.parametrize("row", ["{0}:  {1}  {2}\n", "{0}:  {1}    {0}:  {2}\n"])
def test_results_side_by_side_without_borders_are_refused(row):
    with pytest.raises(SpecprofError, match="side by side"):
        report("".join(row.format(*cells) for cells in COMPARED))


def test_a_time_before_each_line_of_a_result_is_no_part_of_the_number_above():
    result = (INPUTS / "vllm_bench_summary.txt").read_text()
    stamped = each("{iso} {line}")(records(client=result))
    assert figures(report(stamped)) == figures(report(result))


@pytest.mark.parametrize("number", [float, str])
def test_a_saved_result_may_spell_its_numbers_otherwise(number):
    saved = (INPUTS / "vllm_bench_result.json").read_text()
    respelled = json.dumps(json.loads(saved, parse_int=number, parse_float=number))
    assert figures(report(respelled)) == figures(report(saved))


@pytest.mark.parametrize("line_break", ["\n", "\n\n"])
def test_a_result_with_tabs_for_its_spaces_stays_one(line_break):
    result = (INPUTS / "vllm_bench_summary.txt").read_text()
    with_tabs = re.sub(": +", ":\t", result).replace("\n", line_break)
    assert report(with_tabs) == report(result)


def test_journalds_bytes_are_read_in_a_long_text_too(monkeypatch):
    monkeypatch.setattr(plain, "HEAD_CHARACTERS", 3000)
    assert by_pod(report(MORE_EXPORTS["journald-in-colour"](TWO_PODS))) == BOTH_PODS
