"""A server gets the C core where it can load that, and otherwise the Python one and a notice."""

import subprocess
import sys
from pathlib import Path

import pytest

from specprof.collectors.inject import payload
from specprof.collectors.probe.libraries import ELF_MACHINE_AT
from specprof.model.state import State
from tests.support.cli import wait_until
from tests.support.machine import needs_injector, needs_root
from tests.support.paths import ROOT
from tests.support.seccomp import (
    ADAPTER,
    DOCKER,
    KILLS_MEMFD,
    SERVER_FILE,
    has_steps,
    one_rule,
    record,
    sandboxed,
)
from tests.support.toy import Probed, Toy

pytestmark = [needs_injector, needs_root, pytest.mark.process]

LIBC = "import ctypes, os; libc = ctypes.CDLL(None); "
FILE_LIMIT = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
"""
AUDIT = """
def refuse(event, _):
    if event.startswith({0!r}):
        raise {1}("a secret")
sys.addaudithook(refuse)
"""
# One for the shared memory, and one for its mapping. The loader would need a third.
TWO_DESCRIPTORS = """
import inspect, numbers, resource  # an import after those two would need one as well
resource.setrlimit(resource.RLIMIT_NOFILE, (5, 5))
"""
OWN_PIDS = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child"]


def prepared(code, prefix=(), **options):
    script = f"import sys\n{code}\nexec(open({str(SERVER_FILE)!r}).read())"
    return sandboxed(prefix=[*prefix, sys.executable, "-s", "-c", script], **options)


def mappings_of_core(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return [line for line in lines if "libspecprof-core" in line]


def test_a_second_attach_uses_the_library_of_the_first():
    with sandboxed(DOCKER) as server:
        assert record(server.pid) == ""
        first = mappings_of_core(server.pid)
        assert record(server.pid) == ""
        assert [] != mappings_of_core(server.pid) == first


@pytest.mark.parametrize(
    "code",
    [
        LIBC + "libc.prctl(65, 1, 0, 0, 0)",
        LIBC + "libc.prctl(4, 0, 0, 0, 0)",
        # It keeps CAP_DAC_READ_SEARCH alone, since Python may lie in a folder of root's.
        LIBC + "libc.prctl(8, 1, 0, 0, 0); os.setuid(1); six = ctypes.c_uint32 * 6; "
        "assert libc.capset(six(0x20080522), six(4, 4)) == 0",
    ],
    ids=["no memory both written and run", "not dumpable", "changed user"],
)
def test_a_hardened_server_loads_it(code):
    with prepared(code) as server:
        assert record(server.pid) == ""
        assert mappings_of_core(server.pid)


@pytest.mark.skipif(not Path("/proc/sys/vm/memfd_noexec").exists(), reason="needs Linux 6.3")
def test_a_ban_on_running_memfds_as_programs_does_no_harm():
    code = "import os; assert os.getpid() == 1; open('/proc/sys/vm/memfd_noexec', 'w').write('2')"
    with prepared(code, OWN_PIDS) as server:  # the setting is that of a pid namespace
        pid = int(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text())
        assert bool(record(pid)) != bool(mappings_of_core(pid))  # kernels differ


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("sys.modules['ctypes'] = None", "its Python has no ctypes"),
        ("sys.modules['zlib'] = None", "its Python has no zlib"),
        (FILE_LIMIT.format(0), "cannot write a file in memory (File too large)"),
        (FILE_LIMIT.format(5000), "its limit on the size of files"),
        (TWO_DESCRIPTORS, "Too many open files"),
        (AUDIT.format("ctypes.", "SystemExit"), "raised SystemExit, as an audit hook may"),
        (AUDIT.format("ctypes.addressof", "RuntimeError"), "raised RuntimeError"),
    ],
    ids=["ctypes", "zlib", "no file", "short file", "descriptors", "audit", "audit of one call"],
)
def test_a_server_that_cannot_load_it_is_recorded_in_python(code, says):
    with prepared(code) as server:
        notice = record(server.pid)
    assert says in notice
    assert "secret" not in notice


def test_a_server_without_proc_is_recorded_in_python():
    code = LIBC + "assert libc.mount(b'none', b'/proc', b'tmpfs', 0, None) == 0"
    with prepared(code, ["unshare", "--mount"]) as server:
        assert "it has no /proc" in record(server.pid)


@pytest.mark.parametrize("action", ["kill", "feign", "EPERM"])
def test_behind_a_door_a_filter_may_forbid_memfd_create(action):
    with sandboxed(one_rule(action, "memfd_create"), has_door=True) as server:
        assert "its seccomp filter forbids memfd_create" in record(server.pid)


def test_behind_a_door_each_attach_judges_the_filters_anew():
    with sandboxed(DOCKER, has_door=True) as server:
        assert record(server.pid) == ""
        server.ask(**KILLS_MEMFD)
        assert "forbids memfd_create" in record(server.pid)


def test_a_filter_may_come_while_the_probe_waits_for_an_idle_server():
    script = f"""if True:
        import threading, time
        from tests.servers.filtered import install
        class Engine:
            def step(self):
                time.sleep(0.005)
        def sandbox():
            input(), install(**{KILLS_MEMFD}, all_threads=True), print(0, flush=True)
            input(), work.set(), print(0, flush=True)
        work = threading.Event()
        threading.Thread(target=sandbox).start()
        print(flush=True), work.wait()
        while True:
            Engine().step()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, cwd=ROOT, **pipes) as process:
        try:
            server = Toy(process)
            process.stdout.readline()
            server.wait_until_idle()
            with Probed(server.pid, ADAPTER) as probed:
                server.ask()
                assert probed.poll() is State.ARMED
                server.ask()
                wait_until(lambda: process.poll() or (probed.poll() and has_steps(probed)))
            assert process.poll() is None
        finally:
            process.kill()
    assert "too late to be checked" in "".join(probed.attachment.facts.notices)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda _: b"", "where there is a C compiler"),
        (lambda so: so[:ELF_MACHINE_AT] + b"\xf3" + so[ELF_MACHINE_AT + 1 :], "kind of processor"),
        (lambda so: so.replace(b"PyType_FromSpec", b"PyType_FromSpex"), "undefined symbol"),
    ],
    ids=["not built", "another processor", "another Python"],
)
def test_a_library_that_does_not_fit_is_done_without(monkeypatch, spoil, says):
    image = spoil(payload.library_image("core"))
    monkeypatch.setattr(payload, "library_image", lambda _: image)
    with sandboxed() as server:
        assert says in record(server.pid)
        assert not mappings_of_core(server.pid)


def test_two_libraries_may_come_by_one_thread_and_one_descriptor():
    script = """if True:
        from specprof.collectors.inject.payload import library_image
        from specprof.collectors.probe.libraries import load_library
        core, tap = (load_library(library_image(name)) for name in ("core", "tap"))
        core.core_types, tap.tap_reset
    """
    subprocess.run([sys.executable, "-c", script], check=True)
