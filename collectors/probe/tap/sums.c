/* One step's rows as sums, on the probe's thread. sums.py describes the record that this writes.

   Time is shared out as collectors/traces/profile.py does for a burst. A test holds them equal. */
#include "tap.h"

enum { MOST_STEP_ROWS = 1 << 16, MOST_SEGMENTS = 1024, MOST_GRAPHS = 1024, MOST_SINGLES = 1 << 14 };
enum { MOST_STREAMS = 256 };
/* A copy that no callback saw is a little ahead of the last launch. Any further is a wrong id. */
enum { MOST_IDS_AHEAD = 1 << 20 };
static const u64 LONGEST_KERNEL_NS = 3600ul * 1000 * 1000 * 1000;

typedef struct {
    i64 segments, graphs, singles, has_every_kernel, is_too_large, stray_kernels, untimed_kernels;
    i64 kernels, kernel_ns, graph_kernels, graph_kernel_ns, busy_ns, idle_ns;
} Header;
typedef struct { i64 start_ns, end_ns, kernels[CLASSES], total_ns[CLASSES]; } Segment;
typedef struct { i64 launch, graph, nodes; } Graph;
typedef struct { i64 start_ns, duration_ns, name, stream, segment, in_graph, place, hidden_ns; } Single;
typedef struct { u32 id, kernels; u64 end_ns; } Stream;

enum {
    RECORD_BYTES = sizeof(Header) + MOST_SEGMENTS * sizeof(Segment) + MOST_GRAPHS * sizeof(Graph) +
                   MOST_SINGLES * sizeof(Single)
};

EXPORT i64 tap_record[RECORD_BYTES / sizeof(i64)];
EXPORT u8 tap_classes[MOST_NAMES]; /* by name; the probe fills it */

static Header *const header = (Header *)tap_record;
static Row step[MOST_STEP_ROWS];
static u32 step_rows;
static Stream streams[MOST_STREAMS];
static u32 stream_count;
/* The latest end so far, of any kernel and of those in phases. They go on from step to step. */
static u64 reached_ns, phases_reached_ns;

static u64 later(u64 a, u64 b) { return a > b ? a : b; }
static u64 earlier(u64 a, u64 b) { return a < b ? a : b; }
static u8 class_of(const Row *row) { return tap_classes[row->name]; }
static int is_compute(const Row *row) {
    return class_of(row) != CLASS_COLLECTIVE && class_of(row) != CLASS_COPY;
}

static void clear(void *words, u64 bytes) {
    for (u64 at = 0; at < bytes / sizeof(i64); at++) ((volatile i64 *)words)[at] = 0;
}

/* Segment n has the launches after edges[n], up to and with edges[n + 1]. */
static u16 segment_of(u32 launch, const u32 *edges, u32 segments) {
    u32 low = 0, high = segments - 1;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (is_after(launch, edges[middle + 1])) low = middle + 1;
        else high = middle;
    }
    return (u16)low;
}

static void take_rows(const u32 *edges, u32 segments) {
    u32 kept = 0, last_launch = __atomic_load_n(&tap_last_launch, __ATOMIC_RELAXED);
    step_rows = stream_count = 0;
    for (u32 at = 0; at < row_count; at++) {
        Row row = rows[at];
        int is_timed = row.start_ns && row.end_ns - row.start_ns < LONGEST_KERNEL_NS;
        if (!is_after(row.launch, edges[0]) || is_after(row.launch, last_launch + MOST_IDS_AHEAD)) {
            header->stray_kernels += is_kernel(&row);
        } else if (is_after(row.launch, edges[segments])) {
            rows[kept++] = row;
        } else if (!is_timed) {
            header->untimed_kernels += is_kernel(&row);
        } else if (step_rows == MOST_STEP_ROWS) {
            header->is_too_large = 1;
        } else {
            row.segment = segment_of(row.launch, edges, segments);
            step[step_rows++] = row;
        }
    }
    __atomic_store_n(&row_count, kept, __ATOMIC_RELAXED);
}

static int starts_before(const Row *a, const Row *b) {
    return a->start_ns != b->start_ns ? a->start_ns < b->start_ns : a->end_ns < b->end_ns;
}

/* Shell's sort, which is quick on rows that are nearly in order. */
static void sort_by_start(void) {
    for (u32 gap = 3280; gap; gap /= 3) {
        for (u32 at = gap; at < step_rows; at++) {
            Row row = step[at];
            u32 to = at;
            for (; to >= gap && starts_before(&row, &step[to - gap]); to -= gap)
                step[to] = step[to - gap];
            step[to] = row;
        }
    }
}

/* Streams past the last that fits are taken for one. */
static Stream *stream_of(const Row *row) {
    for (u32 at = 0; at < stream_count; at++)
        if (streams[at].id == row->stream) return &streams[at];
    if (stream_count < MOST_STREAMS) streams[stream_count++] = (Stream){row->stream, 0, 0};
    return &streams[stream_count - 1];
}

