"""Gives a server's pid to another process, and prints what specprof makes of that.

It must be the first process of a pid namespace. usage: pid_reuse.py found|read|recording
"""

import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject import injector
from specprof.collectors.inject.payload import Adapter
from specprof.errors import SpecprofError
from specprof.model.state import State
from tests.support.toy import ADAPTER, Probed, toy_server


def main(moment):
    assert os.getpid() == 1
    with ExitStack() as stack:
        server = stack.enter_context(toy_server("queue", exit_code=-signal.SIGKILL))
        before, strangers = server.footprint(), []

        def hand_pid_on(*_):
            server.process.kill()
            server.process.wait()
            time.sleep(0.02)  # start times count in hundredths of a second
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(server.pid - 1))
            strangers.append(stack.enter_context(toy_server("queue")))
            assert strangers[0].pid == server.pid

        try:
            if moment == "recording":
                with Probed(server.pid) as probed:
                    server.ask(run=3)
                    hand_pid_on()
                    assert probed.poll() is State.SERVER_GONE
                assert len(probed.table("steps")) == 3
                print(probed.attachment.cause)
            else:
                found = Server("toy", [psutil.Process(server.pid)])
                if moment == "found":
                    hand_pid_on()
                else:  # between reading its symbols and tracing it
                    injector.refuse_if_attached = hand_pid_on
                LocalCollector(found, Adapter(ADAPTER))
        except SpecprofError as error:
            print(error)
        assert strangers[0].footprint() == before


if __name__ == "__main__":
    main(sys.argv[1])
