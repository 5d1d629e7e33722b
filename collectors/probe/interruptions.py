"""Telling an exception that interrupts the probe's code from a failure of that code.

A signal handler runs between two instructions of whatever the main thread is doing, and
`PyThreadState_SetAsyncExc` does the like on any thread. What they raise is the server's to receive.
Where the signs do not tell, it counts as a failure, since one of those must never reach the server.
"""

from __future__ import annotations

import _thread
import os
import sys
from functools import partial
from itertools import pairwise
from opcode import opname
from types import CodeType, FrameType, FunctionType, MethodType, TracebackType
from typing import Any

from specprof.collectors.probe.mistakes import traceback_entries

_signal = __import__("_signal")  # gevent does not patch it, and it makes no enumerations

# CPython handles signals right after a call, before its result is stored. So a lock is tried with
# `[is_held] = map(lock.acquire, NO_WAIT)`, which cannot leave it held with nobody knowing.
# No jump may be taken between that and its `try`: Python 3.10 handles signals there too.
NO_WAIT = (False,)
INTERRUPTED = "a signal handler of the server's interrupted it"
# These cannot fail, and CPython handles signals there.
QUIET_INSTRUCTIONS = ("RESUME", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
RAISE, IN_C = "RAISE_VARARGS", "C code"
# The standard library's C code raises these with no text.
WORDLESS_FAILURES = (
    *("StopIteration", "StopAsyncIteration", "MemoryError", "NotImplementedError", "EOFError"),
    *("SystemExit", "CancelledError", "Empty"),
)
HAS_VARARGS, HAS_VARKEYWORDS = 0x04, 0x08


def is_interruption(error: BaseException) -> bool:
    """For an exception that has just been caught."""
    entries = traceback_entries(error.__traceback__)
    instructions = list(map(_instruction, entries))
    if any(instruction in QUIET_INSTRUCTIONS for instruction in instructions):
        return True
    origin = instructions[-1] if instructions else RAISE
    is_wordless = not error.args and type(error).__name__ not in WORDLESS_FAILURES
    if (is_wordless or _words_itself(type(error))) and origin not in (RAISE, IN_C):
        return True  # an asynchronous exception is sent as a class
    if _thread.get_native_id() != os.getpid():
        return False
    if origin != RAISE and _may_be_of_c_handler(error):
        return True
    frames = [entry.tb_frame for entry in entries]
    return any(_is_handler(frame, caller) for caller, frame in pairwise(frames))


def _words_itself(kind: type[BaseException]) -> bool:
    """A class of the server's that needs no argument. C code does not raise such a one."""
    init = kind.__init__
    if (
        not isinstance(init, FunctionType)
        or kind.__module__.partition(".")[0] in sys.stdlib_module_names
    ):
        return False
    return init.__code__.co_argcount - len(init.__defaults__ or ()) == 1


def _instruction(entry: TracebackType) -> str:
    code, at = entry.tb_frame.f_code, entry.tb_lasti
    if not (code.co_names or code.co_varnames):  # Cython makes such frames up
        return IN_C
    if at < 0:  # the start of a function, before 3.11
        return "RESUME"
    name, argument = opname[code.co_code[at]], code.co_code[at + 1]
    return "YIELD_VALUE" if name == "RESUME" and argument else name  # where `throw` raises


def _is_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler is given the frame that it interrupts, whether or not it is still installed."""
    code, variables = frame.f_code, frame.f_locals
    names = code.co_varnames[: code.co_argcount]
    arguments = [variables.get(name) for name in names]
    if code.co_flags & HAS_VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    if any(argument is caller for argument in arguments[1:]):
        return True
    if any(name.endswith("frame") and name not in variables for name in names[1:]):
        return True  # `del signum, frame`
    # A decorator's wrapper keeps its arguments, and shares its code with other functions.
    is_wrapper = code.co_flags & HAS_VARKEYWORDS
    return not is_wrapper and any(code is _code_of(handler) for handler in _handlers())


def _may_be_of_c_handler(error: BaseException) -> bool:
    """That leaves no frame. But no hook waits, and none passes a frame on."""
    is_about_frame = (
        isinstance(error, TypeError) and "frame" in str(error).replace("'", " ").split()
    )
    if not (is_about_frame or isinstance(error, TimeoutError)):
        return False
    return any(_code_of(h) is None and h is not _signal.default_int_handler for h in _handlers())


def _handlers() -> list[Any]:
    return list(filter(callable, map(_signal.getsignal, range(1, _signal.NSIG))))


def _code_of(handler: Any) -> CodeType | None:
    if isinstance(handler, partial):
        return _code_of(handler.func)
    if isinstance(handler, MethodType):
        return _code_of(handler.__func__)
    function = handler if isinstance(handler, FunctionType) else type(handler).__call__
    return function.__code__ if isinstance(function, FunctionType) else None
