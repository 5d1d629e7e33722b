"""The record of a traced step, as 64-bit words. The probe adds a prefix to what sums.c writes.

A step is cut into segments at the ends of its phases, so the odd ones are the phases.
After the prefix and the header come the segments, the graph launches and the single kernels.
"""

from specprof.records import KernelClass

WINDOW_STEPS = 6
CERTAIN = 2**32  # as a chance
# A step's `tap_step` is its serial from 1 if it was traced, and ABSENT if it was left alone.
TOUCHED = 0  # it was not traced, but waited while a window was closed or flushed

PREFIX_FIELDS = ("serial", "replays")  # `replays` are the graph launches that the hooks saw
HEADER_FIELDS = (
    "segments",
    "graphs",
    "singles",
    "has_every_kernel",  # or else the singles are the collectives alone
    "is_too_large",
    "stray_kernels",  # whose ids fit no launch of this step or a later one
    "untimed_kernels",
    "kernels",
    "kernel_ns",
    "graph_kernels",
    "graph_kernel_ns",
    "busy_ns",
    "idle_ns",
)
SEGMENT_WORDS = 2 + 2 * len(KernelClass)  # start, end, each class's kernels, each class's time
GRAPH_FIELDS = ("launch", "graph", "nodes")
SINGLE_FIELDS = (
    "start_ns",
    "duration_ns",
    "kind",  # the number of its name
    "stream",
    "segment",
    "in_graph",
    "place",  # among the kernels of its stream
    "hidden_ns",  # in which a compute kernel ran too
)
COPY_NAMES = (1, 2)  # NAME_COPY and NAME_FILL in tap.h
