"""In every view of every source, an absent figure has a reason and an estimate is marked.

No figure is named here, so a new one is covered. To find where a view shows the estimates, they
are all nudged: each number that changes with them must carry a mark, in its own sentence or row or
in the heading above. Bounds are found likewise.
"""

import re
import sys
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest

import specprof
from specprof.analysis.comparison import compare
from specprof.analysis.link.latency import link_estimator
from specprof.analysis.measure import budget
from specprof.analysis.report import Report, analyse
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.explain import caveats, figures
from specprof.explain.explanation import Answer, Explanation, explain
from specprof.explain.findings import kv_pressure
from specprof.explain.reasons import explained
from specprof.explain.verdict import details
from specprof.model.figure import Absent, measured
from specprof.model.link import LinkTable
from specprof.records import ALL_PARTS, GraphMode, Part
from specprof.reports import json_report, text
from specprof.reports.comparison import comparison_json, comparison_text
from specprof.reports.prometheus import window_metrics
from specprof.reports.report import as_markdown, as_text
from specprof.reports.sections import headline
from specprof.tui.drawing.area import Area
from specprof.tui.tabbed_view import Surroundings, TabbedView
from tests.golden.commands import FOLDERS, every_command
from tests.support import in_process
from tests.support.dashboard import write_log, write_slow_link
from tests.support.figures import FACTOR, leaves, nudged
from tests.support.gpu_recordings import SETTINGS, GpuStep, in_windows, write_gpu_recording
from tests.support.pages import page_as_text
from tests.support.paths import FIXTURES
from tests.support.recordings import METERED, PLAIN, Step, with_late_results, write_recording
from tests.support.reports import full_text
from tests.support.shared_data import needs_shared_data
from tests.support.traces import ARGMAX, FUSED, GEMM, NCCL, Model

pytestmark = pytest.mark.slow
# What may be null in the JSON without being an absent figure.
NOT_A_FIGURE = re.compile(
    r"""
    # Parts that do not apply to the source, or were not asked for.
    drafters|nodes|by_replica|graph_modes|burst|continuous|kernels(\.by_class)?|hardware|link
    |host_functions|runs|by_load|windows|prediction|time_range|warm_up|capacity|trial(\.advice)?
    |cpu\.(rank|limit_cores|allowed_cores)
    # What the server or the user stated.
    |(engine|link|nodes\[\]|hardware\.pairs\[\])\..*|hardware\.(driver|gpus\[\]\.\w+)
    |label|burst\.asked_steps|by_rank\[\]\.node|kernels\.(latest_steps|longest_calls\[\]\.step)
    # Words, and other figures' marks.
    |(.*\.)?(ended|problem|status|to_narrow|\w+_estimated_from|estimated_parts)
    |(verdict|by_load\[\])\.pays|by_replica\[\]\.(steps|windows)
    |\w+_is_\w+|(.*\.)?intervals\..*|.*interval
    """,
    re.VERBOSE,
)
NUMBER = re.compile(r"\d(?:,?\d)*(?:\.\d+)?")
SENTENCE_END = re.compile(r"(?<=\.)(?: (?=[A-Z`])|$)")
COVERS_ALL = re.compile(r"(?<!\ban )(?<!\bthe )(?<!\bby )estimate|Estimated|\(est\.\)")
AREA = Area(240, 40)
LINK = LinkTable({1024: 400.0, 2**20: 600.0}, "linkbench", ranks=2)
GPU_STEPS = [GpuStep(accepted=1)] * 40
LONG_DRAFT = {"method": "eagle3", "draft_depth": 12}
SLOW_RANK = Model(gemm_us=1500, skew_us=400)


def is_estimate(figure):
    return figure.is_estimate


def is_bound(figure):
    return figure.bound is not None


def on_gpu(path, model=None, steps=GPU_STEPS):
    return write_gpu_recording(path, steps, model, ranks=2, settings=SETTINGS | {"layers": 4})


