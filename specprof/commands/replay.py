from __future__ import annotations

import json
import re
from pathlib import Path

import click

from specprof.collectors.engines.registry import ENGINES
from specprof.commands.options import POSITIVE, SOURCE, check_one_baseline, json_option
from specprof.errors import SpecprofError

MOST_NGRAM, MOST_DRAFT = 32, 64
NGRAMS, DRAFT_LENGTHS = "1-3,2-4,3-5,5", "1,2,4,8"
LOOKUPS = {name: rule for e in ENGINES.values() for name, rule in e.replay_rules.items()}
SPAN = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*")


@click.command()
@click.argument("traffic", type=click.Path(path_type=Path, readable=False, allow_dash=True))
@click.option(
    "--tokenizer",
    metavar="NAME_OR_FOLDER",
    help="The model's Hugging Face name, its folder, or a tokenizer.json. Token ids need none.",
)
@click.option(
    "--ngram",
    multiple=True,
    default=[NGRAMS],
    metavar="MIN-MAX,...",
    help=f"Sizes to look up, as prompt_lookup_min and _max. Default: {NGRAMS}.",
)
@click.option(
    "--draft-length",
    multiple=True,
    default=[DRAFT_LENGTHS],
    metavar="N,...",
    help=f"Tokens a draft. Default: {DRAFT_LENGTHS}.",
)
@click.option(
    "--lookup",
    type=click.Choice(list(LOOKUPS)),
    default=next(iter(LOOKUPS)),
    help="The model runner to follow. V1, the default, copies from the earliest match; V2 copies "
    "from the latest, and pads its drafts.",
)
@click.option(
    "--recording", type=SOURCE, metavar="FILE", help="Estimate tok/s from its step times."
)
@click.option("--baseline", type=SOURCE, metavar="FILE", help="A recording with speculation off.")
@click.option(
    "--baseline-tps",
    type=POSITIVE,
    metavar="N",
    help="tok/s with speculation off, under the recording's load.",
)
@json_option
def replay(
    traffic: Path,
    tokenizer: str | None,
    ngram: tuple[str, ...],
    draft_length: tuple[str, ...],
    lookup: str,
    recording: Path | None,
    baseline: Path | None,
    baseline_tps: float | None,
    for_programs: bool,
) -> None:
    """Simulate what n-gram lookup would earn on your traffic.

    TRAFFIC is JSON Lines or a JSON array of prompts and completions, as plain pairs, conversations,
    OpenAI-style exchanges or token ids; `-` is standard input. No server is needed.
    """
    spans = _spans("--ngram", ngram, MOST_NGRAM, NGRAMS)
    length_spans = _spans("--draft-length", draft_length, MOST_DRAFT, DRAFT_LENGTHS)
    lengths = sorted({each for least, most in length_spans for each in range(least, most + 1)})
    from specprof.analysis.replay.earnings import replay_traffic
    from specprof.analysis.replay.ngram_lookup import LookupRule, NgramSizes
    from specprof.reports.replay import as_json, as_text
    from specprof.session.replay import read_step_cost, read_tokens

    check_one_baseline(baseline, baseline_tps)
    cost = read_step_cost(recording, baseline, baseline_tps)
    tokens, notices = read_tokens(traffic, tokenizer)
    sizes = [NgramSizes(*span) for span in spans]
    result = replay_traffic(tokens, LookupRule(**LOOKUPS[lookup]), sizes, lengths, cost)
    if for_programs:
        click.echo(json.dumps(as_json(result, lookup, notices), indent=2))
    else:
        click.echo(as_text(result, lookup, notices))


def _spans(option: str, given: tuple[str, ...], limit: int, example: str) -> list[tuple[int, int]]:
    spans = set()
    for text in ",".join(given).split(","):
        match = SPAN.fullmatch(text)
        least, most = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= least <= most <= limit:
            raise SpecprofError(
                f"{option} takes numbers or rising ranges from 1 to {limit}, such as {example}."
            )
        spans.add((least, most))
    return sorted(spans)
