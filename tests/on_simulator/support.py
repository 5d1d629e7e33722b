from contextlib import contextmanager

import torch

US, MS = 1000, 1_000_000


@contextmanager
def capturing(mode="global"):
    """Gives the graph. Unlike torch.cuda.graph, it does not wait for the device first."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode=mode)
        try:
            yield graph
        finally:
            graph.capture_end()


def mark():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