class SplitDrafter(Model):
    def run(self, trace, step_span, phase_spans, is_slowest=False):
        start_us = trace.host_us
        kernels = ([(GEMM, 100), (NCCL, 1900)], self.verify(is_slowest), [(ARGMAX, 500)])
        for span, own in zip(phase_spans, kernels, strict=True):
            trace.phase(span, own)
        trace.span(step_span, start_us)
        trace.host_us += 10


MADE = {
    "hardware": write_slow_link,
    "no steps": partial(write_recording, steps=[]),
    "speculation off": partial(write_recording, steps=[PLAIN] * 30, method=None),
    "no draft": partial(write_recording, steps=[PLAIN] * 30),
    "ranks missing": partial(write_recording, steps=[Step(wait_ms=2)] * 30, ranks=4, seen_ranks=2),
    "no verify": partial(write_recording, steps=[Step(measured=ALL_PARTS - Part.VERIFY)] * 30),
    "late results": partial(write_recording, steps=with_late_results([Step()] * 30)),
    "catch-up": partial(write_recording, steps=[Step(draft_ms=2, catch_up_ms=1)] * 30),
    "probe's cost": partial(write_recording, steps=[METERED] * 30),
    "GPU": on_gpu,
    "burst": partial(on_gpu, model=SLOW_RANK),
    "continuous": partial(on_gpu, steps=in_windows(GPU_STEPS, SLOW_RANK)),
    "two runs": partial(write_log, runs=2),
}
# Logs in which all is an estimate, with what each changes in its windows to raise some findings.
GUESSED = dict.fromkeys(("step_ms", "counts"), "the throughput in each line")
FULL, EAGER = {"graph_mode": GraphMode.FULL}, {"graph_mode": GraphMode.EAGER}
LOGS = {
    "nothing-accepted": [{"drafts": None, "drafted": None, "accepted": 8}],
    "not-speculating": [{"drafts": 0, "drafted": 0, "accepted": 0}],
    "low-coverage proposer": [{"drafts": 80, "drafted": 240, "accepted": 150}],
    "broken-pairing": [{"accepted": 9, "by_position": (0.0225,)}],
    "draft-cost turn-it-off": [{"draft_ns": 15 * 10**6}],
    "too-little-data": [{"step_ns": 10**7}] * 5 + [{"step_ns": 10**7, "accepted": 1200}] * 7,
    "kv-pressure": [{"kv_permille": 870, "waiting": 13}],
    "lost-graphs": [FULL, EAGER | {"running": 17, "step_ns": 37 * 10**6}],
}
# Recordings for the other sentences that can rest on an estimate, by some of their words.
SAYING = {
    "drafting makes": partial(on_gpu, model=SplitDrafter()),
    "fused into them": partial(on_gpu, model=Model(all_reduce=FUSED)),
    "idles between kernels": partial(on_gpu, model=Model(transfer_us=10, gap_us=1400)),
    "and a plain step": partial(write_recording, steps=[PLAIN, Step(verify_ms=31)] * 30),
    "would give": partial(write_recording, steps=[Step(5.4, drafted=12)] * 30, **LONG_DRAFT),
}
COMMANDS = [
    pytest.param(c, id=c.name, marks=[needs_shared_data] if c.group == "cases" else [])
    for c in every_command()
    if c.group in ("samples", "fixtures", "cases") and c.line.startswith("report")
]


@pytest.fixture(autouse=True)
def unwrapped(monkeypatch):
    monkeypatch.setattr(text, "terminal_width", lambda: 10_000)


def screens(data):
    tabs, lines = TabbedView(lambda work, then: then(work())), []
    tabs.follow(data)
    for key in ("1", "2", "3", "4", "5", "left", "6"):
        tabs.press(key)
        lines += [line.plain for line in tabs._body(Surroundings("", None, [], []), AREA)]
    shown = "\n".join(lines)
    assert "Cannot show" not in shown
    for sentence in prose(data):  # unwrapped
        shown = re.sub(r"[\s│]+".join(map(re.escape, sentence.split())), sentence, shown)
    return shown


