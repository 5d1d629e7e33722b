"""The advice fits the engine, its version and what is already set."""

import itertools
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from specprof.collectors.engines.registry import with_traits
from specprof.explain.advice.case import Setup
from specprof.explain.advice.choosing import ENGINES, checked_release, quoted_names
from specprof.explain.explanation import KNOWN_CAUSES, advice_for
from specprof.model.facts import Facts
from specprof.model.traits import Lookup

VERSIONS = {
    "vllm": ("0.10.2", "0.13.0", "0.30.0", "0.35.0"),
    "sglang": ("0.5.9", "0.5.23", "1.0.1"),
    "llamacpp": ("7880", "8646", "9222", "20000"),
    "transformers": ("5.27.1", "4.57.0"),
    "tensorrt_llm": ("1.1.0",),
}
NGRAMS = [f"ngram-{kind}" for kind in ("simple", "map-k", "map-k4v", "mod", "cache")]
METHODS = {
    "vllm": ("ngram", "suffix", "medusa", "eagle3", "draft_model"),
    "sglang": ("ngram", "eagle", "eagle3", "standalone"),
    "llamacpp": (*NGRAMS, "draft-simple", "draft-eagle3"),
    "transformers": ("prompt_lookup", "assistant"),
    "tensorrt_llm": ("ngram", "mtp", "sa"),
}
TUNED = {
    "prompt_lookup_min": 2,
    "prompt_lookup_max": 4,
    "topk": 4,
    "speculative_num_draft_tokens": 8,
    "enforce_eager": True,
    "disable_custom_all_reduce": True,
    "spec-ngram-size-n": 3,
    "spec-ngram-size-m": 2,
    "spec-draft-ngl": 0,
    "split-mode": "row",
    "cache-type-k": "q8_0",
}
PLAIN = {"prompt_lookup_min": 5, "prompt_lookup_max": 5, "tp_size": 4, "topk": 1}
PLAIN |= {"tensor_parallel_size": 4, "async_scheduling": False, "disable_overlap_schedule": True}
# The engine, or None for any; the cause; the sentence.
ROWS = [
    *((None, name, text) for name, cause in KNOWN_CAUSES.items() for text in cause.advice.values()),
    *(
        (name, cause, text)
        for name, engine in ENGINES.items()
        for case, text in engine.ADVICE.items()
        for cause in case.causes.split()
    ),
]
GPU_ONLY = re.compile("PCIE|graph|eager|gpu-|_gpu|numa|mem-fraction|async|overlap|SPEC_V2|fp8")


def two_gpus(*, nvlink=False, p2p=False):
    gpus = [{"index": index, "nvlinks": 4 * nvlink} for index in range(2)]
    return {"gpus": gpus, "nvlink": [[nvlink] * 2] * 2, "p2p": [[p2p] * 2] * 2}


def server(engine, version, method, device="cuda", depth=5, hardware=None, **settings):
    facts = Facts(engine, version, method, depth, None, device, settings=settings)
    return with_traits(facts.updated({"hardware": hardware or {}}))


def change(cause, *about, best=None, **settings):
    return advice_for(cause, server(*about, **settings), best)


@pytest.fixture(scope="module")
def everything():
    """(facts, best length, cause, change) for many kinds of server."""
    setups = [
        ("cuda", 5, None, PLAIN, 3),
        ("cuda", 8, two_gpus(nvlink=True), TUNED, 4),
        ("cpu", 1, None, PLAIN | TUNED, 1),
        ("cpu", 5, None, PLAIN, 3),
        (None, None, None, {}, None),
    ]
    given = []
    for engine, versions in VERSIONS.items():
        for version, method, setup in itertools.product(versions, (*METHODS[engine], None), setups):
            *machine, settings, best = setup
            facts = server(engine, version, method, *machine, **settings)
            given += [(facts, best, c, advice_for(c, facts, best)) for c in KNOWN_CAUSES]
    return given


def test_every_change_is_one_to_three_sentences(everything):
    for facts, _, cause, text in everything:
        assert text.endswith("."), (cause, facts)
        assert text.count(". ") <= 2, text
        assert not re.search("[{}]|None", text), text


def test_every_row_is_given_to_some_server(everything):
    texts = {(facts.engine, cause, text) for facts, _, cause, text in everything}
    unused = []
    for engine, cause, text in ROWS:
        pattern = re.compile(r"\d+".join(map(re.escape, re.split(r"{\w+}", text))))
        if not any(c == cause and engine in (e, None) and pattern.search(t) for e, c, t in texts):
            unused.append((cause, text))
    assert unused == []


def test_every_case_of_an_engine_names_a_cause():
    assert all(case.causes for engine in ENGINES.values() for case in engine.ADVICE)


def test_no_name_stands_outside_backticks():
    for _, _, text in ROWS:
        prose = re.sub(r"`[^`]*`|{\w+}", "", text)
        assert not re.search(r'(^|\s)-|[_="`]', prose), text


