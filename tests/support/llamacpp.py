"""What the tests of llama.cpp support share."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from specprof.collectors import architectures
from specprof.collectors.engines.llamacpp.uprobes.collector import UprobeCollector
from specprof.recording.writer import Writer
from tests.rigs.llamacpp import LlamaCpp
from tests.support import cli
from tests.support.rig import running_rig

CAP_SYS_ADMIN = 21
NEWEST = LlamaCpp.versions[0]
SMALL_MODEL = LlamaCpp(NEWEST).models / "draft.gguf"
SMALL_TARGET = ("--model", str(SMALL_MODEL))  # for speed, where the drafter is not that model
SHORT_MOD = ("--spec-ngram-mod-n-match", "8", "--spec-ngram-mod-n-min", "2")
SHORT_MOD += ("--spec-ngram-mod-n-max", "6")
STATISTICS = re.compile(
    r"statistics +[\w-]+: #calls\(b,g,a\) = (\d+) (\d+) \d+, #gen drafts = (\d+), .*"
    r"#gen tokens = (\d+), #acc tokens = (\d+), dur\(b,g,a\) = [\d.]+, ([\d.]+),"
)


def _can_probe():
    if sys.platform != "linux" or not architectures.is_supported():
        return False
    capabilities = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    has_uprobes = Path("/sys/bus/event_source/devices/uprobe").exists()
    return has_uprobes and bool(int(capabilities, 16) >> CAP_SYS_ADMIN & 1)


CAN_PROBE = _can_probe()
needs_uprobes = pytest.mark.skipif(not CAN_PROBE, reason="needs CAP_SYS_ADMIN on Linux")


def llama_rig(folder, method, flags=(), version=NEWEST):
    if not CAN_PROBE:
        pytest.skip("uprobes need CAP_SYS_ADMIN on Linux")
    return running_rig("llamacpp", version, method, 1, flags, folder / "server.log")


def own_statistics(rig, requests, drafters):
    """Each drafter's totals in the server's log, once that many requests have ended.

    They are in the chain's order, without names: the log calls ngram-map-k4v ngram-map-k.
    """

    def read():
        lines = STATISTICS.findall(rig.log.read_text(errors="replace"))
        names = ("calls", "drafts", "drafted", "accepted", "draft_ms")
        totals = [
            dict(zip(names, map(float, values), strict=True))
            for begun, *values in lines
            if int(begun) == requests
        ]
        return totals if len(totals) == drafters else None

    return cli.wait_until(read)


def assert_counts_match(path, counts, requests):
    report = cli.report(path)
    print(report["counts"], counts, report["budget_ms"], report["drafters"])
    assert report["counts"]["drafted"] == counts.drafted
    assert report["counts"]["accepted"] == counts.accepted
    assert report["delivered"] == counts.tokens - requests  # each first token is the prefill's
    assert report["lost_steps"] == 0
    return report


@contextmanager
def attached_here(pid, path, **options):
    """Record in this process. The ring is read only by the yielded function, and at the end."""
    attachment, writer = UprobeCollector(psutil.Process(pid), **options), Writer(path)
    try:
        yield lambda: writer.append(attachment.poll(), attachment.facts)
    finally:
        writer.append(attachment.detach(), attachment.facts)
        writer.close()
