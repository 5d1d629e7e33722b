"""An engine is one folder, its advice and its place in the registry."""

import ast
import re
import subprocess
import sys

import pytest

import specprof
from specprof.collectors.engines.registry import ENGINES, traits_of, with_traits
from specprof.model.facts import Facts
from specprof.model.traits import Parallelism, Traits
from tests.support.paths import ROOT
from tests.support.recordings import Step, write_recording

SPELLINGS = {
    "llamacpp": "(?<!o)llama",
    "lmstudio": "lm.?studio",
    "sglang": "sglang",
    "vllm": "vllm",
    "tensorrt_llm": "tensorrt|trtllm",
    "transformers": "transformers",
}
MAY_NAME_ALL = ("collectors/engines/registry.py", "specprof/explain/advice/")
# The demo runs on this library, and it converts tokenizers. That has nothing to do with attaching.
NAME_THE_LIBRARY = (
    "samples/server.py",
    "specprof/commands/demo.py",
    "collectors/doctor/machine.py",
    "collectors/traffic/tokenizer.py",
)


def code_by_file():
    """Without comments and docstrings, which may cite an engine as the reason for something."""
    for folder in ("specprof", "collectors", "tui", "samples"):
        for file in (ROOT / folder).rglob("*.py"):
            tree = ast.parse(file.read_text())
            for node in ast.walk(tree):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    node.value.value = ""
            yield str(file.relative_to(ROOT)), ast.unparse(tree)


@pytest.fixture(scope="module")
def code():
    return dict(code_by_file())


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.lengthy
def test_no_other_code_names_it(code, name):
    allowed = (f"collectors/engines/{name}/", *MAY_NAME_ALL)
    if name == "transformers":
        allowed += NAME_THE_LIBRARY
    pattern = re.compile(SPELLINGS.get(name, name), re.IGNORECASE)
    naming = {file for file, text in code.items() if pattern.search(f"{file} {text}")}
    assert f"collectors/engines/{name}/__init__.py" in naming
    assert sorted(file for file in naming if not file.startswith(allowed)) == []


def test_no_recording_is_opened_for_analysis_without_its_traits(code):
    opening = {file for file, text in code.items() if re.search(r"\bRecording\(", text)}
    outside = {file for file in opening if not file.startswith("specprof/recording/")}
    assert outside == {"specprof/session/recordings.py"}


@pytest.mark.process
def test_the_registry_and_the_signatures_need_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); "
        "from specprof.collectors.engines.registry import PYTHON_ENGINES; "
        "[engine.signature for engine in PYTHON_ENGINES.values()]; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(imported) - sys.stdlib_module_names == {"specprof"}


@pytest.mark.parametrize(
    ("engine", "settings", "parallelism"),
    [
        ("sglang", {"tp_size": 4, "pp_size": 2, "dp_size": 2}, (4, True, False, 1)),
        ("sglang", {"dp_size": 2, "enable_dp_attention": True}, (1, False, True, 2)),
        ("sglang", {"attn_dp_size": 4}, (1, False, True, 4)),
        ("vllm", {"tensor_parallel_size": 2, "data_parallel_size": 4}, (2, False, False, 4)),
        ("vllm", {"pipeline_parallel_size": 2, "tensor_parallel_size": "x"}, (1, True, False, 1)),
        ("tensorrt_llm", {"tp_size": 8, "cp_size": 2}, (8, False, True, 1)),
        ("llamacpp", {"parallel": 8}, (1, False, False, 1)),
        ("transformers", {"pp_size": 2}, (1, True, False, 1)),  # from transformers_adapter.py
        ("my_adapter", {"tp_size": 2, "pipeline_parallel_size": 2}, (2, True, False, 1)),
    ],
)
def test_settings_get_neutral_names(engine, settings, parallelism):
    assert traits_of(Facts(engine, settings=settings)).parallelism == Parallelism(*parallelism)


@pytest.mark.parametrize(
    ("engine", "method", "only_looks_up", "on_host", "token_by_token"),
    [
        ("vllm", "ngram", True, True, False),
        ("vllm", "ngram_gpu", True, False, False),
        ("vllm", "draft_model", False, False, True),
        ("vllm", "qwen3_next_mtp", False, False, True),
        ("vllm", "medusa", False, False, False),
        ("tensorrt_llm", "sa", True, False, False),
        ("llamacpp", "draft-simple,ngram-mod", False, False, False),
        ("my_adapter", "standalone", False, False, True),
        ("sglang", None, False, False, False),
    ],
)
def test_methods_get_neutral_names(engine, method, only_looks_up, on_host, token_by_token):
    traits = traits_of(Facts(engine, method=method))
    found = (traits.only_looks_up, traits.drafts_on_host, traits.drafts_token_by_token)
    assert found == (only_looks_up, on_host, token_by_token)


def test_a_users_name_for_a_trees_width_is_a_setting_of_speculation():
    facts = Facts("mine", settings={"tree_topk": 4, "dtype": "bfloat16"})
    assert traits_of(facts).speculation_settings == {"tree_topk"}


@pytest.mark.parametrize(
    ("part", "engines"),
    [
        ("log_formats", {"llamacpp", "lmstudio", "ollama", "sglang", "vllm"}),
        ("poller", {"llamacpp", "sglang", "vllm"}),
        ("profiler", {"sglang", "vllm"}),
        ("trace_format", {"sglang", "tensorrt_llm", "vllm"}),
    ],
)
def test_the_files_of_each_folder_are_found(part, engines):
    assert {name for name, engine in ENGINES.items() if getattr(engine, part)()} == engines


@pytest.mark.parametrize("engine", [None, "mine", "llamacpp", "sglang", "vllm"])
def test_a_burst_by_url_is_offered_only_where_the_engine_has_a_profiler(engine):
    traits = traits_of(Facts(engine, source="url"))
    assert traits.can_burst_by_url == (engine in ("sglang", "vllm"))


def test_each_run_has_its_own_traits():
    runs = [Facts("sglang", settings={"topk": 1, "tp_size": 2}), Facts("vllm", method="ngram")]
    first, second = (run.traits for run in with_traits(Facts(runs=runs)).runs)
    assert (first.speculation_settings, second.methods) == ({"topk"}, ("ngram",))


def test_traits_come_with_loading_and_never_from_a_file(path):
    write_recording(path, [Step()], engine="sglang", settings={"pp_size": 2})
    facts = specprof.load(path).facts
    assert facts.traits.parallelism.is_pipelined
    assert facts.settings == {"pp_size": 2}
    assert "traits" not in facts.as_stored()
    assert Facts().updated({"traits": {"only_looks_up": True}}).traits == Traits()
