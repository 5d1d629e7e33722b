"""Putting an error into words that may leave the server. Its own text can quote a prompt."""

from __future__ import annotations

import re
from types import TracebackType

ARGUMENTS_DO_NOT_FIT = re.compile(
    r"[\w.<>]+\(\) (takes [\w -]+ given|missing \d+ required [\w -]+: [\w', ]+"
    r"|got (an unexpected keyword|multiple values for) argument '\w+')"
)
LONGEST_QUOTE = 200


class Mistake(Exception):
    """Something wrong with an adapter, in specprof's own words."""


class NotImportedYet(ImportError):
    """An adapter imports a module that the server has not loaded."""


def describe_error(error: BaseException, adapter_file: str = "") -> str:
    """Its type, as much of its text as is safe, and its last line in a user's adapter."""
    entries = traceback_entries(error.__traceback__)
    own = [e for e in entries if e.tb_frame.f_code.co_filename == adapter_file]
    text = type(error).__name__
    if isinstance(error, (Mistake, NotImportedYet)):
        text = str(error)
    elif quote := _safe_quote(error, entries, adapter_file):
        text += f": {quote[:LONGEST_QUOTE]}"
    return f"{adapter_file}:{own[-1].tb_lineno}: {text}" if own else text


def raised_in(error: BaseException) -> str:
    """The file of the innermost frame."""
    entries = traceback_entries(error.__traceback__)
    return entries[-1].tb_frame.f_code.co_filename if entries else ""


def traceback_entries(trace: TracebackType | None) -> list[TracebackType]:
    entries = []
    while trace is not None:
        entries.append(trace)
        trace = trace.tb_next
    return entries


def _safe_quote(error: BaseException, entries: list[TracebackType], adapter_file: str) -> str:
    def is_ours(file: str) -> bool:
        return file == adapter_file or file.startswith(("<specprof", "<adapter>"))

    codes = [e.tb_frame.f_code for e in entries if is_ours(e.tb_frame.f_code.co_filename)]
    name = getattr(error, "name", None) if isinstance(error, AttributeError) else None
    # A name that is spelled out in the adapter is no data of the server's.
    if name is not None and not any(name in (*c.co_names, *c.co_consts) for c in codes):
        return ""
    if entries and not is_ours(raised_in(error)):  # the C core's own calls leave no frame
        return "" if name is None else f"no attribute {name!r}"
    if isinstance(error, (AttributeError, ImportError, NameError, SyntaxError)):
        return str(error)
    misfit = ARGUMENTS_DO_NOT_FIT.match(str(error)) if isinstance(error, TypeError) else None
    return misfit[0] if misfit else ""
