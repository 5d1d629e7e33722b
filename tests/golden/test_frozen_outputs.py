import difflib
import hashlib
import os
import re
from pathlib import Path

import pytest

from tests.golden.commands import every_command
from tests.support.shared_data import needs_shared_data

EXPECTED = Path(__file__).parent / "expected"
DIGESTS = Path(__file__).parent / "digests.txt"
IS_UPDATING = os.environ.get("SPECPROF_SNAPSHOTS") == "update"
HINT = "if that is meant, run with SPECPROF_SNAPSHOTS=update"


def commands_of(marks_by_group):
    return [
        pytest.param(command, id=command.name, marks=marks_by_group[command.group])
        for command in every_command()
        if command.group in marks_by_group
    ]


def is_nearly(text, expected):
    """A fit differs in its eighth digit from one kind of processor to another."""
    found, wanted = (re.split(r"(\d+\.\d+)", each) for each in (text, expected))
    return found[::2] == wanted[::2] and all(
        a == b or (max(len(a), len(b)) > 8 and float(a) == pytest.approx(float(b), rel=1e-6))
        for a, b in zip(found[1::2], wanted[1::2], strict=True)
    )


def diff(expected, text):
    return "\n".join(
        difflib.unified_diff(expected.splitlines(), text.splitlines(), n=1, lineterm="")
    )


@pytest.fixture(autouse=True)
def same_on_every_machine(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))  # has no model
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.parametrize(
    "command",
    commands_of(
        {
            "samples": [],
            "fixtures": pytest.mark.lengthy,
            "cases": [needs_shared_data, pytest.mark.lengthy],
        }
    ),
)
def test_the_output_is_as_it_was(command):
    path, text = EXPECTED / f"{command.name}.txt", command.transcript(command.outputs())
    if IS_UPDATING:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    expected = path.read_text("utf-8")
    if not is_nearly(text, expected):
        pytest.fail(f"{diff(expected, text)}\n{HINT}", pytrace=False)


@needs_shared_data
@pytest.mark.slow
@pytest.mark.parametrize("command", commands_of({"pasted": [], "gpu-runs": [], "gpu-traces": []}))
def test_the_output_for_other_peoples_files_has_the_same_digest(command):
    digests = " ".join(
        f"{option.lstrip('-') or 'text'}={hashlib.sha256(text.encode()).hexdigest()[:10]}"
        for option, text in command.outputs().items()
    )
    kept = dict(line.split(" ", 1) for line in DIGESTS.read_text().splitlines())
    if IS_UPDATING:
        kept[command.name] = digests
        DIGESTS.write_text("".join(f"{name} {kept[name]}\n" for name in sorted(kept)))
    assert digests == kept.get(command.name), HINT
