"""Opening users' files, and telling them apart."""

import gzip
import io
import subprocess
import sys
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors import user_files
from specprof.collectors.user_files import Content, DamagedFile, UserFile
from specprof.errors import SpecprofError
from tests.support.logs import report
from tests.support.packing import PACKERS, zip_of
from tests.support.paths import CASES

TEXTS = {
    "usual": "[12:00] caf\xe9 \u4e2d\n" * 1000,
    "short": "1\n",
    "coloured": "\x1b[36ma\x1b[0m \n" * 300,
    "progress bars": "|\u2588\u2588\u2588\u2588| \b\b\b\b\n" * 300,
    "Chinese after a word": "a " + "\u4e2d\u6587\u6d4b\u8bd5\n" * 900,
    "ASCII until late": "a line\n" * 20_000 + "caf\xe9 \U0001f600\n",
    "like a bitmap": "BM25 scores\n",
}
LINES = "".join(f"line {n} of {n * n}\n" for n in range(100_000))


class Pipe(io.RawIOBase):
    """It gives a few bytes at a time, and then `ending`."""

    def __init__(self, data, ending=None):
        self._data, self._ending = io.BytesIO(data), ending

    def readable(self):
        return True

    def readinto(self, buffer):
        if (size := self._data.readinto(memoryview(buffer)[:3])) or not self._ending:
            return size
        raise self._ending


def opened(data):
    return UserFile(io.BytesIO(data), "file")


def text_of(file):
    return "".join(file.blocks())


def archive():
    with tarfile.open(fileobj=(saved := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("rank0.json"))
    return saved.getvalue()


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_is_the_same_in_every_encoding(encoding, mark):
    for name, text in TEXTS.items():
        file = opened((mark + text).encode(encoding))
        assert (file.content, text_of(file) == text) == (Content.TEXT, True), name


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_joined_members_come_through_a_pipe(pack):
    data = TEXTS["usual"].encode("utf-16")
    packed = pack(data[:99]) + pack(data[99:])
    file = UserFile(io.BufferedReader(Pipe(packed)), "pipe")
    assert text_of(file) == TEXTS["usual"]
    assert (file.is_cut, file.read_bytes) == (False, len(packed))


@pytest.mark.parametrize("name", ["gz", "xz", "zst", "bz2"])
def test_compressed_data_are_read_up_to_a_cut_and_refused_if_wrong(name):
    packed = PACKERS[name](LINES.encode()[:600_000])
    file = opened(packed[: len(packed) * 3 // 4])
    text = text_of(file)
    assert (file.is_cut, LINES.startswith(text), len(text) > 250_000) == (True, True, True)
    with pytest.raises(DamagedFile, match="file is cut short or damaged"):
        text_of(opened(packed[:999] + bytes(99) + packed[1098:]))


def test_blocks_are_bounded_and_have_one_kind_of_line_end(monkeypatch):
    monkeypatch.setattr(user_files, "BLOCK_BYTES", 3)
    blocks = list(opened(b"ab\r\nc\rcaf\xe9 caf\xc3\xa9\r\n" * 9).blocks())
    assert "".join(blocks) == "ab\nc\ncaf\ufffd caf\xe9\n" * 9
    assert max(map(len, blocks)) == 3


@pytest.mark.parametrize("zeros", [4, 9001, 2**16, 200_000])
def test_zeros_before_a_log_are_passed_over(zeros):
    file = opened(bytes(zeros) + b"a line\n")
    assert (file.content, text_of(file)) == (Content.TEXT, "a line\n")


def test_endless_zeros_are_not_followed_for_ever(monkeypatch):
    monkeypatch.setattr(user_files, "LONGEST_HOLE_BYTES", 2**20)
    with open("/dev/zero", "rb") as zeros:
        assert UserFile(zeros, "zeros").content == Content.BLANK


@pytest.mark.parametrize("lines", [3, 5000])
def test_ctrl_c_ends_a_pipe_and_loses_nothing(lines):
    text = "a line of a log\n" * lines
    file = UserFile(io.BufferedReader(Pipe(text.encode(), KeyboardInterrupt)), "pipe")
    assert text_of(file) == text


def test_ctrl_c_before_any_byte_is_an_interruption():
    with pytest.raises(KeyboardInterrupt):
        UserFile(io.BufferedReader(Pipe(b"", KeyboardInterrupt)), "pipe")


STARTS = [b"", b"PK\3\4", b"\xff\xfe", *(pack(b"a")[:6] for pack in PACKERS.values())]


@given(st.sampled_from(STARTS), st.binary(max_size=600))
def test_no_bytes_give_a_traceback(start, rest):
    with suppress(SpecprofError):
        file = opened(start + rest)
        file.kind()
        assert "\r" not in text_of(file)


@pytest.mark.parametrize(
    ("data", "content"),
    [
        (b"SQLite format 3\0" + bytes(100), Content.RECORDING),
        (b' {\n "traceEvents": []}', Content.TRACE),
        (b'[{"timings": {}}]', Content.JSON),
        (b"[2026-03-01] traceEvents", Content.TEXT),
        (bytes(5000), Content.BLANK),
        (gzip.compress(archive(), mtime=0), Content.TAR),
        (zip_of({"a.log": b"a"}), Content.ZIP),
        (b'{"schemaVersion": 1, "log": "\\"traceEvents\\": 1"}', Content.JSON),
        (b"\x1f\x8b\x08" + bytes(range(99)), Content.DAMAGED),
        (b"\x89PNG" + bytes(range(256)), Content.OTHER),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_files_are_told_apart_by_their_start(data, content):
    assert UserFile(io.BytesIO(data), "file").content == content


@pytest.mark.process
def test_it_can_be_imported_with_the_standard_library_alone():
    """So it is on nodes under Ray, and `--help` stays quick."""
    code = (
        "import sys; sys.modules.update(filetype=None, natsort=None, backports=None, numpy=None);"
        "import specprof.collectors.attach.adapter_file, specprof.session.sources"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_trace_that_powershell_saved_is_read():
    trace = (CASES / "inputs/trace_pcie_oneshot.json").read_text()
    assert report(trace.encode("utf-16")) == report(trace)
