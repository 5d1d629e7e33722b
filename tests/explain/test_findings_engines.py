"""Findings on real servers in which their cause is real."""

import pytest

from tests.rigs.base import PROMPTS
from tests.support import cli
from tests.support.rig import running_rig

pytestmark = pytest.mark.engine(in_ci=False)
SMALL_CACHES = {
    ("vllm", "0.33.0"): ("--max-model-len=256", "--block-size=128", "--num-gpu-blocks-override=3"),
    ("sglang", "1.0.1"): ("--max-total-tokens=240", "--context-length=200"),
}


def findings(rig, path, prompts, **load):
    with cli.attached(rig.pid, path, until=("recording", "armed")):
        rig.load(prompts, **load)
    found = cli.report(path)["verdict"]["findings"]
    print(*found, sep="\n")
    return {finding["cause"] for finding in found}


@pytest.mark.parametrize(("engine", "version"), SMALL_CACHES)
def test_kv_pressure_is_found_when_requests_wait_for_the_cache(engine, version, tmp_path):
    prompts = [f"{n}. {PROMPTS['copy']}" for n in range(6)]
    flags = SMALL_CACHES[engine, version]
    with running_rig(engine, version, "none", 1, flags, tmp_path / "log") as rig:
        assert "kv-pressure" in findings(rig, tmp_path / "full", prompts, tokens=24, concurrency=6)
        assert "kv-pressure" not in findings(rig, tmp_path / "free", prompts[:1], tokens=24)


def test_a_head_that_knows_nothing_of_the_traffic_is_a_broken_pairing(tmp_path):
    with running_rig("sglang", "1.0.1", "eagle3", 1, (), tmp_path / "log") as rig:
        assert "broken-pairing" in findings(rig, tmp_path / "open", [PROMPTS["open"]], tokens=40)
        copying = [PROMPTS["copy"]] * 4
        assert "broken-pairing" not in findings(rig, tmp_path / "copy", copying)
