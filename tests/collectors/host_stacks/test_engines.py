"""py-spy on real SGLang and vLLM servers. On a CPU their host share is small, so it is forced."""

import sys

import pytest

import specprof
from specprof.analysis.measure.machine.host_functions import top_host_functions
from specprof.model.figure import Absent
from tests.support import cli
from tests.support.rig import running_rig

pytestmark = pytest.mark.engine(in_ci=False)
ALWAYS_SAMPLING = """
from specprof.cli import main
from specprof.collectors.host_stacks import extension
extension.LARGE_HOST_SHARE = 0
main()
"""
MODEL_FILES = {"gpt2.py", "llama.py", "linear.py", "parallel_state.py", "logits_processor.py"}


# SGLang's usual model leaves too few samples in host time. EAGLE's target is tiny.
@pytest.mark.parametrize(
    ("engine", "version", "method"), [("vllm", "0.33.0", "ngram"), ("sglang", "1.0.1", "eagle")]
)
def test_host_functions_are_the_engines_own_and_not_the_models(engine, version, method, path):
    command = (sys.executable, "-c", ALWAYS_SAMPLING)
    with running_rig(engine, version, method, 2, (), path.with_name("server.log")) as rig:
        before, _ = rig.load()
        with cli.attached(rig.pid, path, until=("recording", "armed"), command=command):
            for _ in range(30):
                assert rig.load()[0] == before
                if specprof.load(path).facts.host_functions.get("samples", 0) >= 60:
                    break
    found = top_host_functions(specprof.load(path))
    print(specprof.load(path).facts.host_functions, cli.report(path)["budget_ms"])
    assert not isinstance(found, Absent), found
    assert not MODEL_FILES & {function.file for function in found.top}
    assert not any("acquire_read" in function.name for function in found.top)
