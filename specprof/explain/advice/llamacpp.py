"""The advice table's rows for llama.cpp."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.explain.advice.row import Row
from specprof.explain.advice.server import Server

HAS_NGRAMS, HAS_MOD = "7880", "8646"
# The flags were renamed in some build between these two, so those builds get neither spelling.
OLD_FLAGS_END, NEW_FLAGS = "8647", "9222"
DEFAULT_MATCH, DEFAULT_DRAFT, DEFAULT_MOD_MINIMUM = 12, 48, 48
SHORT_MATCH = 4


def _match(server: Server, kind: str) -> int:
    given = server.count(f"spec-{kind}-size-n") or server.count("spec-ngram-size-n")
    return given or DEFAULT_MATCH


def _drops_drafts(server: Server, length: int | None) -> bool:
    """ngram-simple throws away a draft that is shorter than its match."""
    is_shorter = length is not None and length < _match(server, "ngram-simple")
    return server.runs("ngram-simple") and is_shorter


def _drops_every_draft(server: Server) -> bool:
    given = server.count("spec-ngram-simple-size-m") or server.count("spec-ngram-size-m")
    return _drops_drafts(server, given or DEFAULT_DRAFT)


def _is_drafter_on_cpu(server: Server) -> bool:
    has_no_device = server.facts.settings.get("spec-draft-device") == "none"
    return server.is_gpu and (has_no_device or server.count("spec-draft-ngl") == 0)


def _does_not_learn(server: Server) -> bool:
    return server.lookup is not None and server.lookup.learns_from_output is False


def _mod_minimum(server: Server) -> dict[str, int | None]:
    minimum = server.count("spec-ngram-mod-n-min")
    minimum = DEFAULT_MOD_MINIMUM if minimum is None else minimum
    return {"minimum": server.new_length and min(minimum, server.new_length)}


def _model_rows(most: str, sure: str, since: str | None, before: str | None) -> Iterator[Row]:
    """`most` is the flag for a draft model's length, and `sure` that for its least probability."""
    yield Row(
        "draft-length",
        2,
        f"Set `{most} {{length}}` for the draft model.",
        lambda s: s.has_model,
        since,
        before,
    )
    yield Row(
        "draft-cost verify-cost",
        2,
        f"Lower `{most}`, or raise `{sure}` so that an unsure draft model stops early.",
        lambda s: s.has_model and s.can_shorten,
        since,
        before,
    )
    yield Row(
        "low-coverage not-speculating",
        2,
        f"Lower `{sure}`, which stops an unsure draft model.",
        lambda s: s.has_model,
        since,
        before,
    )


def _ngram_rows(kind: str, place: int, flag: str, since: str, before: str | None) -> Iterator[Row]:
    """`flag` is the start of the flags that set this kind's sizes."""
    match, draft = f"{flag}-size-n", f"{flag}-size-m"
    if kind == "ngram-simple":
        yield Row(
            "draft-length",
            place,
            f"Set `{draft} {{length}} {match} {{length}}`: a draft shorter than the match is "
            "dropped.",
            lambda s: _drops_drafts(s, s.new_length),
            since,
            before,
        )
        yield Row(
            "not-speculating low-coverage",
            1,
            f"Make `{draft}` at least `{match}`: a draft shorter than the match is dropped.",
            _drops_every_draft,
            since,
            before,
        )
        yield Row(
            "verify-cost",
            1,
            f"Lower `{draft}`, and keep `{match}` no larger.",
            lambda s: s.runs(kind) and s.can_shorten,
            since,
            before,
        )
    else:
        yield Row(
            "verify-cost",
            1,
            f"Lower `{draft}`.",
            lambda s: s.runs(kind) and s.can_shorten,
            since,
            before,
        )
    yield Row(
        "draft-length", place, f"Set `{draft} {{length}}`.", lambda s: s.runs(kind), since, before
    )
    yield Row(
        "not-speculating low-coverage",
        1,
        f"Set `{match} {SHORT_MATCH}`, so that shorter matches count.",
        lambda s: s.runs(kind) and _match(s, kind) > SHORT_MATCH,
        since,
        before,
    )
    yield Row(
        "context-decay",
        1,
        f"Raise `{match}`, since short matches turn ambiguous in a long text.",
        lambda s: s.runs(kind),
        since,
        before,
    )


