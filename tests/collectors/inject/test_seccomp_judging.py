"""specprof's two ways to judge a filter, each held against the kernel."""

import ctypes
import json
import os
import random
import subprocess
import sys

import pytest

from specprof.collectors.inject.seccomp import bpf
from specprof.collectors.inject.seccomp.reading import AUDIT_ARCH
from specprof.collectors.inject.syscalls import NUMBERS, ON_BOTH_MACHINES
from tests.support.machine import needs_injector
from tests.support.seccomp import KILLS_MEMFD, SYSTEMD, one_rule, under

pytestmark = needs_injector

TRIAL = """
import sys
from specprof.collectors.inject.seccomp import needed_calls, trial
trial.LONGEST_TRIAL_S = float(sys.argv[2])
print(*trial.try_way(needed_calls.Way(sys.argv[1])) or ["passes"])
"""
ASK_KERNEL = """
import ctypes, json, os, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
for program, call in json.load(sys.stdin):
    if not os.fork():
        code = ctypes.create_string_buffer(bytes.fromhex(program))
        libc.prctl(38, 1, 0, 0, 0)
        header = struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        assert not libc.prctl(22, 2, header, 0, 0)
        libc.syscall(*map(ctypes.c_uint64, call))
        os._exit(ctypes.get_errno())
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def assembled(*instructions):
    return b"".join(bpf.INSTRUCTION.pack(*each) for each in instructions)


def random_program(dice, number):
    """It fails one call with an error that depends on every kind of instruction."""
    body = [(0x20, 0, 0, 16), (0x07, 0, 0, 0), (0x02, 0, 0, 0), (0x02, 0, 0, 1)]
    for _ in range(12):
        k, source, skips = dice.getrandbits(32) | 1, dice.choice((0, 8)), dice.sample((0, 1), 2)
        operation = dice.choice(list(bpf.OPERATIONS))
        is_constant = operation in (bpf.DIVIDE, bpf.NEGATE)
        is_shift = operation in (0x60, 0x70)
        body += dice.choice(
            [
                [(0x20, 0, 0, dice.randrange(16, 64, 4))],
                [(dice.choice((0x00, 0x01, 0x80, 0x81, 0x07, 0x87)), 0, 0, k)],
                [(dice.choice((0x02, 0x03, 0x60, 0x61)), 0, 0, dice.randrange(2))],
                *[[(4 | operation | source * (not is_constant), 0, 0, k % 32 if is_shift else k)]]
                * 3,
                [(5 | dice.choice(list(bpf.TESTS)) | source, *skips, k), (0x04, 0, 0, 7)],
                [(0x05, 0, 0, 1), (0x00, 0, 0, k)],
            ]
        )
    only_that_call = [(0x20, 0, 0, 0), (0x15, 1, 0, number), (0x06, 0, 0, bpf.ALLOW)]
    to_error = [(0xAC, 0, 0, 0), (0x54, 0, 0, 0xFF), (0x44, 0, 0, bpf.ERRNO), (0x16, 0, 0, 0)]
    return assembled(*only_that_call, *body, *to_error)


@pytest.mark.process
def test_programs_give_what_the_kernel_gives():
    dice, number = random.Random(15), NUMBERS["flock"]
    cases = [
        (random_program(dice, number), [dice.getrandbits(64) for _ in range(6)]) for _ in range(200)
    ]
    asked = json.dumps([(program.hex(), [number, *arguments]) for program, arguments in cases])
    kernel = subprocess.check_output([sys.executable, "-I", "-c", ASK_KERNEL], input=asked.encode())
    ours = [
        bpf.worst_verdict([program], bpf.call_data(AUDIT_ARCH, number, arguments)) - bpf.ERRNO
        for program, arguments in cases
    ]
    assert ours == list(map(int, kernel.split()))
    assert len(set(ours)) > 50


def test_a_program_with_countless_paths_is_given_up_on():
    fork = [(0x20, 0, 0, 16), (0x15, 0, 3, 0), (0x87, 0, 0, 0)]
    forks = [each for bit in range(32) for each in (*fork, (0x44, 0, 0, 1 << bit), (7, 0, 0, 0))]
    program = assembled(*forks, (0x06, 0, 0, bpf.ALLOW))
    assert bpf.worst_verdict([program], bpf.call_data(AUDIT_ARCH, 0, ())) == bpf.KILL_PROCESS


def test_the_numbers_of_both_architectures_are_libseccomps():
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name_arch
    for name, numbers in ON_BOTH_MACHINES.items():
        for architecture, number in zip((0xC000003E, 0xC00000B7), numbers, strict=True):
            assert number in (None, resolve(ctypes.c_uint32(architecture), name.encode())), name


@pytest.mark.process
@pytest.mark.parametrize(
    ("filters", "way", "says"),
    [
        (SYSTEMD, "door", "passes"),
        ([KILLS_MEMFD], "ptrace", "kills it for memfd_create"),
        ([one_rule("feign", "memfd_create")], "ptrace", "denies memfd_create"),
        ([one_rule("trace", "flock")], "ptrace", "denies flock"),
        ([one_rule("trap", "madvise")], "ptrace", "kills it for madvise"),
        ([one_rule("kill thread", "flock")], "ptrace", "kills it for flock"),
        ([one_rule("kill", "restart_syscall")], "ptrace", "kills it for restart_syscall"),
        ([one_rule("kill", "rt_sigreturn")], "ptrace", "kills it for rt_sigreturn"),
        ([one_rule("kill", "exit")], "ptrace", "kills it for a new thread"),
        ([one_rule("EPERM", "clone3")], "ptrace", "denies a new thread"),
        ([one_rule("kill", "connect")], "ptrace", "passes"),
        ([one_rule("kill", "connect")], "door", "kills it for connect"),
        ([one_rule("notify", "flock")], "ptrace", "never answers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_trial_names_the_call_and_leaves_no_core_or_output(tmp_path, filters, way, says):
    limit_s = "1" if says == "never answers" else "60"
    command = ["prlimit", "--core=unlimited", *under(*filters), sys.executable, "-c", TRIAL]
    result = subprocess.run([*command, way, limit_s], capture_output=True, text=True, cwd=tmp_path)
    assert result.stdout.startswith(says)
    assert (result.stderr, os.listdir(tmp_path)) == ("", [])
