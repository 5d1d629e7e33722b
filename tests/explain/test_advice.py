"""The advice fits the engine, its version and what is already set."""

import itertools
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from specprof.analysis.report import analyse
from specprof.collectors.engines.registry import with_traits
from specprof.explain.advice.case import BatchRange, Setup, Situation
from specprof.explain.advice.choosing import ENGINES, advise, checked_release, quoted_names
from specprof.explain.advice.situation import situation_of
from specprof.explain.explanation import KNOWN_CAUSES, advice_for, explain
from specprof.explain.tuning import GENERAL as FOR_TUNE
from specprof.model.facts import Facts
from specprof.model.traits import Lookup
from specprof.session.sources import open_recording, opened
from tests.support.rig import ROOT

VERSIONS = {
    "vllm": ("0.10.2", "0.13.0", "0.20.0", "0.30.0", "0.35.0", None),
    "sglang": ("0.5.9", "0.5.23", "1.0.1", None),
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
    "spec-draft-p-min": "0.9",
    "ctx-size": 8192,
    "disable_cuda_graph": True,
    "disable_decode_cuda_graph": True,
    "suffix_decoding_max_cached_requests": 0,
    "data_parallel_size": 2,
    "max_running_requests": 64,
}
PLAIN = {"prompt_lookup_min": 5, "prompt_lookup_max": 5, "tp_size": 4, "topk": 1}
PLAIN |= {"tensor_parallel_size": 4, "async_scheduling": False, "disable_overlap_schedule": True}
PLAIN |= {"enforce_eager": False, "spec-draft-device": "none"}
SITUATIONS = [
    Situation(),
    Situation(
        shorter_length=3,
        ungraphed_batch=128,
        last_paying_batch=128,
        losing_batches=(200, 256),
        running_batch=48,
        wanted_batch=256,
        late_ranks=(1,),
        allowed_cores=1,
    ),
    Situation(
        shorter_length=1,
        losing_batches=(16, 128),
        running_batch=2,
        wanted_batch=16,
        allowed_cores=8,
    ),
    Situation(
        shorter_loses=True,
        has_link_table=True,
        has_full_graphs=True,
        is_cache_full=True,
        losing_batches=(1, 1),
        running_batch=2,
        wanted_batch=16,
        late_ranks=(4, 5, 6, 7),
        throttling_cores=1.5,
    ),
]
VERBS = (
    "add|build|change|check|double|find|generate|give|keep|look|lower|measure|match|pass|preload|raise"
    "|record|remove|run|see|send|set|shorten|speculate|start|try|upgrade|use"
)
# It may open with its condition.
IMPERATIVE = re.compile(rf"((If|On) .*?, )?({VERBS}) ", re.IGNORECASE)
LONGEST_ACTION = 160
SHORTENS = re.compile(
    r"[Ss]horten|Lower the draft|with a draft of"
    r"|Lower `[^`]*(tokens|steps|max|size-m)\"?`|[Rr]aise `[^`]*p-min"
)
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


def server(engine, version, method, device="cuda", depth=5, hardware=None, ranks=None, **settings):
    facts = Facts(engine, version, method, depth, None, device, settings=settings, ranks=ranks)
    return with_traits(facts.updated({"hardware": hardware or {}}))


def change(cause, *about, situation=SITUATIONS[0], **settings):
    return " ".join(advice_for(cause, server(*about, **settings), situation))


@pytest.fixture(scope="module")
def everything():
    """(facts, situation, cause, sentences) for many kinds of server."""
    machines = [
        ("cuda", 5, None, 4, PLAIN),
        ("cuda", 8, two_gpus(nvlink=True) | {"rank_gpus": [0, 1]}, 2, TUNED),
        ("cpu", 1, None, 4, PLAIN | TUNED),
        ("cpu", 5, None, 4, PLAIN),
        ("cuda", 5, None, 1, {}),
        (None, 12, None, None, {}),
        (None, None, None, None, {}),
    ]
    servers = [
        server(engine, version, method, *machine, **settings)
        for engine, versions in VERSIONS.items()
        for version, method in itertools.product(versions, (*METHODS[engine], None))
        for *machine, settings in machines
    ]
    servers.append(server(None, None, "ngram", ranks=4).updated({"source": "log"}))
    servers.append(server("sglang", "1.0.1", "eagle").updated({"source": "log"}))
    return [
        (facts, situation, name, advise(name, cause.advice, setup))
        for facts, situation in itertools.product(servers, SITUATIONS)
        for setup in [Setup(facts, situation)]
        for name, cause in KNOWN_CAUSES.items()
    ]


