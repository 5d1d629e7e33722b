"""`specprof attach --url` on a rig."""

import re
import time
from contextlib import contextmanager

from tests.rigs.base import HOST
from tests.support import cli


@contextmanager
def attached(port, path, *arguments, **options):
    """Record for the length of the block, then detach as Ctrl-C does."""
    url = f"{HOST}:{port}"
    with cli.started("attach", "--url", url, "-o", path, *arguments, **options) as attach:
        attach.wait_for("recording")
        yield attach
        attach.stop()


@contextmanager
def beside_the_probe(rig, path, **options):
    """Record the block by pid into `path`. Yields the paths of its recording by URL and its log."""
    others = {"url": path.with_name("url.specprof"), "log": path.with_name("during.log")}
    start = len(_settled_log(rig))
    with attached(rig.port, others["url"]), cli.attached(rig.pid, path, **options):
        yield others
    others["log"].write_bytes(_settled_log(rig)[start:])


def _settled_log(rig):
    """vLLM logs by the clock, so its last steps are still to come."""

    def has_all():
        logged = re.findall(rb"Drafted: (\d+) tokens", rig.log.read_bytes())
        return sum(map(int, logged)) >= rig.engine.counters(rig.port).drafted

    if rig.engine.name == "vllm" and b"disabling stats logging" not in rig.log.read_bytes():
        cli.wait_until(has_all)
    if rig.engine.name == "sglang":
        time.sleep(1)  # it logs a request's last step after it has replied
    return rig.log.read_bytes()