def explanation_of(result):
    report = getattr(result, "report", result)
    return (
        explain(report)
        if isinstance(report, Report)
        else Explanation(Answer("", "", ""), "", [], [], {}, [])
    )


def assumptions(result):
    """They are no measurements, and need no mark. Nor do the values that advice suggests."""
    words = explanation_of(result)
    suggested = [each.advice for each in words.findings if "estimated" not in each.advice]
    return " ".join([*(each.assumption for each in words.what_if.values()), *suggested])


def prose(result):
    """The sentences with a number, of those that the figures' values choose."""
    words = explanation_of(result)
    texts = [words.summary, *(each.evidence for each in [*words.findings, *words.what_if.values()])]
    return [each for text in texts for each in SENTENCE_END.split(text) if NUMBER.search(each)]


def wordings(result):
    sentences = (each for each in prose(result) if not each.startswith("To tell, "))
    return {NUMBER.sub("#", sentence) for sentence in sentences}


def nudges(result, is_chosen):
    """Upwards; and downwards too, if that took a figure over a threshold and so lost a sentence."""
    unchecked = wordings(result)
    for factor in (FACTOR, 1 / FACTOR, FACTOR**0.1, FACTOR**-0.1):
        yield (other := nudged(result, is_chosen, factor))
        if not (unchecked := unchecked - wordings(other)):
            return
    pytest.fail(f"no nudge keeps {unchecked}")


def changed_numbers(before, after):
    """Each with its sentence or row, the text before it there, and the heading above."""
    known, heading = set(NUMBER.findall(before)), ""
    for line in after.splitlines():
        if re.match(r"[A-Z╭]|\| (What if|Figure|Part of)", line) and not SENTENCE_END.search(line):
            heading = line
        for sentence in SENTENCE_END.split(line):
            for number in NUMBER.finditer(sentence):
                if number[0] not in known:
                    yield sentence, sentence[: number.start()], heading


def is_marked_in_sentence(sentence, before):
    """An "estimated" covers the number that follows it, and "by estimate" its clause."""
    clause = sentence.split(";")[before.count(";")]
    is_next = re.search(r"estimated ([\d.]+ tokens in )?$", before)
    is_its_interval = "estimated" in before and re.search(
        r"(likely|could be) ([\d.x]+ to )?$", before
    )
    # A batch names a load, and the length of a further recording is said to be rough.
    is_rough = re.search(r"batch of $|batches of (\d+ to )?$|^To tell, .*about ", before)
    return (
        is_next
        or is_its_interval
        or is_rough
        or "by estimate" in clause
        or re.search(COVERS_ALL, sentence)
    )


def is_marked_in_text(sentence, before, heading):
    is_in_heading = re.search(r"\(estimate|estimated by", heading)
    return is_in_heading or "~" in sentence or is_marked_in_sentence(sentence, before)


def is_marked_on_first_screen(sentence, before, heading):
    return "Estimated gain" in heading or is_marked_in_text(sentence, before, heading)


def is_marked_on_screen(line, before, heading):
    # A chart's mark is in its title, or its legend.
    is_covered = re.search(r"~([\d.]+x \[([\d.]+, )?)?$", before)
    is_axis = "┤╌" in line or ("┤" in line and "~" in heading)
    is_in_heading = re.search(COVERS_ALL, heading)
    return is_covered or is_axis or is_in_heading or is_marked_in_sentence(line, before)


def is_marked_as_bound(sentence, before, heading):
    if re.search(r"\d {2}|\| |≤|≥|┤|\dx", sentence):  # a row, or a gain with its rate
        return re.search("at most|at least|≤|≥|┤", sentence)
    return re.search("at (most|least) (an estimated |~)?$", before)


