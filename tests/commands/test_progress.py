"""Progress on long reads and exports."""

import sys

import pytest

from specprof.session import console
from tests.support.terminal import in_terminal

UNTIL_A_KEY = """
from specprof.session.console import progress
with progress("reading [b]it") as advance:
    advance(1, 4)
    input()
print("finished")
"""


def test_without_a_terminal_only_long_work_prints_a_line(capsys, monkeypatch):
    for interval_s, expected in ((3600, ""), (0, "reading: 25%\n")):
        monkeypatch.setattr(console, "LINE_INTERVAL_S", interval_s)
        with console.progress("reading") as advance:
            advance(1, 4)
        assert capsys.readouterr() == ("", expected)


@pytest.mark.process
def test_on_a_terminal_there_is_a_bar():
    with in_terminal("-c", UNTIL_A_KEY, command=[sys.executable]) as terminal:
        terminal.wait_for("reading [b]it", "25%")
        terminal.press("\r")
        assert terminal.exit_code() == 0
        assert "finished" in terminal.text()
