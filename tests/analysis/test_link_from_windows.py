"""Is it the link? From a log, saved metrics or a URL's windows, with `--link` and a model."""

import json
import re
from contextlib import closing

import pytest

from specprof.analysis.references import References
from specprof.cli import verbs
from specprof.collectors.link_tables.reading import read_link
from specprof.collectors.model_configs import read_shape
from specprof.collectors.windows import Window, window_tables
from specprof.model.facts import Facts
from specprof.recording.writer import Writer
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from specprof.session.sources import opened
from specprof.tui.drawing.area import Area
from specprof.tui.tabbed_view import Surroundings, TabbedView
from tests.support.link_tables import nccl
from tests.support.logs import PASTES, output_of, report, sglang_line, vllm_run

# A token is 8,192 bytes, for which the table has 20 µs; for two 22.5 µs, and for four 60.25 µs.
CONFIG = {"num_hidden_layers": 50, "hidden_size": 4096, "torch_dtype": "float32"}
CALLS = 101
EAGLE = "SpeculativeConfig(method='eagle3', model='head', num_spec_tokens=3)"
WEAK = (0.3, 0.1, 0.1)


def start(model="/none/big", spec=EAGLE, tp=8, pp=1, dp=1, dtype="bfloat16", no_custom=False):
    return (
        "(APIServer pid=1) INFO 03-01 11:59:00 [core.py:96] Initializing a V1 LLM engine (v0.33.0) "
        f"with config: model='{model}', speculative_config={spec}, dtype=torch.{dtype}, "
        f"tensor_parallel_size={tp}, pipeline_parallel_size={pp}, data_parallel_size={dp}, "
        f"disable_custom_all_reduce={no_custom}, device_config=cuda\n"
    )


def sglang(arguments, length=1.5):
    lines = "".join(sglang_line(second, 1, 25, length) for second in range(30))
    if arguments is None:
        return lines
    return f"[2026-03-01 11:59:00] server_args=ServerArgs(model_path='/none', {arguments})\n{lines}"


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "private-folder" / "big").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


@pytest.fixture
def link(tmp_path):
    def saved(ranks=8, **table):
        (path := tmp_path / "link.txt").write_text(nccl(ranks, **table))
        return "--link", path

    return saved


def test_a_log_that_names_a_local_model_needs_only_the_table(model, link):
    found = report(start(model) + vllm_run(), *link())
    ms = CALLS * 0.06025
    assert found["phase_ms"] == {"draft": None, "verify": None, "all_reduce": pytest.approx(ms)}
    assert found["budget_ms"]["transfer"] == pytest.approx(ms)
    for key in ("phase_ms.all_reduce", "budget_ms.transfer"):
        assert found["estimated"][key] == "an nccl-tests table of 8 ranks"
    good_ms = CALLS * (0.010 + 32768 / 1e8)
    assert found["what_if"]["interconnect"]["gain"] == pytest.approx(25 / (25 - ms + good_ms))
    assert found["link"]["model"] == {"layers": 50, "hidden_size": 4096, "activation_bytes": 2}
    assert "101 all-reduces (50 layers, 4,096 wide, 16-bit)" in found["notices"][0]
    assert "private-folder" not in json.dumps(found)


@pytest.mark.parametrize(
    ("scale", "limit", "words"),
    [
        (
            0.4,
            "unknown",
            "It is probably not the link: all-reduces take an estimated 10% of a step",
        ),
        (1, "unknown", "The link matters: all-reduces take an estimated 24% of a step"),
        (3, "interconnect", "takes an estimated 73% of a step"),
    ],
)
def test_the_second_line_says_whether_it_is_the_link(model, link, scale, limit, words):
    verdict = report(start(model) + vllm_run(), *link(scale=scale))["verdict"]
    assert verdict["limit"] == limit
    assert words in verdict["answer"]["limit"]
    assert ("PCIE_IPC" in verdict["answer"]["action"]) == (scale >= 1)