/* A kernel that is launched early only waits until the one before it on its stream has ended. */
static void clip_early_starts(void) {
    for (Row *row = step; row < step + step_rows; row++) {
        Stream *stream = stream_of(row);
        if (row->end_ns < stream->end_ns) continue; /* it cannot have waited */
        row->start_ns = later(row->start_ns, stream->end_ns);
        stream->end_ns = row->end_ns;
    }
}

static i64 gap_ns(const Row *row, u64 reached) { return (i64)(later(row->start_ns, reached) - reached); }
static i64 own_ns(const Row *row, u64 reached) {
    return (i64)(later(row->end_ns, reached) - later(row->start_ns, reached));
}

static void add_totals(void) {
    for (const Row *row = step; row < step + step_rows; row++) {
        i64 duration_ns = (i64)(row->end_ns - row->start_ns);
        if (is_kernel(row)) {
            header->kernels++;
            header->kernel_ns += duration_ns;
        }
        if (is_kernel(row) && row->graph) {
            header->graph_kernels++;
            header->graph_kernel_ns += duration_ns;
        }
        if (reached_ns) header->idle_ns += gap_ns(row, reached_ns);
        header->busy_ns += own_ns(row, reached_ns);
        reached_ns = later(reached_ns, row->end_ns);
    }
}

/* Odd segments are phases. Time that kernels share counts once, and a gap only inside a phase. */
static void add_phases(Segment *segments) {
    u64 reached = phases_reached_ns;
    u16 previous = 0;
    for (const Row *row = step; row < step + step_rows; row++) {
        if (row->segment % 2 == 0) continue;
        Segment *segment = &segments[row->segment];
        if (!segment->start_ns) segment->start_ns = (i64)row->start_ns;
        segment->end_ns = (i64)later((u64)segment->end_ns, row->end_ns);
        segment->kernels[class_of(row)]++;
        segment->total_ns[class_of(row)] += own_ns(row, reached);
        if (row->segment == previous) segment->total_ns[CLASS_IDLE] += gap_ns(row, reached);
        reached = later(reached, row->end_ns);
        /* Another thread's copy may have run while the device was still in the step before. */
        if (row->end_ns > phases_reached_ns) previous = row->segment;
    }
    phases_reached_ns = reached;
}

static void list_graphs(Graph *graphs) {
    for (const Row *row = step; row < step + step_rows; row++) {
        if (!row->graph) continue;
        i64 at = header->graphs - 1;
        while (at >= 0 && graphs[at].launch != row->launch) at--;
        if (at < 0 && header->graphs == MOST_GRAPHS) {
            header->is_too_large = 1;
            return;
        }
        if (at < 0) graphs[at = header->graphs++] = (Graph){row->launch, row->graph, 0};
        graphs[at].nodes++;
    }
}

/* For how long a compute kernel ran beside this one. Earlier ones ran until `computed_ns`. */
static i64 hidden_ns(const Row *call, u64 computed_ns) {
    u64 until_ns = later(computed_ns, call->start_ns);
    u64 hidden = earlier(until_ns, call->end_ns) - call->start_ns;
    for (const Row *row = call + 1; row < step + step_rows && row->start_ns < call->end_ns; row++) {
        u64 from_ns = later(row->start_ns, until_ns), to_ns = earlier(row->end_ns, call->end_ns);
        if (is_compute(row) && to_ns > from_ns) {
            hidden += to_ns - from_ns;
            until_ns = to_ns;
        }
    }
    return (i64)hidden;
}

static void list_singles(Single *singles) {
    u64 computed_ns = 0;
    for (const Row *row = step; row < step + step_rows; row++) {
        int is_call = class_of(row) == CLASS_COLLECTIVE;
        i64 place = stream_of(row)->kernels += (u32)is_kernel(row);
        if (is_compute(row)) computed_ns = later(computed_ns, row->end_ns);
        if (!is_call && !header->has_every_kernel) continue;
        if (header->singles == MOST_SINGLES) {
            header->is_too_large = 1;
            return;
        }
        singles[header->singles++] = (Single){
            (i64)row->start_ns, (i64)(row->end_ns - row->start_ns), row->name, row->stream,
            row->segment, row->graph != 0, place, is_call ? hidden_ns(row, computed_ns) : 0};
    }
}

/* Uses up the rows of the step and all before it. Gives the size of tap_record in bytes. */
EXPORT u64 tap_sum_step(const u32 *edges, u32 edge_count, int follows_last, int wants_every_kernel) {
    u32 segment_count = edge_count - 1;
    clear(header, sizeof(Header));
    if (segment_count < 1 || segment_count > MOST_SEGMENTS) return 0;
    if (!follows_last) reached_ns = phases_reached_ns = 0;
    take_rows(edges, segment_count);
    sort_by_start();
    clip_early_starts();
    sort_by_start();
    header->segments = segment_count;
    header->has_every_kernel = wants_every_kernel && step_rows <= MOST_SINGLES;

    Segment *segments = (Segment *)(header + 1);
    clear(segments, segment_count * sizeof(Segment));
    add_totals();
    add_phases(segments);
    Graph *graphs = (Graph *)(segments + segment_count);
    list_graphs(graphs);
    Single *singles = (Single *)(graphs + header->graphs);
    list_singles(singles);
    return (u64)(singles + header->singles) - (u64)tap_record;
}
