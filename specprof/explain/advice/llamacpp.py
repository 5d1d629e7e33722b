"""Advice for llama.cpp."""

from __future__ import annotations

from functools import partial

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup

CHECKED = ("7423", "9222")
HAS_NGRAMS, HAS_MOD = "7880", "8646"
# The flags were renamed in some build between these two, so those builds get neither spelling.
OLD_FLAGS_END, NEW_FLAGS = "8647", "9222"
DEFAULT_MATCH, DEFAULT_DRAFT, DEFAULT_MOD_MINIMUM = 12, 48, 48
SHORT_MATCH = 4

BUILD_CACHE = "a cache from typical output with `llama-lookup-create -m MODEL -f TEXT -lcs FILE`"
CACHE_FILE = "a lookup cache file that was built from typical output"
ADD_MODEL = "Add a small draft model with the same vocabulary"


def _is_mod(setup: Setup) -> bool:
    return setup.runs("ngram-mod")


def _is_cache(setup: Setup) -> bool:
    return setup.runs("ngram-cache")


def _match(setup: Setup, kind: str) -> int:
    given = setup.count(f"spec-{kind}-size-n") or setup.count("spec-ngram-size-n")
    return given or DEFAULT_MATCH


def _drops_drafts(setup: Setup, length: int | None) -> bool:
    """ngram-simple throws away a draft that is shorter than its match."""
    is_shorter = length is not None and length < _match(setup, "ngram-simple")
    return setup.runs("ngram-simple") and is_shorter


def _drops_every_draft(setup: Setup) -> bool:
    given = setup.count("spec-ngram-simple-size-m") or setup.count("spec-ngram-size-m")
    return _drops_drafts(setup, given or DEFAULT_DRAFT)


def _is_drafter_on_cpu(setup: Setup) -> bool:
    has_no_device = setup.facts.settings.get("spec-draft-device") == "none"
    return setup.is_gpu and (has_no_device or setup.count("spec-draft-ngl") == 0)


def _does_not_learn(setup: Setup) -> bool:
    return setup.lookup is not None and setup.lookup.learns_from_output is False


def _mod_minimum(setup: Setup) -> dict[str, int | None]:
    minimum = setup.count("spec-ngram-mod-n-min")
    minimum = DEFAULT_MOD_MINIMUM if minimum is None else minimum
    return {"minimum": setup.new_length and min(minimum, setup.new_length)}


def _of_draft_model(
    most: str, sure: str, since: str | None = None, before: str | None = None
) -> Advice:
    """`most` is the flag for a draft model's length, and `sure` that for its least probability."""
    case = partial(Case, place=2, since=since, before=before)
    return {
        case("draft-length", when=lambda s: s.has_model): (
            f"Set `{most} {{length}}` for the draft model."
        ),
        case("draft-cost verify-cost", when=lambda s: s.has_model and s.can_shorten): (
            f"Lower `{most}`, or raise `{sure}` so that an unsure draft model stops early."
        ),
        case("low-coverage not-speculating", when=lambda s: s.has_model): (
            f"Lower `{sure}`, which stops an unsure draft model."
        ),
    }


def _of_ngrams(kind: str, place: int, flag: str, since: str, before: str | None = None) -> Advice:
    """`flag` is the start of the flags that set this kind's sizes."""
    match, draft = f"{flag}-size-n", f"{flag}-size-m"
    case = partial(Case, since=since, before=before)
    shorten, of_dropped_drafts = f"Lower `{draft}`", {}
    if kind == "ngram-simple":
        shorten += f", and keep `{match}` no larger"
        why = "a draft shorter than the match is dropped"
        of_dropped_drafts = {
            case("draft-length", place=place, when=lambda s: _drops_drafts(s, s.new_length)): (
                f"Set `{draft} {{length}} {match} {{length}}`: {why}."
            ),
            case("not-speculating low-coverage", when=_drops_every_draft): (
                f"Make `{draft}` at least `{match}`: {why}."
            ),
        }
    return of_dropped_drafts | {
        case("verify-cost", when=lambda s: s.runs(kind) and s.can_shorten): f"{shorten}.",
        case("draft-length", place=place, when=lambda s: s.runs(kind)): (
            f"Set `{draft} {{length}}`."
        ),
        case(
            "not-speculating low-coverage",
            when=lambda s: s.runs(kind) and _match(s, kind) > SHORT_MATCH,
        ): f"Set `{match} {SHORT_MATCH}`, so that shorter matches count.",
        case("context-decay", when=lambda s: s.runs(kind)): (
            f"Raise `{match}`, {phrases.AMBIGUOUS}."
        ),
    }


