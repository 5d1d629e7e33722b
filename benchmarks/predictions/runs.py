"""The real servers that try each change. Those of one engine take turns, round after round."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.support.servers import steered_server
from specprof.samples import DEFAULT_MODEL
from specprof.samples.traffic import COPY_PROMPTS, OPEN_PROMPTS
from tests.rigs.base import post
from tests.support import cli
from tests.support.rig import running_rig

PROMPTS = (COPY_PROMPTS[0], *OPEN_PROMPTS[:2], COPY_PROMPTS[1], *OPEN_PROMPTS[2:4])
TOKENS = 32
STRICT = {"prompt_lookup_min": 8, "prompt_lookup_max": 8, "num_speculative_tokens": 6}
# A method, its draft length, and further flags.
RIGS = {
    ("llamacpp", "9222"): {
        "plain": ("none", 4),
        "draft4": ("draft", 4),
        "draft2": ("draft", 2),
        "draft1": ("draft", 1),
        "ngram8": ("ngram", 8),
        "ngram3": ("ngram", 3),
    },
    ("vllm", "0.33.0"): {
        "plain": ("none", 4),
        "draft4": ("draft", 4),
        "draft2": ("draft", 2),
        "strict6": ("ngram", 6, "--speculative-config", json.dumps({"method": "ngram", **STRICT})),
        "ngram6": ("ngram", 6),
        "ngram2": ("ngram", 2),
    },
}
LOOKUP, GOOD = {"drafter": "lookup", "k": 3}, {"drafter": "oracle", "k": 3, "hit_rate": 0.7}
DEAR_POSITION_MS, CHEAP_POSITION_MS = 20, 4
STEERED = {
    "plain": {"only": 2},
    "slow-link": LOOKUP | {"delays_ms": {"link": 1}},
    "slow-scan": LOOKUP | {"delays_ms": {"draft": 40}},
    "lookup": LOOKUP,
    "poor": GOOD | {"hit_rate": 0.3},
    "slower-link": GOOD | {"delays_ms": {"link": 4}},
    "good": GOOD,
    "dear": GOOD | {"delays_ms": {"position": DEAR_POSITION_MS}},
    "cheap": GOOD | {"delays_ms": {"position": CHEAP_POSITION_MS}},
}


def recording(folder, engine, name, turn):
    return folder / f"{engine}-{name}-{turn}.specprof"


def record_rigs(folder, engine, version, rounds):
    def start(name):
        method, k, *flags = RIGS[engine, version][name]
        log = folder / f"{engine}-{name}.log"
        rig = stack.enter_context(running_rig(engine, version, method, 1, flags, log, k))
        rig.load(PROMPTS[1:3], tokens=8, concurrency=2)
        return name, rig

    with ExitStack() as stack:
        with ThreadPoolExecutor(2) as pool:
            rigs = dict(pool.map(start, RIGS[engine, version]))
        if engine == "vllm":
            save_traffic(rigs["plain"].port, folder / "traffic.jsonl")
        for turn in range(rounds):
            for name, rig in rigs.items():
                path = recording(folder, engine, name, turn)
                with cli.attached(rig.pid, path, until=("recording", "armed")):
                    # Two concurrencies, which is what the report asks for to fix a token's cost.
                    rig.load(PROMPTS[:2], tokens=TOKENS)
                    rig.load(PROMPTS[2:], tokens=TOKENS, concurrency=4)


def save_traffic(port, path):
    body = {"max_tokens": TOKENS, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    choices = (post(port, "/v1/completions", prompt=p, **body)["choices"][0] for p in PROMPTS)
    keys = ("prompt_token_ids", "token_ids")
    path.write_text("".join(json.dumps({k: c[k] for k in keys}) + "\n" for c in choices))


def record_steered(folder, rounds):
    with steered_server(PROMPTS[:3], TOKENS, DEFAULT_MODEL) as record:
        for turn in range(rounds):
            for name, settings in STEERED.items():
                record(recording(folder, "transformers", name, turn), **settings)
