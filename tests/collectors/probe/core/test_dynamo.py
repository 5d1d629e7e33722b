import pytest

from specprof.collectors.probe.declare import Timed, Watch
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.wrappers import guard
from specprof.records import Phase
from tests.collectors.probe.core.bench import decoded, new_ring


@pytest.mark.slow
def test_dynamo_traces_through_hooks_and_sees_nothing_of_them(core):
    import torch

    ring, seen, graphs = new_ring(), [], []
    tracker = Tracker(ring, core)
    tracker.stamper.active = True
    timed = guard(lambda x: x + 1, Timed(None, "", Phase.VERIFY), tracker, seen.append)
    hooked = guard(timed, Watch(None, "", seen.append), tracker, seen.append)

    def backend(graph, _):
        graphs.append([node.op for node in graph.graph.nodes])
        return graph

    torch.compiler.reset()
    compiled = torch.compile(lambda x: hooked(x) * 2, backend=backend, fullgraph=True)
    tracker.begin()
    assert [compiled(torch.ones(1)).item() for _ in range(2)] == [4, 4]
    tracker.begin()
    assert hooked(1) == 2
    tracker.idle()
    assert graphs == [["placeholder", "call_function", "call_function", "output"]]
    assert ([decoded(*record).span_words for record in ring.read()], seen) == ([0, 3], [1])
