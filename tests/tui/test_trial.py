"""The dashboard on a recording with a real trial."""

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.analysis.series.dashboard_data import dashboard_data
from specprof.recording.excerpts import excerpt_of
from specprof.tui.drawing.area import Area
from tests.support.dashboard import screen_of, words_of
from tests.support.paths import FIXTURES

AREA = Area(80, 24, has_colour=False)


@pytest.mark.lengthy
@pytest.mark.parametrize("range_s", [None, (12, 28)], ids=["whole", "only the trial's steps"])
def test_every_tab_can_be_read(range_s):
    recording = excerpt_of(specprof.load(FIXTURES / "format-5.specprof"), range_s)
    report = analyse(recording)
    assert report.baseline.origin == "trial"
    assert (report.budget.steps == 0) == (range_s is not None)
    data = dashboard_data(report)
    for key in "123456":
        assert len(words_of(screen_of(data, key, AREA)).split()) > 15
