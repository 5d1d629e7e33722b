"""What holds for the output file of every verb, from before the verb starts until it ends."""

from __future__ import annotations

import copy
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from specprof import files
from specprof.commands.inputs import role_of
from specprof.errors import SpecprofError
from specprof.locks import try_lock

OUTPUT = "output"  # the parameter that -o sets. Every other one is taken for an input


def guarded(verb: click.Command) -> click.Command:
    def callback(**values: Any) -> None:
        output = values.get(OUTPUT)
        with ExitStack() as stack:
            if output is not None:
                given = {each: values.get(str(each.name)) for each in verb.params}
                _refuse_input(output, {p: value for p, value in given.items() if p.name != OUTPUT})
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


def _refuse_input(output: Path, given: dict[click.Parameter, object]) -> None:
    if role := role_of(output, given):
        raise SpecprofError(
            f"writing {output} would destroy a file that this command itself uses: {role}. "
            "Give -o another name."
        )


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
