"""Attaches from under whatever filters this process has, and prints how that went.

usage: -m tests.support.seccomp_family PID
   or: -m tests.support.seccomp_family ptrace|door [FILTER]    starts a server, which adds FILTER
"""

import json
import os
import sys

from specprof.collectors.inject.seccomp import kinship
from specprof.collectors.procfs import process_status
from specprof.errors import SpecprofError
from tests.support.seccomp import record, sandboxed


def outcome(pid):
    try:
        record(pid)
    except SpecprofError as error:
        return str(error)
    return "recorded"


def status_before_linux_5_9(pid):
    return {name: value for name, value in process_status(pid).items() if name != kinship.COUNT}


if __name__ == "__main__":
    target, *filters = sys.argv[1:]
    if "OLD_KERNEL" in os.environ:
        kinship.process_status = status_before_linux_5_9
    if target.isdigit():
        print(outcome(int(target)))
    else:
        with sandboxed(*map(json.loads, filters), has_door=target == "door") as server:
            print(outcome(server.pid))
