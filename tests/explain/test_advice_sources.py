"""Every name in the advice, against the releases to which it is given."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from specprof.collectors.engines.registry import with_traits
from specprof.explain.advice.case import release
from specprof.explain.advice.choosing import ENGINES, checked_release
from specprof.model.facts import Facts
from tests.rigs import control
from tests.rigs.llamacpp import LlamaCpp
from tests.sources import advice_definitions, sglang, vllm
from tests.sources.advice import check_advice, lacking
from tests.sources.fetch import published_source
from tests.sources.needs import Need, check
from tests.sources.reader import Source
from tests.support.rig import ROOT

IN_CI = {
    "vllm": (*vllm.CHECKED, "0.35.0", "0.36.0"),
    "sglang": (*sglang.CHECKED, "0.5.23", "1.0.1"),
    "llamacpp": ("9222",),
}
RELEASES = {
    "vllm": ("0.10.2", "0.11.0", "0.11.1", *(f"0.{minor}.0" for minor in range(12, 37))),
    "sglang": (*(f"0.5.{patch}" for patch in range(3, 24)), "1.0.1"),
    "llamacpp": LlamaCpp.versions[::-1],
}
SGLANG_PCIE = "srt.distributed.device_communicators.pcie_ipc_ar"
# What the advice and the lookup traits say that the code does.
CLAIMS = {
    "vllm": [
        Need(
            "distributed.device_communicators.flashinfer_pcie_ipc_all_reduce",
            "_SUPPORTED_WORLD_SIZES has (2, 4, 8)",
            since="0.30",
        ),
        Need("v1.spec_decode.utils", "is_spec_decode_unsupported has logprobs", before="0.14"),
        Need("config.compilation:PassConfig", "fuse_allreduce_rms", since="0.13"),
        Need(
            "v1.spec_decode.dynamic.utils",
            "validate_and_normalize_dynamic_sd_schedule has if first_range_start != 1:",
            "validate_and_normalize_dynamic_sd_schedule has if num_speculative_tokens < 0:",
            "build_dynamic_sd_schedule_lookup has range(next_batch_size, vllm_max_batch_size + 1)",
            since="0.24",
        ),
        Need(
            "v1.spec_decode.suffix_decoding:SuffixDecodingProposer",
            "propose has assert num_speculative_tokens == self.num_speculative_tokens",
            since="0.24",
            before="0.34",
        ),
        Need(
            "config.speculative:SpeculativeConfig",
            "suffix_decoding_max_cached_requests has = 10000",
            since="0.11.1",
        ),
    ],
    "sglang": [
        Need(
            SGLANG_PCIE,
            "_SUPPORTED_WORLD_SIZES has (2, 4, 8)",
            "_ELIGIBLE_GROUP_NAMES has ({'tp'})",
            "eligible_group has if deterministic:",
            "PcieIpcCommunicator has inp.dtype is not torch.bfloat16",
            since="0.5.21",
        ),
        Need(
            sglang.NGRAM,
            "_update_ngram_corpus has req.output_ids | _update_ngram_cache has req.output_ids",
        ),
        Need(
            "srt.speculative.adaptive_spec_params",
            "_load_adaptive_config has key.isdigit()",
            "_load_adaptive_config has candidate_steps must be a list of non-negative ints",
            "adaptive_unsupported_reason has only topk=1 is supported",
            since="0.5.14",
        ),
        Need(
            "srt.server_args:ServerArgs | srt.arg_groups.fields.*:*",
            "speculative_ngram_max_trie_depth has = 18",
            since="0.5.10",
        ),
        Need("srt.speculative.ngram_worker", "NGRAM_EXTEND_PROMPT_WINDOW has 1024", since="1.0"),
        Need(
            "srt.arg_groups.fields.*:*",
            "enforce_disable_flashinfer_allreduce_fusion has A[bool",
            since="0.5.23",
        ),
    ],
}
HELP = """\
-lcs,  --lookup-cache-static FNAME      as opposed to --mentioned
--spec-type [none|ngram-mod]            type of ngram-simple decoding
-ctk,  --cache-type-k TYPE              data type
                                        allowed values: f16, q8_0
--draft, --draft-max N                  the argument has been removed. use
                                        --spec-draft-n-max
