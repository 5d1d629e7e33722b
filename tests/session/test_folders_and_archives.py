"""Folders, archives and compressed files as a SOURCE."""

import json
import os
import re
import tarfile
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import specprof
from specprof.cli import verbs
from specprof.collectors.folders import copies, gathering
from specprof.collectors.folders.order import reading_order
from specprof.errors import SpecprofError
from specprof.samples import sample_path
from tests.support.logs import PASTES, figures, output_of, report, vllm_run
from tests.support.packing import PACKERS, tar_of, zip_of
from tests.support.paths import CASES

TRACE = (CASES / "inputs/trace_pcie_oneshot.json").read_bytes()
RECORDING = sample_path("interconnect").read_bytes()
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
WEIGHTS = b'\x99\0\0\0\0\0\0\0{"a": {"dtype": "F16"}}' + bytes(range(256)) * 9000


def log(windows):
    """Its run is known by its number of windows."""
    return vllm_run(windows).encode()


LOGS = {
    "pod10/server.log": log(8),
    "pod2/server.log": log(7).decode().encode("utf-16"),
    "pod2/server.log.1": log(6),
    "pod2/server.log.10.xz": PACKERS["xz"](log(4)),
    "pod2/server.log.2.gz": PACKERS["gz"](log(5)),
    "pod3/notes.txt": b"It is slow.\n",
    "pod3/config.json": b'{"model_type": "llama"}',
    "pod3/empty.log": b"",
    "pod3/shot.png": PICTURE,
    "pod3/model.safetensors": WEIGHTS,
    "pod3/.hidden.log": log(9),
    ".git/a.log": log(9),
    "__MACOSX/server.log": log(9),
}
ARCHIVERS = {f"tar, {name}": lambda files, p=p: p(tar_of(files)) for name, p in PACKERS.items()} | {
    "zip": zip_of,
    "zip, gz": lambda files: PACKERS["gz"](zip_of(files)),
    "tar in zip": lambda files: zip_of({"logs.tgz": PACKERS["gz"](tar_of(files))}),
    "zip of Windows": lambda files: zip_of({n.replace("/", "\\"): d for n, d in files.items()}),
}


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Each test works in a folder of its own, and must leave no temporary copy."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


def saved(files, name="given"):
    for inner, data in (files if isinstance(files, dict) else {"": files}).items():
        Path(name, inner).parent.mkdir(parents=True, exist_ok=True)
        Path(name, inner).write_bytes(data)
    return name


def reported(*words):
    """The JSON, and what was said beside it."""
    result = CliRunner().invoke(verbs, ["report", *words, "--json"], catch_exceptions=False)
    return json.loads(result.stdout), result.stderr


def windows_of(result):
    return [run["windows"] for run in result["runs"]]


def test_a_folder_gives_its_logs_in_order_and_says_what_was_left_out():
    result, said = reported(saved(LOGS))
    assert windows_of(result) == [4, 5, 6, 7, 8]
    assert "Left out: 2 files of another kind (given/pod3/model.safetensors and others)." in said


@pytest.mark.parametrize("archiver", ARCHIVERS.values(), ids=ARCHIVERS)
def test_an_archive_reads_like_its_folder(archiver):
    assert windows_of(reported(saved(archiver(LOGS)))[0]) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("name", ["tar, zst", "zip"])
def test_an_archive_comes_through_a_pipe(name):
    assert windows_of(report(ARCHIVERS[name](LOGS))) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    "names",
    [
        "0.log.20260101-090000.gz 0.log.20260101-120000 0.log 1.log",
        "a.log-20251231.gz a.log-20260101 a.log",
        "a.log.2025-12-31 a.log.2026-01-01_09 a.log",
        "c-json.log.10 c-json.log.2.zst c-json.log.1 c-json.log",
        "k1.json k2.json k10.json",
        "rank.0 rank.1 rank.10",
        "2/b.log 10/a.log",
    ],
)
def test_the_order_of_names(names):
    assert sorted(sorted(names.split(), reverse=True), key=reading_order) == names.split()


