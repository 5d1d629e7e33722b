"""What holds for the output file of every verb, from before the verb starts until it ends."""

from __future__ import annotations

import copy
import os
import shlex
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from specprof import files
from specprof.errors import SpecprofError
from specprof.locks import try_lock

OUTPUT = "output"  # the parameter that -o sets. Every other one is taken for an input
SEARCHED_ROLES = ("one of the sources", "the file of --baseline")  # with all folders inside
STREAM_NAMES = ("standard input", "standard output", "standard error")
APPLICATION_ID_AT = 68  # in SQLite's header


def guarded(verb: click.Command) -> click.Command:
    def callback(**values: Any) -> None:
        output = values.get(OUTPUT)
        with ExitStack() as stack:
            if output is not None:
                given = {p: values.get(str(p.name)) for p in verb.params if p.name != OUTPUT}
                if role := _role_of(output, given):
                    raise SpecprofError(
                        f"writing {output} would destroy a file that this command itself uses: "
                        f"{role}. Give -o another name."
                    )
                files.check_can_create(output, values["force"])
                # The file's own lock comes only with the file, and that may wait for a step.
                if not try_lock(f"{files.identity(output.parent)} {output.name}", stack):
                    raise files.in_use(output)
                stack.enter_context(_telling_if_kept(output))
            if OUTPUT in values:
                stack.enter_context(_ended_like_ctrl_c())
            click.get_current_context().invoke(verb, **values)

    guarded_verb = copy.copy(verb)
    guarded_verb.callback = callback
    return guarded_verb


@contextmanager
def _telling_if_kept(output: Path) -> Iterator[None]:
    """After an error's own message, which is printed further out."""
    old = files.identity(output)

    def note() -> str:
        is_kept = old is not None and files.identity(output) == old
        return f"the old {output} was kept.\n" if is_kept else ""

    try:
        yield
    except SpecprofError as error:
        if note():
            raise SpecprofError(f"{error}\n{note().rstrip()}") from None
        raise
    except BaseException:
        click.echo(note(), err=True, nl=False)
        raise
    click.echo(note(), err=True, nl=False)


@contextmanager
def _ended_like_ctrl_c() -> Iterator[None]:
    """So that a closed ssh connection leaves no half-written or temporary file."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [
        number
        for name in names
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _role_of(output: Path, given: dict[click.Parameter, object]) -> str | None:
    """What the command uses a file for that writing `output` would replace or remove.

    Any word that names a file counts, whatever its option is.
    """
    inputs: list[tuple[str | int, str]] = [(fd, f"its {n}") for fd, n in enumerate(STREAM_NAMES)]
    for parameter, value in given.items():
        inputs += _inputs(parameter, value)
    names = (str(output), *files.companions(output))
    lost = {files.identity(name) for name in names if os.path.isfile(name)}
    # A server reads its models from folders, and never a recording.
    may_be_in_folder = bool(lost) and not _is_own_recording(output)
    for file, role in inputs:
        if files.identity(file) in lost:
            return role
        if isinstance(file, int):
            continue
        if os.path.realpath(output) in _companions(file):
            return f"what SQLite keeps beside {role}"
        if may_be_in_folder and not lost.isdisjoint(map(files.identity, _entries(file))):
            return f"one in the folder `{file}`"
        if lost and role in SEARCHED_ROLES and Path(file).resolve() in output.resolve().parents:
            return f"one in the folder `{file}`"
    return None


def _inputs(parameter: click.Parameter, value: object) -> Iterator[tuple[str, str]]:
    """Each word, with its role for messages."""
    values = value if isinstance(value, tuple) else (value,)
    words = [str(each) for each in values if isinstance(each, str | Path)]
    if parameter.type is click.UNPROCESSED:
        role, words = "a part of the command to run", list(_paths_in_command(words))
    elif isinstance(parameter, click.Option):
        role = f"the file of {max(parameter.opts, key=len)}"
    else:
        role = f"one of the {parameter.name}" if parameter.nargs != 1 else "its argument"
    return ((word, role) for word in words)


def _paths_in_command(words: list[str]) -> Iterator[str]:
    for word in words:
        parts = [word]
        script = shlex.shlex(word, posix=True, punctuation_chars=True)  # sh -c 'python serve.py'
        script.whitespace_split = True
        with suppress(ValueError):
            parts += script
        for part in parts:
            yield part
            yield part.partition("=")[2]  # --config=FILE
            yield f"{part.replace('.', os.sep)}.py"  # python -m MODULE
            yield shutil.which(part) or ""


def _companions(path: str) -> list[str]:
    """They count before they exist: SQLite would take an output by such a name for its own."""
    return files.companions(Path(os.path.realpath(path))) if os.path.isfile(path) else []


def _entries(folder: str) -> list[str]:
    with suppress(OSError):
        return [entry.path for entry in os.scandir(folder)]
    return []


def _is_own_recording(path: Path) -> bool:
    from specprof.recording.blocks import APPLICATION_ID

    application_id = files.head(path, APPLICATION_ID_AT + 4)[APPLICATION_ID_AT:]
    return path.suffix == ".specprof" or int.from_bytes(application_id, "big") == APPLICATION_ID
