// A thread for the injector to borrow. It prints two functions' addresses, then does as told.
// The modes that spin exit with 1 as soon as a register is not what they left in it. Those that
// wait say how each wait has ended; a byte on standard input, which is a socket, ends one.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int subtract(long a, long b, long c, long d, long e, long f) {
    getppid();  // on aarch64, a system call wipes the upper parts of SVE's registers
#ifdef __aarch64__
    asm volatile("movi v0.16b, #9; movi v31.16b, #9; msr fpcr, xzr; mov x7, #9; cmp x7, #0"
                 ::: "v0", "v31", "x7", "cc");
#else
    unsigned rounding = 0x1f80;
    asm volatile("vzeroall; ldmxcsr %0; xor %%r10d, %%r10d" :: "m"(rounding) : "r10", "cc");
#endif
    return (long)__builtin_frame_address(0) % 16 ? 0 : a - b - c - d - e - f;
}

static void trap() { __builtin_trap(); }

#ifdef __aarch64__
#define SPIN(code) asm volatile(".arch armv9-a+sme;" code "9: mov x0, #1; mov x8, #94; svc #0")

static void spin(const char *mode) {
    if (!strcmp(mode, "simd"))
        SPIN("movi v0.16b, #1; movi v31.16b, #1; mov x7, #0xc00000; msr fpcr, x7;"
             "1: mov x1, v0.d[1]; mov x2, v31.d[0]; mov x3, #0x0101010101010101; mrs x4, fpcr;"
             "cmp x1, x3; ccmp x2, x3, #0, eq; b 2f; 2: ccmp x4, x7, #0, eq; b.eq 1b;");
    if (!strcmp(mode, "sve"))
        SPIN("index z0.d, #1, #1; index z31.d, #1, #1; ptrue p7.d;"
             "1: ptrue p0.d; index z1.d, #1, #1; cmpne p1.d, p0/z, z0.d, z1.d; b.any 9f;"
             "cmpne p1.d, p0/z, z31.d, z1.d; b.any 9f; eors p1.b, p0/z, p0.b, p7.b; b.none 1b;");
    if (!strcmp(mode, "bti")) SPIN("adr x1, 1f; 1: bti j; br x1;");
    if (!strcmp(mode, "streaming")) SPIN("smstart sm; 1: b 1b;");
    if (!strcmp(mode, "matrix")) SPIN("smstart za; 1: b 1b;");
}
#else
// It also keeps a value at the far end of the red zone.
static void spin(const char *mode) {
    if (!strcmp(mode, "simd"))
        asm volatile("vpcmpeqb %ymm15, %ymm15, %ymm15; mov $0x7f80, %r10d; mov %r10, -128(%rsp);"
                     "ldmxcsr -128(%rsp); mov $-1, %eax;"
                     "1: vpmovmskb %ymm15, %ecx; stmxcsr -8(%rsp); cmp %eax, %ecx; nop; jne 9f;"
                     "cmp -8(%rsp), %r10d; jne 9f; cmp -128(%rsp), %r10; nop; je 1b;"
                     "9: mov $1, %edi; mov $231, %eax; syscall");
}
#endif

static const int INPUT = 7;  // not 0, which a lost argument could also be
static sem_t posted;

static void *pass_bytes_on(void *) {
    for (char byte; read(INPUT, &byte, 1) == 1;) {
        sem_post(&posted);
        kill(getpid(), SIGUSR2);
    }
    return nullptr;
}

static long wait_in(const char *mode, int poller, const sigset_t *awaited) {
    timespec hour = {3600, 0}, far = {time(nullptr) + 3600, 0};
    pollfd input = {INPUT, POLLIN, 0};
    epoll_event event;
    char byte;
    static char block[1 << 24];
    if (!strcmp(mode, "whole recv")) return recv(INPUT, block, 2, MSG_WAITALL) - 2;
    if (!strcmp(mode, "whole write")) return write(INPUT, block, sizeof block) - (long)sizeof block;
    if (!strcmp(mode, "sleep")) return nanosleep(&hour, nullptr);
    if (!strcmp(mode, "semaphore")) return sem_timedwait(&posted, &far);
    if (!strcmp(mode, "sigtimedwait")) return sigtimedwait(awaited, nullptr, &hour);
    if (!strcmp(mode, "poll") && poll(&input, 1, 3600000) != 1) return -1;
    if (!strcmp(mode, "epoll") && epoll_wait(poller, &event, 1, -1) != 1) return -1;
    if (!strncmp(mode, "timed", 5)) {
        timeval limit = {3600, 0};
        setsockopt(INPUT, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    }
    return strstr(mode, "recv") ? recv(INPUT, &byte, 1, 0) : read(INPUT, &byte, 1);
}

int main(int, char **words) {
    const char *mode = words[1];
    struct sigaction action = {};
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    static char spare_stack[1 << 17];
    stack_t signal_stack = {spare_stack, 0, sizeof spare_stack};
    sigaltstack(&signal_stack, nullptr);

    dup2(0, INPUT);
    int poller = epoll_create1(0);
    epoll_event readable = {EPOLLIN, {}};
    epoll_ctl(poller, EPOLL_CTL_ADD, INPUT, &readable);
    sigset_t all, awaited;
    sigfillset(&all);
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR2);
    sem_init(&posted, 0, 0);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    if (pthread_t thread; !strcmp(mode, "semaphore") || !strcmp(mode, "sigtimedwait"))
        pthread_create(&thread, nullptr, pass_bytes_on, nullptr);
    pthread_sigmask(SIG_SETMASK, &awaited, nullptr);

    printf("%p %p\n", subtract, trap);
    fflush(stdout);
    spin(mode);
    for (;;) {
        puts(wait_in(mode, poller, &awaited) < 0 ? "interrupted" : "done");
        fflush(stdout);
        sigaltstack(nullptr, &signal_stack);
        if (signal_stack.ss_sp != spare_stack) return 1;
    }
}