def sentences(everything, where=lambda facts, situation, cause: True):
    return {text for *about, advice in everything if where(*about) for text in advice}


def test_every_change_is_one_to_three_sentences(everything):
    assert {len(advice) for *_, advice in everything} == {1, 2, 3}
    assert all(len(set(advice)) == len(advice) for *_, advice in everything)
    for text in sentences(everything):
        assert text.endswith("."), text
        assert ". " not in text, text
        assert not re.search(r"{\w|None", text), text


def test_the_first_sentence_is_a_short_imperative(everything):
    actions = {advice[0] for *_, advice in everything}
    assert sorted(text for text in actions if not IMPERATIVE.match(text)) == []
    assert sorted(text for text in actions if len(text) > LONGEST_ACTION) == []


def test_a_shorter_draft_is_advised_only_where_it_gains(everything):
    def cannot_gain(facts, situation, _):
        return situation.shorter_length is None or facts.draft_depth == 1

    assert list(filter(SHORTENS.search, sentences(everything, cannot_gain))) == []
    assert len(list(filter(SHORTENS.search, sentences(everything)))) > 30


def test_only_a_draft_of_one_token_is_called_so(everything):
    longer = sentences(everything, lambda facts, *_: facts.draft_depth != 1)
    assert [text for text in longer if "already one token" in text] == []


def test_a_number_is_changed_to_a_value_and_in_the_direction_of_the_verb(everything):
    for text in sentences(everything):
        if re.search("(?i)(lower|raise) `", text):
            assert re.search(r" (to|by) (\d|twice)", text), text
        for verb, *ends in re.findall(
            r"(?i)(lower|raise|shorten) .*?from ([\d.]*\d) to ([\d.]*\d)", text
        ):
            present, suggested = map(float, ends)
            assert suggested > present if verb.lower() == "raise" else suggested < present, text


@pytest.mark.parametrize(
    ("where", "unfit"),
    [
        (lambda facts, *_: facts.device == "cpu", "CUDA|NVLink|8 bits|q8_0|GPU(?! n-gram)"),
        (
            lambda _, situation, __: situation.has_full_graphs,
            "as (full )?CUDA graphs|with CUDA|-graph|eager|backend`",
        ),
        (
            lambda _, situation, __: situation.is_cache_full,
            "twice the replicas|-num-seqs|-running-requests|--parallel",
        ),
        (lambda facts, *_: facts.ranks == 1, "twice the replicas|PCIE"),
        (lambda facts, *_: facts.hardware.get("nvlink"), "PCIE|without NVLink"),
        (lambda facts, *_: facts.settings.get("enforce_eager") is False, "eager"),
    ],
    ids=["cpu", "full graphs", "full cache", "one rank", "nvlink", "not eager"],
)
def test_only_changes_that_the_machine_allows(everything, where, unfit):
    assert sorted(text for text in sentences(everything, where) if re.search(unfit, text)) == []
    assert any(re.search(unfit, text) for text in sentences(everything))


def test_every_row_is_given_to_some_server(everything):
    texts = {
        (facts.engine, cause, text) for facts, _, cause, advice in everything for text in advice
    }
    tuned = Situation(chosen_length=4, lengths_by_batch=(BatchRange(1, 4, 4), BatchRange(5, 8, 0)))
    for facts in {id(facts): facts for facts, *_ in everything}.values():
        for cause, general in FOR_TUNE.items():
            advice = advise(cause, general, Setup(facts, tuned))
            texts |= {(facts.engine, cause, text) for text in advice}
    unused = []
    for engine, cause, text in ROWS:
        pattern = re.compile(".+".join(map(re.escape, re.split(r"{\w+}", text[:-1]))))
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
    def lacks_gpu(facts, _, cause):  # a pasted log still gets the setting for capacity
        return facts.device == "cpu" or (facts.device is None and cause != "capacity")

    for text in sentences(everything, lacks_gpu):
        assert not GPU_ONLY.search(" ".join(quoted_names(text))), text