def test_plain_decoding_gains_from_a_good_link_too(model, link):
    log = start(model) + vllm_run(shares=WEAK)
    found = report(log, *link(scale=3), "--baseline-tps", 100)
    good_ms, good_plain_ms = (CALLS * (0.010 + size / 1e8) for size in (32768, 8192))
    step_ms, plain_ms = 25 - CALLS * 0.18075 + good_ms, 10 - CALLS * 0.06 + good_plain_ms
    assert found["link"]["plain_all_reduce_ms"] == pytest.approx(CALLS * 0.06)
    assert found["link"]["speedup_on_good_link"] == pytest.approx(1.5 * plain_ms / step_ms)
    # Against today's plain speed, a good link would seem to make speculation pay.
    assert found["speedup"] * found["what_if"]["interconnect"]["gain"] > 1
    assert found["verdict"]["limit"] == "interconnect"
    assert "it would still lose on a good link" in found["verdict"]["answer"]["action"]

    found = report(log, *link(scale=3), "--baseline-tps", 70)
    assert found["link"]["speedup_on_good_link"] > 1
    assert found["verdict"]["answer"]["action"].endswith("Until then, turn speculation off.")


TREE = (
    "tp_size=8, speculative_algorithm='EAGLE', speculative_num_steps=2, speculative_eagle_topk=2, "
    "speculative_num_draft_tokens=4"
)


@pytest.mark.parametrize(
    ("log", "call_us"),
    [
        (sglang(TREE), 60.25),
        (sglang(f"{TREE.replace('=4', '=2')}, dtype='float32'"), 60.25),
        (sglang("tp_size=8, dtype='auto'", length=None), 20),
        (start(spec=None) + vllm_run(running=2, shares=()), 22.5),
        (start(spec=None, dtype="float32") + vllm_run(running=2, shares=()), 60.25),
    ],
    ids=["tree", "float32", "plain", "batch", "vllm-float32"],
)
def test_a_message_has_every_verified_token_in_the_servers_dtype(model, link, log, call_us):
    found = report(log, *link(), "--model", model)
    assert found["phase_ms"]["all_reduce"] == pytest.approx(CALLS * call_us / 1000)


def test_what_a_log_without_start_up_lines_leaves_open_is_said(model, link):
    found = report(sglang(None), *link(), "--model", model / "config.json")
    assert found["phase_ms"]["all_reduce"] == pytest.approx(CALLS * 0.0225)
    assert "the server's ranks are not stated" in found["estimated"]["phase_ms.all_reduce"]
    limit = found["verdict"]["answer"]["limit"]
    assert "not ruled out, as the drafts may be longer" in limit
    assert "if the server has as many ranks as the table" in limit


@pytest.mark.parametrize(
    ("changes", "doubt"),
    [({"spec": EAGLE.replace("eagle3", "draft_model")}, "draft model's"), ({"dp": 2}, "replicas")],
)
def test_uncounted_collectives_keep_the_link_from_being_ruled_out(model, link, changes, doubt):
    limit = report(start(model, **changes) + vllm_run(), *link(scale=0.4))["verdict"]["answer"][
        "limit"
    ]
    assert "The link is not ruled out" in limit
    assert doubt in limit


@pytest.mark.parametrize("no_custom", [False, True])
def test_a_custom_all_reduce_is_named_unless_it_is_off(model, link, no_custom):
    note = report(start(model, no_custom=no_custom) + vllm_run(), *link())["notices"][0]
    assert ("custom all-reduce" in note) != no_custom


@pytest.mark.parametrize(
    ("log", "table", "options", "reason"),
    [
        (start(tp=1) + vllm_run(), {}, (), "one rank, so it makes no all-reduce"),
        (start(tp=1, pp=8) + vllm_run(), {}, (), "pipeline stage alone"),
        (start(tp=4, pp=2) + vllm_run(), {}, (), "tensor parallelism only"),
        (start(tp=1, dp=8) + vllm_run(), {}, (), "tensor parallelism only"),
        (sglang(f"{TREE}, dp_size=8, enable_dp_attention=True"), {}, (), "tensor parallelism only"),
        ((PASTES / "llamacpp_ngram.log").read_text(), {}, (), "a split by layer"),
        (start() + vllm_run(), {"ranks": 4}, (), "of 4 ranks and the server has 8"),
        (start() + vllm_run(), {"scale": 4}, (), "as was measured in all"),
        (start() + vllm_run(), {"scale": 3}, ("--baseline-tps", 200), "baseline's whole step"),
        (start() + vllm_run(running=256), {}, (), "--batch 256 --draft-length 3"),
        (start() + vllm_run(windows=1), {}, (), "no decode step is timed"),
    ],
    ids=range(11),
)
def test_where_a_table_says_nothing_the_first_screen_says_why(
    model, link, log, table, options, reason
):
    arguments = (*link(**table), "--model", model, *options)
    found = report(log, *arguments)
    assert found["phase_ms"]["all_reduce"] is found["what_if"]["interconnect"] is None
    assert reason in found["not_measured"]["transfer_estimate"]
    assert reason in " ".join(output_of("report", "-", *arguments, piped=log).split())


