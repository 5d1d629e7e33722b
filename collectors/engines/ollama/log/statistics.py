"""The line that Ollama's own runner logs at the end of each request that it drafted for."""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.collectors.windows import Window

LOG = LogFormat("ollama", "Ollama (`speculative decode stats`)")

STATISTICS = Line(
    r"speculative decode stats",
    r"iterations = (?P<steps>INT) drafted",
    r"drafted = (?P<drafted>INT) accepted",
    r"(?<!_)accepted = (?P<accepted>INT) (?:acceptance|avg)",
    longest=300,
)
NO_TIMES = "Ollama's line has no times"
NO_DRAFTS = "Ollama chooses each step's draft length, which may be 0, and does not count the drafts"


@LOG.statistics(STATISTICS)
def _request(values: Values, notes: Notes) -> Window | None:
    notes.absent |= {"step_ms": NO_TIMES, "accept_length": NO_DRAFTS, "coverage": NO_DRAFTS}
    steps, drafted, accepted = values["steps"], values["drafted"], values["accepted"]
    return Window(request_steps=steps, drafted=drafted, accepted=accepted) if steps else None
