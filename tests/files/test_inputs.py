"""No verb writes over a file that it was given."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import click
import pytest

from specprof.cli import VERBS, verbs
from tests.files.support import contents, invoke
from tests.support import cli
from tests.support.recordings import Step, write_recording

REFUSAL = "this command itself uses"
WRITERS = {
    n: verb for n, verb in verbs.commands.items() if "output" in [p.name for p in verb.params]
}


def takes_a_name(parameter):
    is_text = parameter.type in (click.STRING, click.UNPROCESSED)
    return parameter.name != "output" and (is_text or isinstance(parameter.type, click.Path))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()
    Path("folder/mine.py").write_text("mine")
    call = click.Context.invoke

    def stop_before_the_verb(context, callback, /, *arguments, **values):
        """If the guard fails, nothing is attached to or started."""
        if any(callback in (verb, verb.callback) for verb in VERBS):
            return click.echo("accepted")
        return call(context, callback, *arguments, **values)

    monkeypatch.setattr(click.Context, "invoke", stop_before_the_verb)
    return tmp_path


def test_every_verb_that_can_replace_a_file_names_it_with_the_guarded_option():
    assert set(WRITERS) >= {"attach", "run", "demo", "export", "merge", "linkbench"}
    for name, verb in verbs.commands.items():
        flags = {flag for parameter in verb.params for flag in parameter.opts}
        assert ("--force" in flags) == (name in WRITERS)
        assert ("-o" in flags) == (name in (*WRITERS, "tune"))  # which only adds to a folder


@pytest.mark.parametrize("name", WRITERS)
def test_every_option_and_argument_of_every_verb_is_spared(name):
    parameters = WRITERS[name].params
    operands = ["other" for each in parameters if isinstance(each, click.Argument)]
    start = [name, "-o", "folder/mine.py", "--force"]
    assert invoke(*start, *operands) == "accepted\nthe old folder/mine.py was kept.\n"
    for parameter in filter(takes_a_name, parameters):
        for value in ("folder/mine.py", "folder"):
            flag = parameter.opts[:1] if isinstance(parameter, click.Option) else []
            assert REFUSAL in invoke(*start, *flag, value, *operands), parameter


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("folder/mine.py", "./folder/../folder/mine.py"),
        ("folder/mine.py", "symbolic"),
        ("symbolic", "folder/mine.py"),
        ("folder/mine.py", "hard"),
        ("folder", "hard"),
        ("linked_folder", "folder/mine.py"),
        ("links", "folder/mine.py"),
        ("folder/mine.py", "folder/mine.py-wal"),
        ("symbolic", "folder/mine.py-shm"),
        ("hard-journal", "hard"),
    ],
)
def test_other_ways_to_the_same_file(source, output):
    os.symlink("folder/mine.py", "symbolic")
    os.link("folder/mine.py", "hard")
    os.symlink("folder", "linked_folder")
    os.mkdir("links")
    os.symlink("../folder/mine.py", "links/trace.json")
    Path("hard-journal").write_text("a log")
    assert REFUSAL in invoke("export", source, "-o", output, "--force")


@pytest.mark.parametrize(
    "command",
    [
        ["serve", "--config=folder/mine.py"],
        ["python", "-m", "folder.mine"],
        ["sh", "-c", "true;python 'folder/mine.py'&"],
        ["mine.py", "it's"],
    ],
)
def test_the_files_of_the_command_to_run(command, folder, monkeypatch):
    os.chmod("folder/mine.py", 0o755)
    monkeypatch.setenv("PATH", str(folder / "folder"))
    assert REFUSAL in invoke("run", "-o", "folder/mine.py", "--force", "--", *command)


def test_a_file_deep_in_a_folder_that_is_read_is_spared():
    Path("folder/inner").mkdir()
    write_recording(Path("folder/inner/run.specprof"), [Step()])
    assert REFUSAL in invoke("export", "folder", "-o", "folder/inner/run.specprof", "--force")


def test_a_device_is_refused_for_what_it_is():
    assert "not a regular file" in invoke("export", os.devnull, "-o", os.devnull, "--force")


def test_a_folder_that_is_read_may_take_a_new_file_or_a_recording():
    write_recording(Path("folder/old"), [Step()])
    assert "accepted" in invoke("export", "folder", "-o", "folder/new.json")
    assert "accepted" in invoke("run", "-o", "folder/old", "--force", "--", "serve", "folder")
    with closing(sqlite3.connect("folder/cache.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    assert REFUSAL in invoke("run", "-o", "folder/cache.db", "--force", "--", "serve", "folder")


@pytest.mark.process
@pytest.mark.parametrize(("stream", "role"), [("stdin", "input"), ("stdout", "output")])
def test_a_file_on_a_standard_stream(path, folder, stream, role):
    write_recording(path, [Step()] * 3)
    before = contents(folder)
    shell = ("sh", "-c", f'exec "$@" {"<" if stream == "stdin" else ">>"} {path.name}', "sh")
    result = cli.run("export", "-", "-o", path, "--force", command=(*shell, *cli.SPECPROF))
    cli.assert_user_error(result, f"{REFUSAL}: its standard {role}")
    assert contents(folder) == before
