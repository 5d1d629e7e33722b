"""Build an emulated aarch64 machine, and run tests in it. It has no network but loopback."""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.arm import kernels, system
from tests.rigs.base import RigError, require, say
from tests.support.machine import PYTHON_VERSIONS

TESTS = [
    "tests/arm",
    "tests/collectors/inject/test_ptrace.py",
    "tests/collectors/inject/test_injector.py",
    "tests/collectors/uprobes/test_uprobes.py",
]
PROGRAMS = ("qemu-system-aarch64", "apt-get", "micromamba", "mke2fs", "cpio", "zstd")
# QEMU's own algorithm for pointer authentication is many times faster to emulate.
CPU = "max,pauth-impdef=on,sve-max-vq=2"
# The guest's clock counts its instructions, at 2 ns each, so a busy host causes no timeout in it.
# That makes QEMU take turns between CPUs, so it is used with one.
OWN_CLOCK = ("-icount", "shift=1,sleep=off")
STATUS_MARK = "the guest's exit status: "
JOB = """\
export HOME=/root LANG=C.UTF-8 PATH=/opt/pythons/{own}/bin:/usr/bin:/usr/sbin
export SPECPROF_TEST_PYTHONS={pythons} SPECPROF_TEST_GUEST=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
busybox ip link set lo up
uname -srm
cd /checkout
{command}
echo "{mark}$?"
busybox poweroff -f
"""


def build(pages):
    for program in (*PROGRAMS, system.CROSS_COMPILER):
        require(program, "for the aarch64 guest")
    for step in (*system.steps(), kernels.step(pages)):
        if not step.done():
            say(f"building {step.folder}")
            shutil.rmtree(step.folder, ignore_errors=True)
            step.folder.mkdir(parents=True)
            step.action()
            step.stamp.write_text(step.digest())


def run_in_guest(command, pages, cpus):
    pythons = ":".join(f"/opt/pythons/{minor}/bin" for minor in PYTHON_VERSIONS)
    job = JOB.format(own=system.OWN_VERSION, pythons=pythons, command=command, mark=STATUS_MARK)
    kernel, status = kernels.folder_of(pages), None
    with tempfile.TemporaryDirectory() as scratch:
        checkout = Path(scratch, "checkout.img")
        system.write_checkout_disk(checkout, job)
        qemu = ["nice", "-n", "5", "qemu-system-aarch64", "-machine", "virt", "-cpu", CPU]
        qemu += ["-smp", str(cpus), "-m", "2G", "-nodefaults", "-nic", "none", "-no-reboot"]
        qemu += ["-display", "none", "-serial", "stdio", *(OWN_CLOCK if cpus == 1 else ())]
        qemu += ["-kernel", kernel / "Image", "-initrd", kernel / "initrd"]
        qemu += ["-append", "console=ttyAMA0 loglevel=1 panic=-1 nosoftlockup"]
        for name, disk in (("vdb", checkout), ("vda", system.SYSTEM_DISK)):  # found last to first
            qemu += ["-drive", f"if=none,id={name},format=raw,snapshot=on,file={disk}"]
            qemu += ["-device", f"virtio-blk-device,drive={name}"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(qemu, text=True, errors="replace", **pipes) as guest:
            try:
                for line in guest.stdout:
                    print(line, end="", flush=True)
                    if line.startswith(STATUS_MARK):
                        status = int(line.removeprefix(STATUS_MARK))
            finally:
                guest.kill()
    if status is None:
        raise RigError("the guest ended before its tests did.")
    return status


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.arm", description=__doc__, epilog="Other arguments go to pytest."
    )
    parser.add_argument("--pages", choices=kernels.PACKAGED, default="4k", help="the page size")
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--shell", metavar="COMMAND", help="run this in place of pytest")
    options, rest = parser.parse_known_args()
    has_paths = any(word.startswith("tests") for word in rest)
    pytest = ["python", "-m", "pytest", "-v", "--color=no", "--tb=short", "--engines", *rest]
    command = options.shell or shlex.join(pytest if has_paths else [*pytest, *TESTS])
    try:
        build(options.pages)
        return run_in_guest(command, options.pages, options.cpus)
    except (RigError, subprocess.CalledProcessError) as error:
        say(str(error))
        return 2


if __name__ == "__main__":
    sys.exit(main())