LLAMACPP = (
    *_model_rows("--draft-max", "--draft-p-min", None, OLD_FLAGS_END),
    *_model_rows("--spec-draft-n-max", "--spec-draft-p-min", NEW_FLAGS, None),
    *_ngram_rows("ngram-simple", 3, "--spec-ngram", HAS_NGRAMS, OLD_FLAGS_END),
    *_ngram_rows("ngram-map-k", 4, "--spec-ngram", HAS_NGRAMS, OLD_FLAGS_END),
    *_ngram_rows("ngram-map-k4v", 4, "--spec-ngram", HAS_NGRAMS, OLD_FLAGS_END),
    *_ngram_rows("ngram-simple", 3, "--spec-ngram-simple", NEW_FLAGS, None),
    *_ngram_rows("ngram-map-k", 4, "--spec-ngram-map-k", NEW_FLAGS, None),
    Row(
        "draft-length",
        2,
        "Set `--draft-max {length}`.",
        lambda s: s.runs("ngram-mod", "ngram-cache"),
        since=HAS_NGRAMS,
        before=OLD_FLAGS_END,
    ),
    Row(
        "draft-length",
        5,
        "Set `--spec-ngram-mod-n-max {length} --spec-ngram-mod-n-min {minimum}`.",
        lambda s: s.runs("ngram-mod"),
        since=NEW_FLAGS,
        numbers=_mod_minimum,
    ),
    Row(
        "draft-length verify-cost",
        6,
        "No flag sets the length of `--spec-type ngram-cache`, so that takes another type.",
        lambda s: s.runs("ngram-cache"),
        since=NEW_FLAGS,
    ),
    Row(
        "verify-cost",
        1,
        "Lower `--spec-ngram-mod-n-max`.",
        lambda s: s.runs("ngram-mod") and s.can_shorten,
        since=NEW_FLAGS,
    ),
    Row(
        "not-speculating low-coverage",
        1,
        "Lower `--spec-ngram-mod-n-min`, under which a draft is dropped, and then "
        "`--spec-ngram-mod-n-match`.",
        lambda s: s.runs("ngram-mod"),
        since=NEW_FLAGS,
    ),
    Row(
        "proposer",
        1,
        "Add a small draft model with the same vocabulary, with `--model-draft FILE`.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "proposer",
        1,
        "Add a small draft model with the same vocabulary.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "proposer",
        2,
        "If the model's file has MTP layers, try `--spec-type draft-mtp`.",
        lambda s: not s.has_mtp,
        since=NEW_FLAGS,
    ),
    Row(
        "proposer not-speculating broken-pairing",
        0,
        "This build accepts `--spec-type draft-eagle3` but does not implement it.",
        lambda s: s.runs("draft-eagle3"),
        since=NEW_FLAGS,
    ),
    Row(
        "not-speculating",
        0,
        "This build does not speculate with a multimodal model.",
        before=OLD_FLAGS_END,
    ),
    Row(
        "cold-cache",
        1,
        "Build a cache from typical output with `llama-lookup-create -m MODEL -f TEXT -lcs FILE`, "
        "and start the server with `-lcs FILE`.",
        lambda s: s.runs("ngram-cache"),
        since=HAS_NGRAMS,
    ),
    Row(
        "cold-cache",
        2,
        "To start warm, build a cache from typical output with "
        "`llama-lookup-create -m MODEL -f TEXT -lcs FILE`, and serve with "
        "`--spec-type ngram-cache -lcs FILE`.",
        lambda s: not s.runs("ngram-cache"),
        since=HAS_NGRAMS,
    ),
    Row(
        "cold-cache",
        3,
        "The server loads a cache, `-lcd` too, but never saves one, so rebuild the file as "
        "traffic changes.",
        since=HAS_NGRAMS,
    ),
    Row(
        "cold-cache",
        2,
        "llama.cpp's n-gram cache can also start warm, from a lookup cache file that was built "
        "from typical output.",
        lambda s: s.lookup and not s.runs("ngram-cache"),
    ),
    Row(
        "cold-cache",
        1,
        "Start the server with a lookup cache file that was built from typical output.",
        lambda s: s.runs("ngram-cache"),
    ),
    Row(
        "cache-not-learning low-coverage",
        1,
        "In this build `--spec-type ngram-cache` learns almost nothing from the output, or from "
        "a prompt that is shorter than an earlier request.",
        _does_not_learn,
        since=HAS_NGRAMS,
    ),
    Row(
        "cache-not-learning low-coverage",
        2,
        "Use `--spec-type ngram-mod`, which learns from every request, or "
        "`--spec-type ngram-simple`.",
        _does_not_learn,
        since=HAS_MOD,
    ),
    Row(
        "cache-not-learning low-coverage",
        2,
        "Use `--spec-type ngram-simple`, which searches the output too.",
        _does_not_learn,
        since=HAS_NGRAMS,
    ),
    Row(
        "draft-cost",
        1,
        "The draft model is kept off the GPU: remove `--device-draft`, or raise "
        "`--gpu-layers-draft`.",
        _is_drafter_on_cpu,
    ),
    Row(
        "interconnect",
        1,
        "Try `--split-mode layer`, which needs no all-reduce.",
        lambda s: s.is_gpu and s.facts.settings.get("split-mode") in ("row", "tensor"),
    ),
    # With speculation on, the server ignores it.
    Row(
        "host",
        1,
        "Try `--backend-sampling`, which samples on the GPU.",
        lambda s: s.is_gpu and not s.facts.method,
        since="7880",
    ),
    Row(
        "kv-pressure",
        1,
        "Raise `--ctx-size`, which all slots share, and make room for it with "
        "`--cache-type-k q8_0`.",
        lambda s: s.facts.settings.get("cache-type-k", "f16") == "f16",
    ),
    Row("kv-pressure", 1, "Raise `--ctx-size`, which all slots share."),
    Row(
        "turn-it-off",
        1,
        "Start without the draft model and any `--spec-type`, and record that as the baseline.",
        lambda s: s.has_model,
        since=HAS_NGRAMS,
    ),
    Row(
        "turn-it-off",
        1,
        "Start without `--spec-type`, and record that as the baseline.",
        since=HAS_NGRAMS,
    ),
)