def test_todays_method_is_not_advised(everything):
    causes = ("proposer", "draft-cost", "cold-cache", "short-outputs", "nothing-accepted")
    for facts, _, cause, advice in everything:
        if cause in causes and facts.method != "draft-eagle3":
            advised = re.findall(
                r'(?:"method": "|-algorithm |--spec-type )([\w-]+)', " ".join(advice)
            )
            assert facts.method not in map(str.lower, advised), advice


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
def test_an_unchecked_release_gets_flags_only_with_their_releases(engine, version, method):
    for cause, situation in itertools.product(KNOWN_CAUSES, SITUATIONS):
        text = change(cause, engine, version, method, situation=situation, **PLAIN)
        assert text
        if quoted_names(text):
            assert cause in ("loses-at-load", "capacity")
            assert f"({ENGINES[engine].NAME} " in text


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
        text = " ".join(advice_for(cause, facts, SITUATIONS[1]))
        assert text
        assert not re.search(r"evil|{\w|\x1b|None| -\d|\d{9}|nan|inf\b", text), text


@pytest.mark.parametrize(
    ("about", "settings", "changes"),
    [
        (("vllm", "0.20.0", "eagle3"), {}, ['"num_speculative_tokens"` from 5 to 2']),
        (("vllm", "0.20.0", "eagle3"), {"depth": None}, ['"num_speculative_tokens"` to 2']),
        (("transformers", "5.27.1", "prompt_lookup"), {}, ["lookup_num_tokens` from 5 to 2"]),
        (("transformers", "5.27.1", "assistant"), {}, ["num_assistant_tokens` from 5 to 2"]),
        (("llamacpp", "8646", "draft-simple"), {}, ["--draft-max` from 5 to 2"]),
        (
            ("llamacpp", "9000", "draft-simple"),
            {},
            ["the draft length from 5 to 2"],
        ),  # either spelling may be refused
        (
            ("llamacpp", "9222", "ngram-mod,draft-simple"),
            {"spec-draft-n-max": 4},
            ["--spec-draft-n-max` from 4 to 2", "--spec-ngram-mod-n-max` to 2", "mod-n-min 2"],
        ),
        (("llamacpp", "9222", "ngram-simple"), {}, ["size-m` from 5 to 2", "size-n` to 2"]),
        (
            ("llamacpp", "9222", "ngram-simple"),
            {"spec-ngram-simple-size-n": 2},
            ["--spec-ngram-simple-size-m` from 5 to 2."],
        ),
        (
            ("sglang", "1.0.1", "ngram"),
            {"topk": 10},
            ["--speculative-num-draft-tokens` from 6 to 3", "max-bfs-breadth 1"],
        ),
        (("sglang", "1.0.1", "dflash"), {}, ["the draft length from 5 to 2"]),
    ],
)
def test_a_shorter_length_is_given_in_the_engines_own_flags(about, settings, changes):
    text = change("draft-length", *about, situation=Situation(shorter_length=2), **settings)
    assert [each for each in changes if each not in text] == []


@pytest.mark.parametrize(
    ("about", "advice"),
    [
        (("vllm", "0.20.0", "eagle3"), 'Raise `"num_speculative_tokens"` from 5 to 7'),
        (
            ("sglang", "1.0.1", "eagle3"),
            "-steps` from 5 to 7, and `--speculative-num-draft-tokens` from 6 to 8",
        ),
        (("sglang", "1.0.1", "ngram"), "Raise `--speculative-num-draft-tokens` from 6 to 8"),
        (("llamacpp", "9222", "draft-simple"), "Raise `--spec-draft-n-max` from 5 to 7"),
        (("transformers", "5.27.1", "assistant"), "Raise `num_assistant_tokens` from 5 to 7"),
        ((None, None, "ngram"), "Raise the draft length from 5 to 7"),
    ],
)
def test_only_the_draft_length_is_cured_by_a_longer_draft(about, advice):
    longer = Situation(longer_length=7, shorter_loses=True)
    assert advice in change("draft-length", *about, situation=longer)
    for cause in ("verify-cost", "draft-cost", "drafter-collectives"):
        assert "to 7" not in change(cause, *about, situation=longer)