def test_general_rows_name_nothing_of_an_engine():
    assert [text for engine, _, text in ROWS if engine is None and quoted_names(text)] == []


def test_no_gpu_flag_is_advised_without_a_gpu(everything):
    for facts, _, _, text in everything:
        if facts.device != "cuda":
            assert not GPU_ONLY.search(" ".join(quoted_names(text))), text


def test_todays_method_is_not_advised(everything):
    for facts, _, cause, text in everything:
        if cause in ("proposer", "draft-cost", "cold-cache") and facts.method != "draft-eagle3":
            advised = re.findall(r'(?:"method": "|-algorithm |--spec-type )([\w-]+)', text)
            assert facts.method not in map(str.lower, advised), text


@pytest.mark.parametrize(
    ("engine", "version", "method"),
    [
        ("vllm", "0.36.1", "ngram"),
        ("vllm", "0.10.1", "ngram"),
        ("vllm", "0.30.1rc1.dev12+g0123abc", "ngram"),
        ("vllm", None, "eagle3"),
        ("vllm", "0.30." + "1" * 5000, "eagle3"),
        ("sglang", "1.0.1.post1", "ngram"),
        ("sglang", "latest", "eagle"),
        ("llamacpp", "9223 (0123abc)", "ngram-cache"),
        ("llamacpp", "1 (0123abc)", "draft-simple"),
        ("llamacpp", "(build unknown)", "ngram-simple"),
        ("transformers", "6.0.0", "prompt_lookup"),
        ("tensorrt_llm", "1.1.0", "ngram"),
        ("mine", "0.30.0", "ngram"),
        (None, None, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unchecked_release_gets_advice_without_flags(engine, version, method):
    for cause in KNOWN_CAUSES:
        text = change(cause, engine, version, method, best=2, **PLAIN)
        assert text
        assert quoted_names(text) == []


@pytest.mark.parametrize(
    ("engine", "version", "release"),
    [
        ("vllm", "0.33.0+cpu", (0, 33, 0)),
        ("vllm", "0.10.2", (0, 10, 2)),
        ("sglang", "0.5.6.post2", (0, 5, 6, 2)),
        ("llamacpp", "8000 (0123abcde)", (8000,)),
        ("llamacpp", "9222", (9222,)),
        ("llamacpp", "1 (3c585b3)", (9222,)),
    ],
)
def test_versions_are_read_as_engines_write_them(engine, version, release):
    assert checked_release(with_traits(Facts(engine, version))) == release


ODD = st.sampled_from(["`--evil`", "{length}", "\x1b[2Jevil", "ngram,evil", "eagle evil", ""])


@given(
    st.sampled_from([(engine, v) for engine, versions in VERSIONS.items() for v in versions]),
    ODD | st.sampled_from(sorted(itertools.chain(*METHODS.values()))),
    ODD | st.just("cuda"),
    st.integers(0, 4096),
    st.dictionaries(st.sampled_from(sorted(PLAIN | TUNED)), ODD | st.integers() | st.floats()),
)
@example(("vllm", "0.10.2"), "ngram", "cuda", 0, {"tensor_parallel_size": 200_000})
def test_nothing_odd_from_a_server_is_repeated(release, method, device, depth, settings):
    facts = server(*release, method, device, depth, **settings)
    for cause in KNOWN_CAUSES:
        text = advice_for(cause, facts, 2)
        assert text
        assert not re.search(r"evil|[{\x1b]|None| -\d|\d{6}", text), text


@pytest.mark.parametrize(
    ("about", "settings", "flags"),
    [
        (("vllm", "0.20.0", "eagle3"), {}, ['"num_speculative_tokens": 2', "--speculative-config"]),
        (("transformers", "5.27.1", "prompt_lookup"), {}, ["prompt_lookup_num_tokens=2"]),
        (("transformers", "5.27.1", "assistant"), {}, ["num_assistant_tokens=2"]),
        (("llamacpp", "8646", "draft-simple"), {}, ["--draft-max 2"]),
        (("llamacpp", "9000", "draft-simple"), {}, []),  # either spelling may be refused
        (
            ("llamacpp", "9222", "ngram-mod,draft-simple"),
            {},
            ["--spec-draft-n-max 2", "--spec-ngram-mod-n-max 2 --spec-ngram-mod-n-min 2"],
        ),
        (
            ("llamacpp", "9222", "ngram-simple"),
            {},
            ["--spec-ngram-simple-size-m 2 --spec-ngram-simple-size-n 2"],
        ),
        (
            ("llamacpp", "9222", "ngram-simple"),
            {"spec-ngram-simple-size-n": 2},
            ["--spec-ngram-simple-size-m 2"],
        ),
        (
            ("sglang", "1.0.1", "ngram"),
            {"topk": 10},
            ["--speculative-num-draft-tokens 3 --speculative-ngram-max-bfs-breadth 1"],
        ),
        (("sglang", "1.0.1", "dflash"), {}, []),
    ],
)
def test_the_best_length_is_given_in_the_engines_own_flags(about, settings, flags):
    text = change("draft-length", *about, best=2, **settings)
    assert quoted_names(text) == flags
    assert "2" in text


@pytest.mark.parametrize(("topk", "best", "tokens"), [(1, 2, 3), (4, 2, 8), (4, 1, 5), (2, 2, 7)])
def test_sglang_verifies_the_bonus_token_and_no_more_nodes_than_it_drafts(topk, best, tokens):
    about = ("sglang", "0.5.9", "eagle3")
    text = change("draft-length", *about, best=best, topk=topk, speculative_num_draft_tokens=8)
    assert re.findall(r"\d+", text) == [str(best), str(topk), str(tokens)]


def test_todays_length_is_kept():
    assert change("draft-length", "vllm", "0.35.0", "eagle3", best=5).startswith("Keep")


@pytest.mark.parametrize(
    ("version", "differences", "is_advised"),
    [
        ("0.5.21", {}, True),
        ("1.0.1", {"dtype": "bfloat16", "hardware": two_gpus(p2p=True)}, True),
        ("1.0.1", {"tp_size": 2, "hardware": two_gpus()}, True),
        ("1.0.1", {"tp_size": 2, "hardware": two_gpus(p2p=True)}, False),
        ("0.5.20", {}, False),
        ("1.0.1", {"tp_size": 6}, False),
        ("1.0.1", {"tp_size": 16}, False),
        ("1.0.1", {"dtype": "float16"}, False),
        ("1.0.1", {"activation_bytes": 4}, False),
        ("1.0.1", {"device": "cpu"}, False),
        ("1.0.1", {"attn_dp_size": 2}, False),
        ("0.5.23", {"enable_dp_attention": True}, False),
        ("1.0.1", {"hardware": two_gpus(nvlink=True)}, False),
    ],
)
def test_sglangs_pcie_all_reduce_is_advised_where_it_can_help(version, differences, is_advised):
    text = change("interconnect", "sglang", version, "eagle3", **{"tp_size": 8} | differences)
    assert ("SGLANG_ENABLE_PCIE_IPC_ALLREDUCE=1" in text) == is_advised


def test_the_pcie_all_reduce_is_not_advised_once_a_burst_has_seen_it():
    facts = server("sglang", "1.0.1", "eagle3", tp_size=8)
    assert Setup(facts).suits_pcie_kernels
    seen = facts.updated({"kernels": ["void flashinfer::comm::pcie_ipc::ipc_rsag_kernel<8>()"]})
    assert "PCIE" not in advice_for("interconnect", seen)


@pytest.mark.parametrize(
    ("engine", "version", "has_medusa"),
    [("vllm", "0.32.0", True), ("vllm", "0.33.0", False), ("sglang", "1.0.1", False)],
)
def test_eagle3_comes_first_and_medusa_only_where_it_exists(engine, version, has_medusa):
    text = change("proposer", engine, version, "ngram")
    assert "EAGLE-3" in text.partition(". ")[0]
    assert ("medusa" in text.lower()) == has_medusa


def test_a_cold_llamacpp_is_told_to_build_a_cache_that_the_server_will_not_save():
    text = change("cold-cache", "llamacpp", "1 (3c585b3)", "ngram-cache")
    assert "llama-lookup-create" in text
    assert "never saves" in text


@pytest.mark.parametrize(
    ("about", "settings", "traits"),
    [
        (("vllm", "0.35.0", "ngram_gpu"), {}, (True, False)),
        (("vllm", "0.35.0", "suffix"), {}, (True, None)),
        (("vllm", "0.30.0", "suffix"), {"suffix_decoding_max_cached_requests": 9}, (True, True)),
        (("vllm", "0.30.0", "suffix"), {"suffix_decoding_max_cached_requests": 0}, (True, False)),
        (("sglang", "0.5.9", "ngram"), {}, (True, True)),
        (("transformers", "5.27.1", "prompt_lookup"), {}, (True, False)),
        (("tensorrt_llm", "1.1.0", "ngram"), {"is_public_pool": False}, (True, False)),
        (("tensorrt_llm", "1.1.0", "sa"), {}, (None, None)),
        (("llamacpp", "9222", "ngram-cache"), {}, (False, True)),
        (("llamacpp", "9222", "ngram-cache,draft-simple"), {}, (False, True)),
        (("llamacpp", "9222", "ngram-cache,ngram-simple"), {}, (True, True)),
        (("llamacpp", "9222", "ngram-map-k,ngram-new"), {}, (True, None)),
        (("llamacpp", "20000", "ngram-cache"), {}, (None, True)),
        (("mine", None, "ngram"), {}, (None, None)),
        (("llamacpp", "9222", "draft-simple"), {}, None),
        (("vllm", "0.30.0", "medusa"), {}, None),
        (("vllm", "0.35.0", None), {}, None),
    ],
)
def test_lookup_traits(about, settings, traits):
    assert server(*about, **settings).traits.lookup == (traits and Lookup(*traits))
