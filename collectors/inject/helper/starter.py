"""The few instructions that run the bootstrap's text on a new thread, and then unmap themselves.

No Python of ours may run on the server's main thread. A signal handler can raise there before any
`try` has begun, an audit hook can refuse the text, and either would end the server. CPython has no
function of one argument that avoids this, so here is one. In C:

    int start(void) {  // the pending call. It holds the main thread while the probe loads
        lock = PyThread_allocate_lock();
        if (!lock || (try(lock), PyThread_start_new_thread(run, lock) == -1)) {
            PyRun_SimpleString(text);  // which reports that there is no thread
            return free(lock);
        }
        state = PyEval_SaveThread();
        has_run = PyThread_acquire_lock_timed(lock, 2 s, until a signal) == PY_LOCK_ACQUIRED;
        PyEval_RestoreThread(state);
        Py_AddPendingCall(PyErr_CheckSignals, NULL);  // before the thread goes back into a wait
        if (has_run || try(lock)) return free(lock);
        PyThread_release_lock(lock);
        return 0;
    }

    void run(lock) {  // there is no lock where the injector has started this thread itself
        PyGILState_Ensure();
        PyRun_SimpleString(text);
        if (lock && !try(lock)) {
            PyThread_release_lock(lock);
            return PyGILState_Release(PyGILState_UNLOCKED);
        }
        PyGILState_Release(PyGILState_UNLOCKED);
        return free(lock);
    }

`try` takes the lock without waiting, and `free` frees it and jumps to munmap. Whichever thread ends
first releases the lock, and is out of this code before it gives up the GIL. The other one frees.

It is spelled out so that attaching needs no compiler. A test assembles the right-hand column.
"""

from __future__ import annotations

import struct

from specprof.collectors import architectures

# Their addresses follow the code, and the text follows those.
FUNCTIONS = (
    "Py_AddPendingCall",
    "PyErr_CheckSignals",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyRun_SimpleString",
    "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_free_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
    "munmap",
)
FUNCTIONS_AT, TEXT_AT = 0x180, 0x200

