"""The records that the probe sends of a step. Each number in them is a 64-bit word.

This is their one definition. The Python core packs by it, `setup.py` makes the C core's header from
it, and `channel.messages` decodes by it. So it imports nothing.
"""

# A TIMING record has these, then the step's spans and its collectives. On a GPU it ends in
# READING_FIELDS and one double for each end of each span: the milliseconds since the event before.
TIMING_FIELDS = (
    "key",
    "thread",
    "start_ns",
    "end_ns",
    "measured",
    "probe_ns",
    "span_words",
    "collective_words",
    "is_on_gpu",
    "burst_step",
    "tap_step",
    "stated_graph_mode",  # by an adapter that knows better than the replays, or UNSTATED
    "verify_replays",
    "draft_replays",
)
READING_FIELDS = ("read_ns", "follows_last")  # the first event is timed from the last step's last
UNSTATED = -2

# A step's result. A COUNTS record goes on with SHAPE_FIELDS and a row for each request. A COPIES
# record goes on with an engine's own numbers, as `core.copies` describes.
RESULT_FIELDS = ("key", "at_ns", "previous_at_ns", "probe_ns")
SHAPE_FIELDS = ("kind", "batch", "tokens", "context_tokens")

MIXER = 0x5851F42D4C957F2D  # Knuth's multiplier, for a step's fingerprint
MOST_WORDS_A_STEP = 200_000  # a step that never ends, as in a paused server, must not grow for ever
LARGEST_COUNT = 2**32 - 1  # that a user's adapter may report
