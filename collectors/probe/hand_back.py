"""Runs in the server if the injected code ends with an exception.

One that a signal handler of the server's raised, such as SystemExit on SIGTERM, is the server's
to receive. It cannot leave the injected text, whose caller would print it. So a second pending
call raises it, at the point where the handler would have.
"""

import _thread
import ctypes
import sys


class Raiser:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __bool__(self) -> bool:
        raise self._error.with_traceback(None)


def start() -> None:
    _, error, trace = sys.exc_info()
    if error is None or trace is None or isinstance(error, MemoryError | RecursionError):
        return
    bootstrap = trace.tb_next and trace.tb_next.tb_frame
    if bootstrap and "begun" in bootstrap.f_code.co_names and not bootstrap.f_globals.get("begun"):
        # No handler runs on another thread. If the server forbids one, that was the error.
        _thread.start_new_thread(exec, (bootstrap.f_code, {}))
    raiser = ctypes.py_object(Raiser(error))
    ctypes.pythonapi.Py_IncRef(raiser)
    # PyObject_IsTrue has a pending call's signature, and fails with what __bool__ raises.
    ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, raiser)
