"""The files that a command may read. Any word that names one counts, whatever its option is."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click

from specprof import files

STREAM_NAMES = ("standard input", "standard output", "standard error")
APPLICATION_ID_AT = 68  # in SQLite's header


class Input(NamedTuple):
    file: str | int  # a path or a descriptor
    role: str  # for messages


def role_of(output: Path, given: dict[click.Parameter, object]) -> str | None:
    """What the command uses a file for that writing `output` would replace or remove."""
    inputs = [Input(fd, f"its {name}") for fd, name in enumerate(STREAM_NAMES)]
    for parameter, value in given.items():
        inputs += _inputs(parameter, value)
    names = (str(output), *files.companions(output))
    lost = {files.identity(name) for name in names if os.path.isfile(name)}
    # Traces and models are read from folders, and recordings never are.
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
    return None


def _inputs(parameter: click.Parameter, value: object) -> Iterator[Input]:
    values = value if isinstance(value, tuple) else (value,)
    words = [str(each) for each in values if isinstance(each, str | Path)]
    if parameter.type is click.UNPROCESSED:
        role, words = "a part of the command to run", list(_paths_in_command(words))
    elif isinstance(parameter, click.Option):
        role = f"the file of {max(parameter.opts, key=len)}"
    else:
        role = f"one of the {parameter.name}" if parameter.nargs != 1 else "its argument"
    return (Input(word, role) for word in words)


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
