"""Text as people really paste and save it, and text that is anything at all."""

import functools
import gzip
import io
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specprof import SpecprofError
from specprof.collectors import user_files
from specprof.collectors.engines.registry import ENGINES
from specprof.collectors.logs.reading import LogReader
from specprof.collectors.logs.scanning import chunks, scan
from specprof.collectors.logs.scanning.repair import readable_forms
from specprof.collectors.logs.texts import KnownLines, LogText
from specprof.collectors.polling.scrape import read_scrape
from specprof.collectors.user_files import UserFile
from tests.support import cli
from tests.support.llamacpp_lines import chain, request
from tests.support.logs import (
    DAMAGE,
    PASTES,
    V0,
    V0_TIMES,
    figures,
    llamacpp_request,
    output_of,
    report,
    sglang_line,
    vllm_run,
)

pytestmark = pytest.mark.lengthy
KNOWN = KnownLines([each for engine in ENGINES.values() for each in engine.log_formats()])
REAL = {path.name: path.read_text() for path in sorted(PASTES.glob("*_*"))}
SHORT = {
    "vllm": vllm_run(3),
    "v0": V0.format(0, 220, 400, 120) + V0_TIMES,
    "sglang": sglang_line(0, 12, 10, 2.25) + sglang_line(1, 12, 10, 2.75),
    "llamacpp": llamacpp_request(0, 51, 20, 40, (1, 30, 10, 40, 20)),
    "llamacpp-newer": request("slot-always", 1, 50, 20, 30) + chain(1),
    "metrics": "".join(line for line in REAL["vllm_ngram.prom"].splitlines(True) if "spec" in line),
    "timings": '{"predicted_n": 41, "predicted_ms": 600, "draft_n": 60, "draft_n_accepted": 10}\n',
    "lengths": "Accepted tokens: 1,2,3,1,1,4\n",
    "warning": "Overriding cudagraph_mode from FULL to PIECEWISE.\n",
}


def runs_in(file):
    reader = LogReader(KNOWN, read_scrape)
    reader.read(LogText(file, KNOWN, lambda: None))
    return reader.finish()


def contents(data):
    """All that is read from a text but its times of day and labels."""
    file = UserFile(io.BytesIO(data.encode() if isinstance(data, str) else data), "text")
    found = []
    for facts, tables, *_ in runs_in(file):
        for windows in tables.get("windows", []):
            windows[:, 5] = 0
        rows = {name: table.tolist() for name, (table,) in tables.items()}
        found.append((facts.method, facts.model, facts.settings, facts.server_warnings, rows))
    return found


@functools.cache
def clean_contents(name):
    return contents((REAL | SHORT)[name])


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing(damage):
    for name, clean in (REAL | SHORT).items():
        assert contents(DAMAGE[damage](clean)) == clean_contents(name), name


@pytest.mark.parametrize("damage", ["colour", "emphasised", "folded-80", "newlines-as-spaces"])
def test_a_long_log_is_repaired_too(damage, monkeypatch):
    log = vllm_run(40)
    clean = figures(report(log))
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    monkeypatch.setattr(scan, "MOST_SINGLE_REPAIRS", 3)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 6000)
    monkeypatch.setattr(user_files, "BLOCK_BYTES", 1010)
    assert figures(report(DAMAGE[damage](log))) == clean


def test_a_few_damaged_lines_in_a_long_log_are_repaired_alone(monkeypatch):
    lines = vllm_run(40).splitlines(keepends=True)
    clean = figures(report("".join(lines)))
    lines[9], lines[30] = DAMAGE["folded-120"](lines[9]), lines[30].rstrip()
    repairs = []
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    monkeypatch.setattr(
        scan, "readable_forms", lambda part: repairs.append(part) or readable_forms(part)
    )
    assert figures(report("".join(lines))) == clean
    assert sum(map(len, repairs)) < 1000


@pytest.mark.parametrize("name", REAL | SHORT)
def test_a_long_log_that_needs_no_repair_gives_what_a_paste_does(name, monkeypatch):
    clean = clean_contents(name)
    monkeypatch.setattr(scan, "PASTE_CHARACTERS", 0)
    assert contents((REAL | SHORT)[name]) == clean


