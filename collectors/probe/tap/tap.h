/* The tap uses no C library, so it loads in any server. library.py is its only caller. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef long i64;

#define EXPORT __attribute__((visibility("default")))

/* The numbers of KernelClass in records.py. */
enum { CLASS_COLLECTIVE = 4, CLASS_COPY = 5, CLASS_IDLE = 6, CLASSES = 7 };

enum { MOST_NAMES = 4096, MOST_ROWS = 1 << 18 };
/* These names are the tap's own, and come before those of kernels. */
enum { NAME_UNKNOWN, NAME_COPY, NAME_FILL, FIRST_KERNEL_NAME };

/* A kernel, a copy or a fill. */
typedef struct {
    u64 start_ns, end_ns;
    u32 launch; /* CUPTI's correlation id of the call that launched it, or its graph */
    u32 graph;  /* 0 outside a graph */
    u32 stream;
    u16 name;
    u16 segment; /* of its step, once that is known */
} Row;

/* Decoded, and waiting for their step to be summed. Only the probe's thread touches them. */
extern Row rows[MOST_ROWS];
extern u32 row_count;

EXPORT extern u32 tap_last_launch;

/* Ids wrap around. */
static inline int is_after(u32 launch, u32 other) { return (int)(launch - other) > 0; }
static inline int is_kernel(const Row *row) {
    return row->name != NAME_COPY && row->name != NAME_FILL;
}
