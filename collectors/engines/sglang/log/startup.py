"""What SGLang says as it starts."""

from __future__ import annotations

from specprof.collectors.engines.sglang.arguments import describe
from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.startup import PrintedSettings

LOG = LogFormat("sglang")

START = Line(
    r"server_args=(?:ServerArgs\(|\{)",
    r"(?s)(?<=[({])(?P<settings>.+)",
    needs="",
    keywords=("server_args=",),
    longest=60_000,
)


@LOG.start(START)
def _start(values: Values, notes: Notes) -> None:
    printed = PrintedSettings(values["settings"])
    notes.facts |= describe(printed, printed.only, "decode_log_interval")