"""


def releases(*engines):
    return [
        pytest.param(engine, version, marks=pytest.mark.engine(in_ci=version in IN_CI[engine]))
        for engine in engines
        for version in RELEASES[engine]
    ]


@pytest.mark.parametrize("engine", RELEASES)
def test_flags_are_given_only_between_releases_that_are_checked(engine):
    assert (RELEASES[engine][0], RELEASES[engine][-1]) == ENGINES[engine].CHECKED
    assert set(IN_CI[engine]) <= set(RELEASES[engine])


@pytest.mark.parametrize(("engine", "version"), releases("vllm", "sglang"))
def test_a_release_defines_every_name(engine, version):
    source = Source(engine, published_source(engine, version))
    rows, missing = check_advice(engine, version, getattr(advice_definitions, engine)(source))
    assert missing == []
    assert rows > 15
    assert check(CLAIMS[engine], source, version)[1] == []


@pytest.mark.parametrize(("engine", "version"), releases("vllm"))
def test_no_vllm_reads_disable_by_batch_size(engine, version):
    folder = published_source(engine, version)
    files = (file for file in folder.rglob("*.py") if b"disable_by_batch_size" in file.read_bytes())
    places = {file.relative_to(folder).parts[0] for file in files}
    assert places == ({"config"} if release(version) < (0, 17) else set())


@pytest.mark.parametrize(("engine", "version"), releases("sglang"))
def test_speculation_lowers_sglangs_limit_on_running_requests(engine, version):
    folder = published_source(engine, version) / "srt"
    files = [folder / "server_args.py", *folder.glob("arg_groups/*.py")]
    default = re.compile(rf"max_running_requests ?= ?{ENGINES[engine].DEFAULT_RUNNING}\b")
    assert any(default.search(file.read_text()) for file in files)


@pytest.mark.parametrize(("engine", "build"), releases("llamacpp"))
def test_a_llamacpp_build_defines_every_name(engine, build):
    rig = LlamaCpp(build)
    control.install(rig)
    rows, missing = check_advice(engine, build, advice_definitions.llamacpp(rig.program.parent))
    assert missing == []
    assert rows > 5

    said = subprocess.run([rig.program, "--version"], capture_output=True, text=True).stderr
    facts = with_traits(Facts(engine, re.search("version: (.*)", said)[1]))
    assert checked_release(facts) == release(build)


def test_the_installed_transformers_defines_every_name():
    source = Source("transformers", Path(importlib.util.find_spec("transformers").origin).parent)
    defined = advice_definitions.transformers(source)
    rows, missing = check_advice("transformers", ENGINES["transformers"].CHECKED[1], defined)
    assert missing == []
    assert rows > 5
    assert lacking("`num_output_tokens=3`", defined) == ["num_output_tokens"]


@pytest.mark.engine(in_ci=True)
@pytest.mark.parametrize(
    ("engine", "version", "span"),
    [
        ("vllm", "0.33.0", '"method": "medusa"'),
        ("vllm", "0.35.0", '"custom_method"'),  # a field that a user cannot set
        ("vllm", "0.20.0", "VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC=1"),
        ("sglang", "0.5.9", "--speculative-algorithm MEDUSA"),
        ("sglang", "0.5.9", "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE=1"),
        ("sglang", "0.5.23", "--disable-cuda-graph"),  # deprecated
        ("sglang", "1.0.1", "--disable-cuda-graph"),  # a field, and a flag that only refuses
    ],
)
def test_what_a_release_lacks_is_found_out(engine, version, span):
    source = Source(engine, published_source(engine, version))
    assert len(lacking(f"Set `{span}`.", getattr(advice_definitions, engine)(source))) == 1


@pytest.mark.parametrize(
    ("span", "missing"),
    [
        ("--spec-type ngram-mod -lcs FILE --cache-type-k q8_0", []),
        ("--spec-type ngram-simple", ["--spec-type ngram-simple"]),
        ("--draft-max {length}", ["--draft-max"]),
        ("--spec-draft-n-max --mentioned", ["--spec-draft-n-max", "--mentioned"]),
        ("-lcs FILE stray", ["stray"]),
        ("llama-other -lcs FILE", ["llama-other -lcs"]),
        ("ngram-mod", ["ngram-mod"]),
    ],
)
def test_only_a_working_option_in_the_help_counts(span, missing):
    assert lacking(f"Set `{span}`.", advice_definitions.options_in_help(HELP)) == missing


@pytest.mark.engine(in_ci=True)
def test_the_command_names_advice_that_a_new_release_broke(tmp_path):
    folder = shutil.copytree(published_source("sglang", "0.5.3"), tmp_path / "sglang")
    arguments = folder / "srt/server_args.py"
    arguments.write_text(arguments.read_text().replace('"--numa-node"', '"--numa-nodes"'))
    command = [sys.executable, "-m", "tests.sources", "sglang", "0.5.3", "--folder", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.findall("missing[ ,].*: (.*)", result.stdout) == ["--numa-node"]
