"""NVML and `--link`, from the command line to the report."""

import pytest

import specprof
from tests.support import cli
from tests.support.gpu_recordings import SETTINGS, GpuStep, write_gpu_recording
from tests.support.link_tables import nccl
from tests.support.machine import needs_injector
from tests.support.nvml import build_stub, stub_environment, uuid
from tests.support.toy import ADAPTER, toy_server


@pytest.fixture
def adapter(tmp_path):
    file = tmp_path / "on_gpu_1.py"
    file.write_text(f"{ADAPTER}    steps.describe(gpu={uuid(1)!r})\n")
    return file


@needs_injector
@pytest.mark.alone
def test_a_narrow_link_of_the_servers_gpu_is_a_finding(adapter, tmp_path, path):
    environment = stub_environment(build_stub(tmp_path), "narrow")
    with (
        toy_server("busy", "--cuda") as toy,
        cli.attached(toy.pid, path, "--adapter", adapter, env=environment),
    ):
        cli.wait_until(lambda: len(specprof.load(path).gpu_samples) >= 4)
    assert "Hardware, from NVML" in cli.run("report", path, "--full").stdout
    report = cli.report(path)
    assert [gpu["index"] for gpu in report["hardware"]["gpus"]] == [1]
    evidence = [finding["evidence"] for finding in report["verdict"]["findings"]]
    assert "GPU 1 (rank 0) runs at x4 under load, and can do x16" in evidence


def test_a_link_table_gives_an_estimate_where_there_was_no_burst(tmp_path, path):
    write_gpu_recording(path, [GpuStep()] * 40, settings={**SETTINGS, "layers": 30})
    table = tmp_path / "nccl.txt"
    table.write_text(nccl(ranks=8))
    report = cli.report(path, "--link", table)
    assert report["estimated"]["budget_ms.transfer"] == "an nccl-tests table of 8 ranks"
    assert report["budget_ms"]["rank_wait"] is None
    assert 0.06 < report["budget_ms"]["transfer"] / 61 < 0.07
    assert "estimate" in cli.run("report", path, "--link", table).stdout.split("  transfer")[1][:40]

    table.write_text(nccl(ranks=8, scale=10))  # slower than the whole verify phase was
    report = cli.report(path, "--link", table)
    assert report["budget_ms"]["transfer"] is None
    assert "faster all-reduce" in report["not_measured"]["transfer_estimate"]

    table.write_text(nccl(ranks=4))
    report = cli.report(path, "--link", table)
    assert report["budget_ms"]["transfer"] is None
    assert "the table is of 4 ranks" in report["not_measured"]["transfer_estimate"]
    cli.assert_user_error(cli.run("report", path, "--link", tmp_path / "none.txt"), "none.txt")
