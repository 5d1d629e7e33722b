"""The lines that engines print: how each starts, and where its values are."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick


class Kind(IntEnum):
    VLLM_LOAD = 0
    VLLM_DRAFTS = 1
    SGLANG_DECODE = 2
    SGLANG_PREFILL = 3
    V0_DRAFTS = 4
    V0_TIMES = 5
    LLAMA_SLOT = 6
    LLAMA_PROMPT = 7
    LLAMA_EVAL = 8
    LLAMA_ACCEPTANCE = 9
    LLAMA_STATISTICS = 10
    TOTAL = 11
    DECODED = 12
    LENGTHS = 13
    SAMPLE = 14
    VLLM_START = 15
    SGLANG_START = 16
    LLAMA_START = 17
    LLAMA_BUILD = 18
    LLAMA_DRAFTER = 19
    GRAPHS = 20
    CUSTOM_ALL_REDUCE = 21


class Family(IntEnum):
    """Kinds that a server prints again and again. There can be millions, read as columns."""

    VLLM = 0
    VLLM_V0 = 1
    SGLANG = 2
    LLAMACPP = 3


FAMILY_OF = {
    **dict.fromkeys((Kind.VLLM_LOAD, Kind.VLLM_DRAFTS), Family.VLLM),
    **dict.fromkeys((Kind.V0_DRAFTS, Kind.V0_TIMES), Family.VLLM_V0),
    **dict.fromkeys((Kind.SGLANG_DECODE, Kind.SGLANG_PREFILL), Family.SGLANG),
    **dict.fromkeys(list(Kind)[Kind.LLAMA_SLOT : Kind.LLAMA_STATISTICS + 1], Family.LLAMACPP),
}
STARTS = frozenset({Kind.VLLM_START, Kind.SGLANG_START, Kind.LLAMA_START})


def pattern(text: str) -> re.Pattern[str]:
    """A space stands for any white space or none, INT for digits, and NUM for a decimal number."""
    text = text.replace(" ", r"\s{0,40}").replace("NUM", r"INT(?:\.INT)?")
    return re.compile(text.replace("INT", r"\d{1,15}"), re.ASCII)


class Line(NamedTuple):
    """Each field's pattern goes on past its number, or fixes its decimals: a line may be cut."""

    start: re.Pattern[str]
    fields: tuple[re.Pattern[str], ...]
    needs: frozenset[str]  # without these, the line may go on in the next
    longest: int


def _line(start: str, *fields: str, needs: str = "", longest: int = 1200) -> Line:
    return Line(pattern(start), tuple(map(pattern, fields)), frozenset(needs.split()), longest)


