"""The pending call that runs the bootstrap's text, and then unmaps itself.

CPython has no function that could be queued in its place. PyRun_SimpleString fits, but a signal
handler can raise before any `try` of the text begins, and the server would then get a SystemError.
Here the exception reaches the server, and the text is tried again at its next safe point. In C:

    int start(uintptr_t state) {  // the text's globals, plus the count of tries so far
        if (!state && !(state = PyDict_New())) return -1;
        if ((state + 1) % 8) {
            PyObject *none = PyRun_StringFlags(text, Py_file_input, state & ~7, state & ~7, NULL);
            if (!none) { Py_AddPendingCall(start, state + 1); return -1; }
            Py_DecRef(none);
        }
        Py_DecRef(state & ~7);
        return munmap(start, STARTER_BYTES);  // as a jump, since this code is then gone
    }

It is spelled out below so that attaching needs no compiler. A test assembles the right-hand column.
"""

from __future__ import annotations

import struct

from specprof.collectors import machines

# Their addresses follow the code, and the text follows those.
FUNCTIONS = ("PyDict_New", "PyRun_StringFlags", "Py_AddPendingCall", "Py_DecRef", "munmap")
FUNCTIONS_AT, TEXT_AT = 0xC0, 0x100

X86_64 = """\
f30f1efa        start: endbr64
53                     push rbx
4889fb                 mov rbx, rdi
4885ff                 test rdi, rdi
750e                   jne try
ff15ad000000           call [rip+PyDict_New]
4889c3                 mov rbx, rax
4885c0                 test rax, rax
743c                   je fail
8d4301          try:   lea eax, [rbx+1]
a807                   test al, 7
7445                   je free
488d3dd7000000         lea rdi, [rip+text]
be01010000             mov esi, 257
4889da                 mov rdx, rbx
4883e2f8               and rdx, -8
4889d1                 mov rcx, rdx
4531c0                 xor r8d, r8d
ff1587000000           call [rip+PyRun_StringFlags]
4885c0                 test rax, rax
7518                   jne done
488d3db3ffffff         lea rdi, [rip+start]
488d7301               lea rsi, [rbx+1]
ff1579000000           call [rip+Py_AddPendingCall]
5b              fail:  pop rbx
b8ffffffff             mov eax, -1
c3                     ret
4889c7          done:  mov rdi, rax
ff1571000000           call [rip+Py_DecRef]
4889df          free:  mov rdi, rbx
4883e7f8               and rdi, -8
ff1564000000           call [rip+Py_DecRef]
5b                     pop rbx
488d3d84ffffff         lea rdi, [rip+start]
be00000100             mov esi, 65536
ff2559000000           jmp [rip+munmap]
"""
AARCH64 = """\
f37bbfa9  start: stp x19, x30, [sp, #-16]!
f30300aa         mov x19, x0
a00000b5         cbnz x0, try
b0050058         ldr x16, PyDict_New
00023fd6         blr x16
f30300aa         mov x19, x0
000200b4         cbz x0, fail
60060091  try:   add x0, x19, #1
1f0840f2         tst x0, #7
40020054         b.eq free
c0060010         adr x0, text
21208052         mov w1, #257
62f27d92         and x2, x19, #-8
e30302aa         mov x3, x2
040080d2         mov x4, #0
70040058         ldr x16, PyRun_StringFlags
00023fd6         blr x16
000100b5         cbnz x0, done
c0fdff10         adr x0, start
61060091         add x1, x19, #1
10040058         ldr x16, Py_AddPendingCall
00023fd6         blr x16
f37bc1a8  fail:  ldp x19, x30, [sp], #16
00008012         mov w0, #-1
c0035fd6         ret
b0030058  done:  ldr x16, Py_DecRef
00023fd6         blr x16
60f27d92  free:  and x0, x19, #-8
50030058         ldr x16, Py_DecRef
00023fd6         blr x16
f37bc1a8         ldp x19, x30, [sp], #16
20fcff10         adr x0, start
2100a0d2         mov x1, #65536
f0020058         ldr x16, munmap
00021fd6         br x16
"""
LISTING = AARCH64 if machines.is_aarch64() else X86_64


def starter_for(text: str, addresses: dict[str, int]) -> bytes:
    code = bytes.fromhex("".join(line.split()[0] for line in LISTING.splitlines()))
    table = b"".join(struct.pack("<Q", addresses[name]) for name in FUNCTIONS)
    return (code.ljust(FUNCTIONS_AT, b"\0") + table).ljust(TEXT_AT, b"\0") + text.encode() + b"\0"
