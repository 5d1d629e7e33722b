/* Stands in for libnvidia-ml.so.1: four healthy Gen4 x16 GPUs, and the faults that the words in
 * $NVML_STUB name. A fault of one GPU is GPU 1's. $NVML_STUB_PID computes on GPUs 1 and 2. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, UNINITIALIZED, INVALID, UNSUPPORTED };
enum { NOT_FOUND = 6, TOO_SMALL = 7, NOT_LOADED = 9, LOST = 15 };
enum { COUNT = 4, IDLE_READINGS = 6, READINGS_UNTIL_LOST = 4 };
#define MIB (1ULL << 20)

typedef unsigned long long u64;
typedef struct { unsigned index, readings; } Gpu;
typedef struct { unsigned pid; u64 bytes; unsigned instance, compute_instance; } Process;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char name[32]; } Pci;

static Gpu gpus[COUNT] = {{0}, {1}, {2}, {3}}, mig_instance = {9};
static int users;

static int has(const char *word) { return getenv("NVML_STUB") && strstr(getenv("NVML_STUB"), word); }
static int faulty(Gpu *gpu, const char *word) { return gpu->index == 1 && has(word); }
static int is_idle(Gpu *gpu) {
    return has("idle") || (has("wakes") && gpu->readings < IDLE_READINGS);
}
static int state(Gpu *gpu) {
    if (!users) return UNINITIALIZED;
    return faulty(gpu, "falls") && gpu->readings >= READINGS_UNTIL_LOST ? LOST : OK;
}
static int optional(Gpu *gpu) { return has("unsupported") ? UNSUPPORTED : state(gpu); }

#define ANSWER(status, value) { int code = status; if (!code) *out = (value); return code; }
#define NUMBER(name, value) \
    int nvmlDeviceGet##name(Gpu *gpu, unsigned *out) ANSWER(optional(gpu), value)

int nvmlInitWithFlags(unsigned flags) { return has("unloaded") ? NOT_LOADED : (users++, OK); }
int nvmlShutdown(void) { return users ? (users--, OK) : UNINITIALIZED; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return snprintf(out, size, "999.1"), OK; }
int nvmlDeviceGetCount_v2(unsigned *out) ANSWER(users ? OK : UNINITIALIZED, COUNT)
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out)
    ANSWER(index >= COUNT ? INVALID : index == 0 && has("dead") ? LOST : OK, &gpus[index])

int nvmlDeviceGetUUID(Gpu *gpu, char *out, unsigned size) {
    const char *kind = gpu == &mig_instance ? "MIG" : "GPU";
    snprintf(out, size, "%s-0000000%u-aaaa-bbbb-cccc-dddddddddddd", kind, gpu->index);
    return state(gpu);
}
int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *out)
    ANSWER(optional(gpu), faulty(gpu, "mig") ? 7 : 0)
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **out)
    ANSWER(index == 2 ? OK : NOT_FOUND, &mig_instance)
int nvmlDeviceGetName(Gpu *gpu, char *out, unsigned size) {
    snprintf(out, size, has("escapes") ? "Stub\033[2J" : "Stub GPU");
    return state(gpu);
}
int nvmlDeviceGetPciInfo_v3(Gpu *gpu, Pci *out)
    ANSWER(optional(gpu), ((Pci){.domain = 0xfff0, .bus = 0xa0 + gpu->index}))

NUMBER(MaxPcieLinkGeneration, faulty(gpu, "old_slot") ? 2 : 4)
NUMBER(GpuMaxPcieLinkGeneration, 4)
NUMBER(MaxPcieLinkWidth, faulty(gpu, "short_slot") ? 4 : 16)
NUMBER(CurrPcieLinkGeneration,
       is_idle(gpu) ? 1 : faulty(gpu, "slow") || faulty(gpu, "old_slot") ? 2 : 4)
NUMBER(CurrPcieLinkWidth,
       faulty(gpu, "narrow") || faulty(gpu, "short_slot") ? 4 : is_idle(gpu) ? 8 : 16)
NUMBER(PcieReplayCounter, 5000 + (faulty(gpu, "replays") ? 10 * gpu->readings : 0))
NUMBER(UtilizationRates, is_idle(gpu) ? 0 : 90)

int nvmlDeviceGetMaxClockInfo(Gpu *gpu, unsigned kind, unsigned *out) ANSWER(optional(gpu), 2000)
int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned kind, unsigned *out)
    ANSWER(optional(gpu), faulty(gpu, "hot") || faulty(gpu, "capped") ? 900 : 1900)

/* Only the older of its two names. A busy GPU is at its power cap. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, u64 *out)
    ANSWER(optional(gpu), is_idle(gpu) ? 0x1 : faulty(gpu, "hot") ? 0x20 : 0x4)

/* Receiving is the last thing that a reading asks for. */
int nvmlDeviceGetPcieThroughput(Gpu *gpu, unsigned is_receiving, unsigned *out) {
    while (has("hangs")) pause();
    int status = optional(gpu);
    gpu->readings += is_receiving;
    ANSWER(status, is_receiving ? 250000 : 500000)
}

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, unsigned *out)
    ANSWER(!has("nvlink") ? UNSUPPORTED : link < 4 ? OK : INVALID, 1)
int nvmlDeviceGetTopologyCommonAncestor(Gpu *a, Gpu *b, unsigned *out)
    ANSWER(optional(a), has("sockets") && a->index / 2 != b->index / 2 ? 50 : 10)
int nvmlDeviceGetP2PStatus(Gpu *a, Gpu *b, unsigned kind, unsigned *out)
    ANSWER(optional(a), kind == 2 ? (has("nvlink") ? 0 : 5) : has("no_p2p"))

int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *out) {
    u64 used = (faulty(gpu, "full") ? 23000 : faulty(gpu, "holds") ? 9000 : 1) * MIB;
    ANSWER(optional(gpu), ((Memory){out->version, 24000 * MIB, 0, 24000 * MIB - used, used}))
}

/* On GPU 0 the process has only an empty context. */
int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, Process *out) {
    const char *pid = getenv("NVML_STUB_PID");
    unsigned room = *count;
    *count = pid && gpu->index < 3;
    if (room < *count) return TOO_SMALL;
    if (*count) *out = (Process){atoi(pid), (gpu->index ? 9000 : 300) * MIB};
    return state(gpu);
}