def test_the_action_names_what_is_still_missing(model, link):
    log = start() + vllm_run()
    assert report(log)["verdict"]["answer"]["action"].startswith("To judge the link, add --link")
    assert "link" not in report(start(tp=1) + vllm_run())["verdict"]["answer"]["action"]
    action = report(log, *link())["verdict"]["answer"]["action"]
    assert action.startswith("To judge the link, add --model")
    assert report(log, "--model", model)["notices"] == ["--model has no effect without --link."]


def test_the_users_model_is_used_and_a_disagreement_is_noted(model, link, tmp_path):
    (other := tmp_path / "other.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 1}))
    found = report(start(model) + vllm_run(), *link(), "--model", other)
    assert found["phase_ms"]["all_reduce"] == pytest.approx(3 * 0.06025)
    assert "seems to have 50 layers" in found["notices"][0]


def test_saved_metrics_name_their_model_too(model, link):
    text = (PASTES / "vllm_ngram.prom").read_text()
    text = re.sub(r'model_name="[^"]*"', f'model_name="{model}"', text)
    found = report(text, *link())
    assert CALLS * 0.020 < found["phase_ms"]["all_reduce"] < found["step_ms"]
    assert "private-folder" not in json.dumps(found)


def test_a_recording_by_url_gets_an_estimate(model, link, path):
    window = Window(steps=40, request_steps=40, drafts=40, drafted=120, accepted=60, step_ns=25e6)
    with closing(Writer(path)) as writer:
        writer.append(window_tables([window] * 5), Facts("vllm", method="eagle3", source="url"))
    found = json.loads(output_of("report", path, "--json", *link(), "--model", model))
    assert found["phase_ms"]["all_reduce"] == pytest.approx(CALLS * 0.06025)


def test_a_load_at_which_the_link_is_slow_is_not_lost_in_the_mean(model, link):
    usual = vllm_run(40, step_ms=50)
    large = vllm_run(6, start_s=400, running=32, step_ms=50)
    found = report(start(model) + usual + large, *link(scale=0.5))
    assert found["what_if"]["interconnect"]["gain"] < 1.15
    words = "The link matters at a batch of 32: all-reduces take an estimated 35% of a step there"
    assert words in found["verdict"]["answer"]["limit"]


@pytest.mark.parametrize("view", ["--full", "--markdown", "--html"])
def test_every_view_shows_the_estimate_and_what_it_rests_on(model, link, view):
    text = " ".join(
        output_of("report", "-", view, *link(), piped=start(model) + vllm_run()).split()
    )
    for words in ("6.09 ms", "an estimated 24%", "1.25x", "an nccl-tests table of 8 ranks"):
        assert words in text
    assert "private-folder" not in text


def test_the_dashboard_shows_it(model, link, tmp_path):
    (log := tmp_path / "server.log").write_text(start() + vllm_run())
    analyser = Analyser(None, References(), read_link(link()[1]), read_shape(str(model)))
    tabs, screens = TabbedView(lambda work, then: then(work())), []
    with opened([log]) as recording:
        tabs.follow(RecordingFeed(recording.place, analyser, "log").read(None))
        for key in "123456":
            tabs.press(key)
            lines = tabs.draw(Surroundings("", None, [], []), Area(120, 50, True))
            screens.append("\n".join(line.plain for line in lines))
    assert "an estimated 24% of a step" in screens[0]
    assert re.search(r"transfer +~6.09 ms", screens[0]), screens[0]
    assert any("~60 µs" in screen and "nccl-tests table" in screen for screen in screens)


def test_every_verb_with_link_takes_a_model_once():
    for name in ("attach", "run", "demo", "report", "view"):
        options = [o for each in verbs.get_command(None, name).params for o in each.opts]
        assert options.count("--link") == options.count("--model") == 1