@pytest.mark.parametrize(
    ("topk", "length", "tokens"), [(1, 2, [8, 3]), (4, 2, [8, 4]), (4, 1, [8, 2]), (2, 4, [8, 7])]
)
def test_sglang_verifies_the_bonus_token_and_a_tree_keeps_its_width(topk, length, tokens):
    settings = {"topk": topk, "speculative_num_draft_tokens": 8}
    about, situation = ("sglang", "0.5.9", "eagle3"), Situation(shorter_length=length)
    text = change("draft-length", *about, situation=situation, **settings)
    assert list(map(int, re.findall(r"\d+", text))) == [5, length, *tokens]


@pytest.mark.parametrize(("tokens", "length", "new"), [(9, 8, "from 9 to 14"), (64, 1, "64 to 5")])
def test_a_tree_grows_with_its_depth_and_has_no_more_nodes_than_it_drafts(tokens, length, new):
    situation = Situation(longer_length=length) if length > 5 else Situation(shorter_length=length)
    settings = {"topk": 4, "speculative_num_draft_tokens": tokens}
    text = change("draft-length", "sglang", "1.0.1", "eagle3", situation=situation, **settings)
    assert text.endswith(f"{new}.")


@pytest.mark.parametrize(
    ("given", "advised"), [("0.9", "from 0.9 to 0.5"), ("x", "to 0.5"), ("0.5", None), (0, None)]
)
def test_llamacpps_least_probability_is_read_as_it_is_recorded(given, advised):
    text = change("low-coverage", "llamacpp", "9222", "draft-simple", **{"spec-draft-p-min": given})
    assert re.findall("p-min` (.*?),", text) == ([advised] if advised else [])


def test_todays_length_is_kept():
    losing = Situation(shorter_loses=True)
    assert change("draft-length", "vllm", "0.35.0", "eagle3", situation=losing).startswith("Keep")


@pytest.mark.parametrize(
    ("ranks", "advised"), [(8, "from 8 to 4"), (2, "from 2 to 1"), (3, None), (1, None)]
)
def test_only_an_even_number_of_ranks_is_halved(ranks, advised):
    text = change(
        "interconnect", "vllm", "0.35.0", "eagle3", ranks=ranks, tensor_parallel_size=ranks
    )
    assert re.findall(r"from \d+ to \d+", text) == ([advised] if advised else [])


def test_the_late_rank_and_its_gpu_are_named():
    hardware, late = two_gpus() | {"rank_gpus": [1, 0]}, Situation(late_ranks=(1,))
    text = change("rank-skew", "vllm", "0.35.0", "eagle3", hardware=hardware, situation=late)
    assert text.startswith("See what else uses GPU 0 or the cores of rank 1,")


@pytest.mark.parametrize(
    ("paying", "losing", "schedule"),
    [
        (4, (8, 16), [[1, 7, 5], [8, 16, 0]]),
        (32, (4, 8), [[1, 3, 5], [4, 8, 0], [9, 32, 5]]),
        (8, (1, 2), [[1, 2, 0], [3, 8, 5]]),
    ],
)
def test_drafting_stops_at_the_loads_that_lose(paying, losing, schedule):
    situation = Situation(last_paying_batch=paying, losing_batches=losing)
    text = change("loses-at-load", "vllm", "0.35.0", "eagle3", situation=situation)
    assert json.loads(f"{{{quoted_names(text)[0]}}}") == {
        "num_speculative_tokens_per_batch_size": schedule
    }
    text = change("loses-at-load", "sglang", "1.0.1", "eagle3", situation=situation)
    assert json.loads(quoted_names(text)[2]) == {
        str(first): {"candidate_steps": [steps]} for first, _, steps in schedule
    }


