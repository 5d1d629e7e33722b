"""Making every output of a recording that may be spoiled, and checking that it is well formed."""

import io
import json
import os

import pytest

import specprof
from specprof.analysis.references import References
from specprof.reports.chrome_trace.export import write_trace
from specprof.reports.json_report import as_json
from specprof.reports.report import as_markdown, as_text
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from specprof.tui.drawing.area import Area
from specprof.tui.tabbed_view import Surroundings, TabbedView

SEEDS = range(int(os.environ.get("SPECPROF_GARBAGE_SEEDS", 8)))
KEYS = ("1", "2", "enter", "3", "4", "5", "right", "6")
ANALYSER = Analyser(None, References())


def report(path):
    result = ANALYSER(specprof.load(path))
    json.dumps(as_json(result), allow_nan=False)
    assert as_text(result)
    assert as_text(result, is_full=True)
    assert as_markdown(result)


def view(path):
    tabs = TabbedView(lambda work, then: then(work()))
    tabs.follow(RecordingFeed(path, ANALYSER, "garbage").read(None))
    for key in KEYS:
        tabs.press(key)
        assert len(tabs.draw(Surroundings("", None, [], []), Area(80, 24, True))) == 24


def export(path):
    for time_range_s in (None, (0.1, -0.1)):
        count = write_trace(specprof.load(path), file := io.StringIO(), time_range_s)
        events = json.loads(file.getvalue(), parse_constant=pytest.fail)["traceEvents"]
        assert len(events) == count
        assert all(event.get("ts", 0) >= 0 and event.get("dur", 0) >= 0 for event in events)
