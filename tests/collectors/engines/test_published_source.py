"""The adapters against the published source of releases that cannot run here."""

import ast
import builtins
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from specprof.collectors.engines.vllm import trial
from tests.sources import sglang, vllm
from tests.sources.fetch import published_source
from tests.sources.needs import Need, check
from tests.sources.reader import Source
from tests.support.rig import ROOT

LISTS = {"sglang": sglang, "vllm": vllm}
PROBE = ROOT / "collectors/probe"
downloads = pytest.mark.engine(in_ci=True)
# Strings that are values, and names of numpy and Python's own objects.
NOT_THE_ENGINES = {
    *("cpu", "unknown", "ngram", "ngram_gpu", "suffix", "sglang", "vllm", "engine", "executor"),
    *("version", "method", "model", "device", "draft_depth", "rank", "settings", "event_loop"),
    *("modules", "astype", "tobytes"),
    *("__module__", "__mro__", "compile", "fullmatch", "popleft", "torch", "hip", "cuda"),
    *("eagle3", "draft_model", "standard", "synthetic", "ROCm", "V1", "V2"),
}


def walk(*files):
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def names_used_by(engine):
    """Every attribute that the adapter reads, and every name that it gives as a string."""
    folder = ROOT / "collectors/engines" / engine
    adapter = walk(folder / "probe.py", *folder.glob("trial.py"))
    names = {node.attr for node in adapter if isinstance(node, ast.Attribute)}
    # These name what the probe copies, for `counts.py`.
    own_columns = {
        inner
        for node in adapter
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).endswith("COLUMNS")
        for inner in ast.walk(node)
    }
    for node in set(adapter) - own_columns:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            parts = node.value.split(".")
            names.update(parts if all(map(str.isidentifier, parts)) else ())

    own = {name for kind in (builtins, dict, list, str) for name in dir(kind)}
    for node in adapter + walk(
        PROBE / "tracker.py",
        *[PROBE / "core/lane.py", PROBE / "core/stamper.py"],
        *[PROBE / "burst/orders.py", PROBE / "burst/support.py"],
        *[PROBE / "trial/orders.py", PROBE / "trial/plan.py"],
        PROBE / "hooks.py",
        ROOT / "specprof/records.py",
    ):
        if isinstance(node, ast.ClassDef):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                    own.add(inner.attr)
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                own.update(getattr(t, "id", getattr(t, "name", "")) for t in targets)
    return names - own - NOT_THE_ENGINES


@pytest.mark.parametrize("engine", LISTS)
def test_the_list_of_needs_has_every_name_in_the_adapter(engine):
    listed = set().union(*(need.names for need in LISTS[engine].NEEDS))
    used = names_used_by(engine)
    assert len(used) > 50
    assert used - listed == set()


@downloads
@pytest.mark.parametrize(
    ("engine", "version"), [(name, v) for name, needs in LISTS.items() for v in needs.CHECKED]
)
def test_a_release_has_what_its_adapter_needs(engine, version):
    source = Source(engine, published_source(engine, version))
    count, unmet = check(LISTS[engine].NEEDS, source, version)
    assert unmet == []
    assert count > 75


@downloads
@pytest.mark.parametrize("release", trial.RELEASES)
def test_a_release_that_may_have_a_trial_has_what_that_needs(release):
    version = f"{release}.0"
    count, unmet = check(vllm.TRIAL, Source("vllm", published_source("vllm", version)), version)
    assert unmet == []
    assert count > 20


@downloads
def test_the_command_names_what_a_new_release_moved(tmp_path):
    folder = shutil.copytree(published_source("sglang", "0.5.9"), tmp_path / "sglang")

    def run():
        command = [sys.executable, "-m", "tests.sources", "sglang", "0.5.9", "--folder", folder]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert run().returncode == 0
    worker = Path(folder, "srt/speculative/ngram_worker.py")
    worker.write_text(worker.read_text().replace("_update_ngram_cache", "_learn"))
    result = run()
    assert result.returncode == 1
    assert "NGRAMWorker: _update_ngram_corpus() | _update_ngram_cache()" in result.stdout


@pytest.mark.parametrize(
    ("member", "is_met"),
    [
        ("step(batch)", True),
        ("inherited", True),
        ("field", True),
        ("step has self.field", True),
        ("gone | step", True),
        ("gone", False),
        ("step(result)", False),
        ("step(batch, result, more)", False),
        ("field()", False),
        ("size()", False),
        ("step has self.verify(", False),
    ],
)
def test_a_need_is_met_only_by_what_the_source_has(tmp_path, member, is_met):
    (tmp_path / "base.py").write_text("class Base:\n  inherited: int")
    (tmp_path / "loop.py").write_text(
        "from engine.base import Base\n"
        "class Loop(Base):\n"
        "  def step(self, batch, result): self.field = 1\n"
        "  @property\n"
        "  def size(self): pass\n"
    )
    assert (not Need("loop:Loop", member).unmet(Source("engine", tmp_path))) == is_met
