"""What the vLLM adapter makes of graphs that replay past torch's own method."""

from types import SimpleNamespace as Bag

from specprof.collectors.engines.vllm.probe import _counts_breakable_drafts
from specprof.collectors.probe.core.lane import DRAFT, VERIFY


def test_each_piece_of_a_breakable_graph_counts_as_a_replay_while_drafting(core):
    lane = core.lane(0)
    hook = _counts_breakable_drafts(object(), Bag(lane=lane))
    for phase in (DRAFT, VERIFY, DRAFT):
        lane.phase = phase
        hook.before(Bag(num_graphs=3))
    assert lane.draft_replays == 6
