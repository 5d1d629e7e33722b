"""Advice for llama.cpp."""

from __future__ import annotations

import re
from functools import partial

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup
from specprof.explain.advice.values import Change, Values, lowered, raised

NAME = "llama.cpp builds"
CHECKED = ("7423", "9222")
HAS_NGRAMS, HAS_MOD = "7880", "8646"
# The flags were renamed in some build between these two, so those builds get neither spelling.
OLD_FLAGS_END, NEW_FLAGS = "8647", "9222"
DEFAULT_MATCH, DEFAULT_DRAFT, DEFAULT_MOD_MINIMUM = 12, 48, 48
SHORT_MATCH, LOW_PROBABILITY = 4, 0.5  # each under its default
LONGEST_CONTEXT = 2**24
MOVES_LENGTH = "verify-cost draft-length"

BUILD_CACHE = "a cache from typical output with `llama-lookup-create -m MODEL -f TEXT -lcs FILE`"
CACHE_FILE = "a lookup cache file that was built from typical output"
MORE_CONTEXT = "Raise `--ctx-size`, which all slots share, {larger}"
ADD_MODEL = "Add a small draft model with the same vocabulary"


def _is_mod(setup: Setup) -> bool:
    return setup.runs("ngram-mod")


def _is_cache(setup: Setup) -> bool:
    return setup.runs("ngram-cache")


def _could_use_cache(setup: Setup) -> bool:
    return setup.lookup is not None and not _is_cache(setup)


def _size(setup: Setup, kind: str, letter: str) -> int | None:
    """Of the match (n) or of the draft (m), where it was recorded."""
    own, shared = f"spec-{kind}-size-{letter}", f"spec-ngram-size-{letter}"
    return setup.count(own) or setup.count(shared) or None


def _match(setup: Setup, kind: str) -> int:
    return _size(setup, kind, "n") or DEFAULT_MATCH


def _new_length(setup: Setup, own_length: int | None) -> Change | None:
    """The recorded depth is the longest of a chain of drafters, and so may be another's."""
    is_alone = len(setup.facts.traits.methods) == 1
    return setup.moved(own_length or (setup.depth if is_alone else None), setup.length)


def _sizes(setup: Setup, kind: str) -> Values:
    match, draft = _size(setup, kind, "n"), _size(setup, kind, "m")
    longer_match = 2 * _match(setup, kind)
    would_drop = kind == "ngram-simple" and longer_match > (draft or DEFAULT_DRAFT)
    return {
        "new_length": _new_length(setup, draft),
        "fitting_match": lowered(match, setup.length),
        "fitting_draft": raised(draft, _match(setup, kind)),
        "short_match": lowered(match, SHORT_MATCH),
        "long_match": None if would_drop else raised(match, longer_match),
    }


def _drops_drafts(setup: Setup, length: int | None) -> bool:
    """ngram-simple throws away a draft that is shorter than its match."""
    is_shorter = length is not None and length < _match(setup, "ngram-simple")
    return setup.runs("ngram-simple") and is_shorter


def _drops_every_draft(setup: Setup) -> bool:
    return _drops_drafts(setup, _size(setup, "ngram-simple", "m") or DEFAULT_DRAFT)


def _could_offload(setup: Setup) -> bool:
    return setup.is_gpu and setup.has_model


def _does_not_learn(setup: Setup) -> bool:
    return setup.lookup is not None and setup.lookup.learns_from_output is False


