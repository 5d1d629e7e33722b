"""Whichever option or argument is given a URL, the error does not repeat its password."""

import shlex
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from specprof import redaction
from specprof.cli import verbs
from specprof.errors import SpecprofError
from tests.support.replay import replay

pytestmark = pytest.mark.process
PASSWORDS = ("MARK", "MARK@MARK/", "1#MARK", "MARK?MARK", "MARK MARK", "MARK'\\\"MARK", "%4DARK")
COMMANDS = (
    *("URL", "--URL", "report URL", "view URL", "compare URL -", "export URL -o out.json"),
    *(f"report sample:host {option} URL" for option in ("--baseline", "--link", "--good", "--run")),
    *("merge URL sample:host -o out", "export sample:host -o URL", "report sample:URL"),
    *("replay URL", "replay ids.jsonl --tokenizer URL", "replay ids.jsonl --recording URL"),
    *("replay ids.jsonl --lookup URL", "linkbench --like URL", "doctor URL", "run URL"),
    *(f"attach {option} URL" for option in ("--url", "--ray", "--container", "--pid")),
    *("attach --pid 0 --adapter URL", "attach --pid 0 --adaptor=URL"),
)


@pytest.fixture(scope="module")
def place():
    with replay() as server:
        yield server.url


@pytest.mark.parametrize("command", COMMANDS)
def test_an_error_does_not_repeat_a_password(command, place, tmp_path, monkeypatch, request):
    # Each live run holds a lock on its file's name until the process ends.
    at_end = SimpleNamespace(register=request.addfinalizer)
    monkeypatch.setattr("specprof.session.live.run.atexit", at_end)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ids.jsonl").write_text('{"prompt_token_ids": [1], "token_ids": [1]}')
    for start in ("http://me:", "s3://", "me:"):
        for password in PASSWORDS:
            url = f"{start}{password}@{place}/a.log?signature=MARK"
            words = [word.replace("URL", url) for word in shlex.split(command)]
            monkeypatch.setattr(sys, "argv", ["specprof", *words])
            redaction._given_secrets.cache_clear()
            result = CliRunner().invoke(verbs, words)
            assert isinstance(result.exception, SpecprofError | SystemExit), url
            said = redaction.cleaned(f"{result.output} {result.exception}")
            assert "ARK" not in said, url
