"""Run a command under seccomp filters, which libseccomp compiles as it does for Docker and systemd.

usage: filtered.py FILTERS COMMAND...
FILTERS is a JSON list of {"default": ACTION, "rules": [[ACTION, CALL, COMPARISON...]...]}, where a
comparison is [argument, mask, value].
"""

import ctypes
import json
import os
import sys

ACTIONS = {
    "kill": 0x80000000,
    "kill thread": 0,
    "trap": 0x30000,
    "feign": 0x50000,
    "EPERM": 0x50001,
    "ENOSYS": 0x50026,
    "notify": 0x7FC00000,
    "trace": 0x7FF00000,
    "log": 0x7FFC0000,
    "allow": 0x7FFF0000,
}
NO_NEW_PRIVILEGES, ALL_THREADS, MASKED_EQUAL = 3, 4, 7
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p


class Comparison(ctypes.Structure):
    _fields_ = [
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    ]


def install(default="allow", rules=(), all_threads=False, is_by_root=False):
    context = ctypes.c_void_p(library.seccomp_init(ACTIONS[default]))
    library.seccomp_attr_set(context, ALL_THREADS, all_threads)
    library.seccomp_attr_set(context, NO_NEW_PRIVILEGES, not is_by_root)
    for action, call, *comparisons in rules:
        number = library.seccomp_syscall_resolve_name(call.encode())
        if number >= 0:  # this architecture has it
            tests = (Comparison * len(comparisons))(
                *((index, MASKED_EQUAL, mask, value) for index, mask, value in comparisons)
            )
            added = library.seccomp_rule_add_array(
                context, ACTIONS[action], number, len(tests), tests
            )
            assert added == 0, call
    assert library.seccomp_load(context) == 0
    if any(action == "notify" for action, *_ in rules):
        os.set_inheritable(library.seccomp_notify_fd(context), True)  # nobody will answer


if __name__ == "__main__":
    filters, *command = sys.argv[1:]
    for each in json.loads(filters):
        install(**each)
    os.execvp(command[0], command)