def unmarked(kind, is_marked, before, after):
    for sentence, start, heading in changed_numbers(before, after):
        if not is_marked(sentence, start, heading):
            yield f"{kind}: {' '.join(sentence.split())}"


def unmarked_in_text(view, result, shown, is_marked=is_marked_in_text):
    kinds = (("an estimate", is_estimate, is_marked), ("a bound", is_bound, is_marked_as_bound))
    for kind, is_chosen, check in kinds:
        for other in nudges(result, is_chosen):
            # A sentence that only the nudge brought has new numbers, estimates or not.
            old = wordings(result)
            new = [each for each in prose(other) if NUMBER.sub("#", each) not in old]
            after = view(other)
            for sentence in sorted(new, key=len, reverse=True):
                after = after.replace(sentence, "")
            yield from dict.fromkeys(unmarked(kind, check, f"{shown} {assumptions(other)}", after))


def faults_of_text(view, result, is_marked=is_marked_in_text):
    shown, absent = with_absent_figures(view, result)
    yield from unmarked_in_text(view, result, shown, is_marked)
    for reason in {explained(figure.reason) for figure in absent}:
        if re.sub(r"\W", "", reason) not in re.sub(r"\W", "", shown):
            yield f"no reason is given: {reason}"


def with_absent_figures(view, result):
    """The view, and the figures that it prints as not measured."""
    real, absent = figures.shown, []

    def spy(figure, *args, **kwargs):
        absent.extend([figure] if isinstance(figure, Absent) else [])
        return real(figure, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("specprof.") and vars(module).get("shown") is real:
                patch.setattr(module, "shown", spy)
        return view(result), absent


def unmarked_metrics(report):
    def samples(report):
        return [sample for metric in window_metrics(report) for sample in metric.samples]

    for is_chosen, label in ((is_estimate, "estimated"), (is_bound, "bound")):
        for before, after in zip(samples(report), samples(nudged(report, is_chosen)), strict=True):
            if before.value != after.value and label not in before.labels:
                yield f"{before.name} lacks the label {label}"


def documents(tree):
    """A run has its own marks."""
    return [tree | {"runs": None}, *(tree.get("runs") or ())]


def numbers_in(tree):
    return [(path, value) for path, value in leaves(tree) if isinstance(value, int | float)]


def unmarked_in_json(before, after, *keys):
    """The numbers that differ, and are listed under none of those keys."""
    for one, other in zip(documents(before), documents(after), strict=True):
        listed = {path for key in keys for path in one[key]}
        for (path, value), (_, then) in zip(numbers_in(one), numbers_in(other), strict=True):
            if value != pytest.approx(then) and path not in listed and "interval" not in path:
                yield f"{path} is not in {keys[0]}"


def sentences_in(tree):
    return "\n".join(f"- {value}" for _, value in leaves(tree) if isinstance(value, str))


def faults_of_json(view, result):
    tree = view(result)
    estimates, bounds = (view(nudged(result, is_chosen)) for is_chosen in (is_estimate, is_bound))
    yield from unmarked_in_json(tree, estimates, "estimated", "always_estimated")
    yield from unmarked_in_json(tree, bounds, "bounds")
    yield from unmarked_in_text(lambda each: sentences_in(view(each)), result, sentences_in(tree))
    for each in documents(tree):
        for path, value in leaves(each):
            if value is None and not (
                NOT_A_FIGURE.fullmatch(path) or each["not_measured"].get(path)
            ):
                yield f"{path} is null without a reason"


def unmarked_on_first_screen(report):
    """A nudge can make room for a row that only the full text had."""
    shown = f"{as_text(report)}\n{full_text(report)}"
    return unmarked_in_text(as_text, report, shown, is_marked_on_first_screen)


def faults(data):
    return [
        *faults_of_json(json_report.as_json, data.report),
        *faults_of_text(full_text, data.report),
        *faults_of_text(as_markdown, data.report),
        *unmarked_on_first_screen(data.report),
        *faults_of_text(page_as_text, data.report),
        *unmarked_metrics(data.report),
        *faults_of_text(screens, data, is_marked_on_screen),
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_sample_fixture_and_case(command):
    seen = []
    with mock.patch.object(json_report, "as_json", lambda r: seen.append(dashboard_data(r))):
        result = in_process.run(*command.line.split(), "--json", cwd=FOLDERS[command.group])
    assert len(seen) == (result.returncode == 0)
    assert [fault for data in seen for fault in faults(data)] == []


@pytest.mark.parametrize("has_options", [False, True], ids=["alone", "baseline and link"])
@pytest.mark.parametrize("source", MADE)
def test_every_kind_of_recording(path, source, has_options):
    recording = specprof.load(MADE[source](path))
    options = (80.0, None, link_estimator(LINK, recording.facts)) if has_options else ()
    assert faults(dashboard_data(analyse(recording, *options))) == []


def log_with(path, causes):
    return specprof.load(write_log(path, changes=LOGS[causes], estimated=GUESSED, device="cuda"))


@pytest.mark.parametrize("causes", LOGS)
def test_every_finding_from_a_log(path, causes):
    report = analyse(log_with(path, causes), 200.0)
    assert set(causes.split()) <= {finding.cause for finding in explain(report).findings}
    assert faults(dashboard_data(report)) == []


@pytest.mark.parametrize("words", SAYING)
def test_every_other_finding(path, words):
    report = analyse(specprof.load(SAYING[words](path)))
    assert any(words in sentence and "estimated" in sentence for sentence in prose(report))
    assert faults(dashboard_data(report)) == []


@pytest.mark.parametrize(
    "sources",
    [
        ("burst", "continuous"),
        ("GPU", "burst"),
        ("hardware", "ranks missing"),
        ("two runs", "catch-up"),
    ],
    ids=" and ".join,
)
def test_every_kind_of_comparison(tmp_path, sources):
    found = compare(*(specprof.load(MADE[name](tmp_path / name)) for name in sources))
    assert list(faults_of_json(comparison_json, found)) == []
    assert list(faults_of_text(comparison_text, found)) == []


# The tests above show that no view drops a mark. These show that no arithmetic does.


def after_changing(recording, column, baseline=None):
    before = json_report.as_json(analyse(recording, baseline))
    recording.windows[column] = recording.windows[column] * FACTOR
    after = json_report.as_json(analyse(recording, baseline))
    assert before != after
    return before, after


def unmarked_in_sentences(before, after):
    assumed = (price["assumption"] for price in after["what_if"].values() if price)
    known = " ".join([sentences_in(before), *assumed])
    return list(unmarked("an estimate", is_marked_in_text, known, sentences_in(after)))


def unmarked_after_changing(recording, column, baseline=None):
    trees = after_changing(recording, column, baseline)
    in_numbers = unmarked_in_json(*trees, "estimated", "always_estimated")
    return [*in_numbers, *unmarked_in_sentences(*trees)]


def read_log(name):
    with mock.patch.object(json_report, "as_json", return_value={}) as spy:
        in_process.run("report", str(FIXTURES / "pastes" / name), "--json")
    return spy.call_args.args[0].seen.recording


@pytest.mark.parametrize("baseline", [None, 4.0])
@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("vllm_ngram.log", "step_ns"),
        ("vllm_ngram.log", "request_steps"),
        ("vllm_ngram.log", "delivered"),
        ("vllm_ngram.prom", "step_ns"),
        ("sglang_eagle.log", "step_ns"),
        ("llamacpp_ngram.log", "step_ns"),
    ],
)
def test_all_that_follows_a_logs_estimate_is_an_estimate(name, column, baseline):
    assert unmarked_after_changing(read_log(name), column, baseline) == []