ADVICE: Advice = {
    **_of_draft_model("--draft-max", "--draft-p-min", before=OLD_FLAGS_END),
    **_of_draft_model("--spec-draft-n-max", "--spec-draft-p-min", since=NEW_FLAGS),
    **_of_ngrams("ngram-simple", 3, "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-map-k", 4, "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-map-k4v", 4, "--spec-ngram", since=HAS_NGRAMS, before=OLD_FLAGS_END),
    **_of_ngrams("ngram-simple", 3, "--spec-ngram-simple", since=NEW_FLAGS),
    **_of_ngrams("ngram-map-k", 4, "--spec-ngram-map-k", since=NEW_FLAGS),
    Case(
        "draft-length",
        place=2,
        when=lambda s: s.runs("ngram-mod", "ngram-cache"),
        since=HAS_NGRAMS,
        before=OLD_FLAGS_END,
    ): "Set `--draft-max {length}`.",
    Case("draft-length", place=5, when=_is_mod, since=NEW_FLAGS, numbers=_mod_minimum): (
        "Set `--spec-ngram-mod-n-max {length} --spec-ngram-mod-n-min {minimum}`."
    ),
    Case("draft-length verify-cost", place=6, when=_is_cache, since=NEW_FLAGS): (
        "No flag sets the length of `--spec-type ngram-cache`, so that takes another type."
    ),
    Case("verify-cost", when=lambda s: _is_mod(s) and s.can_shorten, since=NEW_FLAGS): (
        "Lower `--spec-ngram-mod-n-max`."
    ),
    Case("not-speculating low-coverage", when=_is_mod, since=NEW_FLAGS): (
        "Lower `--spec-ngram-mod-n-min`, under which a draft is dropped, and then "
        "`--spec-ngram-mod-n-match`."
    ),
    Case("proposer", when=lambda s: s.only_looks_up): f"{ADD_MODEL}, with `--model-draft FILE`.",
    Case("proposer", when=lambda s: s.only_looks_up): f"{ADD_MODEL}.",
    Case("proposer", place=2, when=lambda s: not s.has_mtp, since=NEW_FLAGS): (
        "If the model's file has MTP layers, try `--spec-type draft-mtp`."
    ),
    Case(
        "proposer not-speculating broken-pairing",
        place=0,
        when=lambda s: s.runs("draft-eagle3"),
        since=NEW_FLAGS,
    ): "This build accepts `--spec-type draft-eagle3` but does not implement it.",
    Case("not-speculating", place=0, before=OLD_FLAGS_END): (
        "This build does not speculate with a multimodal model."
    ),
    Case("cold-cache", when=_is_cache, since=HAS_NGRAMS): (
        f"Build {BUILD_CACHE}, and start the server with `-lcs FILE`."
    ),
    Case("cold-cache", when=_is_cache): f"Start the server with {CACHE_FILE}.",
    Case("cold-cache", place=2, when=lambda s: not _is_cache(s), since=HAS_NGRAMS): (
        f"To start warm, build {BUILD_CACHE}, and serve with `--spec-type ngram-cache -lcs FILE`."
    ),
    Case("cold-cache", place=2, when=lambda s: s.lookup and not _is_cache(s)): (
        f"llama.cpp's n-gram cache can also start warm, from {CACHE_FILE}."
    ),
    Case("cold-cache", place=3, since=HAS_NGRAMS): (
        "The server loads a cache, `-lcd` too, but never saves one, so rebuild the file as "
        "traffic changes."
    ),
    Case("cache-not-learning low-coverage", when=_does_not_learn, since=HAS_NGRAMS): (
        "In this build `--spec-type ngram-cache` learns almost nothing from the output, or from "
        "a prompt that is shorter than an earlier request."
    ),
    Case("cache-not-learning low-coverage", place=2, when=_does_not_learn, since=HAS_MOD): (
        "Use `--spec-type ngram-mod`, which learns from every request, or "
        "`--spec-type ngram-simple`."
    ),
    Case("cache-not-learning low-coverage", place=2, when=_does_not_learn, since=HAS_NGRAMS): (
        "Use `--spec-type ngram-simple`, which searches the output too."
    ),
    Case("draft-cost", when=_is_drafter_on_cpu): (
        "The draft model is kept off the GPU: remove `--device-draft`, or raise "
        "`--gpu-layers-draft`."
    ),
    Case(
        "interconnect",
        when=lambda s: s.is_gpu and s.facts.settings.get("split-mode") in ("row", "tensor"),
    ): "Try `--split-mode layer`, which needs no all-reduce.",
    # With speculation on, the server ignores it.
    Case("host", when=lambda s: s.is_gpu and not s.facts.method, since="7880"): (
        "Try `--backend-sampling`, which samples on the GPU."
    ),
    Case("kv-pressure", when=lambda s: s.facts.settings.get("cache-type-k", "f16") == "f16"): (
        "Raise `--ctx-size`, which all slots share, and make room for it with "
        "`--cache-type-k q8_0`."
    ),
    Case("kv-pressure"): "Raise `--ctx-size`, which all slots share.",
    Case("turn-it-off", when=lambda s: s.has_model, since=HAS_NGRAMS): (
        f"Start without the draft model and any `--spec-type`, {phrases.AS_BASELINE}."
    ),
    Case("turn-it-off", since=HAS_NGRAMS): f"Start without `--spec-type`, {phrases.AS_BASELINE}.",
}
