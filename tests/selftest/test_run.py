"""The self-test as a whole, without its parts."""

import json

import pytest

from specprof.collectors.jobs.gpus import Torch
from specprof.selftest import run
from specprof.selftest.results import PartResult, judged


def test_the_json_is_printed_even_if_it_cannot_be_kept(tmp_path, monkeypatch, capsys):
    def run_parts(parts, timeout_s, keep, should_stop):
        keep.rmdir()
        yield PartResult("leak", "about", [judged("leak", True, "none")], 1.0)

    torch = Torch("2.9", "13.0", None, None, ["a"], ["L4"])
    monkeypatch.setattr(run, "_torch_with_gpus", lambda *_: torch)
    monkeypatch.setattr(run, "refuse_if_busy", lambda *_: None)
    monkeypatch.setattr(run, "run_parts", run_parts)
    with pytest.raises(FileNotFoundError):
        run.run_self_test([], tmp_path / "kept", 60, False, bool, for_programs=True)
    assert json.loads(capsys.readouterr().out)["passed"]