SHARES = r"\d\.\d{3}(?: , \d\.\d{3}){0,255}"
TOTALS = (
    "total_num_output_tokens|num_drafts|num_draft_tokens|num_accepted_tokens|num_spec_steps|"
    "num_accepted_draft_tokens|num_spec_tokens|acceptance_histogram|predicted_n|predicted_ms|"
    "prompt_ms|draft_n_accepted|draft_n|n_drafted|n_draft|n_predict|n_accept"
)
# A reason goes into the report, and a log may hold anyone's words, so only the engines' own do.
WHY_NO_CUSTOM_ALL_REDUCE = (
    "because it's not supported on more than two PCIe- only GPUs",
    "because of missing custom allreduce library",
    "because this process group spans across nodes",
    "because your platform lacks GPU P2P capability(?: or P2P test failed)?",
    "due to an unsupported world size : INT",
)
LINES = {
    Kind.VLLM_LOAD: _line(
        r"(?:Engine (?P<replica>\d{1,4}) : )?Avg (?:prompt throughput : (?P<prompt_rate>NUM) "
        r"tokens/s , Avg )?generation throughput :",
        r"generation throughput : (?P<rate>NUM) tok",
        r"Running : (?P<running>INT) req",
        r"(?:Waiting|Pending) : (?P<waiting>INT) req",
        r"KV cache usage : (?P<kv_percent>NUM) %",
        r"Prefix cache hit rate : (?P<hit_percent>NUM) %",
        needs="prompt_rate rate running kv_percent",
    ),
    Kind.VLLM_DRAFTS: _line(
        r"SpecDecoding metrics :",
        r"Mean acceptance length : (?P<length>INT\.\d\d)",
        r"Drafted throughput : (?P<drafted_rate>NUM) tok",
        r"Accepted : (?P<accepted>INT) tok",
        r"Drafted : (?P<drafted>INT) tok",
        rf"Per- position acceptance rate : (?P<shares>{SHARES})",
        r"(?P<has_rate>Draft acceptance rate) : (?:NUM|nan) %",
        needs="accepted drafted shares",
        longest=3000,
    ),
    Kind.SGLANG_DECODE: _line(
        r"Decode batch",
        r"#running- req : (?P<running>INT) ,",
        r"#(?:full )?token : (?P<context_tokens>INT) ,",
        r"token usage : (?P<kv_share>\d\.\d\d)",
        r"accept len : (?P<length>INT\.\d\d)",
        r"accept rate : (?P<accept_rate>\d\.\d\d)",
        r"cuda graph : (?:(?P<has_graph>True)|(?P<lacks_graph>False))",
        r"gen throughput \(token/s\) : (?P<rate>INT\.\d\d)",
        r"#queue- req : (?P<waiting>INT)",
        needs="running rate waiting",
    ),
    Kind.SGLANG_PREFILL: _line(
        r"Prefill batch",
        r"#running- req : (?P<running>INT) ,",
        r"#queue- req : INT",
        needs="running",
    ),
    Kind.V0_DRAFTS: _line(
        r"Speculative metrics :",
        r"speculative tokens : (?P<draft_length>INT) ,",
        r"accepted tokens : (?P<accepted>INT) ,",
        r"draft tokens(?: tokens)? : (?P<drafted>INT) ,",
        r"emitted tokens(?: tokens)? : (?P<emitted>INT) \.",
        needs="accepted drafted",
    ),
    Kind.V0_TIMES: _line(
        r"SpecDecodeWorker stage times :",
        r"proposal_tok_ms = (?P<token_ms>INT\.\d\d)",
        r"scoring_time_ms = (?P<verify_ms>INT\.\d\d)",
        r"verification_time_ms = (?P<sample_ms>INT\.\d\d)",
        needs="sample_ms",
    ),
    Kind.LLAMA_SLOT: _line(  # newer builds repeat it before each of a request's lines
        r"print_timing : id (?P<slot>INT) \| task (?P<task>INT) \|"
        r"(?! (?:eval|draft|total|graphs|n_))"
    ),
    Kind.LLAMA_PROMPT: _line(r"prompt eval time ="),  # so that it is not taken for the next
    Kind.LLAMA_EVAL: _line(
        r"eval time =",
        r"eval time = (?P<ms>INT[.,]\d\d) ms / (?:(?P<tokens>INT) tokens|INT runs)",
        needs="ms",
        longest=200,
    ),
    Kind.LLAMA_ACCEPTANCE: _line(
        r"draft acceptance(?: rate)? =",
        r"\( (?P<accepted>INT) accepted / (?P<drafted>INT) gen",
        r"mean (?:len|acceptance length) = (?P<length>INT\.\d\d)",
        needs="drafted",
        longest=200,
    ),
    Kind.LLAMA_STATISTICS: _line(
        r"statistics (?P<name>[a-z][\w-]{0,20}?(?:(?<=-) [\w-]{1,20}?)?) : #calls",
        r"#calls(?:\(b,g,a\) = (?P<requests>INT)\s+| = )(?P<calls>INT)(?(requests)\s+INT) ,",
        r"#gen drafts = (?P<drafts>INT) ,",
        r"#gen tokens = (?P<drafted>INT) ,",
        r"#acc tokens = (?P<accepted>INT)(?![\d\x03])",
        rf"#acc rate/pos = \((?P<shares>{SHARES}|)\)",
        r"dur\(b,g,a[\w,]{0,20}\) = NUM , (?P<ms>NUM) ,(?: NUM ,?){0,8}(?: ms)?",
        needs="calls accepted",
        longest=3000,
    ),
    Kind.TOTAL: _line(
        rf"(?<!_)(?P<key>{TOTALS})(?:[\"']? :|\s+=) (?P<value>NUM|\[[\d,\s]{{1,2000}}\])"
        r"(?P<is_cut>\x03)?"
    ),
    Kind.DECODED: _line(r"decoded INT tokens in (?P<seconds>NUM) seconds"),
    Kind.LENGTHS: _line(
        r"Accepted tokens : (?P<lengths>\d{1,3}(?: , \d{1,3}){4,100000})", longest=600_000
    ),
    Kind.SAMPLE: _line(
        r"(?P<name>(?:vllm|sglang|llamacpp):[a-z_]{1,100})(?P<labels> \{[^{}]{0,2000}\})?"
        r"[\s|]{1,40}(?P<value>NUM(?:[eE][+-]?\d{1,3})?)(?P<is_cut>[.eE+-]{0,2}\x03)?",
        longest=3000,
    ),
    Kind.VLLM_START: _line(
        r"Initializing an? (?:V\d )?LLM engine \(v(?P<version>[\w.+-]{1,60})\) with config :",
        r"(?s)(?P<settings>model=.*)",
        longest=30_000,
    ),
    Kind.SGLANG_START: _line(
        r"server_args=(?:ServerArgs\(|\{)", r"(?s)(?<=[({])(?P<settings>.+)", longest=60_000
    ),
    Kind.LLAMA_START: _line(r"load_model : loading model '(?P<model>[^'\n]{1,8000})'"),
    Kind.LLAMA_BUILD: _line(
        r"build(?:_info)? : b?(?P<number>\d{1,6})(?: \(|-)(?P<commit>[0-9a-f]{7,12})"
    ),
    Kind.LLAMA_DRAFTER: _line(r"adding speculative implementation '(?P<name>[\w-]{1,40})'"),
    Kind.GRAPHS: _line(
        r"CUDAGraphMode\.[A-Z_]{1,30} is not supported|Dynamic speculative decoding changes"
        r"|Overriding cudagraph_mode",
        r"not supported (?P<why>with (?:spec- decode for attention backend )?\w{1,60}"
        r"(?: backend)?)",
        r"(?P<is_dynamic>Dynamic speculative)",
        r"(?:setting cudagraph_mode =|cudagraph_mode(?: from)?(?: [A-Z_]{1,30})? to)"
        r" (?P<mode>PIECEWISE|NONE|FULL)",
        needs="mode",
    ),
    Kind.CUSTOM_ALL_REDUCE: _line(
        r"Custom (?:all-?reduce|All[rR]educe(?:V\d)?) is disabled",
        f"(?P<why>{'|'.join(WHY_NO_CUSTOM_ALL_REDUCE)})",
        needs="why",
    ),
}
# A word that is in the start of each line above. Most lines of a log have none of them.
HINTS = {
    "throughput": (Kind.VLLM_LOAD,),
    "SpecDecod": (Kind.VLLM_DRAFTS, Kind.V0_TIMES),
    "Decode": (Kind.SGLANG_DECODE,),
    "Prefill": (Kind.SGLANG_PREFILL,),
    "Speculative": (Kind.V0_DRAFTS,),
    "print_timing": (Kind.LLAMA_SLOT,),
    "eval": (Kind.LLAMA_PROMPT, Kind.LLAMA_EVAL),
    "acceptance": (Kind.LLAMA_ACCEPTANCE,),
    "#calls": (Kind.LLAMA_STATISTICS,),
    **dict.fromkeys(TOTALS.split("|"), (Kind.TOTAL,)),
    "decoded": (Kind.DECODED,),
    "Accepted": (Kind.LENGTHS,),
    **dict.fromkeys(("vllm:", "sglang:", "llamacpp:"), (Kind.SAMPLE,)),
    "Initializing": (Kind.VLLM_START,),
    "server_args=": (Kind.SGLANG_START,),
    "load_model": (Kind.LLAMA_START,),
    **dict.fromkeys(("build", "build_info"), (Kind.LLAMA_BUILD,)),
    "implementation": (Kind.LLAMA_DRAFTER,),
    **dict.fromkeys(("CUDAGraphMode.", "Dynamic", "Overriding"), (Kind.GRAPHS,)),
    "Custom": (Kind.CUSTOM_ALL_REDUCE,),
}
# In place of the hints that logged prompts are full of, in text that needs no repair.
PHRASES = {
    "throughput": "generation throughput",
    "Decode": "Decode batch",
    "eval": "eval time",
    "acceptance": "draft acceptance",
    "decoded": " tokens in ",
    "Accepted": "Accepted tokens",
    "Initializing": "LLM engine",
    "build": "build:",
    "implementation": "speculative implementation",
    "Dynamic": "Dynamic speculative",
    "Custom": "is disabled",
}
HINT_FINDER = AhoCorasick(list(HINTS))


