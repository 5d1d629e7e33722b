"""The vLLM adapter's rows for a batch whose requests differ."""

from types import SimpleNamespace as Bag
from unittest import mock

from specprof.collectors.probe.engines.vllm_counts import Counter
from specprof.records import StepKind

RUNNING, PREEMPTED, ABORTED = "running", "preempted", "aborted"


def request(status, generated):
    lengths = {"num_tokens": 10 + generated, "num_output_tokens": generated}
    return Bag(status=status, is_finished=lambda: status == ABORTED, **lengths)


def test_finished_gone_and_prefilling_requests_have_no_row_among_those_that_decode():
    requests = {
        "first": request(RUNNING, 5),
        "aborted": request(ABORTED, 5),
        "preempted": request(PREEMPTED, 2),
        "prefilling": request(RUNNING, 0),
    }
    tokens = {"first": 4, "aborted": 4, "gone": 1, "preempted": 1, "prefilling": 10}
    scheduled = Bag(
        num_scheduled_tokens=tokens,
        total_num_scheduled_tokens=20,
        scheduled_spec_decode_tokens={"first": [7, 7, 7], "aborted": [7, 7, 7]},
        scheduled_cached_reqs=Bag(num_computed_tokens=[]),
        num_invalid_spec_tokens={"first": 1},
    )
    output = Bag(req_ids=[*reversed(tokens)], sampled_token_ids=[[1], [1], [1], [1, 1], [1, 1, 1]])
    steps = mock.Mock(facts={"method": "eagle"})
    counter = Counter(steps, Bag(requests=requests, has_unfinished_requests=lambda: True))

    carried = counter.before(scheduled, output)
    requests["first"].num_output_tokens += 2  # a stop cuts off its third token
    requests["preempted"].num_output_tokens += 1
    counter.after({}, carried)

    rows = [hash("first"), 15, 5, 2, 2, 2, 2, hash("preempted"), 12, 2, 0, 0, 0, 1]
    steps.count.assert_called_once_with(mock.ANY, StepKind.MIXED, 5, 20, 15 + 12 + 10, rows)