@pytest.mark.parametrize(
    ("cause", "column"),
    [
        ("kv-pressure", "kv_permille"),
        ("kv-pressure", "waiting"),
        ("lost-graphs", "step_ns"),
        ("lost-graphs", "running"),
    ],
)
def test_a_mean_of_a_logs_windows_is_an_estimate(path, cause, column):
    assert unmarked_in_sentences(*after_changing(log_with(path, cause), column)) == []


def test_all_that_follows_a_link_table_is_an_estimate(path):
    recording = specprof.load(on_gpu(path))
    slower = replace(LINK, latency_us={size: us * FACTOR for size, us in LINK.latency_us.items()})
    before, after = (
        json_report.as_json(analyse(recording, 80.0, None, link_estimator(link, recording.facts)))
        | {"verdict": None}
        for link in (LINK, slower)
    )
    assert before["budget_ms"] != after["budget_ms"]
    assert list(unmarked_in_json(before, after, "estimated", "always_estimated")) == []


# The checks can fail.


def test_a_mark_that_the_analysis_drops_is_found(monkeypatch):
    monkeypatch.setattr(budget, "_tokens_per_s", lambda seen, ms, _: measured(1 / ms[0]))
    found = unmarked_after_changing(read_log("sglang_eagle.log"), "step_ns")
    assert "tokens_per_s is not in estimated" in found


