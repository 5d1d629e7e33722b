/* CUPTI's callbacks, and its records as rows.

   The callbacks run on the server's threads and on CUPTI's, so they only pass buffers on: they
   never wait, allocate or decode. CUPTI may call them until the process ends, so their memory is
   static and the library is never unloaded. */
#include "cupti_layout.h"
#include "tap.h"

enum { BUFFERS = 128, BUFFER_BYTES = 512 << 10, LARGEST_PAGE_BYTES = 64 << 10 };
enum { FREE, WITH_CUPTI, FILLED }; /* a buffer's states */
enum { NAME_SLOTS = 4 * MOST_NAMES, LONGEST_NAME = 4096, TEXT_BYTES = 4 << 20 };
enum { KERNELS_A_BUFFER = BUFFER_BYTES / 208, OWN_LAUNCHES = 1 << 16 };
enum { MADV_DONTNEED = 4 };

#define FIELD(type, record, offset) (*(const type *)((record) + (offset)))

static u8 buffers[BUFFERS][BUFFER_BYTES] __attribute__((aligned(LARGEST_PAGE_BYTES)));
static u32 states[BUFFERS];
static u64 filled_bytes[BUFFERS];
static u32 is_new_window;
static u64 model_thread;
static u32 own_launches[OWN_LAUNCHES]; /* the latest of that thread, each at its own id's place */

static struct { const char *address; u16 name; } name_slots[NAME_SLOTS];
static char text[TEXT_BYTES];
static u32 text_bytes, name_offsets[MOST_NAMES], slots_used;

Row rows[MOST_ROWS];
u32 row_count;

EXPORT u32 tap_last_launch;
EXPORT u32 tap_last_decoded_launch; /* of a kernel that the model's thread launched */
EXPORT u32 tap_name_count;
EXPORT u32 tap_lost_records; /* at least: a refused buffer counts as one */

static u64 this_thread(void) {
    u64 pointer;
#if defined(__x86_64__)
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
    __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
    return pointer;
}

