"""Opening users' files, and telling them apart."""

import gzip
import io
import tarfile

import pytest

from specprof.collectors.user_files import Content, UserFile
from tests.support.logs import report
from tests.support.paths import FIXTURES

TEXT = "[12:00] caf\xe9 \u4e2d\n" * 1000


def archive():
    with tarfile.open(fileobj=(saved := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("rank0.json"))
    return saved.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_is_the_same_however_it_was_saved(encoding, mark, pack):
    def opened():
        return UserFile(io.BytesIO(pack((mark + TEXT).encode(encoding))), "file")

    assert opened().content == Content.TEXT
    assert b"".join(opened().blocks()).decode() == TEXT
    assert opened().text("strict").read() == mark + TEXT


@pytest.mark.parametrize(
    ("data", "content"),
    [
        (b"SQLite format 3\0" + bytes(100), Content.RECORDING),
        (b' {\n "traceEvents": []}', Content.TRACE),
        (b'[{"timings": {}}]', Content.JSON),
        (b"[2026-03-01] traceEvents", Content.TEXT),
        (bytes(5000), Content.BLANK),
        (gzip.compress(archive(), mtime=0), Content.ARCHIVE),
        (b"\x1f\x8b" + bytes(range(99)), Content.BROKEN_GZIP),
        (b"\x89PNG" + bytes(range(256)), Content.OTHER),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_files_are_told_apart_by_their_start(data, content):
    assert UserFile(io.BytesIO(data), "file").content == content


def test_a_trace_that_powershell_saved_is_read():
    trace = (FIXTURES / "trace_pcie_oneshot.json").read_text()
    assert report(trace.encode("utf-16")) == report(trace)