@pytest.mark.parametrize(
    ("about", "settings", "remark"),
    [
        (("vllm", "0.16.0", "eagle3"), {}, "never reads it"),
        (("vllm", "0.23.0", "eagle3"), {}, "has no setting"),
        (("vllm", "0.33.0", "suffix"), {}, "has no setting"),
        (("vllm", "0.33.0", "ngram_gpu"), {}, "has no setting"),
        (("vllm", "0.33.0", "eagle3"), {"data_parallel_size": 2}, "may ignore"),
        (("sglang", "0.5.13", "eagle3"), {}, "has no setting"),
        (("sglang", "1.0.1", "ngram"), {}, "only for an EAGLE"),
        (("sglang", "1.0.1", "eagle3"), {"topk": 4}, "only for an EAGLE"),
        (("llamacpp", "9222", "draft-simple"), {}, "has no setting"),
    ],
)
def test_an_engine_without_a_setting_by_load_is_said_to_have_none(about, settings, remark):
    action, rest, _ = advice_for("loses-at-load", server(*about, **settings), SITUATIONS[1])
    assert action == "Use a server without speculation from a batch of 200 up."
    assert remark in rest


@pytest.mark.parametrize(
    ("about", "settings", "running", "start"),
    [
        (("vllm", "0.35.0"), {"max_num_seqs": 8}, 8, "Raise `--max-num-seqs` from 8 to 64"),
        (("vllm", "0.35.0"), {"max_num_seqs": 256}, 8, "Raise `--gpu-memory-utilization`"),
        (("sglang", "1.0.1"), {}, 48, "Raise `--max-running-requests` to 64: speculation lowers"),
        (("sglang", "1.0.1"), {"max_running_requests": 64}, 8, "Give the running requests"),
        (
            ("sglang", "1.0.1"),
            {"max_running_requests": 48, "attn_dp_size": 2},
            24,
            "Raise `--max-running-requests` from 48 to 128: ",
        ),
        (("llamacpp", "9222"), {"parallel": 4}, 4, "Raise `--parallel` from 4 to 64"),
    ],
)
def test_capacity_raises_the_limit_that_binds(about, settings, running, start):
    situation = Situation(running_batch=running, wanted_batch=64)
    assert change("capacity", *about, "eagle3", situation=situation, **settings).startswith(start)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("vllm_loses_at_load", ['_per_batch_size": [[1,7,3],[8,8,0]]`', "(vLLM 0.24 to 0.36)"]),
        (
            "sglang_slots",
            ["`--max-running-requests` to 16", "cache-size` 8 times", "(SGLang 0.5.3 to 1.0.1)"],
        ),
    ],
)
def test_a_pasted_log_without_a_version_gets_the_engines_setting(name, parts):
    spec, plain = (ROOT / f"tests/cases/inputs/{name}_{run}.log" for run in ("spec", "plain"))
    with opened([spec]) as recording, opened([plain]) as baseline:
        action = explain(analyse(recording, baseline)).answer.action
    assert [part for part in parts if part not in action] == []


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("samples/*.specprof")), ids=lambda path: path.stem
)
def test_a_suggested_length_gains_in_the_reports_own_table(path):
    report = analyse(open_recording(path))
    rates = {each.k: each.tokens_per_s.value for each in report.draft_lengths.rows}
    situation, depth = situation_of(report), report.draft_lengths.today.k
    length, todays = situation.shorter_length, rates[depth]
    assert rates[situation.longer_length or depth] >= todays
    if length is None:
        assert not any(SHORTENS.search(each.advice) for each in explain(report).findings)
    else:
        assert rates[length] > todays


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
    assert Setup(facts, Situation()).suits_pcie_kernels
    seen = facts.updated({"kernels": ["void flashinfer::comm::pcie_ipc::ipc_rsag_kernel<8>()"]})
    assert "PCIE" not in " ".join(advice_for("interconnect", seen, Situation()))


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