class Found(NamedTuple):
    kind: Kind
    start: int
    end: int  # of its last value
    spans: dict[str, tuple[int, int]]

    @property
    def is_whole(self) -> bool:
        return LINES[self.kind].needs <= self.spans.keys()


def starts_in(text: str) -> list[tuple[Kind, re.Match[str]]]:
    """In order. Of two that overlap, the first counts."""
    hints = set(HINT_FINDER.find_matches_as_strings(text, overlapping=True))
    kinds = sorted({kind for hint in hints for kind in HINTS[hint]})
    matches = [(kind, match) for kind in kinds for match in LINES[kind].start.finditer(text)]
    kept: list[tuple[Kind, re.Match[str]]] = []
    for kind, match in sorted(matches, key=lambda item: item[1].start()):
        if kept and kept[-1][0] == kind == Kind.GRAPHS and _is_one_warning(kept[-1][1], match):
            continue
        if not kept or match.start() >= kept[-1][1].end():
            kept.append((kind, match))
    return kept


def fields_of(kind: Kind, start: re.Match[str], end: int) -> Found:
    """The values between the start of a line and `end`."""
    end = min(end, start.start() + LINES[kind].longest)
    searches = (field.search(start.string, start.start(), end) for field in LINES[kind].fields)
    matches = [start, *filter(None, searches)]
    spans = {
        name: match.span(name)
        for match in matches
        for name, value in match.groupdict().items()
        if value is not None
    }
    return Found(kind, start.start(), max(match.end() for match in matches), spans)


def _is_one_warning(first: re.Match[str], second: re.Match[str]) -> bool:
    return first[0].startswith("Dynamic") and second.start() - first.end() < 120