static int change_state(int buffer, u32 from, u32 to) {
    return __atomic_compare_exchange_n(&states[buffer], &from, to, 0, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

static void lose_record(void) { __atomic_add_fetch(&tap_lost_records, 1, __ATOMIC_RELAXED); }

EXPORT void tap_on_buffer_wanted(u8 **buffer, u64 *size, u64 *most_records) {
    *buffer = 0;
    *size = *most_records = 0;
    for (int at = 0; at < BUFFERS; at++) {
        if (change_state(at, FREE, WITH_CUPTI)) {
            *buffer = buffers[at];
            *size = BUFFER_BYTES;
            return;
        }
    }
    lose_record();
}

EXPORT void tap_on_buffer_filled(void *context, u32 stream, u8 *buffer, u64 size, u64 used_bytes) {
    (void)context, (void)stream, (void)size;
    u64 at = ((u64)buffer - (u64)buffers) / BUFFER_BYTES;
    if (at < BUFFERS) { /* or an earlier profiler lent it */
        filled_bytes[at] = used_bytes < BUFFER_BYTES ? used_bytes : BUFFER_BYTES;
        __atomic_store_n(&states[at], FILLED, __ATOMIC_RELEASE);
    }
}

/* The probe reads tap_last_launch at each end of a phase, which gives the phase its ids. */
EXPORT void tap_on_launch(void *user, u32 domain, u32 call, const u8 *data) {
    (void)user, (void)call;
    if (domain != DOMAIN_DRIVER && domain != DOMAIN_RUNTIME) return;
    u32 launch = FIELD(u32, data, CALLBACK_CORRELATION);
    u32 last = __atomic_load_n(&tap_last_launch, __ATOMIC_RELAXED);
    if (this_thread() == __atomic_load_n(&model_thread, __ATOMIC_RELAXED))
        __atomic_store_n(&own_launches[launch % OWN_LAUNCHES], launch, __ATOMIC_RELAXED);
    /* Since the last window, ids may have gone any way round. */
    if (__atomic_exchange_n(&is_new_window, 0, __ATOMIC_RELAXED)) {
        __atomic_store_n(&tap_last_launch, launch, __ATOMIC_RELAXED);
        return;
    }
    while (is_after(launch, last) &&
           !__atomic_compare_exchange_n(&tap_last_launch, &last, launch, 1, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {}
}

/* On the model's thread. */
EXPORT void tap_begin_window(void) {
    __atomic_store_n(&model_thread, this_thread(), __ATOMIC_RELAXED);
    __atomic_store_n(&is_new_window, 1, __ATOMIC_RELAXED);
}

static u32 count_buffers(u32 state) {
    u32 count = 0;
    for (int at = 0; at < BUFFERS; at++)
        count += __atomic_load_n(&states[at], __ATOMIC_RELAXED) == state;
    return count;
}

EXPORT u32 tap_buffers_with_cupti(void) { return count_buffers(WITH_CUPTI); }

EXPORT int tap_is_half_full(void) {
    u32 buffered = (BUFFERS - count_buffers(FREE)) * KERNELS_A_BUFFER;
    return buffered + __atomic_load_n(&row_count, __ATOMIC_RELAXED) > MOST_ROWS / 2;
}

static u16 add_name(const char *address) {
    if (tap_name_count == MOST_NAMES || text_bytes + LONGEST_NAME > TEXT_BYTES) return NAME_UNKNOWN;
    name_offsets[tap_name_count] = text_bytes;
    for (int at = 0; at < LONGEST_NAME - 1 && address[at]; at++) text[text_bytes++] = address[at];
    text[text_bytes++] = 0;
    return (u16)tap_name_count++;
}

static int is_same_text(const char *address, const char *kept) {
    for (int at = 0; at < LONGEST_NAME - 1; at++) {
        if (address[at] != kept[at]) return 0;
        if (!kept[at]) break;
    }
    return 1;
}

static u16 name_of_text(const char *address) {
    for (u32 name = FIRST_KERNEL_NAME; name < tap_name_count; name++)
        if (is_same_text(address, text + name_offsets[name])) return (u16)name;
    return add_name(address);
}

/* CUPTI shares one copy of a name among a kernel's records, so the address nearly always does. */
static u16 name_at(const char *address) {
    if (!address) return NAME_UNKNOWN;
    u32 slot = (u32)((u64)address * 0x9e3779b97f4a7c15ul >> 32) % NAME_SLOTS;
    while (name_slots[slot].address && name_slots[slot].address != address)
        slot = (slot + 1) % NAME_SLOTS;
    if (name_slots[slot].address) return name_slots[slot].name;
    u16 name = name_of_text(address);
    if (slots_used < NAME_SLOTS / 2) {
        slots_used++;
        name_slots[slot].address = address;
        name_slots[slot].name = name;
    }
    return name;
}

EXPORT const char *tap_name(u32 name) { return text + name_offsets[name]; }

static void add_row(const u8 *record, int launch_at, int graph_at, int stream_at, u16 name) {
    if (row_count == MOST_ROWS) {
        lose_record();
        return;
    }
    Row *row = &rows[row_count++];
    row->start_ns = FIELD(u64, record, RECORD_START);
    row->end_ns = FIELD(u64, record, RECORD_END);
    row->launch = FIELD(u32, record, launch_at);
    row->graph = FIELD(u32, record, graph_at);
    row->stream = FIELD(u32, record, stream_at);
    row->name = name;
}

/* CUPTI may keep buffers for each thread, so another thread's kernel says nothing of the model's. */
static void note_decoded(u32 launch) {
    if (__atomic_load_n(&own_launches[launch % OWN_LAUNCHES], __ATOMIC_RELAXED) != launch) return;
    u32 last = __atomic_load_n(&tap_last_launch, __ATOMIC_RELAXED);
    if (last - launch < last - tap_last_decoded_launch) tap_last_decoded_launch = launch;
}

static void decode_record(const u8 *record) {
    u32 kind = FIELD(u32, record, RECORD_KIND);
    if (kind == KIND_KERNEL) {
        u16 name = name_at(FIELD(char *, record, KERNEL_NAME));
        add_row(record, KERNEL_CORRELATION, KERNEL_GRAPH, KERNEL_STREAM, name);
        note_decoded(FIELD(u32, record, KERNEL_CORRELATION));
    } else if (kind == KIND_COPY) {
        add_row(record, COPY_CORRELATION, COPY_GRAPH, COPY_STREAM, NAME_COPY);
    } else if (kind == KIND_FILL) {
        add_row(record, FILL_CORRELATION, FILL_GRAPH, FILL_STREAM, NAME_FILL);
    }
}

/* `next_record` is cuptiActivityGetNextRecord, which alone knows the size of a record. */
EXPORT void tap_decode(int (*next_record)(u8 *, u64, u8 **)) {
    for (int at = 0; at < BUFFERS; at++) {
        if (__atomic_load_n(&states[at], __ATOMIC_ACQUIRE) != FILLED) continue;
        u8 *record = 0;
        while (filled_bytes[at] && !next_record(buffers[at], filled_bytes[at], &record))
            decode_record(record);
        __atomic_store_n(&states[at], FREE, __ATOMIC_RELEASE);
    }
}

/* Forget all of an earlier attach, and give the pages of idle buffers back to the system. */
EXPORT void tap_reset(int (*madvise)(void *, u64, int)) {
    for (int at = 0; at < BUFFERS; at++) {
        if (change_state(at, FILLED, WITH_CUPTI) || change_state(at, FREE, WITH_CUPTI)) {
            madvise(buffers[at], BUFFER_BYTES, MADV_DONTNEED);
            __atomic_store_n(&states[at], FREE, __ATOMIC_RELEASE);
        }
    }
    for (int slot = 0; slot < NAME_SLOTS; slot++) name_slots[slot].address = 0;
    for (int at = 0; at < OWN_LAUNCHES; at++) __atomic_store_n(&own_launches[at], 0, __ATOMIC_RELAXED);
    row_count = text_bytes = slots_used = tap_name_count = tap_last_decoded_launch = 0;
    __atomic_store_n(&tap_lost_records, 0, __ATOMIC_RELAXED);
    add_name("unnamed kernel");
    add_name("Memcpy");
    add_name("Memset");
}
