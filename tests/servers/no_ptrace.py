"""Run a command under a seccomp filter that kills whatever reaches into another process."""

import ctypes
import os
import struct
import sys

# ptrace, process_vm_readv and process_vm_writev
FORBIDDEN = (117, 270, 271) if os.uname().machine == "aarch64" else (101, 310, 311)
LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
KILL, ALLOW = 0x80000000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 22, 38

steps = [(LOAD_NUMBER, 0, 0, 0)]
for number in FORBIDDEN:
    steps += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, KILL)]
steps.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
libc = ctypes.CDLL(None)
assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert libc.prctl(PR_SET_SECCOMP, 2, program, 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