def test_a_mark_that_a_view_drops_is_found(path, monkeypatch):
    report = analyse(specprof.load(write_log(path)))
    monkeypatch.setattr(headline, "_rate", lambda report: f"{report.budget.tokens_per_s.value:.1f}")
    assert len(faults(dashboard_data(report))) == 3  # in the text, in Markdown and in HTML
    monkeypatch.setattr(figures.Notation, "estimate", "{}")
    report = replace(report)  # whose sentences are not yet written
    assert list(faults_of_text(screens, dashboard_data(report), is_marked_on_screen))
    monkeypatch.setattr("specprof.reports.prometheus._marks", lambda figure: {})
    assert "specprof_step_seconds lacks the label estimated" in unmarked_metrics(report)


def test_a_mark_that_a_sentence_drops_is_found_beside_one_that_it_keeps(path, monkeypatch):
    def sentence(report):
        kept, dropped = report.break_even, report.acceptance.tokens_per_step
        yield f"It needs {figures.in_prose(kept)} tokens, and gets {dropped.value:.3f}."

    monkeypatch.setattr(details, "_break_even", sentence)
    data = dashboard_data(analyse(log_with(path, "broken-pairing"), 200.0))
    for found in (
        faults_of_json(json_report.as_json, data.report),
        faults_of_text(full_text, data.report),
        faults_of_text(as_markdown, data.report),
        faults_of_text(screens, data, is_marked_on_screen),
    ):
        assert {"It needs an estimated" in fault for fault in found} == {True}


def test_a_bound_that_a_sentence_drops_is_found(path, monkeypatch):
    report = analyse(specprof.load(on_gpu(path, SLOW_RANK)))
    monkeypatch.setattr(figures, "PROSE", figures.PROSE._replace(at_most=""))
    assert any(
        "a bound: - ranks wait" in each for each in faults_of_json(json_report.as_json, report)
    )


def test_a_bare_mean_of_windows_is_found(path, monkeypatch):
    monkeypatch.setattr(kv_pressure, "by_estimate", lambda clause, figure: clause)
    assert unmarked_in_sentences(*after_changing(log_with(path, "kv-pressure"), "waiting"))


def test_a_figure_that_bypasses_the_walk_of_the_json_is_found(path):
    def view(report):
        bare = {"bare": report.budget.step_ms.value, "unexplained": report.speedup.value}
        return json_report.as_json(report) | bare

    found = list(faults_of_json(view, analyse(specprof.load(write_log(path)))))
    assert found == ["bare is not in estimated", "unexplained is null without a reason"]


def test_a_reason_that_the_text_leaves_out_is_found(path, monkeypatch):
    monkeypatch.setattr(caveats, "gaps", lambda report: {})
    assert list(faults_of_text(full_text, analyse(specprof.load(write_log(path)))))
