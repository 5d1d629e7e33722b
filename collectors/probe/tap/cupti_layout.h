/* What the tap needs of CUPTI's headers. A test holds each number against every release's own. */
enum {
    DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2,
    KIND_COPY = 1, KIND_FILL = 2, KIND_KERNEL = 10,

    /* Offsets in bytes. Records grow from release to release, but these fields have never moved. */
    CALLBACK_CORRELATION = 64,
    RECORD_KIND = 0, RECORD_START = 16, RECORD_END = 24,
    KERNEL_STREAM = 48, KERNEL_CORRELATION = 92, KERNEL_NAME = 104, KERNEL_GRAPH = 156,
    COPY_STREAM = 40, COPY_CORRELATION = 44, COPY_GRAPH = 72,
    FILL_STREAM = 40, FILL_CORRELATION = 44, FILL_GRAPH = 72,
};