@pytest.mark.parametrize("name", ["vllm", "sglang", "llamacpp", "v0", "metrics"])
def test_a_last_line_cut_anywhere_gives_no_wrong_count_and_no_other_run(name):
    whole = (
        SHORT[name]
        if name != "metrics"
        else SHORT[name].partition("# HELP vllm:spec_decode_num_accepted_tokens_created")[0]
    )
    start = whole.rstrip().rfind("\n") + 1

    def counts(data):
        with suppress(SpecprofError):
            ((*_, tables),) = contents(data)
            return {(at, n) for row in tables["windows"] for at, n in enumerate(row[15:20])}
        return set()

    true = counts(whole) | counts(whole[:start]) | {(at, -1) for at in range(5)}
    assert len(counts(whole)) > 1
    for end in range(start, len(whole), 1 if name == "metrics" else 3):
        # A line without counts has its printed length, which the whole line does not need.
        assert {item for item in counts(whole[:end]) - true if item[0] < 4} == set(), whole[:end]
        if name == "sglang":
            assert counts(whole[:end]) <= true


def test_buckets_count_for_nothing_even_when_they_repeat_or_are_cut():
    bucket = 'vllm:inter_token_latency_seconds_bucket{le="0.01"} 12.0\n'
    scrape = REAL["vllm_ngram.prom"].replace("# HELP", f"{bucket}# HELP") + bucket[:-4]
    assert report(scrape) == report(REAL["vllm_ngram.prom"])


def test_a_cut_gzip_file_is_read_as_far_as_it_goes():
    packed = gzip.compress(vllm_run(400).encode())
    result = report(packed[: len(packed) // 2])
    assert result["accept_length"] == pytest.approx(2.5)
    assert 100 < result["runs"][0]["windows"] < 300
    assert "cut short" in " ".join(result["notices"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty.*2>&1"),
        (gzip.compress(b"INFO Loading the model\n" * 9, mtime=0)[:-9], "is cut short, before any"),
        (b"INFO Application startup complete.\n", "no whole line of statistics.*2>&1"),
        (b'vllm:num_requests_running{engine="0"} 3.0\n', "vllm:spec_decode_num_drafts_total"),
        (b"\xfd7zXZ\0" + bytes(range(256)), "cut short or damaged"),
    ],
)
def test_text_that_gives_nothing_is_told_what_it_lacks(content, message):
    with pytest.raises(SpecprofError, match=message):
        report(content)


def test_a_line_beyond_the_limit_is_refused_before_the_rest_is_read(tmp_path):
    class Endless(io.RawIOBase):
        given_bytes = 0

        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"x" * len(buffer)
            self.given_bytes += len(buffer)
            return len(buffer)

    source = Endless()
    with pytest.raises(SpecprofError, match="a line of over 8 MiB"):
        runs_in(UserFile(io.BufferedReader(source), "endless"))
    assert source.given_bytes < 10 * 2**20

    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"x" * 20 * 2**20))
    cli.assert_user_error(cli.run("report", tmp_path / "bomb.gz"), "a line of over 8 MiB")


def test_text_from_a_log_cannot_steer_a_terminal_or_a_page():
    start = "load_model: loading model '/m/[red]<b>\x07@you.gguf'\n"
    printed = output_of("report", "-", piped=start + SHORT["llamacpp"])
    assert "[red]<b> @you.gguf" in printed
    assert "`llamacpp, [red]<b>" in output_of(
        "report", "-", "--markdown", piped=start + SHORT["llamacpp"]
    )


LINES = [line for log in SHORT.values() for line in log.splitlines(keepends=True)]
NUMBERS = st.sampled_from(["0", "1", "00", "0.0", "7", "999999999999999", "1e999", "nan", "-3", ""])


@st.composite
def twisted_logs(draw):
    def twisted(line):
        return re.sub(
            r"\d+", lambda m: draw(NUMBERS) if draw(st.integers(0, 5)) == 5 else m[0], line
        )

    pieces = draw(st.lists(st.sampled_from([*SHORT.values(), *LINES]), min_size=1, max_size=5))
    log = "".join(map(twisted, pieces))
    cut = draw(st.integers(0, len(log)))
    return log[:cut] + draw(st.text(max_size=5)) + log[cut + draw(st.integers(0, 9)) :]


@pytest.mark.slow
@settings(max_examples=60)
@given(twisted_logs(), st.sampled_from([("--json",), (), ("--markdown", "--baseline-tps", 9)]))
def test_no_numbers_in_a_log_give_a_traceback(log, options):
    with suppress(SpecprofError):
        printed = output_of("report", "-", *options, piped=log.encode(errors="replace"))
        assert not re.search(r"\b(NaN|Infinity|nan|inf)\b", printed) or "nan" in log


@given(
    st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b'{"', b"\0\0\0\0"]),
    st.binary(max_size=300),
)
def test_no_bytes_give_a_traceback(start, rest):
    with pytest.raises(SpecprofError):
        report(start + rest)
