"""The ring between two processes. It tests ordering only on two real aarch64 cores."""

import os
import subprocess
import sys

import pytest

from specprof.collectors.probe import ring
from specprof.collectors.probe.ring import REORDERS

pytestmark = pytest.mark.process
RECORDS = 20_000
WRITER = f"""
import os, sys
from specprof.collectors.inject.payload import library_image, packed
from specprof.collectors.probe import ring
from specprof.collectors.probe.core.loading import c_core, python_core
core = c_core(packed(library_image("core"))) if sys.argv[2] == "c" else python_core()
writer = ring.Ring(int(sys.argv[1]))
stamper = core.stamper(writer, None, None)
for number in range({RECORDS}):
    while writer.is_half_full():
        os.sched_yield()
    stamper.send(ring.COUNTS, number.to_bytes(4, "little") * (1 + number % 40))
stamper.close()
writer.leave("finished")
"""


@pytest.mark.parametrize("core", ["c", "python"])
def test_a_reader_sees_each_record_whole(tmp_path, core):
    assert REORDERS
    fd = os.open(tmp_path / "ring", os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, ring.RING_OFFSET + 4 * ring.RESERVED_BYTES)
    reader, bodies, has_left = ring.Ring(fd), [], False
    with subprocess.Popen([sys.executable, "-c", WRITER, str(fd), core], pass_fds=[fd]) as writer:
        try:
            while not has_left:
                has_left = writer.poll() is not None or reader.words[ring.STATE] == ring.DETACHED
                bodies += [body for _, body in reader.read()]
                os.sched_yield()
        finally:
            writer.kill()
    assert reader.note == "finished"
    assert bodies == [n.to_bytes(4, "little") * (1 + n % 40) for n in range(RECORDS)]
    reader.close()
    os.close(fd)