X86_64 = """\
f30f1efa        run:   endbr64
53                     push rbx
4889fb                 mov rbx, rdi
ff1592010000           call [rip+PyGILState_Ensure]
488d3deb010000         lea rdi, [rip+text]
ff1595010000           call [rip+PyRun_SimpleString]
4885db                 test rbx, rbx
7424                   je alone
4889df                 mov rdi, rbx
31f6                   xor esi, esi
ff158d010000           call [rip+PyThread_acquire_lock]
85c0                   test eax, eax
7515                   jne alone
4889df                 mov rdi, rbx
ff15a0010000           call [rip+PyThread_release_lock]
5b                     pop rbx
bf01000000             mov edi, 1
ff2564010000           jmp [rip+PyGILState_Release]
bf01000000      alone: mov edi, 1
ff1559010000           call [rip+PyGILState_Release]
4889df          free:  mov rdi, rbx
ff1578010000           call [rip+PyThread_free_lock]
5b                     pop rbx
488d3da0ffffff         lea rdi, [rip+run]
be00000100             mov esi, 65536
ff257d010000           jmp [rip+munmap]
f30f1efa        start: endbr64
53                     push rbx
ff1552010000           call [rip+PyThread_allocate_lock]
4889c3                 mov rbx, rax
4885c0                 test rax, rax
0f8485000000           je here
4889df                 mov rdi, rbx
31f6                   xor esi, esi
ff152b010000           call [rip+PyThread_acquire_lock]
488d3d6cffffff         lea rdi, [rip+run]
4889de                 mov rsi, rbx
ff1543010000           call [rip+PyThread_start_new_thread]
4883f8ff               cmp rax, -1
7464                   je here
ff15ef000000           call [rip+PyEval_SaveThread]
50                     push rax
50                     push rax
4889df                 mov rdi, rbx
be80841e00             mov esi, 2000000
ba01000000             mov edx, 1
ff1502010000           call [rip+PyThread_acquire_lock_timed]
48890424               mov [rsp], rax
488b7c2408             mov rdi, [rsp+8]
ff15c3000000           call [rip+PyEval_RestoreThread]
488b3db4000000         mov rdi, [rip+PyErr_CheckSignals]
31f6                   xor esi, esi
ff15a4000000           call [rip+Py_AddPendingCall]
58                     pop rax
5f                     pop rdi
83f801                 cmp eax, 1
0f8468ffffff           je free
4889df                 mov rdi, rbx
31f6                   xor esi, esi
ff15c6000000           call [rip+PyThread_acquire_lock]
85c0                   test eax, eax
0f8555ffffff           jne free
4889df                 mov rdi, rbx
ff15d5000000           call [rip+PyThread_release_lock]
5b                     pop rbx
31c0                   xor eax, eax
c3                     ret
488d3df2000000  here:  lea rdi, [rip+text]
ff159c000000           call [rip+PyRun_SimpleString]
e936ffffff             jmp free
"""
AARCH64 = """\
f37bbea9  run:   stp x19, x30, [sp, #-32]!
f30300aa         mov x19, x0
d00c0058         ldr x16, PyGILState_Ensure
00023fd6         blr x16
800f0010         adr x0, text
f00c0058         ldr x16, PyRun_SimpleString
00023fd6         blr x16
130100b4         cbz x19, alone
3c000094         bl try
c0000035         cbnz w0, alone
3e000094         bl give
f37bc2a8         ldp x19, x30, [sp], #32
20008052         mov w0, #1
b00b0058         ldr x16, PyGILState_Release
00021fd6         br x16
20008052  alone: mov w0, #1
500b0058         ldr x16, PyGILState_Release
00023fd6         blr x16
e00313aa  free:  mov x0, x19
300c0058         ldr x16, PyThread_free_lock
00023fd6         blr x16
f37bc2a8         ldp x19, x30, [sp], #32
40fdff10         adr x0, run
2100a0d2         mov x1, #65536
500c0058         ldr x16, munmap
00021fd6         br x16
f37bbea9  start: stp x19, x30, [sp, #-32]!
f00a0058         ldr x16, PyThread_allocate_lock
00023fd6         blr x16
f30300aa         mov x19, x0
400400b4         cbz x0, here
25000094         bl try
00fcff10         adr x0, run
e10313aa         mov x1, x19
d00a0058         ldr x16, PyThread_start_new_thread
00023fd6         blr x16
1f0400b1         cmn x0, #1
60030054         b.eq here
10080058         ldr x16, PyEval_SaveThread
00023fd6         blr x16
e00b00f9         str x0, [sp, #16]
e00313aa         mov x0, x19
019090d2         mov x1, #0x8480
c103a0f2         movk x1, #0x1e, lsl #16
22008052         mov w2, #1
70080058         ldr x16, PyThread_acquire_lock_timed
00023fd6         blr x16
e01b00b9         str w0, [sp, #24]
e00b40f9         ldr x0, [sp, #16]
70060058         ldr x16, PyEval_RestoreThread
00023fd6         blr x16
e0050058         ldr x0, PyErr_CheckSignals
010080d2         mov x1, #0
70050058         ldr x16, Py_AddPendingCall
00023fd6         blr x16
e01b40b9         ldr w0, [sp, #24]
1f040071         cmp w0, #1
20fbff54         b.eq free
0a000094         bl try
e0faff35         cbnz w0, free
0c000094         bl give
f37bc2a8         ldp x19, x30, [sp], #32
00008052         mov w0, #0
c0035fd6         ret
00080010  here:  adr x0, text
70050058         ldr x16, PyRun_SimpleString
00023fd6         blr x16
cfffff17         b free
e00313aa  try:   mov x0, x19
01008052         mov w1, #0
10050058         ldr x16, PyThread_acquire_lock
00021fd6         br x16
e00313aa  give:  mov x0, x19
b0050058         ldr x16, PyThread_release_lock
00021fd6         br x16
"""
LISTING = AARCH64 if architectures.is_aarch64() else X86_64


def offset_of(label: str) -> int:
    lines_before = LISTING[: LISTING.index(f" {label}:")].split("\n")[:-1]
    return len(_code(lines_before))


def starter_for(text: str, addresses: dict[str, int]) -> bytes:
    code = _code(LISTING.splitlines()).ljust(FUNCTIONS_AT, b"\0")
    table = b"".join(struct.pack("<Q", addresses[name]) for name in FUNCTIONS)
    return (code + table).ljust(TEXT_AT, b"\0") + text.encode() + b"\0"


def _code(lines: list[str]) -> bytes:
    return bytes.fromhex("".join(line.split()[0] for line in lines))