@pytest.mark.parametrize("name", ["vllm_ngram.log", "sglang_eagle.log", "llamacpp_ngram.log"])
def test_a_rotated_log_gives_what_the_whole_log_does(name):
    lines = (PASTES / name).read_bytes().splitlines(keepends=True)
    whole = report(b"".join(lines))
    has_time = re.compile(rb"\d\d:\d\d:\d\d|^\d+\.\d\d\.").search
    middle = next(at for at in range(len(lines) * 3 // 4, len(lines)) if has_time(lines[at]))
    older, newer = b"".join(lines[:middle]), b"".join(lines[middle:])
    assert figures(report(newer)) != figures(whole)
    assert reported(saved({"a.log.1.gz": PACKERS["gz"](older), "a.log": newer}))[0] == whole


@pytest.mark.parametrize(
    ("later_name", "start_s", "windows"),
    [("a.log", 40, [9]), ("a.log", 400, [4, 5]), ("a.log", 0, [4, 5]), ("b.log", 40, [4, 5])],
)
def test_only_the_next_part_of_one_log_goes_on_with_its_run(later_name, start_s, windows):
    files = {"a.log.1": log(4), later_name: vllm_run(5, start_s).encode()}
    assert windows_of(reported(saved(files))[0]) == windows


def test_they_serve_as_a_baseline_and_in_a_comparison():
    plain = saved(zip_of({"plain.log": vllm_run(shares=(), step_ms=20).encode()}), "plain.zip")
    folder = saved({"a/server.log.zst": PACKERS["zst"](log(8))})
    assert reported(folder, "--baseline", plain)[0]["speedup"] == pytest.approx(2.0)
    compared = json.loads(output_of("compare", plain, folder, "--json"))
    assert compared["like_load"]["ratio"] == pytest.approx(2.0)


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("data", [log(8), TRACE, RECORDING], ids=["log", "trace", "recording"])
def test_compression_changes_nothing(data, pack):
    assert reported(saved(pack(data)))[0] == report(pack(data)) == reported(saved(data))[0]


def test_a_compressed_recording_serves_wherever_a_recording_does(temporary):
    packed = saved(PACKERS["xz"](RECORDING))
    traffic = saved(b'{"prompt": [1, 2, 1], "completion": [2, 1, 2]}', "traffic")
    for words in (["replay", traffic, "--recording"], ["report", packed, "--json", "--baseline"]):
        expected = CliRunner().invoke(verbs, [*words, "sample:interconnect"])
        assert CliRunner().invoke(verbs, [*words, packed]).stdout == expected.stdout
    output_of("export", packed, "-o", "trace.json")
    recording = specprof.load(packed)
    assert len(recording.steps) == len(specprof.load("sample:interconnect").steps)
    assert [each.stat().st_mode & 0o777 for each in temporary.iterdir()] == [0o700]
    del recording


def test_traces_come_before_logs_and_the_nearest_before_others():
    files = {"rank0.json": TRACE, "old/rank0.json": TRACE, "a.log": log(8), "run": RECORDING}
    result, said = reported(saved(files))
    assert result == report(TRACE)
    for phrase in ("text (given/a.log)", "a trace (given/old/rank0.json)", "database (given/run)"):
        assert phrase in said


def test_a_trace_that_gives_nothing_leaves_the_choice_to_the_rest():
    files = {"front_end.json": b'{"traceEvents": []}', "a.log": log(8)}
    assert windows_of(reported(saved(files))[0]) == [8]
    assert reported(saved({"ranks/rank0.json": TRACE}))[0] == report(TRACE)


def test_named_files_decide_what_is_taken_from_a_folder():
    folder = saved({"rank0.json": TRACE, "a.log": log(8)})
    assert windows_of(reported(saved(log(5), "first.log"), folder)[0]) == [5, 8]


def test_a_lone_recording_is_found():
    archive = saved(zip_of({"run.specprof": RECORDING, "README": b"Have a look.\n"}))
    assert reported(archive)[0] == reported("sample:interconnect")[0]


def test_links_and_pipes_are_not_followed():
    saved({"a.log": log(9)}, "outside")
    saved({"a.log": log(8)})
    os.symlink("../outside", "given/folder")
    os.symlink("../outside/a.log", "given/b.log")
    os.symlink(".", "given/loop")
    os.mkfifo("given/pipe")
    with tarfile.open("given.tar", "w") as archive:
        archive.add("given")
    for source in ("given", "given.tar"):
        result, said = reported(source)
        assert windows_of(result) == [8]
        assert "3 files behind a symbolic link" in said


@pytest.mark.parametrize("archiver", [tar_of, zip_of])
def test_nothing_is_written_under_a_members_name(archiver, tmp_path):
    files = {"../../out.log": log(4), f"{tmp_path}/absolute.log": log(5), "\x1b[2J.png": PICTURE}
    result, said = reported(saved(archiver(files)))
    assert sorted(windows_of(result)) == [4, 5]
    assert "\x1b" not in said
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["given", "temporary"]


TAR = tar_of({"a.log": log(8), "b.log": log(8)})
SECOND_HEADER_AT = TAR.index(b"b.log")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a.txt": b"words\n", "p.nsys-rep": b"\1\2"}, "holds no log with(.|\n)*nsys export"),
        ({"a/.keep": b""}, "given holds no log"),
        ({"a.specprof": RECORDING, "b.specprof": RECORDING}, "Name either one recording"),
        ({"rank0.json": TRACE, "rank1.json.gz": b"\x1f\x8b\x08"}, "rank1.json.gz is cut short"),
        (TAR[:2000], "given is cut short or damaged"),
        (TAR[:SECOND_HEADER_AT], "given is cut short or damaged"),
        (TAR[: SECOND_HEADER_AT + 99], "given is cut short or damaged"),
        (PACKERS["gz"](TAR)[:-9], "given is cut short or damaged"),
        (PACKERS["gz"](TAR)[:-8] + bytes(8), "given is cut short or damaged"),
        (zip_of(LOGS)[:-99], "given is cut short or damaged"),
        (PACKERS["gz"](RECORDING)[:-99], "given is cut short or damaged"),
        (PACKERS["gz"](RECORDING[:50]), "^given is damaged"),
        (zip_of({"a": zip_of({"b": zip_of({"c": TAR})})}), "archives nested over 3 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_gives_nothing_is_told_why(given, message):
    with pytest.raises(SpecprofError, match=message):
        reported(saved(given))


@pytest.mark.parametrize(
    ("module", "limit", "value", "given", "message"),
    [
        (gathering, "MOST_ENTRIES", 5, LOGS, "over 5 files"),
        (gathering, "MOST_ENTRIES", 5, tar_of(LOGS), "over 5 files"),
        (gathering, "MOST_ENTRIES", 5, zip_of(LOGS), "over 5 files"),
        (gathering, "DEEPEST_FOLDER", 1, {"a/b/c.log": log(8)}, "over 1 folders deep"),
        (gathering, "MOST_TAR_BYTES", 99, TAR, "Unpack what you need"),
        (copies, "MOST_COPIED_BYTES", 99, zip_of(LOGS), "takes the temporary copies past"),
        (copies, "MOST_COPIED_BYTES", 99, PACKERS["gz"](RECORDING), "temporary copies past"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(monkeypatch, module, limit, value, given, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(SpecprofError, match=message):
        reported(saved(given))


def test_weights_take_no_room_among_the_copies(monkeypatch):
    monkeypatch.setattr(copies, "MOST_COPIED_BYTES", 2**20 + 9999)
    archive = saved(tar_of({"1": WEIGHTS, "2": WEIGHTS, "a.log": log(8)}))
    assert windows_of(reported(archive)[0]) == [8]
