"""Runs in the server if the injected code ends with an exception.

One that a signal handler of the server's raised, such as SystemExit on SIGTERM, is the server's
to receive. It cannot leave the injected text, whose caller would print it. So a second pending
call raises it, at the point where the handler would have.
"""

import ctypes
import sys
import traceback


class Raiser:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __bool__(self) -> bool:
        raise self._error.with_traceback(None)


def start() -> None:
    _, error, trace = sys.exc_info()
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(trace)]
    if error is not None and ("_hold_main_thread" in functions or not isinstance(error, Exception)):
        raiser = ctypes.py_object(Raiser(error))
        ctypes.pythonapi.Py_IncRef(raiser)
        # PyObject_IsTrue has a pending call's signature, and fails with what __bool__ raises.
        ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, raiser)
