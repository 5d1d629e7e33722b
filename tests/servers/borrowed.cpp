// A thread for the injector to borrow. It prints two functions' addresses, then does as told.
// The modes that spin exit with 1 as soon as a register is not what they left in it.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long subtract(long a, long b, long c, long d, long e, long f) {
    getppid();  // on aarch64, a system call wipes the upper parts of SVE's registers
#ifdef __aarch64__
    asm volatile("movi v0.16b, #9; movi v31.16b, #9; msr fpcr, xzr; mov x9, #9; cmp x9, #0"
                 ::: "v0", "v31", "x9", "cc");
#endif
    return (long)__builtin_frame_address(0) % 16 ? 0 : a - b - c - d - e - f;
}

static void trap() { __builtin_trap(); }

static void say(const char *line) {
    puts(line);
    fflush(stdout);
}

#ifdef __aarch64__
#define SPIN(code) asm volatile(".arch armv9-a+sme;" code "9: mov x0, #1; mov x8, #94; svc #0")

static void spin(const char *mode) {
    if (!strcmp(mode, "simd"))
        SPIN("movi v0.16b, #1; movi v31.16b, #1; mov x9, #0xc00000; msr fpcr, x9;"
             "1: mov x1, v0.d[1]; mov x2, v31.d[0]; mov x3, #0x0101010101010101; mrs x4, fpcr;"
             "cmp x1, x3; ccmp x2, x3, #0, eq; b 2f; 2: ccmp x4, x9, #0, eq; b.eq 1b;");
    if (!strcmp(mode, "sve"))
        SPIN("index z0.d, #1, #1; index z31.d, #1, #1; ptrue p7.d;"
             "1: ptrue p0.d; index z1.d, #1, #1; cmpne p1.d, p0/z, z0.d, z1.d; b.any 9f;"
             "cmpne p1.d, p0/z, z31.d, z1.d; b.any 9f; eors p1.b, p0/z, p0.b, p7.b; b.none 1b;");
    if (!strcmp(mode, "bti")) SPIN("adr x1, 1f; 1: bti j; br x1;");
    if (!strcmp(mode, "streaming")) SPIN("smstart sm; 1: b 1b;");
    if (!strcmp(mode, "matrix")) SPIN("smstart za; 1: b 1b;");
}
#else
static void spin(const char *) {}
#endif

int main(int, char **words) {
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    printf("%p %p\n", subtract, trap);
    fflush(stdout);
    spin(words[1]);
    for (char byte;;) {
        timespec hour = {3600, 0};
        bool is_sleep = !strcmp(words[1], "sleep");
        say((is_sleep ? nanosleep(&hour, nullptr) : read(0, &byte, 1)) < 0 ? "interrupted" : "done");
    }
}