def _mod_lengths(setup: Setup) -> Values:
    given = setup.count("spec-ngram-mod-n-min")
    minimum = DEFAULT_MOD_MINIMUM if given is None else given
    return {
        "new_length": _new_length(setup, setup.count("spec-ngram-mod-n-max")),
        "minimum": setup.length and min(minimum, setup.length),
        "lower_minimum": lowered(given, minimum // 2) if minimum > 1 else None,
    }


def _draft_model(setup: Setup) -> Values:
    given = str(setup.facts.settings.get("spec-draft-p-min"))  # a fraction is recorded as text
    least = float(given) if re.fullmatch(r"[01]|[01]?\.[0-9]+", given) else None
    return {
        "new_length": _new_length(setup, setup.count("spec-draft-n-max")),
        "less_sure": lowered(least, LOW_PROBABILITY),
    }


def _context(setup: Setup) -> Values:
    size = setup.count("ctx-size", most=LONGEST_CONTEXT) or None  # 0 is the model's own
    return {"larger": raised(size, 2 * size) if size else "to twice its size"}


def _could_quantise(setup: Setup) -> bool:
    return not setup.is_cpu and setup.facts.settings.get("cache-type-k", "f16") == "f16"


def _of_draft_model(
    most: str, sure: str, since: str | None = None, before: str | None = None
) -> Advice:
    """`most` is the flag for a draft model's length, and `sure` that for its least probability."""
    case = partial(
        Case, when=lambda s: s.has_model, since=since, before=before, values=_draft_model
    )
    move = f"{{Move}} `{most}` {{new_length}}."
    return {
        case(MOVES_LENGTH): move,
        case("draft-cost", place=2): move,
        case("low-coverage not-speculating"): (
            f"Lower `{sure}` {{less_sure}}, so that an unsure draft model still drafts."
        ),
    }


def _of_ngrams(kind: str, flag: str, since: str, before: str | None = None) -> Advice:
    """`flag` is the start of the flags that set this kind's sizes."""
    match, draft = f"{flag}-size-n", f"{flag}-size-m"
    case = partial(Case, since=since, before=before, values=lambda s: _sizes(s, kind))
    move, of_dropped_drafts = f"{{Move}} `{draft}` {{new_length}}", {}
    if kind == "ngram-simple":
        why = "a draft shorter than the match is dropped"
        of_dropped_drafts = {
            case(MOVES_LENGTH, joins=True, when=lambda s: _drops_drafts(s, s.length)): (
                f"{move}, and `{match}` {{fitting_match}}: {why}."
            ),
            case("not-speculating low-coverage", when=_drops_every_draft): (
                f"Raise `{draft}` {{fitting_draft}}, the length of a match: {why}."
            ),
        }

    def keeps_drafts(setup: Setup) -> bool:
        is_dropped = of_dropped_drafts and _drops_drafts(setup, setup.length)
        return setup.runs(kind) and not is_dropped

    return of_dropped_drafts | {
        case(MOVES_LENGTH, joins=True, when=keeps_drafts): f"{move}.",
        case("not-speculating low-coverage", when=lambda s: s.runs(kind)): (
            f"Lower `{match}` {{short_match}}, so that shorter matches count."
        ),
        case("low-coverage", when=lambda s: s.runs(kind)): phrases.TAKES_SHORT_MATCHES,
        case("context-decay", when=lambda s: s.runs(kind)): (
            f"Raise `{match}` {{long_match}}, {phrases.AMBIGUOUS}."
        ),
    }


ADVICE: Advice = {
    **_of_draft_model("--spec-draft-n-max", "--spec-draft-p-min", since=NEW_FLAGS),
    **_of_draft_model("--draft-max", "--draft-p-min", before=OLD_FLAGS_END),
    **_of_ngrams("ngram-simple", "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-map-k", "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-map-k4v", "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-simple", "--spec-ngram-simple", since=NEW_FLAGS),
    **_of_ngrams("ngram-map-k", "--spec-ngram-map-k", since=NEW_FLAGS),
    Case(
        MOVES_LENGTH,
        when=lambda s: s.runs("ngram-mod", "ngram-cache"),
        since=HAS_NGRAMS,
        before=OLD_FLAGS_END,
        values=_draft_model,
    ): "{Move} `--draft-max` {new_length}.",
    Case(MOVES_LENGTH, joins=True, when=_is_mod, since=NEW_FLAGS, values=_mod_lengths): (
        "{Move} `--spec-ngram-mod-n-max` {new_length}, with `--spec-ngram-mod-n-min {minimum}`."
    ),
    Case(MOVES_LENGTH, joins=True, when=_is_cache, since=NEW_FLAGS): (
        "Use another lookup, with a draft of {length}: no flag sets the length of "
        "`--spec-type ngram-cache`."
    ),
    Case("not-speculating low-coverage", when=_is_mod, since=NEW_FLAGS, values=_mod_lengths): (
        "Lower `--spec-ngram-mod-n-min` {lower_minimum}, since a shorter draft is dropped."
    ),
    Case("proposer nothing-accepted", when=lambda s: s.only_looks_up): (
        f"{ADD_MODEL}, with `--model-draft FILE`."
    ),
    Case("proposer", when=lambda s: s.only_looks_up): f"{ADD_MODEL}.",
    Case("proposer", place=2, when=lambda s: not s.has_mtp, since=NEW_FLAGS): (
        "If the model's file has MTP layers, try `--spec-type draft-mtp`."
    ),
    Case(
        "proposer not-speculating broken-pairing nothing-accepted",
        place=0,
        when=lambda s: s.runs("draft-eagle3"),
        since=NEW_FLAGS,
    ): (
        "Use a draft model or a lookup: this build accepts `--spec-type draft-eagle3`, but does "
        "not implement it."
    ),
    Case("not-speculating", place=2, before=OLD_FLAGS_END): (
        "This build does not speculate with a multimodal model."
    ),
    Case("cold-cache short-outputs", when=_is_cache, since=HAS_NGRAMS): (
        f"Build {BUILD_CACHE}, and start the server with `-lcs FILE`."
    ),
    Case("cold-cache short-outputs", when=_is_cache): f"Start the server with {CACHE_FILE}.",
    Case("cold-cache short-outputs", place=2, when=_could_use_cache, since=HAS_NGRAMS): (
        f"To start warm, build {BUILD_CACHE}, and serve with `--spec-type ngram-cache -lcs FILE`."
    ),
    Case("cold-cache short-outputs", place=2, when=_could_use_cache): (
        f"llama.cpp's n-gram cache can also start warm, from {CACHE_FILE}."
    ),
    Case("cold-cache short-outputs", place=3, when=lambda s: s.lookup, since=HAS_NGRAMS): (
        "The server loads a cache, `-lcd` too, but never saves one, so rebuild the file as "
        "traffic changes."
    ),
    Case("cache-not-learning low-coverage", place=2, when=_does_not_learn, since=HAS_NGRAMS): (
        "In this build `--spec-type ngram-cache` learns almost nothing from the output, or from "
        "a prompt that is shorter than an earlier request."
    ),
    Case("cache-not-learning low-coverage", when=_does_not_learn, since=HAS_MOD): (
        "Use `--spec-type ngram-mod`, which learns from every request, or "
        "`--spec-type ngram-simple`."
    ),
    Case("cache-not-learning low-coverage", when=_does_not_learn, since=HAS_NGRAMS): (
        "Use `--spec-type ngram-simple`, which searches the output too."
    ),
    Case(
        "draft-cost",
        when=lambda s: _could_offload(s) and s.facts.settings.get("spec-draft-device") == "none",
    ): "Remove `--device-draft`, which keeps the draft model off the GPU.",
    Case("draft-cost", when=lambda s: _could_offload(s) and s.count("spec-draft-ngl") == 0): (
        "Raise `--gpu-layers-draft` from 0 to 99, to put the draft model on the GPU."
    ),
    Case(
        "interconnect",
        when=lambda s: s.is_gpu and s.facts.settings.get("split-mode") in ("row", "tensor"),
    ): "Try `--split-mode layer`, which needs no all-reduce.",
    # With speculation on, the server ignores it.
    Case("host", when=lambda s: s.is_gpu and not s.facts.method, since="7880"): (
        "Try `--backend-sampling`, which samples on the GPU."
    ),
    Case("loses-at-load", place=2, since=CHECKED[0]): f"This build {phrases.NO_SETTING_BY_LOAD}.",
    Case("capacity", names_releases=True, values=lambda s: {"room": s.more_room("parallel")}): (
        "Raise `--parallel` {room}, and `--ctx-size`, which all slots share, in proportion."
    ),
    Case("capacity", names_releases=True, values=_context): f"{MORE_CONTEXT}.",
    Case("kv-pressure", when=_could_quantise, values=_context): (
        f"{MORE_CONTEXT}, and make room for it with `--cache-type-k q8_0`."
    ),
    Case("kv-pressure", values=_context): f"{MORE_CONTEXT}.",
    Case("best-off", since=HAS_NGRAMS): "Start without a draft model or any `--spec-type`.",
    Case("turn-it-off", when=lambda s: s.has_model, since=HAS_NGRAMS): (
        f"Start without the draft model and any `--spec-type`, {phrases.AS_BASELINE}."
    ),
    Case("turn-it-off", since=HAS_NGRAMS): f"Start without `--spec-type`, {phrases.AS_BASELINE}.",
}
