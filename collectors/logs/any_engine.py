"""Lines that do not show which engine printed them."""

from __future__ import annotations

from collections import Counter

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values, numbers_in
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.scanning.exports.records import RECORD_END
from specprof.collectors.logs.summaries import shares_from_histogram
from specprof.collectors.windows import Window

LOG = LogFormat(None)
LOG.boundary(Line(RECORD_END, keywords=(RECORD_END,)))

# A reason goes into the report, and a log may hold anyone's words, so only the engines' own do.
WHY_NO_CUSTOM_ALL_REDUCE = (
    "because it's not supported on more than two PCIe- only GPUs",
    "because of missing custom allreduce library",
    "because this process group spans across nodes",
    "because your platform lacks GPU P2P capability(?: or P2P test failed)?",
    "due to an unsupported world size : INT",
)
NO_CUSTOM_ALL_REDUCE = Line(
    r"Custom (?:all-?reduce|All[rR]educe(?:V\d)?) is disabled",
    f"(?P<why>{'|'.join(WHY_NO_CUSTOM_ALL_REDUCE)})",
    keywords=("is disabled",),
)
STEP_LENGTHS = Line(
    r"Accepted tokens : (?P<lengths>\d{1,3}(?: , \d{1,3}){4,100000})", longest=600_000
)


@LOG.warning(NO_CUSTOM_ALL_REDUCE)
def _no_custom_all_reduce(values: Values, notes: Notes) -> None:
    words = f"the server turned its custom all-reduce off {values['why'] or ''}".split()
    notes.warnings["interconnect"] = " ".join(words)


@LOG.summary(STEP_LENGTHS)
def _step_lengths(values: Values, notes: Notes) -> Window:
    lengths = list(map(int, numbers_in(values["lengths"])))
    has_own_token = min(lengths) > 0
    steps_by_accepted = Counter(length - has_own_token for length in lengths)
    histogram = [steps_by_accepted[accepted] for accepted in range(max(steps_by_accepted) + 1)]
    how = "with" if has_own_token else "without"
    notes.add_notice(f"each number is taken as one step's tokens, {how} the target's own")
    return Window(
        request_steps=len(lengths),
        drafts=len(lengths),
        accepted=sum(lengths) - has_own_token * len(lengths),
        by_position=shares_from_histogram(histogram),
    )
