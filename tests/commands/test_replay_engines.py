"""`replay` against the counters of real vLLM, on the same greedy traffic."""

import json
import re
from collections import Counter

import pytest
import tokenizers

from tests.rigs.base import PROMPTS, post, request
from tests.support import cli
from tests.support.rig import running_rig

TRAFFIC = {
    PROMPTS["copy"]: 34,
    PROMPTS["open"]: 48,
    "def add(a, b):\n    return a + b\n\ndef sub(a, b):\n    return a - b\n\ndef mul(a, b):": 40,
    '[{"id": 1, "name": "Ada", "city": "Paris"}, {"id": 2, "name": "Bob", "city": "Rome"}, '
    '{"id": 3,': 45,
    "The cat sat on the mat. The cat sat on the roof. The cat sat on the fence. "
    "The cat sat on the": 33,
    "no no no no no no": 14,
    "Der Bär läuft über die Straße. Der Bär schläft. Der Bär": 26,
    "one two one two one": 2,
}
METRICS = {
    "tokens": "generation_tokens",
    "drafts": "spec_decode_num_drafts",
    "drafted": "spec_decode_num_draft_tokens",
    "accepted": "spec_decode_num_accepted_tokens",
}


def metrics(port):
    text = request(port, "/metrics")
    pattern = r"(?m)^vllm:{}_total\{{.*\}} (\S+)$"
    values = {key: re.findall(pattern.format(name), text) for key, name in METRICS.items()}
    return Counter({key: round(sum(map(float, found))) for key, found in values.items()})


def served(port, prompt, tokens):
    """A line of traffic, and what the engine counted for it."""
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "return_token_ids": True}
    before, reply = metrics(port), post(port, "/v1/completions", **body)
    tokens = reply["usage"]["completion_tokens"]
    cli.wait_until(lambda: (metrics(port) - before)["tokens"] == tokens)  # they trail the reply
    return {"request": body, "response": reply}, metrics(port) - before


def replayed(lines, *options):
    text = "\n".join(map(json.dumps, lines))
    result = cli.run(
        "replay", "-", "--ngram", "2-4", "--draft-length", 4, "--json", *options, input=text
    )
    assert result.returncode == 0, result.stderr
    replay = json.loads(result.stdout)
    return replay["per_request"][0]["counts"] | {"tokens": replay["completion_tokens"]}


def assert_same_totals(exchanges, *options):
    counts = replayed([line for line, _ in exchanges], *options)
    totals = sum((engine for _, engine in exchanges), Counter())
    print(f"{len(exchanges)} requests {options}: {dict(totals)}")
    assert {key: counts[key] for key in METRICS} == totals
    assert 30 < totals["accepted"] < totals["drafted"]


@pytest.mark.parametrize(
    ("version", "lookup"),
    [
        pytest.param("0.33.0", "vllm-v1", marks=pytest.mark.engine(in_ci=True)),
        pytest.param("0.35.0", "vllm-v2", marks=pytest.mark.engine(in_ci=False)),
    ],
)
def test_replay_counts_what_vllm_counts(version, lookup, tmp_path):
    exchanges, options = [], ("--lookup", lookup)
    with running_rig("vllm", version, "ngram", 1, [], tmp_path / "server.log") as rig:
        for prompt, tokens in TRAFFIC.items():
            # A request that ends inside a right draft is only bounded. It is then sent again, for
            # more tokens, until its completion shows all that the engine accepted.
            while True:
                line, engine = served(rig.port, prompt, tokens)
                counts = replayed([line], *options)
                assert (counts["drafts"], counts["drafted"]) == (
                    engine["drafts"],
                    engine["drafted"],
                )
                assert 0 <= engine["accepted"] - counts["accepted"] <= counts["drafted_past_end"]
                if not counts["drafted_past_end"] or engine["tokens"] < tokens:
                    break
                tokens += engine["accepted"] - counts["accepted"] + 1
            exchanges.append((line, engine))
    assert_same_totals(exchanges, *options)

    folder = rig.engine.target("ngram")
    encoder, as_text = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), []
    for line, engine in exchanges:
        (choice,) = line["response"]["choices"]
        # A model can spell a text with other tokens than its tokenizer would choose.
        if encoder.encode(choice["text"]).ids == choice["token_ids"]:
            pair = {"prompt": line["request"]["prompt"], "completion": choice["text"]}
            as_text.append((pair, engine))
    assert_same_totals(as_text, *options, "--tokenizer", folder)
